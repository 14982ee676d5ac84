"""The `replicas` row: three replicas on a PostgreSQL whose distance can be set."""

import copy
import itertools
import os
import queue
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import servers
from servers import Home, Ifmatch

CHANGES = 360
# The message by which a client runs a statement: its type, its length, and the unnamed portal.
EXECUTE = b"E\x00\x00\x00\x09\x00"


class Link:
    """Passes connections on to a port, and delays what clients send as a network would."""

    def __init__(self, target: int) -> None:
        self.target, self.delay, self.statements = target, 0.0, 0
        self.listener = servers.running.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = int(self.listener.getsockname()[1])
        threading.Thread(target=self.accept, daemon=True).start()

    def statements_a_second(self) -> float:
        before = self.statements
        time.sleep(8)
        return (self.statements - before) / 8

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                for work in (
                    partial(self.take, client, under_way),
                    partial(self.deliver, under_way, server),
                    partial(self.answer, server, client),
                ):
                    threading.Thread(target=work, daemon=True).start()

    def take(self, client: socket.socket, under_way: "queue.SimpleQueue[tuple[float, bytes]]") -> None:
        with suppress(OSError):
            while data := client.recv(1 << 20):
                self.statements += data.count(EXECUTE)
                under_way.put((time.monotonic() + self.delay, data))
        under_way.put((0, b""))

    def deliver(self, under_way: "queue.SimpleQueue[tuple[float, bytes]]", server: socket.socket) -> None:
        with suppress(OSError):
            for due, data in iter(under_way.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def answer(self, server: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while data := server.recv(1 << 20):
                client.sendall(data)


def postgres() -> int:
    """Starts Debian's PostgreSQL with its default settings, syncing included, and returns its port."""
    folder, port = servers.running.enter_context(tempfile.TemporaryDirectory()), servers.free_port()
    # PostgreSQL does not run as root.
    user = "postgres" if os.getuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    run = partial(subprocess.run, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    run([programs / "initdb", "--pgdata=data", "--auth=trust", "--username=bench", "--no-sync"])
    options = f"-p {port} -h 127.0.0.1 -k {folder}"
    run([programs / "pg_ctl", "--pgdata=data", "--log=log", f"--options={options}", "start"])
    servers.running.callback(run, [programs / "pg_ctl", "--pgdata=data", "--mode=immediate", "stop"])
    return port


class Replicas:
    def __init__(self, home: Home, port: int) -> None:
        self.approver = home.run("approver", "add", "person").strip()
        self.ids = map(str, itertools.count(1_000_000))
        self.gates = []
        for number in range(3):
            own = copy.copy(home)
            own.path = Path(shutil.copytree(home.path, f"{home.path}-{number}"))
            ledger = f"postgres://bench@127.0.0.1:{port}/postgres"
            own.env = home.env | {"IFMATCH_HOME": str(own.path), "IFMATCH_LEDGER_URL": ledger}
            self.gates.append(Ifmatch(own))

    def change(self, gate: Ifmatch) -> None:
        """Proposes, reads the card, approves and confirms."""
        args: dict[str, object] = {"id": next(self.ids)}
        operator = partial(servers.exchange, gate.operator_port, self.approver)
        card = gate.call("stop_thing_if_approved", "confirmation_required", args)
        digest = operator(f"/v1/actions/{card['id']}")["digest"]
        operator(f"/v1/approvals/{card['id']}", {"decision": "approve", "digest": digest})
        gate.call("stop_thing_if_approved", "succeeded", args, confirm=card["confirm"])

    def changes_a_second(self, replicas: int, callers: int) -> float:
        began = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(self.change, itertools.islice(itertools.cycle(self.gates[:replicas]), CHANGES)))
        return CHANGES / (time.perf_counter() - began)

    def seconds_to_pause_during_a_set(self) -> float:
        first, _, other = self.gates
        args: dict[str, object] = {"ids": [next(self.ids) for _ in range(4000)]}
        pause = partial(servers.exchange, other.operator_port, self.approver, "/v1/pause")
        code = first.call("stop_things", "confirmation_required", args)["confirm"]
        with ThreadPoolExecutor(1) as pool:
            stopping = pool.submit(first.call, "stop_things", "partial", args, confirm=code)
            time.sleep(2)
            began = time.perf_counter()
            assert pause({"paused": True})["all"], "it is not paused"
            seconds = time.perf_counter() - began
            stopping.result()
        pause({"paused": False})
        return seconds

    def open_cards(self, count: int) -> None:
        for _ in range(count):
            self.gates[0].call("stop_thing_if_approved", "confirmation_required", {"id": next(self.ids)})

    def stop(self) -> None:
        for gate in self.gates:
            gate.stop()
