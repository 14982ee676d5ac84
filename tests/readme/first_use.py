"""A new user's first minutes, with each command taken from the page that gives it."""

import json
import os
import re
import shlex
import subprocess
import urllib.request
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from terminal import CARD, PASSPHRASE, Terminal, commands

GITEA_URL, GITEA_TOKEN = os.environ.pop("GITEA_URL"), os.environ.pop("GITEA_TOKEN")


def http(url, token, body=None):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=60) as answer:
        return json.load(answer)


def gitea(path, body=None):
    return http(f"{GITEA_URL}/api/v1{path}", GITEA_TOKEN, body)


def branches():
    return sorted(branch["name"] for branch in gitea("/repos/acme/shop/branches"))


class McpClient:
    """Starts the server as the line that `connect` printed would have Claude Code start it."""

    def __init__(self, line):
        words = shlex.split(line)
        env = dict(value.split("=", 1) for flag, value in pairwise(words) if flag == "--env")
        program = words[words.index("--") + 1 :]
        server = subprocess.Popen(program, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.server = cleanup.enter_context(server)
        client = {"name": "readme", "version": "1"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.server.stdin, flush=True)

    def ask(self, method, **params):
        self.send(id=1, method=method, params=params)
        return next(message for message in map(json.loads, self.server.stdout) if "id" in message)["result"]

    def delete_branch(self, name, **more):
        arguments = {"owner": "acme", "repo": "shop", "name": name, **more}
        return self.ask("tools/call", name="gitea__delete_branch", arguments=arguments)["structuredContent"]


def set_up(init, serve):
    terminal = Terminal(init).answers("New passphrase: ", PASSPHRASE, hidden=True)
    terminal.answers("again: ", PASSPHRASE, hidden=True).answers("Packs to add: ", "gitea")
    terminal.answers("URL OWNERS .*: ", f"{GITEA_URL} acme").answers("Secret, .*: ", GITEA_TOKEN, hidden=True)
    terminal.sees("accepts the credential")
    approver = terminal.answers("Your name.*: ", "robin").sees(r"ifm_approver_[0-9a-f]{64}")
    configured = re.search(r"claude mcp add .*", terminal.answers(r"client \(.*: ", "claude-code").ends()).group()

    server = Terminal(serve).unlocks()
    console = server.sees(r"console at \S+ ").split()[-1]
    return McpClient(configured), server, approver, console


def main():
    readme = commands(Path("README.md").read_text().split("## Guard a real API")[1].split("\n## ")[0])
    guide = commands(Path("docs/getting-started.md").read_text())
    # The README's last command starts the agent, which tests/week does.
    readme.pop()
    assert [shlex.split(line, comments=True) for line in readme] == [shlex.split(line) for line in guide[:2]]
    call, verify, show = guide[2:]

    gitea("/orgs", {"username": "acme"})
    gitea("/orgs/acme/repos", {"name": "shop", "auto_init": True, "default_branch": "main"})
    for name in ["draft", "old"]:
        gitea("/repos/acme/shop/branches", {"new_branch_name": name})

    client, server, approver, console = set_up(*readme)
    assert "gitea__delete_branch" in [tool["name"] for tool in client.ask("tools/list")["tools"]]
    assert client.delete_branch("main")["error"]["code"] == "requirement_failed"

    # The token that `init` printed signs in to the console, and approves as its page does.
    card = client.delete_branch("draft")
    assert card["status"] == "confirmation_required" and card["approval_url"].startswith(console)
    server.sees(CARD)
    assert branches() == ["draft", "main", "old"]
    signed_in = http(f"{console}/console/sign-in", "", {"token": approver})["token"]
    digest = http(f"{console}/console/cards/{card['id']}", signed_in)["digest"]
    http(f"{console}/v1/approvals/{card['id']}", signed_in, {"decision": "approve", "digest": digest})
    assert client.delete_branch("draft", confirm=card["confirm"])["status"] == "succeeded"
    assert branches() == ["main", "old"]

    agent = Terminal(call)
    server.sees("Deletes the branch old of acme/shop")
    server.answers(CARD, "a").answers(r"Approver token.*: ", approver, hidden=True)
    assert "succeeded" in agent.ends()
    assert branches() == ["main"]

    assert "The chain is sound" in Terminal(verify).ends()
    trail = Terminal(show).unlocks().ends()
    assert len(re.findall(r"approved .*approver: robin", trail)) == len(re.findall(r"sending .*git-receive-pack", trail)) == 2
    server.child.sendintr()
    assert GITEA_TOKEN not in server.ends() + agent.screen + trail
    stored = [path for path in Path.home().rglob("*") if path.is_file()]
    assert stored and not any(GITEA_TOKEN.encode() in path.read_bytes() for path in stored)
    print("\nthe README runs as written")


with ExitStack() as cleanup:
    main()
