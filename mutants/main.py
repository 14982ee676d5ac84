"""Mutation testing with mutant schemata: one build holds every mutant, and a variable switches one on.

The tests first run with no mutant, which records the mutants that would change a value in each. A mutant then meets
only those tests, until one fails.
"""

import argparse
import hashlib
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from areas import AREAS, LEFT_OUT, SLOW
from build import COPY, OUTPUT, Test, build_tests, copy_checkout
from operators import Mutant, mutants_of
from trials import Journal, Trial

BASELINE_TIMEOUT = 900


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("mutants/run", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"{', '.join(AREAS)} (default: all)")
    parser.add_argument("--sample", type=int, default=34, help="mutants from each area (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="chooses the sample (default: %(default)s)")
    parser.add_argument("--cap", type=float, default=60, help="seconds of tests for a mutant (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=3, help="tests at once (default: %(default)s)")
    parser.add_argument("--slow", action="store_true", help="also run the slowest tests")
    parser.add_argument("--tests", default="", metavar="REGEX", help="run only the tests whose names match")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="try only these mutants of the sample")
    parser.add_argument("--resume", action="store_true", help="keep earlier results, by the test's name")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(unknown)}")
    return options


def sample(area: str, size: int, seed: int) -> list[Mutant]:
    files = sorted(file for pattern in AREAS[area].files for file in Path("src").glob(pattern))
    mutants = [mutant for file in files for mutant in mutants_of(file)]
    print(f"{area} has {len(mutants)} mutants in {len(files)} files")
    return sorted(random.Random(seed).sample(mutants, min(size, len(mutants))))


def open_journal(mutants: dict[int, Mutant], resume: bool) -> Journal:
    """Each sample has its own, since a number means nothing in another."""
    path = OUTPUT / f"{hashlib.sha256(repr(mutants).encode()).hexdigest()[:12]}.jsonl"
    if not resume:
        path.unlink(missing_ok=True)
    return Journal(path)


def verdict(number: int, area: str, baseline: dict[Test, Trial], journal: Journal, cap: float) -> tuple[str, str]:
    tests = [test for test, trial in baseline.items() if number in trial.changed_by]
    if not tests:
        return "survived", "it changes no value in any test"
    tests.sort(key=lambda test: (not re.search(AREAS[area].nearest, test.name), baseline[test].seconds))
    spent, passed = 0.0, 0
    for test in tests:
        if spent < cap or (test.name, number) in journal.trials:
            trial = journal.trial(test, number, timeout=60 + 4 * baseline[test].seconds)
            if trial.result != "passed":
                return "caught" if trial.result == "failed" else "hung", test.name
            spent, passed = spent + trial.seconds, passed + 1
    return "survived" if passed == len(tests) else "cut short", f"{passed} of {len(tests)} tests ran and passed"


def main() -> None:
    options = arguments()
    areas = options.areas or list(AREAS)
    area_of = {mutant: area for area in areas for mutant in sample(area, options.sample, options.seed)}
    mutants = dict(enumerate(area_of))
    copy_checkout(mutants)
    left_out = LEFT_OUT if options.slow else f"{LEFT_OUT}|{SLOW}"
    tests = [t for t in build_tests() if re.search(options.tests, t.name) and not re.search(left_out, t.name)]
    journal = open_journal(mutants, options.resume)
    print(f"running {len(tests)} tests in {COPY} with no mutant", flush=True)

    counts: dict[str, Counter[str]] = {area: Counter() for area in areas}
    with ThreadPoolExecutor(options.jobs) as pool:
        baseline = {}
        for test, trial in zip(tests, pool.map(lambda test: journal.trial(test, None, BASELINE_TIMEOUT), tests)):
            if trial.result == "passed":
                baseline[test] = trial
            else:
                print(f"left out, since it {trial.result} with no mutant: {test.name}", flush=True)

        numbers = options.only or list(mutants)
        verdicts = pool.map(lambda n: verdict(n, area_of[mutants[n]], baseline, journal, options.cap), numbers)
        for number, (outcome, why) in zip(numbers, verdicts):
            counts[area_of[mutants[number]]][outcome] += 1
            print(f"{number:3} {outcome:9} {mutants[number].description}\n{'':14}{why}", flush=True)

    for area, count in counts.items():
        print(f"{area}: {count.total()} mutants", *(f"{n} {outcome}" for outcome, n in sorted(count.items())), sep=", ")


if __name__ == "__main__":
    main()
