# Every key of the second release. The first document is a whole policy, and each later one is laid over it.
version: 1
service: cloud
base_url: https://api.cloud.example/v1
auth: { type: bearer, secret: cloud }

resources:
  project:
    allow: [prj_staging]
    read:
      path: /projects/${id}
    is: ${it.kind == "project"}
    id: ${it.id}
    name: ${it.name}

  server:
    parent:
      resource: project
      arg: project
      proof: ${it.project_id == parent.id}
    read:
      path: /servers/${id}
    list:
      path: /projects/${parent.id}/servers
      items: ${body.servers}
      next: link
    is: ${it.kind == "server"}
    id: ${it.id}
    name: ${it.name}
    version: ${headers.etag}

actions:
  delete_server:
    description: Permanently delete a stopped server.
    target: server
    require:
      - check: ${it.state == "stopped"}
        message: stop it first
    effect: Permanently deletes the server ${target.name}.
    reversible: false
    cascade: ${it.disks.map(disk, "disk " + disk.name)}
    guard: if-match
    request:
      method: DELETE
      path: /servers/${target.id}
    done: gone
---
description: Servers in our own cloud
settings: { region: eu-1 }
base_url: https://${settings.region}.cloud.internal/v1
ca_file: internal-ca.pem
dangerously_allow_plain_http: false
headers: { Api-Version: "2026-01-01" }
query: { region: "${settings.region}" }
format: json
request_id: X-Request-Id
retry_after: ${body.wait_seconds}
timeout: 10s
approval: none
expires_in: 30m
---
auth: { type: basic, secret: cloud, username: api }
---
auth:
  type: headers
  secret: cloud
  headers:
    X-Auth-Email: ${secret.email}
    X-Auth-Key: ${secret.key}
---
auth:
  type: oauth2
  secret: cloud
  token_url: https://login.cloud.example/token
  grant: refresh_token
  client_auth: form
  form: { scope: servers }
---
auth: { type: aws-sigv4, secret: cloud, region: eu-west-1, signing_name: s3 }
---
auth: { type: github-app, secret: cloud, app_id: 1234, installation_id: 5678 }
---
responses:
  - when: ${status == 200 && body.?ok.orValue(true) == false}
    then: refused
    message: it says ${body.reason}; an operator must renew the plan
actions:
  search_logs:
    params:
      text: { type: string }
    read:
      method: POST
      path: /logs/search
      format: xml
      xml:
        Search: { "@limit": 100, Text: "${args.text}" }
    result: ${many(body.Results.?Line)}
---
actions:
  list_images:
    read:
      path: /images
      items: ${body.value}
      next:
        url: ${body.nextLink}
        while: ${has(body.nextLink)}
    result: ${items.map(image, image.name)}

  list_regions:
    read:
      path: /graphql
      graphql: "query($after: String) { regions(after: $after) { nodes { name } pageInfo { hasNextPage endCursor } } }"
      items: ${body.data.regions.nodes}
      next:
        variables:
          after: ${body.data.regions.pageInfo.endCursor}
        while: ${body.data.regions.pageInfo.hasNextPage}
    result: ${items}
---
resources:
  database:
    description: Addressed by a name that can be used again, and readable after it is deleted.
    parent:
      resource: server
      arg: server_name
      by: name
      proof: ${reads.placement.body.server_id == parent.id}
    allow: ${!name.startsWith("prod")}
    read:
      path: /servers/${parent.id}/databases/${name}
      it: ${body.database}
      responses:
        - when: ${status == 200 && body.database.deleted}
          then: gone
    reads:
      placement:
        path: /placements/${it.id}
    is: path
    id: ${it.id}
    name: ${it.name}
    state: ${it.status}
    ignore_case: true

  image:
    parent: { resource: project, arg: project, proof: "${it.project_id == parent.id}" }
    read: { path: "/images/${id}" }
    list: { path: "/projects/${parent.id}/images/recent", items: "${body}" }
    read_by_name: { path: "/projects/${parent.id}/images/named/${name}" }
    is: ${it.kind == "image"}
    id: ${it.id}
    name: ${it.name}

  thing_type:
    names_a_type: true
    parent: { resource: project, arg: project, proof: "${parent.it.plan in it.plans}" }
    allow: [server, image]
    read: { path: "/types/${id}" }
    is: ${it.kind == "type"}
    id: ${it.id}
