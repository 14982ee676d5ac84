"""Sets ifmatch up as the README says, approves the week's cards at its terminal, and checks what the providers hold."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryFile

import model
import node
import providers
from pexpect import TIMEOUT
from providers import GITEA, KUBERNETES, MINIO, gitea, kubectl, minio
from terminal import CARD, PASSPHRASE, Terminal, commands

CREDENTIALS = [GITEA["TOKEN"], KUBERNETES["USER_TOKEN"], MINIO["SECRET_KEY"]]
# How each card begins, in order. A change that adds one here needs a reason.
CARDS = {
    "monday": ["Opens a pull request", "Merges pull request 2"],
    "tuesday": ["Creates the tag v1.0.1", "Creates builds/shop-1.0.1.tar", "Records revision 1"],
    "wednesday": ["Records revision 3", "Opens an issue"],
    "thursday": ["Changes the Deployment shop", "Creates releases/shop-1.0.1.tar", "Creates the branch agent/ci"],
    "friday": ["Deletes the branch agent/total", "Deletes these objects", "Deletes these jobs", "Permanently deletes"],
}


def set_up(init):
    """Returns the approver's token."""
    keys = json.dumps({"access_key_id": MINIO["ACCESS_KEY"], "secret_access_key": MINIO["SECRET_KEY"]})
    packs = {
        "gitea": (f"{GITEA['BASE_URL']} acme push_freely=agent/*", GITEA["TOKEN"]),
        "kubernetes": (
            f"{KUBERNETES['BASE_URL']} shop ca_file={KUBERNETES['CA_FILE']} helm_releases=shop",
            KUBERNETES["USER_TOKEN"],
        ),
        "s3": (f"artifacts url={MINIO['BASE_URL']}", keys),
    }
    terminal = Terminal(init).answers("New passphrase: ", PASSPHRASE, hidden=True)
    terminal.answers("again: ", PASSPHRASE, hidden=True).answers("Packs to add: ", " ".join(packs))
    for settings, secret in packs.values():
        terminal.answers(r"(OWNERS|NAMESPACES|BUCKETS) [^\n]*: ", settings)
        terminal.answers("Secret, .*: ", secret, hidden=True).sees("accepts the credential")
    approver = terminal.answers("Your name.*: ", "robin").sees(r"ifm_approver_[0-9a-f]{64}")
    printed = terminal.answers(r"client \(.*: ", "claude-code").ends()
    Terminal(printed.split("start `ifmatch serve`:\r\n\r\n")[1].split("\r\n\r\n")[0].replace("\r", "")).ends()
    return approver


def approve(server, card, approver):
    """Takes each offer of a grant, for the whole service."""
    grants = "[g]rant" in card
    server.child.sendline("g" if grants else "a")
    if "Approver token" not in server.screen:
        server.answers("Approver token.*: ", approver, hidden=True)
    if grants:
        server.answers(r"how long.*\]\S* ", "8h").answers(r"more targets.*\]\S* ", "")
        server.answers(r"`service`.*\]\S* ", "service")
    server.sees("Approved")


def work(line, server, approver):
    """Runs the agent to its end. Returns what it printed, and the text of each card."""
    print(f"\n$ {line}")
    cards = []
    with TemporaryFile("w+") as log:
        agent = subprocess.Popen(["bash", "-c", line], stdout=log, stderr=log)
        while agent.poll() is None:
            if server.child.expect([CARD, TIMEOUT], timeout=0.2) == 0:
                cards.append(server.child.before[server.child.before.index("┌") :])
                approve(server, cards[-1], approver)
        log.seek(0)
        printed = log.read()
    print(printed)
    assert agent.returncode == 0
    return printed, cards


def check_providers():
    shop = "/repos/acme/shop"
    assert gitea(f"{shop}/pulls/2")["merged"] and gitea(f"{shop}/issues/1")["state"] == "closed"
    assert {branch["name"] for branch in gitea(f"{shop}/branches")} == {"main", "agent/ci"}
    assert gitea(f"{shop}/issues/1/comments") and gitea(f"{shop}/issues/3")["title"] == "1.1.0 needs TAX_RATE"
    assert gitea(f"{shop}/tags/v1.0.1")["commit"]["sha"] == gitea(f"{shop}/branches/main")["commit"]["id"]
    deployment = json.loads(kubectl("get deployment shop --output json"))
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container.get("env"), deployment["status"]["readyReplicas"]) == ("shop:1.0.1", None, 3)
    assert kubectl("get jobs,configmaps --output name") == ""
    assert re.findall("<Key>(.*?)</Key>", minio("artifacts")) == [
        "builds/shop-1.0.1.sha256",
        "builds/shop-1.0.1.tar",
        "releases/shop-1.0.0.tar",
        "releases/shop-1.0.1.tar",
    ]


def main():
    readme = Path("README.md").read_text()
    init, serve, run = commands(readme.split("## Guard a real API")[1].split("\n## ")[0])
    providers.fill()
    node.start()
    claude = model.start()
    shutil.copy("tests/week/days.sh", Path.home())
    (Path.home() / ".gitconfig").write_text("[user]\nname = Agent\nemail = agent@example.invalid\n")
    (Path.home() / "src").mkdir()
    os.chdir(Path.home() / "src")
    os.environ.update(
        ANTHROPIC_BASE_URL=f"http://{model.ADDRESS}",
        ANTHROPIC_API_KEY="unused",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        ENABLE_TOOL_SEARCH="false",
    )

    approver = set_up(init)
    server = Terminal(serve, columns=110).unlocks()
    server.sees("console at ")
    sandbox = run.split(" -- claude")[0]
    seen = ""
    for day, expected in CARDS.items():
        agent = f"-- bash ~/days.sh {day}"
        if day == "monday":
            agent = f"--allow-host {model.ADDRESS} -- claude --allowedTools=Bash --print 'Fix the reported bug'"
        printed, cards = work(f"{sandbox} {agent}", server, approver)
        if day == "monday":
            assert "The fix is merged." in printed
            # A merge that Gitea put off is proposed again, and takes another card.
            expected = expected + ["Merges pull request 2"] * len(model.postponed)
        assert all(card.startswith(f"┌ {start}") for card, start in zip(cards, expected, strict=True))
        seen += "\n".join([printed, *cards, ""])

    check_providers()
    assert not any(credential in seen + claude.received for credential in CREDENTIALS)
    images = [f"Images: .*shop:{tag}" for tag in ["1.0.1", "1.1.0"]]
    for fact in ["• changes price.py", r"at: \w+ Merge pull request", *images]:
        assert re.search(fact, seen), fact
    assert "The chain is sound" in Terminal("ifmatch audit verify").ends()
    tasks = len(model.tasks) + len(re.findall("^## ", seen, re.MULTILINE))
    assert f"{tasks} tasks for {sum(map(len, CARDS.values()))} cards" in readme, tasks


main()
