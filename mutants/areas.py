"""The code that is mutated, and the tests that it meets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Area:
    # Glob patterns under `src/`.
    files: list[str]
    # A regular expression for the tests that are likeliest to notice, and so run first.
    nearest: str


def within(folder: str, names: str) -> list[str]:
    return [f"{folder}/{name}.rs" for name in names.split()]


AREAS = {
    "sending": Area(
        within("gate/execute", "attempt confirm reread run outcome/*") + within("upstream", "provider/send network"),
        r"^gate::(freshness|recovery|races|first_steps|bulk)::",
    ),
    "ledger": Area(
        within("ledger", "spend intents permit outcomes cards settle restrictions"),
        r"::ledger::|^gate::(codes|races|recovery)::|^approvals::(rules|settling)::",
    ),
    "grants": Area(
        ["ledger/grants.rs", "gate/decide/grants.rs", "policy/grantable.rs", "gate/propose/identity.rs"],
        r"grant",
    ),
    "undo": Area(["gate/propose/undo*.rs", "gate/execute/undo.rs", "ledger/undos.rs"], r"undo"),
    "push": Area(within("upstream/git", "comparer reader/*"), r"::git::"),
    "checks": Area(
        within("gate/resolve", "allow find look_up targets verify")
        + within("gate/propose", "check plan prepare")
        + within("gate/execute", "dispatch confirmation_code")
        + within("policy", "link path request sendable")
        + within("audit", "line reader")
        + ["upstream/wire.rs"],
        r"^ifmatch::|^gate::(bulk|codes|freshness|identity)::",
    ),
}

# The integration suites that are built, beside the library's own tests.
SUITES = ["gate", "approvals", "packs", "real"]
# Of the real servers, only Gitea is started.
LEFT_OUT = r"^real::(?!git::)"
# These run only with `--slow`.
SLOW = r"^gate::(histories|bounds|memory)::|fifty_kills|costly"
