"""The `large` row: memory under large answers, and what they cost another caller."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import Ifmatch

PODS_PER_PAGE = 200


def write_answers() -> None:
    pods = [pod(number) for number in range(PODS_PER_PAGE)]
    volumes = [{"type": "volume", "name": f"v{number}"} for number in range(450_000)]
    for name, items in [("pods", pods), ("volumes", volumes)]:
        Path(name).write_text(json.dumps({"items": items}, separators=(",", ":")))


def pod(number: int) -> dict[str, object]:
    """About 5 KiB of small objects, as a real one is."""
    fields: dict[str, object] = {f"f:field{n}": {".": {}, "f:name": {}, "f:value": {}} for n in range(60)}
    metadata = {
        "name": f"web-{number:05}",
        "uid": f"uid-{number}",
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "labels": {"app": "web"},
        "managedFields": [{"fieldsV1": fields}],
    }
    container = {"name": "web", "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(50)]}
    return {"metadata": metadata, "spec": {"containers": [container]}, "status": {"phase": "Running"}}


def list_pods(gate: Ifmatch, count: int) -> None:
    listed = gate.call("list_pods", "succeeded", {"pages": count // PODS_PER_PAGE})["result"]
    assert len(listed) == count, "the list is not whole"


def twelve_lists(gate: Ifmatch) -> str:
    began = time.perf_counter()
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(list_pods, [gate] * 12, [1000] * 12))
    return f"{time.perf_counter() - began:.2f} s"


def one_answer(gate: Ifmatch) -> str:
    answer = gate.send("/v1/operations/bench.count_volumes", {"args": {"account": "main"}})
    return str(answer.get("error", {}).get("code", answer["status"]))


def wait_during_a_list(gate: Ifmatch) -> tuple[float, float]:
    """The longest that a small read took while a long list was under way, and the list's time, in seconds."""
    longest, began = 0.0, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(list_pods, gate, 2800)
        while not listing.done():
            asked = time.perf_counter()
            gate.call("get_report", "succeeded", {})
            longest = max(longest, time.perf_counter() - asked)
            time.sleep(0.005)
        listing.result()
    return longest, time.perf_counter() - began
