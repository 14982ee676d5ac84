# The benchmark's policy. The provider is an nginx that answers from memory and never changes.
version: 1
service: bench
settings: { url: URL }
base_url: ${settings.url}
ca_file: ../ca.crt
auth: { type: bearer, secret: bench }
request_id: X-Request-Id

resources:
  account:
    allow: [main]
    read:
      path: /accounts/${id}
    is: ${it.kind == "account"}
    id: ${it.id}
  thing:
    parent:
      resource: account
      arg: account
      proof: ${it.account == parent.id}
    read:
      path: /things/${id}
    list:
      path: /pages
      query: { page: 1 }
      items: ${body.items}
      next:
        query: { page: "${page + 1}" }
        while: ${body.more}
    is: ${it.kind == "thing"}
    id: ${it.id}
    name: ${it.name}
    version: ${headers.etag}

  # The same things, at a provider that can only list them.
  listed_thing:
    parent:
      resource: account
      arg: account
      proof: ${it.account == parent.id}
    list:
      path: /pages
      query: { page: 1, of: 10 }
      items: ${body.items}
    is: ${it.kind == "thing"}
    id: ${it.id}

actions:
  # As the kubernetes pack lists pods.
  list_pods:
    get: account
    rename: { id: account }
    params:
      pages: { type: integer }
    reads:
      all:
        path: /files/pods
        items: ${many(body.items)}
        next:
          query: { page: "${page + 1}" }
          while: ${page < args.pages}
    result: >-
      ${reads.all.items.map(o, {"id": o.metadata.uid, "name": o.metadata.name,
        "labels": o.metadata.?labels, "created": o.metadata.creationTimestamp, "phase": o.status.phase})}

  count_volumes:
    params:
      account: { type: string, enum: [main] }
    read:
      path: /files/volumes
    result: ${size(body.items.filter(o, o.type == "volume"))}

  get_report:
    params:
      account: { type: string, enum: [main] }
    read:
      path: /report
      query: { account: "${args.account}" }
    result: ${body}

  select_things:
    params:
      pages: { type: integer }
    select: thing
    narrow:
      query: { of: "${args.pages}" }
    where: ${it.old}

  stop_thing:
    target: thing
    approval: caller
    require: &not_locked
      - check: ${!it.locked}
        message: it is locked
    effect: Stops ${target.name}.
    reversible: true
    cascade: none
    guard: if-match
    request: &stop
      method: PATCH
      path: /things/${target.id}
      json: { state: stopped }
    done: ${it.state == "stopped"}

  stop_things:
    target: thing
    bulk: { max: 10000, concurrency: 16 }
    approval: caller
    require: *not_locked
    effect: Stops these things.
    reversible: true
    cascade: none
    guard: if-match
    request: *stop
    done: ${it.state == "stopped"}

  stop_listed_things:
    target: listed_thing
    bulk: { max: 10000, concurrency: 16 }
    approval: caller
    require: any
    effect: Stops these things.
    reversible: true
    cascade: none
    guard: none
    request: *stop
    done: ${it.kind == "thing"}

  stop_thing_if_approved:
    target: thing
    grantable: true
    require: *not_locked
    effect: Stops ${target.name}.
    reversible: true
    cascade: none
    guard: if-match
    request: *stop
    done: ${it.state == "stopped"}
