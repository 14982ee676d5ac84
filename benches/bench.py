"""Measures each row of docs/performance.md. Start it with benches/run."""

import argparse
import json
import os
import socket
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from statistics import median
from typing import TypeVar

import cluster
import forge
import large
import load
import replicas
import servers
import transfer
from servers import Home, Ifmatch, Server

ROUNDS = 5
# A peer's CPU for the same work moves by a quarter from one round to the next.
CPU_ROUNDS = 15
# At one connection, much depends on which core each process happens to wake on.
LATENCY_ROUNDS = 45
MILLION = 1_000_000
S = TypeVar("S", bound=Server)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def by_turns(contenders: list[S], measure: Callable[[S], float], rounds: int = ROUNDS) -> dict[str, float]:
    """Each one's median over rounds whose order alternates, so that drift favours nobody."""
    figures: dict[str, list[float]] = {server.name: [] for server in contenders}
    for turn in range(rounds):
        for server in contenders[:: -1 if turn % 2 else 1]:
            figures[server.name].append(measure(server))
    return {name: median(taken) for name, taken in figures.items()}


def compare(title: str, figures: dict[str, float], subject: str = "ifmatch", base: str = "nginx") -> None:
    each = ", ".join(f"{name} {figure:.4g}" for name, figure in figures.items())
    print(f"{title}: {each}; ratio {figures[subject] / figures[base]:.2f}", flush=True)


def read(home: Home, provider: Server) -> None:
    proxies = [Ifmatch(home), servers.nginx_proxy(provider), servers.haproxy(provider), servers.mitmproxy(provider)]
    for proxy in proxies:
        load.reads(proxy, 32, 1)
    compare("read, CPU µs", by_turns(proxies, lambda proxy: load.reads(proxy, 32, 2).cpu_micros, CPU_ROUNDS))
    latency = by_turns([*proxies, provider], lambda server: load.reads(server, 1, 1).median_micros, LATENCY_ROUNDS)
    compare("read, added median µs", {proxy.name: latency[proxy.name] - latency["provider"] for proxy in proxies})


def change(home: Home, provider: Server) -> None:
    proxies = [Ifmatch(home), servers.nginx_proxy(provider)]
    compare("guarded change, CPU µs", by_turns(proxies, lambda proxy: load.changes(proxy, 3).cpu_micros, CPU_ROUNDS))


def granted_change(home: Home, provider: Server) -> None:
    approver = home.run("approver", "add", "person").strip()
    # A caller that is cut off at the end of a round may leave its card open.
    gate = Ifmatch(home, "--limit=open_cards=2000")
    operator = partial(servers.exchange, gate.operator_port, approver)

    def cpu_micros(proxy: Server) -> float:
        if proxy is gate:
            # Each round has a session and a grant of its own, so that none runs out of targets.
            gate.session = servers.exchange(gate.port, home.agent, "/v1/sessions", {})["token"]
            card = gate.call("stop_thing_if_approved", "confirmation_required", {"id": "0"})
            decision = {"decision": "approve", "digest": operator(f"/v1/actions/{card['id']}")["digest"]}
            granted = operator(f"/v1/approvals/{card['id']}", decision | {"grant": {"minutes": 5, "targets": 10_000}})
            assert "grant" in granted, granted
            gate.call("stop_thing_if_approved", "succeeded", {"id": "0"}, confirm=card["confirm"])
        return load.granted_changes(proxy, 2).cpu_micros

    compare("change under a grant, CPU µs", by_turns([gate, servers.nginx_proxy(provider)], cpu_micros, CPU_ROUNDS))
    gate.stop()


def large_answers(home: Home, provider: Server) -> None:
    large.write_answers()
    for title, work in [("12 lists of 1,000 pods at once", large.twelve_lists), ("15 MiB answer", large.one_answer)]:
        gate = Ifmatch(home)
        gate.forget_peak()
        outcome = work(gate)
        print(f"{title}: {outcome}; peak {gate.mebibytes('VmHWM'):.0f} MiB", flush=True)
        gate.stop()
    gate = Ifmatch(home)
    rounds = [large.wait_during_a_list(gate) for _ in range(ROUNDS)]
    milliseconds = {"wait": 1000 * max(pair[0] for pair in rounds), "list": 1000 * median(pair[1] for pair in rounds)}
    compare("another caller's longest wait during a list of 2,800 pods, ms", milliseconds, "wait", "list")
    gate.stop()


def set_with_no_read(home: Home, provider: Server) -> None:
    gate = Ifmatch(home)

    def args(size: int) -> dict[str, object]:
        return {"ids": [str(servers.PAGE_SIZE + n) for n in range(size)]}

    def bulk(size: int) -> None:
        code = gate.call("stop_listed_things", "confirmation_required", args(size))["confirm"]
        gate.call("stop_listed_things", "succeeded", args(size), confirm=code)

    seconds = {str(size): median(timed(partial(bulk, size)) for _ in range(ROUNDS)) for size in (10, 100)}
    compare("set with no `read`, from a list of 1,000, seconds", seconds, "100", "10")
    answer = gate.send("/v1/operations/bench.stop_listed_things", {"args": {"account": "main", **args(1000)}})
    print(f"set with no `read`, of 1,000: {answer.get('error', {}).get('code', answer['status'])}")
    gate.stop()


def scale(home: Home, provider: Server) -> None:
    def bulk(gate: Ifmatch, size: int) -> None:
        args: dict[str, object] = {"ids": [str(n) for n in range(size)]}
        code = gate.call("stop_things", "confirmation_required", args)["confirm"]
        gate.call("stop_things", "succeeded", args, confirm=code)

    def listing(gate: Ifmatch, size: int) -> None:
        found = gate.call("select_things", "succeeded", {"pages": size // servers.PAGE_SIZE})["result"]
        assert found["count"] == size // 20

    def time_at_its_size(work: Callable[[Ifmatch, int], None], gate: Ifmatch) -> float:
        return timed(partial(work, gate, int(gate.name)))

    for title, work, small in [("bulk", bulk, 1_000), ("list", listing, 10_000)]:
        gates = {str(size): Ifmatch(Home(home.binary, provider)) for size in (small, 10 * small)}
        growth = {}
        for size, gate in gates.items():
            gate.name = size
            gate.forget_peak()
            idle = gate.mebibytes()
            work(gate, int(size))
            growth[size] = gate.mebibytes("VmHWM") - idle
        seconds = by_turns(list(gates.values()), partial(time_at_its_size, work))
        compare(f"{title}, seconds", seconds, str(10 * small), str(small))
        compare(f"{title}, peak MiB above idle", growth, str(10 * small), str(small))
        for gate in gates.values():
            gate.stop()


def memory_and_verify(home: Home, provider: Server) -> None:
    gate = Ifmatch(home)
    print(f"memory, idle: {gate.mebibytes():.1f} MiB")
    card = gate.call("stop_thing_if_approved", "confirmation_required", {"id": "1"})
    body = json.dumps({"args": card["summary"]["args"], "confirm": card["confirm"], "wait": 45})
    head = f"POST /v1/operations/bench.stop_thing_if_approved HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}"
    with ExitStack() as callers:
        for _ in range(1000):
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", gate.port)))
            caller.sendall(f"{head}\r\nAuthorization: Bearer {gate.session}\r\n\r\n{body}".encode())
        time.sleep(2)
        print(f"memory, 1,000 waiting callers: {gate.mebibytes():.1f} MiB")
    gate.stop()

    gate = Ifmatch(home)
    done = load.reads(gate, 32, 2).count
    print(f"memory, after {done:,} reads: {gate.mebibytes():.1f} MiB")
    while done < MILLION:
        done += load.reads(gate, 32, 3).count
    print(f"memory, after {done:,} reads: {gate.mebibytes():.1f} MiB")
    gate.stop()

    segments = [str(path) for path in sorted(home.path.glob("audit/*.jsonl"))]
    records = json.loads(home.run("audit", "verify", "--json"))["records"]
    assert records >= done, "a read went unrecorded"
    verify, checksum = partial(home.run, "audit", "verify"), partial(servers.output, "sha256sum", *segments)
    rounds = [(timed(verify), timed(checksum)) for _ in range(ROUNDS)]
    seconds = {"ifmatch": median(pair[0] for pair in rounds), "sha256sum": median(pair[1] for pair in rounds)}
    compare(f"verify {records:,} records, seconds", seconds, base="sha256sum")
    servers.output("prlimit", f"--data={16 << 20}", home.binary, "--home", str(home.path), "audit", "verify")
    print("verify, with its memory capped at 16 MiB: passes")


def history(home: Home, provider: Server) -> None:
    old = Home(home.binary, provider)
    gate = Ifmatch(old)
    card = gate.call("stop_thing", "confirmation_required", {"id": "1"})
    gate.call("stop_thing", "succeeded", {"id": "1"}, confirm=card["confirm"])
    gate.stop()
    # Copies of one real row under new keys: as large as real ones, and in every index.
    with closing(sqlite3.connect(old.path / "ledger.db")) as ledger, ledger:
        ledger.execute("PRAGMA cache_size = -2000000")
        ledger.execute(f"""WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT {MILLION})
            INSERT INTO actions SELECT 'act_' || lower(hex(randomblob(10))), session, agent,
            lower(hex(randomblob(32))), lower(hex(randomblob(32))), status, created - n, finished - n, sealed
            FROM copies, (SELECT * FROM actions LIMIT 1)""")
    os.sync()
    starts: dict[str, list[float]] = {"none": [], "million": []}
    proposals: dict[str, list[float]] = {"none": [], "million": []}
    for name, place in [("none", home), ("million", old)] * ROUNDS:
        began = time.perf_counter()
        gate = Ifmatch(place)
        starts[name].append(time.perf_counter() - began)
        propose = partial(gate.call, "stop_thing", "confirmation_required")
        proposals[name] += [timed(partial(propose, {"id": str(n)})) for n in range(100, 150)]
        gate.stop()
    for title, taken in [("start", starts), ("proposal", proposals)]:
        compare(f"{title}, ms", {name: 1000 * median(times) for name, times in taken.items()}, "million", "none")


def shared_ledger(home: Home, provider: Server) -> None:
    def medians(contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(ROUNDS):
            for name in list(contenders)[:: -1 if turn % 2 else 1]:
                rates[name].append(contenders[name]())
        return {name: median(taken) for name, taken in rates.items()}

    def at_a_distance(delay: float) -> float:
        link.delay = delay
        return far.changes_a_second(3, 24)

    near = replicas.Replicas(home, replicas.postgres())
    for callers in 24, 96:
        counts = {"one": 1, "three": 3}
        rates = medians({name: partial(near.changes_a_second, count, callers) for name, count in counts.items()})
        compare(f"replicas, changes a second for {callers} callers", rates, "three", "one")
    near.stop()

    link = replicas.Link(replicas.postgres())
    far = replicas.Replicas(Home(home.binary, provider), link.port)
    rates = medians({"none": partial(at_a_distance, 0), "5 ms": partial(at_a_distance, 0.005)})
    compare("replicas, changes a second by distance", rates, "5 ms", "none")
    link.delay = 0.005
    print(f"replicas, pause during a set of 4,000 at 5 ms: {1000 * far.seconds_to_pause_during_a_set():.0f} ms")
    idle = {"none": link.statements_a_second()}
    far.open_cards(99)
    idle["99 cards"] = link.statements_a_second()
    compare("replicas, idle statements a second", idle, "99 cards", "none")
    far.stop()


def gibibyte(home: Home, provider: Server) -> None:
    store = transfer.Store(home)
    store.gate.forget_peak()
    for title, contenders in [("upload", store.uploads()), ("download", store.downloads())]:
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(ROUNDS):
            for name in list(contenders)[:: -1 if turn % 2 else 1]:
                transfer.check_and_clear()
                seconds[name].append(timed(contenders[name]))
        compare(f"{title} of 1 GiB, seconds", {name: median(taken) for name, taken in seconds.items()}, base="curl")
    transfer.check_and_clear()
    print(f"transfer, the server's peak: {store.gate.mebibytes('VmHWM'):.1f} MiB")
    store.gate.stop()


def repository(home: Home, provider: Server) -> None:
    site = forge.Forge(home)
    site.gate.forget_peak()
    work = [("push", site.pushes(), site.new_repository), ("clone", site.clones(), site.remove_clone)]
    for title, contenders, prepare in work:
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(ROUNDS):
            for name in list(contenders)[:: -1 if turn % 2 else 1]:
                prepare()
                seconds[name].append(timed(contenders[name]))
        compare(f"{title} of 200 MiB, seconds", {name: median(taken) for name, taken in seconds.items()}, base="git")
    site.remove_clone()
    print(f"git, the server's peak: {site.gate.mebibytes('VmHWM'):.1f} MiB")
    site.gate.stop()


def pods(home: Home, provider: Server) -> None:
    kubernetes = cluster.Cluster(home)
    for flags in [], ["-o", "json"]:
        seconds: dict[str, list[float]] = {"ifmatch": [], "kubectl": []}
        for turn in range(CPU_ROUNDS):
            for name in list(seconds)[:: -1 if turn % 2 else 1]:
                seconds[name].append(kubernetes.seconds_to_list(name, flags))
        medians = {name: median(taken) for name, taken in seconds.items()}
        compare(f"{' '.join(['get pods', *flags])} of 1,000, seconds", medians, base="kubectl")
    print(f"kubectl, the server's peak: {kubernetes.gate.mebibytes('VmHWM'):.1f} MiB")
    kubernetes.gate.stop()


def main() -> None:
    rows = {
        "read": read,
        "change": change,
        "grant": granted_change,
        "scale": scale,
        "large": large_answers,
        "listed": set_with_no_read,
        "memory": memory_and_verify,
        "history": history,
        "replicas": shared_ledger,
        "transfer": gibibyte,
        "git": repository,
        "kubectl": pods,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ifmatch", default="target/release/ifmatch", type=os.path.abspath)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {', '.join(rows)}")
    options = parser.parse_args()
    chosen = [rows[name] for name in options.rows or rows]
    with tempfile.TemporaryDirectory() as folder, servers.running:
        os.chdir(folder)
        provider = servers.provider()
        for measure in chosen:
            measure(Home(options.ifmatch, provider), provider)


if __name__ == "__main__":
    main()
