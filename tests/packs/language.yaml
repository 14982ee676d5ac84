# The parts of the language that no pack needs (language.rs).
version: 1
service: shop
base_url: http://127.0.0.1:1
auth: { type: bearer, secret: shop }
request_id: ${body.trace}

resources:
  box:
    allow: [b1]
    read:
      path: /boxes/${id}
    is: path
    id: ${it.id}

actions:
  list_parts:
    read:
      path: /parts
      items: ${body.value}
      next:
        url: ${body.nextLink}
        while: ${has(body.nextLink)}
    result: ${items}

  close_box:
    target: box
    require: any
    effect: Closes ${target.id}.
    reversible: false
    cascade: none
    guard: none
    prepare:
      method: POST
      path: /boxes/${target.id}/close
      json: {}
      show: ${body.summary}
      token: ${body.code}
    request:
      method: POST
      path: /boxes/${target.id}/close
      json:
        code: ${token}
    # The weakest evidence, so that only the answer tells success from a new question.
    done: unobservable
    result: ${body}

  move_box:
    target: box
    require: any
    effect: Moves ${target.id}.
    reversible: true
    cascade: none
    guard:
      headers:
        If-Unmodified-Since: ${httpDate(timestamp(it.updated))}
    request:
      method: POST
      path: /boxes/${target.id}/move
      xml:
        Move: { To: "attic & loft" }
    done:
      each: ${answer.body.operations}
      read:
        url: ${it.link}
      when: ${body.status == "finished"}
      failed: ${body.status == "failed"}
