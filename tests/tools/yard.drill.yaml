reads:
  GET /teams/green:
    body: { kind: team, id: green, name: The green team }
  GET /teams/green/servers/s1:
    headers: { etag: '"e1"' }
    body: &web { kind: server, id: s1, name: web, team: green, state: running, tags: [] }
  GET /teams/green/servers/s2:
    headers: { etag: '"e2"' }
    body: &db { kind: server, id: s2, name: db, team: green, state: running, tags: [] }
  GET /teams/green/servers:
    body: { page: [*web, *db] }
  GET /teams/green/servers/s1/disks:
    body: [boot]
  GET /teams/green/buckets/logs:
    body: { kind: bucket, id: b1, name: logs, team: green }
  GET /prices/rack:
    body: { cents: 500 }

actions:
  delete_server:
    args: { team: green, id: s1 }
    cases:
      - name: a stopped server
        reads:
          GET /teams/green/servers/s1: { body: { state: stopped } }
        expect: requirement_failed
      - name: a disk is added
        later:
          GET /teams/green/servers/s1/disks: { body: [boot, data] }
        expect: stale
  delete_servers:
    args: { team: green, ids: [s1, s2] }
  stop_server:
    args: { team: green, name: web }
    after:
      GET /teams/green/servers/s1: { body: { state: stopped } }
  delete_bucket:
    args: { team: green, name: logs }
  order:
    args: { id: green, item: rack }
