"""Builds the tests once, in a copy of the checkout that holds every chosen mutant."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from areas import SUITES
from operators import Mutant, with_switches

OUTPUT = Path("target/mutants").absolute()
COPY = OUTPUT / "checkout"
EDITS = [
    # The switch must reach the pack reader.
    ("src/upstream/git/comparer.rs", b".env_clear()", b".env_clear().envs(crate::mutant_switch::variables())"),
    # Most of a short test's time would go to stretching its passphrase.
    ("vault/src/format.rs", b"memory_kib: 64 * 1024", b"memory_kib: 64"),
    # A test that waits in vain should fail before it is taken for hung.
    ("tests/support/mod.rs", b"from_secs(90)", b"from_secs(30)"),
]


@dataclass(frozen=True)
class Test:
    # With its suite, such as `gate::codes::…`.
    name: str
    command: tuple[str, ...]


def copy_checkout(mutants: dict[int, Mutant]) -> None:
    listed = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=Path())
    files = {path: path.read_bytes() for path in map(Path, listed.split("\0")) if path.is_file()}
    for file in {mutant.file for mutant in mutants.values()}:
        files[file] = with_switches(files[file], {n: mutant for n, mutant in mutants.items() if mutant.file == file})
    library = Path("src/lib.rs")
    files[library] = b'#![allow(warnings)]\n%s#[path = "../mutants/switch.rs"]\nmod mutant_switch;\n' % files[library]
    for name, old, new in EDITS:
        assert old in files[Path(name)], f"{name} no longer has {old!r}"
        files[Path(name)] = files[Path(name)].replace(old, new)

    for copy in COPY.rglob("*"):
        if copy.is_file() and copy.relative_to(COPY) not in files:
            copy.unlink()
    for path, contents in files.items():
        copy = COPY / path
        # A file that is the same keeps its time, so that cargo does not build it again.
        if not copy.exists() or copy.read_bytes() != contents:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)
            copy.chmod(path.stat().st_mode)


def build_tests() -> list[Test]:
    cargo = ["cargo", "test", "--locked", "--workspace", "--no-run", "--message-format=json-render-diagnostics"]
    built = output_of(*cargo, f"--target-dir={OUTPUT}/build", "--lib", *(f"--test={suite}" for suite in SUITES))
    tests = []
    for message in map(json.loads, built.splitlines()):
        program = message.get("executable")
        if program and message["profile"]["test"] and (suite := message["target"]["name"]) in ["ifmatch", *SUITES]:
            for line in output_of(program, "--list", "--format=terse").splitlines():
                name = line.removesuffix(": test")
                tests.append(Test(f"{suite}::{name}", (program, "--exact", name)))
    return tests


def output_of(*command: str, cwd: Path = COPY) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout
