# Every key of version 1. The first document is a whole policy, and each later one is laid over it.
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
---
actions:
  get_console_link:
    get: server
    rename: { id: server_id, name: server_name }
    approval: person
    approvals: 2
    passkey: true
    expires_in: 2m
    reads:
      console:
        path: /servers/${target.id}/console
    result: ${reads.console.body.url}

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
