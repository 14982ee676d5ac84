# The policy for the tests' own provider (yard.rs).
version: 1
service: yard
base_url: http://127.0.0.1:1/api
auth: { type: bearer, secret: yard }
request_id: X-Trace
timeout: 20s

resources:
  team:
    allow: [green]
    read:
      path: /teams/${id}
    is: ${it.kind == "team"}
    id: ${it.id}
    name: ${it.name}

  server:
    parent: &in_team
      resource: team
      arg: team
      proof: ${it.team == parent.id}
    read:
      path: /teams/${parent.id}/servers/${id}
    list:
      path: /teams/${parent.id}/servers
      items: ${body.page}
      next:
        query:
          after: ${body.after}
        while: ${has(body.after)}
    is: ${it.kind == "server"}
    id: ${it.id}
    name: ${it.name}
    version: ${headers.etag}
    state: ${it.state}

  # Addressed by a name that can be used again, and with no version.
  bucket:
    parent: *in_team
    read:
      path: /teams/${parent.id}/buckets/${name}
    is: ${it.kind == "bucket"}
    id: ${it.id}
    name: ${it.name}

actions:
  get_report:
    description: Read a report.
    params:
      topic: { type: string, default: all }
    read:
      path: /reports/${args.topic}
      query:
        topic: ${args.topic}
    result: ${body}

  get_server:
    description: Read one server.
    get: server
    result:
      state: ${it.state}

  select_servers:
    description: Find the servers that have a tag.
    params:
      tag: { type: string }
    select: server
    where: ${args.tag in it.tags}

  delete_server:
    description: Delete a server.
    target: server
    reads:
      disks:
        path: /teams/${parent.id}/servers/${target.id}/disks
    require: &running
      - check: ${it.state == "running"}
        message: it is not running
    effect: Deletes the server ${target.name}.
    reversible: false
    cascade: ${reads.disks.body.map(disk, "disk " + disk)}
    guard: if-match
    request: &delete
      method: DELETE
      path: /teams/${parent.id}/servers/${target.id}
    done: gone

  delete_servers:
    description: Delete a fixed set of servers.
    target: server
    bulk: { max: 500, concurrency: 2 }
    require: *running
    effect: Deletes these servers.
    reversible: false
    cascade: none
    guard: if-match
    request: *delete
    done: gone

  stop_server:
    description: Stop a server.
    target: server
    approval: caller
    require: any
    effect: Stops ${target.name}.
    reversible: true
    cascade: none
    guard: if-match
    request:
      method: PATCH
      path: /teams/${parent.id}/servers/${target.id}
      json: { state: stopped }
    done: ${it.state == "stopped"}

  delete_bucket:
    description: Delete a bucket.
    target: bucket
    require: any
    effect: Deletes the bucket ${target.name}.
    reversible: false
    cascade: [everything in it]
    guard: none
    request:
      method: DELETE
      path: /teams/${parent.id}/buckets/${target.name}
    done: gone

  order:
    description: Order an item and charge the team.
    target: team
    params:
      item: { type: string }
      voucher: { type: string, optional: true, sensitive: true }
    reads:
      price:
        path: /prices/${args.item}
    require: any
    facts:
      cents: ${reads.price.body.cents}
    effect: Orders ${args.item} for ${target.name}.
    reversible: false
    cascade: none
    guard: none
    idempotency_header: Idempotency-Key
    request:
      method: POST
      path: /teams/${target.id}/orders
      json:
        item: ${args.item}
        voucher: ${args.voucher}
    done: unobservable
    result:
      order: ${body.id}
