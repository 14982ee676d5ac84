openapi: 3.1.0
info:
  title: ifmatch
  version: set when served
  description: >-
    The agent API and the operator API, each on its own listener. Neither takes the other's tokens.
    Answers may gain fields and error codes. A request with an unknown or repeated key is refused.
servers:
  - { url: "http://127.0.0.1:7411", description: The agent listener }
tags:
  - { name: agent, description: Propose and confirm. The same listener serves MCP at /mcp. }
  - { name: operator, description: Decide and oversee. }
security:
  - session: []

paths:
  /v1/sessions:
    post:
      tags: [agent]
      operationId: openSession
      summary: Open a session, for 12 hours at most
      security: [{ agent: [] }]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                label: { type: [string, "null"], description: Shown on cards as the agent's own words. }
                leased: { type: boolean, description: The session lapses unless its lease is renewed every few seconds. }
      responses:
        "201":
          description: The session, with its token. It is `pending` until a person approves it, if its agent requires that.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Session", required: [token] }
        default: &rejected { $ref: "#/components/responses/Rejected" }
    get:
      tags: [operator]
      operationId: listSessions
      summary: List the open sessions
      servers: &operator [{ url: "http://127.0.0.1:7412", description: The operator listener }]
      security: &approver [{ approver: [] }]
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/SessionCard" } }
        default: *rejected

  /v1/sessions/current:
    get:
      tags: [agent]
      operationId: getSession
      summary: Read this session's state
      parameters: [&wait { $ref: "#/components/parameters/wait" }]
      responses:
        "200":
          description: Its state, once it is active or the wait is over.
          content: { application/json: { schema: { $ref: "#/components/schemas/Session" } } }
        default: *rejected
    delete:
      tags: [agent]
      operationId: endOwnSession
      summary: End this session and void its codes
      responses: &ended
        "200":
          description: It has ended.
          content:
            application/json:
              schema:
                type: object
                required: [id, status]
                properties: { id: &text { type: string }, status: { const: ended } }
        default: *rejected

  /v1/sessions/current/lease:
    post:
      tags: [agent]
      operationId: renewLease
      summary: Keep a leased session for about 20 seconds more, or bring it back if it has lapsed
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [lease_token]
              properties: { lease_token: *text }
      responses:
        "200":
          description: It is renewed.
          content:
            application/json:
              schema:
                type: object
                required: [id, status]
                properties: { id: *text, status: { const: renewed } }
        default: *rejected

  /v1/operations:
    get:
      tags: [agent]
      operationId: listOperations
      summary: List what this agent may call
      responses:
        "200":
          description: In order of name. A pending session may ask too.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Operation" } }
        default: *rejected

  /v1/files:
    post:
      tags: [agent]
      operationId: uploadFile
      summary: Store a file for this session's calls
      requestBody:
        content: { application/octet-stream: {} }
      responses:
        "201":
          description: Give this as the value of a `file` parameter.
          content:
            application/json:
              schema:
                type: object
                required: [bytes, sha256]
                properties: { bytes: { type: integer }, sha256: *text }
        default: *rejected

  /v1/operations/{name}:
    post:
      tags: [agent]
      operationId: call
      summary: Read, propose a change, or confirm one
      parameters:
        - { name: name, in: path, required: true, description: "`service.action`", schema: *text }
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/Proposal" } } }
      responses:
        "200":
          description: It is done. A stream that is cut off ends with a broken connection.
          content:
            application/octet-stream: {}
            application/json:
              schema:
                $ref: "#/components/schemas/State"
                required: [result]
                properties: { status: { const: succeeded } }
        "202": &unfinished
          description: It awaits confirmation, is under way, or has an outcome that is not known and must not be retried.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Card"
                  - $ref: "#/components/schemas/State"
                    properties: { status: { enum: [in_progress, unknown] } }
        "207": &partial
          description: A bulk change stopped part-way.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/State"
                required: [items]
                properties: { status: { const: partial } }
        "403": &denied
          description: A person said no, or the call is not allowed.
          content:
            application/json:
              schema:
                oneOf:
                  - { $ref: "#/components/schemas/State", properties: { status: { const: denied } } }
                  - &rejection { $ref: "#/components/schemas/Rejection" }
        "409": &stale
          description: The target changed after the card was made, or the call conflicts with what is there.
          content:
            application/json:
              schema:
                oneOf:
                  - { $ref: "#/components/schemas/State", properties: { status: { const: stale } } }
                  - *rejection
        "502": &failed
          description: The change was refused by the provider or never sent, or a read failed.
          content:
            application/json:
              schema:
                oneOf:
                  - { $ref: "#/components/schemas/State", properties: { status: { const: failed } } }
                  - *rejection
        default: *rejected

  /v1/actions/{id}:
    parameters: [&id { $ref: "#/components/parameters/id" }]
    get:
      tags: [agent, operator]
      operationId: getAction
      summary: Read one action. This never carries it out
      description: An agent gets the state of one of its session's actions. An approver gets the whole record, always with 200.
      servers:
        - { url: "http://127.0.0.1:7411", description: The agent listener }
        - { url: "http://127.0.0.1:7412", description: The operator listener }
      security: [{ session: [] }, { approver: [] }]
      parameters: [*wait]
      responses:
        "200":
          description: For an agent, it succeeded. For an approver, its record.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/Detail"
                  - $ref: "#/components/schemas/State"
                    required: [result]
                    properties: { status: { const: succeeded } }
        "202": *unfinished
        "207": *partial
        "403": *denied
        "409": *stale
        "410":
          description: Its card expired.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/State", properties: { status: { const: expired } } }
        "502": *failed
        default: *rejected

  /v1/approvals:
    get:
      tags: [operator]
      operationId: listApprovals
      summary: List what awaits this approver
      servers: *operator
      security: *approver
      responses:
        "200":
          description: Cards, pending sessions and unknown outcomes.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Waiting" } }
        default: *rejected

  /v1/approvals/{id}:
    post:
      tags: [operator]
      operationId: decide
      summary: Approve or deny a card or a session
      description: Approving carries nothing out. The answer is 409 unless the digest is that of the open card.
      servers: *operator
      security: *approver
      parameters: [*id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [decision, digest]
              properties:
                decision: &decision { enum: [approve, deny] }
                digest: *text
                comment: &maybe_text { type: [string, "null"] }
                grant:
                  type: [object, "null"]
                  description: Also approves more changes like this one. The answer is 400, with nothing decided, unless the card is `grantable`.
                  additionalProperties: false
                  required: [minutes, targets]
                  properties:
                    minutes: { type: integer, minimum: 1, maximum: 480 }
                    targets: { type: integer, minimum: 1, maximum: 10000, description: How many after this card's. }
                    scope: { enum: [operation, service], default: operation }
      responses:
        "200":
          description: It is recorded.
          content:
            application/json:
              schema:
                type: object
                required: [id, decision]
                properties: { id: *text, decision: *decision, grant: { type: string, description: The new grant's id. } }
        default: *rejected

  /v1/grants:
    get:
      tags: [operator]
      operationId: listGrants
      summary: List the live grants
      servers: *operator
      security: *approver
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Grant" } }
        default: *rejected

  /v1/grants/{id}:
    delete:
      tags: [operator]
      operationId: revokeGrant
      summary: End a grant, so that calls get cards again
      description: The answer is 404 once it has ended.
      servers: *operator
      security: *approver
      parameters: [*id]
      responses:
        "200":
          description: It has ended.
          content:
            application/json:
              schema: { type: object, required: [id, status], properties: { id: *text, status: { const: revoked } } }
        default: *rejected

  /v1/actions:
    get:
      tags: [operator]
      operationId: listActions
      summary: Search the ledger's actions, newest first
      servers: *operator
      security: *approver
      parameters:
        - { name: status, in: query, schema: &status { $ref: "#/components/schemas/Status" } }
        - { name: agent, in: query, schema: *text }
        - { name: target, in: query, description: "A whole name or id, also inside a set.", schema: *text }
        - { name: operation, in: query, description: A name or a glob., schema: *text }
        - { name: search, in: query, description: "Any part of a name, an id, the effect, a reason or a comment.", schema: *text }
        - { name: since, in: query, description: "A time with its zone, a date (UTC), or a span ago such as `2h`.", schema: *text }
        - { name: until, in: query, description: As `since`., schema: *text }
        - { name: cursor, in: query, description: The `next` of an earlier answer., schema: *text }
        - { name: limit, in: query, schema: { type: integer, minimum: 0, maximum: 1000, default: 100 } }
      responses:
        "200":
          description: Those that this approver may decide on.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: { type: array, items: { $ref: "#/components/schemas/Found" } }
                  next: { type: [string, "null"], description: "Only null marks the end. A page before it may be short, or empty." }
        default: *rejected

  /v1/actions/{id}/settle:
    post:
      tags: [operator]
      operationId: settle
      summary: Say what became of targets whose outcome is unknown, which frees them
      description: With several unknown targets, the answer is 409 unless `targets` or `all` is given.
      servers: *operator
      security: *approver
      parameters: [*id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [outcome]
              properties:
                outcome: { enum: [succeeded, failed] }
                targets: { type: array, minItems: 1, items: *text, description: The ids of those to settle. }
                all: { type: boolean, description: Gives every unknown target this one outcome. }
                comment: *maybe_text
      responses:
        "200":
          description: The action's new status.
          content:
            application/json:
              schema: { type: object, required: [id, status], properties: { id: *text, status: *status } }
        default: *rejected

  /v1/actions/{id}/undo:
    post:
      tags: [operator]
      operationId: undo
      summary: Ask for a card that puts back what an action changed
      description: The answer is 409 if the action has no undo, did not succeed or was undone, or its target has changed since.
      servers: *operator
      security: *approver
      parameters: [*id]
      responses:
        "201":
          description: A card in the queue, whose approval carries it out.
          content:
            application/json:
              schema:
                type: object
                required: [id, digest, summary]
                properties: { id: *text, digest: *text, summary: { $ref: "#/components/schemas/Summary" } }
        default: *rejected

  /v1/sessions/{id}:
    delete:
      tags: [operator]
      operationId: endSession
      summary: End a session and void its codes
      servers: *operator
      security: *approver
      parameters: [*id]
      responses: *ended

  /v1/pause:
    servers: *operator
    get:
      tags: [operator]
      operationId: getPauses
      summary: Read whose changes are paused
      security: *approver
      responses: &pauses
        "200":
          description: The pauses in force. Reads work regardless.
          content:
            application/json:
              schema:
                type: object
                required: [all, agents]
                properties:
                  all: { oneOf: [{ type: "null" }, { $ref: "#/components/schemas/Pause" }] }
                  agents: { type: object, additionalProperties: { $ref: "#/components/schemas/Pause" } }
        default: *rejected
    post:
      tags: [operator]
      operationId: setPaused
      summary: Pause or resume changes, for one agent or for all
      security: *approver
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [paused]
              properties: { paused: &boolean { type: boolean }, agent: *maybe_text, comment: *maybe_text }
      responses: *pauses

  /v1/challenge:
    get:
      tags: [operator]
      operationId: getChallenge
      summary: Get a challenge, with which the approver's commands sign one request in place of sending the token
      servers: *operator
      security: []
      responses:
        "200":
          description: It works once.
          content:
            application/json:
              schema: { type: object, required: [challenge], properties: { challenge: *text } }

  /healthz:
    get:
      tags: [operator]
      operationId: live
      summary: Whether the process answers
      servers: *operator
      security: []
      responses:
        "200": { description: It does. }
  /readyz:
    get:
      tags: [operator]
      operationId: ready
      summary: Whether a call could be served and recorded
      servers: *operator
      security: []
      responses:
        "200": { description: It could. }
        "503": { description: "The server is stopping, or cannot write its ledger or audit log." }
  /metrics:
    get:
      tags: [operator]
      operationId: metrics
      summary: Counters and latencies
      servers: *operator
      security: []
      responses:
        "200": { description: OpenMetrics text. }

components:
  securitySchemes:
    agent: { type: http, scheme: bearer, description: From `ifmatch agent add`. It only opens sessions. }
    session: { type: http, scheme: bearer, description: From `POST /v1/sessions` or `ifmatch run`. }
    approver: { type: http, scheme: bearer, description: From `ifmatch approver add`. }

  parameters:
    id: { name: id, in: path, required: true, schema: *text }
    wait:
      name: wait
      in: query
      description: Seconds for which an agent waits for a decision, or for the provider to finish.
      schema: { type: number, minimum: 0, maximum: 45, default: 0 }

  responses:
    Rejected:
      description: Refused before any change.
      content: { application/json: { schema: *rejection } }

  schemas:
    Proposal:
      type: object
      additionalProperties: false
      properties:
        args: { type: object, description: As the operation's `input_schema` says. }
        reason: { type: [string, "null"], description: Shown on the card as the agent's own words. }
        confirm: { type: [string, "null"], description: The code from this same call's card. }
        key:
          type: [string, "null"]
          minLength: 1
          maxLength: 200
          description: >-
            Makes a change safe to repeat. The same key in this session returns the first call's action, and is
            refused if the call differs. It is ignored on a read and beside `confirm`.
        wait:
          { type: [number, "null"], minimum: 0, maximum: 45, default: 0, description: "Seconds to wait for a decision, or for the provider to finish." }
        patience:
          { type: [number, "null"], minimum: 0, maximum: 45, default: 45, description: Seconds after which a change that is still being sent is answered `in_progress`. It is never less than `wait`. }
        stream: { type: [boolean, "null"], description: Asks for the operation's stream as the body of the answer. }
        dry_run: { type: [boolean, "null"], description: "Asks for only the provider's dry run of a change, if its policy offers that. It makes no card." }

    Operation:
      type: object
      required: [name, tool, description, approval, input_schema, is_change, reversible]
      properties:
        name: *text
        tool: { type: string, description: Its name as an MCP tool. }
        description: *text
        approval: { enum: [person, caller, none, varies], description: "With `varies`, the policy decides at each call." }
        input_schema: { type: object, description: A JSON Schema of `args`. }
        is_change: *boolean
        reversible: *boolean
        documents:
          { type: object, additionalProperties: { enum: [object, text, file] }, description: The parameters that hold a document. }
        keeps_empty: { type: array, items: *text, description: 'The arguments for which `""` never means that they were left out.' }
        filters: { type: array, items: *text, description: The arguments that may narrow what a change affects. }
        ids: { type: array, items: *text, description: The arguments that take an id. }
        stream: { const: true, description: It returns a stream. }
        adapter: { type: object, description: "It exists for the adapter of this `tool`, and is no MCP tool." }
        guard_proof: &proof
          { enum: [proven, unproven], description: "Whether the provider has been seen to enforce the precondition, if there is one." }

    Status:
      enum: [confirmation_required, in_progress, unknown, succeeded, partial, denied, stale, expired, failed]

    State:
      type: object
      required: [status]
      properties:
        status: *status
        id: { type: string, description: A read that needed no approval has none. }
        result: { description: What the policy declares. }
        grant: &grant { type: string, description: The grant that approved it. }
        request_id: { type: [string, "null"], description: The provider's id for the request. }
        uncertain: { type: boolean, description: The provider's first answer was lost. }
        permanent: *boolean
        accepted: { const: true, description: "The provider has accepted the change, and is still working on it." }
        message: *text
        instructions: *text
        comment: { type: string, description: The words of the approver who denied it. }
        changes: &texts { type: array, items: *text }
        retry_after: &seconds { type: integer, description: In seconds. }
        previous: &earlier { $ref: "#/components/schemas/Earlier" }
        progress: &progress { type: object, required: [done, total], properties: { done: &integer { type: integer }, total: *integer } }
        upload: *progress
        unsent: { type: integer, description: Targets of a change in progress that are still to be sent. Ending the session skips them. }
        items: &items { type: array, items: { $ref: "#/components/schemas/Item" } }

    Item:
      type: object
      description: What happened to one target.
      required: [id, status]
      properties:
        id: *text
        status: { enum: [waiting, skipped, in_progress, unknown, succeeded, stale, failed] }
        uncertain: *boolean
        permanent: *boolean
        message: *text
        changes: *texts
        request_id: *text
        provider_status: *integer
        retry_after: *seconds
        result: {}

    Card:
      type: object
      description: Nothing was done. Repeat the call with `confirm` to carry it out.
      required: [status, id, summary, confirm, approved, approval_url, expires_at, expires_in, instructions]
      properties:
        status: { const: confirmation_required }
        id: *text
        summary: &summary { $ref: "#/components/schemas/Summary" }
        confirm: *text
        approved: *boolean
        approval_url: *text
        expires_at: &time { type: string, format: date-time }
        expires_in: *seconds
        instructions: *text
        previous: *earlier
        grant: *grant

    Summary:
      type: object
      required: [operation, args, account, parents, count, targets, effect, is_change, reversible, cascade, facts, guard, approval, agent]
      properties:
        operation: *text
        args: { type: object, description: "With sensitive ones masked, and each document as its `bytes` and `sha256`." }
        account: { oneOf: [&named { $ref: "#/components/schemas/Named" }, { type: "null" }] }
        parents: { type: array, items: *named }
        count: *integer
        targets: { type: array, items: *named, description: "A sample, if `count` is greater." }
        effect: *text
        is_change: *boolean
        reversible: *boolean
        cascade: *texts
        facts: { type: object }
        guard: { enum: [conditional, reread, none] }
        guard_proof: *proof
        creates: { const: true, description: The target does not exist yet. }
        source: *named
        diff: { type: array, items: *text, description: "The lines of a unified diff. An agent gets it only under `approval: caller`." }
        approval: { enum: [person, caller, none] }
        approvals: { type: integer, description: How many different people must approve. }
        passkey: *boolean
        barred_owner: { type: string, description: "The agent's owner, who may not approve this." }
        grantable: { const: true, description: An approver may grant more changes like it. }
        undo: { type: string, description: What an undo would put back. }
        undoes: { type: string, description: The action that this one undoes. }
        agent:
          type: object
          description: The name and session are proven. The reason and label are the agent's own words.
          required: [name, session]
          properties: { name: *text, session: *text, reason: *maybe_text, label: *text }
        edits: { type: array, items: { type: object, required: [field, before, after] } }
        totals: { type: array, items: *text, description: What a set's cascades add up to. }
        notes: *texts
        caveats: *texts
        cut_short: { const: true, description: "Something is left out here. An approver's `GET /v1/actions/{id}` has all of it." }
        alternative: *text
        preview: { description: What the provider's own dry run said. }
        selection: { type: object, required: [rule, observed_at], properties: { rule: *text, observed_at: *time } }
        request: { type: string, description: "The method, path and query, for the first target." }
        request_headers: { type: object, description: Those that the policy sets. }
        request_body:
          description: >-
            A secret is `[masked]`, and a value that the policy copies from the provider is `[as read]`.
        previous: *earlier
        repeats: *earlier

    Named:
      type: object
      required: [id, name, type]
      properties: { id: *text, name: *text, type: *text, version: *text, state: *text }

    Earlier:
      type: object
      required: [id, status]
      properties: { id: *text, status: *status, proposed_at: *time }

    Rejection:
      type: object
      required: [status, error]
      properties:
        status: { const: rejected }
        error:
          type: object
          required: [code, message, permanent]
          properties:
            code: { type: string, examples: [wrong_parent, target_busy] }
            permanent: { type: boolean, description: True if the same call will be refused again until someone changes something. }
            message: { type: string, description: The cause and the next step. }
            provider_status: { type: integer, description: The status with which the provider refused a read or a dry run. }
            session:
              enum: [ended_by_person, not_found]
              description: Why the token has no session. The ledger remembers only the latest that people have ended.
        retry_after: *seconds
        previous: *earlier

    Session:
      type: object
      required: [id, status, agent, expires_at]
      properties:
        id: *text
        status: &session_status { enum: [pending, active] }
        agent: *text
        expires_at: *time
        token: { type: string, description: Given only when the session is opened. }
        lease_token: { type: string, description: Given only when a leased session is opened. }

    SessionCard:
      type: object
      required: [id, status, agent, label, standing, allow, opened, expires_at]
      properties:
        id: *text
        status: *session_status
        agent: *text
        label: *maybe_text
        standing: { type: boolean, description: Every MCP client with this agent's token shares it. }
        allow: *texts
        opened: *time
        expires_at: *time

    Waiting:
      type: object
      required: [id, kind, digest, summary, created, expires_at, approved_by]
      properties:
        id: *text
        kind: { enum: [action, session, unknown] }
        digest: *text
        summary: { oneOf: [*summary, { $ref: "#/components/schemas/SessionCard" }] }
        created: *time
        expires_at: { type: [string, "null"], format: date-time }
        approved_by: *texts
        comments: { type: array, items: &entry { $ref: "#/components/schemas/TimelineEntry" } }

    Action:
      type: object
      required: [id, status, operation, agent, session, digest, summary, created, expires_at, approved, approved_by, timeline]
      properties:
        id: *text
        status: *status
        operation: *text
        agent: *text
        session: *text
        digest: *text
        summary: *summary
        created: *time
        expires_at: *time
        approved: *boolean
        approved_by: *texts
        grant: *grant
        undoable: { type: boolean, description: An undo can be asked for. }
        undos: { type: array, items: *text, description: The undos of it that have started. }
        message: *maybe_text
        changes: *texts
        totals: { type: object, additionalProperties: *integer, description: How many targets have each outcome. }
        timeline: { type: array, items: *entry }

    Grant:
      type: object
      required:
        [id, approver, agent, session, card, service, operation, scope, account, parents, created, expires_at, targets, targets_left, changes, recent]
      properties:
        id: *text
        approver: *text
        agent: *text
        session: *text
        card: { type: string, description: The action on whose card it was given. }
        service: *text
        operation: *text
        scope: { enum: [operation, service] }
        account: { oneOf: [*named, { type: "null" }] }
        parents: { type: array, items: *named }
        created: *time
        expires_at: *time
        targets: *integer
        targets_left: *integer
        changes: { type: integer, description: How many actions it has approved. }
        recent:
          type: array
          description: The last 10 of those, newest first.
          items: { type: object, required: [id, effect, status, time], properties: { id: *text, effect: *text, status: *status, time: *time } }

    TimelineEntry:
      type: object
      required: [time, event]
      properties: { time: *time, event: *text, by: *text, detail: *text, comment: *text }

    Found:
      $ref: "#/components/schemas/Action"
      properties:
        matched:
          type: array
          description: In a set, the first 10 targets that `target` or `search` matched.
          items: { type: object, required: [id, name, status], properties: { id: *text, name: *text, status: *maybe_text } }

    Detail:
      $ref: "#/components/schemas/Action"
      required: [plan, items]
      properties:
        plan: { type: object, description: "Every argument and target, with nothing cut short." }
        items: *items

    Pause:
      type: object
      required: [by, since]
      properties: { by: *text, since: *time, comment: *maybe_text }
