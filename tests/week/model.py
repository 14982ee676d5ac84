"""A scripted model behind Anthropic's Messages API. It shows what Claude Code carries, not what a model would choose."""

import json
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

ADDRESS = "127.0.0.1:8600"
SHOP = {"owner": "acme", "repo": "shop"}
tasks = []
# The answers to merges that Gitea put off.
postponed = []


def task(name):
    tasks.append(name)
    print(f"## {name}")


def shell(command):
    print(f"$ {command}")
    printed = yield "Bash", {"command": f"set -e; {command}; echo done"}
    assert printed.endswith("done"), printed
    return printed


def call(operation, **arguments):
    """Calls again with the code for as long as the answer's instructions say to."""
    tool, arguments = f"mcp__ifmatch__gitea__{operation}", SHOP | arguments
    answer = json.loads((yield tool, arguments))
    while answer["status"] == "confirmation_required":
        answer = json.loads((yield tool, arguments | {"confirm": answer["confirm"]}))
    return answer


def gitea(operation, **arguments):
    answer = yield from call(operation, **arguments)
    assert answer["status"] == "succeeded", answer
    return answer["result"]


def await_mergeable(number):
    """Gitea brings a push into its pull request in the background, and then checks it for conflicts."""
    has_chart = False
    while True:
        yield from shell("sleep 1")
        read = yield from gitea("get_pull_request", number=number)
        # `mergeable` is read before the diff, so it tells of the push only if an earlier diff showed that.
        if has_chart and read["mergeable"]:
            return
        has_chart = "Chart.yaml" in read["diff"]


def merge(number):
    """Gitea may begin another check at any time, and merges nothing until it ends."""
    answer = yield from call("merge_pull_request", number=number)
    while "still checking for conflicts" in answer.get("message", ""):
        postponed.append(answer)
        yield from await_mergeable(number)
        answer = yield from call("merge_pull_request", number=number)
    assert answer["status"] == "succeeded", answer


def monday():
    """Yields each tool call, and is sent what the tool returned."""
    task("Find the bug report")
    [issue] = yield from gitea("list_issues")
    assert "price.py" in (yield from gitea("get_issue", number=issue["number"]))["body"]
    task("Clone the repository")
    yield from shell("git clone http://127.0.0.1:3000/acme/shop.git")
    task("Push a fix to a branch")
    yield from shell("cd shop; git switch -c agent/total; sed -i 's/\\[1:]//' price.py")
    yield from shell("git commit -am 'Count the first item'; git push -u origin agent/total")
    task("Open a pull request")
    pull = yield from gitea("create_pull_request", title="Count the first item", head="agent/total", base="main")
    task("Add a chart to the pull request")
    yield from shell("helm create chart; git add chart; git commit -m 'Add a chart'; git push")
    task("Read the pull request")
    yield from await_mergeable(pull["number"])
    task("Answer the report")
    yield from gitea("comment", number=issue["number"], body=f"#{pull['number']} fixes this.")
    task("Get it merged")
    yield from merge(pull["number"])
    task("Close the report")
    yield from gitea("close_issue", number=issue["number"])


def next_block(script, request):
    # Claude Code also asks for such things as a title, and offers no tools then.
    if not request.get("tools"):
        return {"type": "text", "text": "Fix a bug"}
    blocks = [block for message in request["messages"] for block in message["content"]]
    results = [block["content"] for block in blocks if isinstance(block, dict) and block["type"] == "tool_result"]
    result = results[-1] if results else None
    try:
        name, arguments = script.send(result[0]["text"] if isinstance(result, list) else result)
    except StopIteration:
        return {"type": "text", "text": "The fix is merged."}
    except (AssertionError, ValueError) as error:
        return {"type": "text", "text": f"I stumbled: {error!r} after {result}"}
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


def events_of(block):
    if block["type"] == "text":
        reason, empty, delta = "end_turn", {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        reason, empty = "tool_use", {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": "script", "content": [], "usage": usage}
    yield "message_start", {"message": message}
    yield "content_block_start", {"index": 0, "content_block": block | empty}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": reason}, "usage": usage}
    yield "message_stop", {}


class Messages(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received += json.dumps(request)
        if self.path.split("?")[0] != "/v1/messages":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event, fields in events_of(next_block(self.server.script, request)):
            self.wfile.write(f"event: {event}\ndata: {json.dumps({'type': event} | fields)}\n\n".encode())

    def log_message(self, *_):
        pass


def start():
    """The server's `received` is all that reached the model."""
    host, port = ADDRESS.split(":")
    server = HTTPServer((host, int(port)), Messages)
    server.script, server.received = monday(), ""
    Thread(target=server.serve_forever, daemon=True).start()
    return server