---
actions:
  get_console_link:
    get: server
    rename: { id: server_id, name: server_name }
    approval: person
    approvals: 2
    owner_may_approve: false
    passkey: true
    expires_in: 2m
    reads:
      console:
        path: /servers/${target.id}/console
    result: ${reads.console.body.url}

  read_setting:
    params:
      key: { type: string, prefix: shared/ }
    read:
      path: /settings/${segments(args.key)}
    result: ${parseJson(body.value)}

  select_servers:
    select: server
    params:
      tag: { type: string, pattern: "[a-z-]+", max: 40 }
      state: { type: string, enum: [running, stopped], default: stopped }
      except: { type: list, items: string, allow_empty: true, default: [] }
    narrow:
      query:
        tag: ${args.tag}
    where: ${args.tag in it.tags && it.state == args.state && !(it.name in args.except)}
---
actions:
  follow_log:
    get: server
    stream:
      path: /servers/${target.id}/log
      query: { follow: true }
    may_idle: 1h
---
actions:
  resize_servers:
    target: server
    bulk: { max: 50, concurrency: 2 }
    budget: { targets: 200, per: 1d }
    approval: '${count > 1 ? "person" : "caller"}'
    params:
      cores: { type: integer, min: 1, max: 64 }
      voucher: { type: string, optional: true, sensitive: true }
    reads:
      price:
        path: /prices/${args.cores}
    require: any
    effect: Restarts these servers with ${args.cores} cores.
    reversible: true
    cascade: none
    facts:
      cents_a_month: ${reads.price.body.cents}
    edits:
      cores: { before: "${it.cores}", after: "${args.cores}" }
    end_state: ${args.cores} cores
    notes: ["${target.name} is at ${it.load} percent load."]
    alternative: Add a server, which needs no restart.
    compare_version: false
    guard:
      query:
        if_generation: ${it.generation}
      enforced: true
    idempotency_header: Idempotency-Key
    request:
      method: POST
      path: /servers/${target.id}/resize
      form:
        cores: ${args.cores}
        voucher: ${args.voucher}
    done: ${it.cores == args.cores}

  unlock_server:
    target: server
    require: any
    effect: Unlocks ${target.name}.
    reversible: true
    cascade: none
    guard:
      value: ${it.revision}
    request:
      method: PATCH
      path: /servers/${target.id}
      media_type: application/json-patch+json
      json:
        - { op: test, path: /revision, value: "${guard}" }
        - { op: replace, path: /locked, value: false }
      responses:
        - when: ${status == 409}
          then: stale
    done:
      when: ${!it.locked}
      pending: It is still locked by ${it.locked_by}.
---
actions:
  set_replicas:
    target: server
    params:
      replicas: { type: integer, min: 0, max: 20 }
    require: any
    effect: Runs ${args.replicas} copies of ${target.name}.
    reversible: true
    grantable: ${args.replicas > 0}
    undo:
      action: set_replicas
      args: { project: "${parent.id}", id: "${target.id}", replicas: "${it.replicas}" }
      when: ${has(it.replicas)}
      note: An undo puts back the number of copies, but not what the stopped ones had in memory.
      unchanged: ${it.replicas == args.replicas && !it.autoscaled}
    cascade: none
    guard: if-match
    request:
      method: PATCH
      path: /servers/${target.id}
      json: { replicas: "${args.replicas}" }
    done: ${it.replicas == args.replicas}
---
actions:
  close_project:
    target: project
    require: any
    effect: Closes the project ${target.name}.
    reversible: false
    cascade: [all its servers]
    guard: none
    prepare:
      method: POST
      path: /projects/${target.id}/close
      show: ${body.summary}
      token: ${body.confirmation_code}
    request:
      method: POST
      path: /projects/${target.id}/close
      json:
        confirmation_code: ${token}
    done:
      each: ${answer.body.operations}
      read:
        url: ${it.link}
      when: ${body.status == "finished"}
      failed: ${body.status == "failed"}
      within: 1h

  edit_server:
    target: server
    params:
      patch: { type: object }
    must_match: none
    prepare:
      method: POST
      path: /servers/${target.id}/preview
      json: ${args.patch}
      result: ${body}
      values:
        before: ${withoutFields(it, ["updated_at"])}
        after: ${withoutFields(body, ["updated_at"])}
        changed: ${changedFields(prepared.before, prepared.after)}
    require:
      - check: ${!("project_id" in prepared.changed)}
        message: it must stay in its project
    effect: Edits ${target.name}.
    reversible: true
    grantable: ${prepared.changed.all(field, field.startsWith("tags["))}
    cascade: none
    diff: { before: "${fieldsAsText(prepared.before)}", after: "${fieldsAsText(prepared.after)}" }
    guard: if-match
    request: { method: PATCH, path: "/servers/${target.id}", json: "${args.patch}" }
    done: ${size(changedFields(withoutFields(it, ["updated_at"]), prepared.after)) == 0}
---
actions:
  create_server:
    create: server
    by: name
    params:
      spec:
        type: object
        max: 4096
        schema: { type: object, required: [image] }
    must_match:
      spec.name: ${target.name}
      spec.project_id: ${parent.id}
    require:
      - check: ${has(args.spec.name)}
        message: the spec must have the server's name
    effect: Creates the server ${target.name}.
    reversible: true
    cascade: none
    guard: conflict
    request:
      method: POST
      path: /projects/${parent.id}/servers
      json: ${args.spec}
    done: ${it.image == args.spec.image}
    result: ${target.id}
---
actions:
  restore_server:
    target: server
    source: { name: from }
    require: any
    effect: Replaces the disks of ${target.name} with copies of those of ${source.name}.
    reversible: false
    cascade: [all that is on its disks]
    guard:
      headers:
        If-Match: ${target.version}
        X-Source-If-Match: ${source.version}
    request:
      method: POST
      path: /servers/${target.id}/restore
      json: { from: "${source.id}" }
    done: unobservable
---
resources:
  script:
    parent: { resource: server, arg: server, proof: path }
    read:
      path: /servers/${parent.id}/scripts/${name}
    is: path
    id: none
    name: ${it.name}
    version: ${headers.etag}
actions:
  put_script:
    target: script
    params:
      content: { type: file, max: 1000000 }
    reads:
      old:
        when: ${it.bytes <= 65536}
        path: /servers/${parent.id}/scripts/${target.name}/raw
        format: text
    require: any
    effect: Overwrites the script ${target.name}.
    reversible: false
    cascade: none
    diff: { before: "${reads.?old.?body}", after: "${args.content}" }
    guard: if-match
    request: &put
      method: PUT
      path: /servers/${parent.id}/scripts/${target.name}/raw
      body: ${args.content}
      media_type: text/x-shellscript
    done: &written ${it.sha256 == args.content.sha256}
    if_missing:
      require: any
      effect: Adds the script ${target.name}.
      reversible: true
      cascade: none
      diff: { before: "", after: "${args.content}" }
      guard: if-none-match
      request: *put
      done: *written
---
git_url: https://git.cloud.example
resources:
  release:
    parent: { resource: project, arg: project, proof: path }
    read:
      path: /projects/${parent.id}/releases/${name}
    is: path
    id: none
    name: ${it.name}
  ref:
    parent: { resource: project, arg: project, proof: path }
    same_as: { resource: release, prefix: refs/tags/ }
    read:
      path: /${parent.name}.git
      git:
        list_refs: { prefixes: ["${name}"] }
      it: { name: "${name}", hash: "${body.refs[name]}" }
    is: path
    id: none
    name: ${it.name}
    version: ${it.hash}
actions:
  all_refs:
    get: project
    stream:
      path: /${target.name}.git
      git:
        list_refs: { symrefs: true, peel: true, unborn: true }
  fetch_commits:
    adapter: git
    get: project
    params:
      want: { type: list, items: string }
    stream:
      path: /${target.name}.git
      git:
        fetch:
          want: ${args.want}
          have: []
          shallow: []
          deepen: 1
          deepen_since: ${optional.none()}
          deepen_not: []
          filter: blob:none
          flags: [done]
  fast_forward:
    target: ref
    params:
      commit: { type: string }
      pack: { type: file, optional: true }
    reads:
      change:
        path: /${parent.name}.git
        git:
          compare:
            { old: "${it.hash}", new: "${args.commit}", base: "${it.hash}", kept: [], pack: "${args.pack}", watch: [.ci] }
    require:
      - check: ${reads.change.body.only_adds && size(reads.change.body.watched) == 0}
        message: it must only add commits, and leave .ci alone
    effect: Adds commits to ${target.name}.
    reversible: true
    cascade: none
    facts:
      commits: ${reads.change.body.gained}
    guard:
      value: ${target.version}
    request:
      path: /${parent.name}.git
      git:
        update: { ref: "${target.name}", old: "${guard}", new: "${args.commit}", pack: "${args.pack}" }
    done: ${it.hash == args.commit}
