#!/usr/bin/env python3
"""Calls one operation with the standard library, and confirms it once it is approved or agreed.

ifmatch run -- examples/call.py SERVICE.ACTION '{"name": "staging"}'
"""

import json
import os
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def api(path: str, body: dict[str, Any] | None = None) -> Any:
    request = Request(
        os.environ["IFMATCH_URL"] + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {os.environ['IFMATCH_SESSION']}"},
    )
    try:
        with urlopen(request, timeout=60) as response:
            return json.load(response)
    except HTTPError as refusal:  # It has a `status` too.
        return json.load(refusal)


def call(operation: str, args: dict[str, Any]) -> Any:
    path = f"/v1/operations/{operation}"
    answer = api(path, {"args": args})
    if answer["status"] == "confirmation_required":
        print(answer["summary"]["effect"], file=sys.stderr)
        if answer["summary"]["approval"] == "person":
            print("Approve it at", answer["approval_url"], file=sys.stderr)
        elif input("Carry this out? [y/N] ") != "y":
            return answer
        # The same call with the code waits for the decision. A different code would be a new card.
        code = answer["confirm"]
        while answer.get("confirm") == code:
            answer = api(path, {"args": args, "confirm": code, "wait": 30})
    while answer["status"] == "in_progress":
        answer = api(f"/v1/actions/{answer['id']}?wait=30")
    return answer


if __name__ == "__main__":
    outcome = call(sys.argv[1], json.loads(sys.argv[2]) if sys.argv[2:] else {})
    print(json.dumps(outcome, indent=2))
    sys.exit(outcome["status"] != "succeeded")
