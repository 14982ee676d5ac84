"""Runs one test in a process of its own, with one mutant or none, and keeps a journal of the results."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from build import COPY, Test


@dataclass(frozen=True)
class Trial:
    test: str
    mutant: int | None
    result: Literal["passed", "failed", "hung"]
    seconds: float
    # In a run with no mutant, those that would have changed a value.
    changed_by: list[int]


class Journal:
    """Lets a later run go on where this one stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        trials = (Trial(**json.loads(line)) for line in path.read_text().splitlines())
        self.trials = {(trial.test, trial.mutant): trial for trial in trials}

    def trial(self, test: Test, mutant: int | None, timeout: float) -> Trial:
        if (test.name, mutant) not in self.trials:
            trial = run(test, mutant, timeout)
            # A busy machine can fail a test, so only a second failure counts.
            if trial.result == "failed":
                trial = run(test, mutant, timeout)
            self.trials[test.name, mutant] = trial
            with self.path.open("a") as file:
                file.write(json.dumps(asdict(trial)) + "\n")
        return self.trials[test.name, mutant]


def run(test: Test, mutant: int | None, timeout: float) -> Trial:
    with tempfile.TemporaryDirectory() as record:
        switch = {"MUTANT_RECORD": record} if mutant is None else {"MUTANT_ACTIVE": str(mutant)}
        began = time.monotonic()
        process = subprocess.Popen(
            test.command,
            cwd=COPY,
            env=os.environ | switch | {"RUST_BACKTRACE": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        result: Literal["passed", "failed", "hung"]
        try:
            result = "failed" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            result = "hung"
        finally:
            # This also ends any server that the test left behind.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return Trial(test.name, mutant, result, time.monotonic() - began, sorted(map(int, os.listdir(record))))
