"""A person at a terminal, who types the commands that a page of the manual gives."""

import atexit
import re
import sys

import pexpect

PASSPHRASE = "only for this test"
CARD = r"\[s\]kip\? "


def commands(markdown):
    """The lines of its shell blocks, less those for cargo, which .ci/run runs."""
    lines = "".join(re.findall(r"```sh\n(.*?)```", markdown, re.DOTALL)).splitlines()
    return [line for line in lines if line and not line.startswith("cargo ")]


class Terminal:
    def __init__(self, line, columns=200):
        print(f"\n$ {line}")
        self.child = pexpect.spawn("bash", ["-c", line], encoding="utf-8", timeout=60, dimensions=(100, columns))
        self.child.logfile_read = self
        self.screen = ""
        self.secrets = []
        atexit.register(self.child.close, force=True)

    def write(self, text):
        self.screen += text
        sys.stdout.write(text)

    def flush(self):
        sys.stdout.flush()

    def sees(self, pattern):
        self.child.expect(pattern)
        return self.child.match.group()

    def answers(self, question, line, hidden=False):
        self.sees(question)
        assert not hidden or self.child.waitnoecho(), f"the answer to {question} would be shown"
        if hidden:
            self.secrets.append(line)
        self.child.sendline(line)
        return self

    def unlocks(self):
        return self.answers("Passphrase: ", PASSPHRASE, hidden=True)

    def ends(self):
        self.child.expect(pexpect.EOF)
        assert self.child.wait() == 0
        assert not any(secret in self.screen for secret in self.secrets)
        return self.screen
