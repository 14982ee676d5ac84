"""The provider, the peers and ifmatch, each a process on loopback in the current folder."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

KEY = secrets.token_hex(20)
REPORT = json.dumps({"rows": [{"label": f"row-{n:03}", "used": 1000 + 37 * n, "unit": "calls"} for n in range(20)]})
PAGE_SIZE = 1000
running = ExitStack()


def output(*command: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, check=True).stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def exchange(port: int, token: str, path: str, body: object = None) -> Any:
    connection = HTTPConnection("127.0.0.1", port)
    method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(method, path, text, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"})
    return json.load(connection.getresponse())


class Server:
    """One process with no children, so that its own counters are the whole cost."""

    def __init__(self, name: str, port: int, command: list[str], env: dict[str, str] | None = None) -> None:
        self.name, self.port, self.url = name, port, f"http://127.0.0.1:{port}"
        with open(f"{name}.log", "a") as log:
            self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        running.callback(self.stop)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return
            time.sleep(0.002)
        raise SystemExit(f"{name} did not start: {Path(f'{name}.log').read_text()}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, counter: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{counter}:")[1].split()[0]) / 1024

    def forget_peak(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")


def nginx(name: str, port: int, site: str) -> Server:
    scratch = " ".join(f"{use}_temp_path scratch;" for use in ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"])
    Path(f"{name}.conf").write_text(
        f"daemon off; master_process off; pid {name}.pid; events {{ worker_connections 4096; }}"
        f"http {{ {scratch} keepalive_requests 1000000000; {site} }}"
    )
    return Server(name, port, ["nginx", "-e", "stderr", "-p", ".", "-c", f"{name}.conf"])


def provider() -> Server:
    certificate = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    output(*certificate, "-subj", "/CN=bench", "-keyout", "ca.key", "-out", "ca.crt")
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-keyout", "tls.key", "-out", "tls.crt"]
    output(*certificate, "-subj", "/CN=localhost", *signed, *leaf)
    for pages in (10, 100):
        for page in range(1, pages + 1):
            ids = range(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)
            items = [{"kind": "thing", "id": n, "name": f"t{n}", "account": "main", "old": n % 20 == 0} for n in ids]
            Path(f"page-{page}-of-{pages}").write_text(json.dumps({"items": items, "more": page < pages}))
    port = free_port()
    thing = '{"kind":"thing","id":"$1","name":"t$1","account":"main","locked":false,"state":"stopped"}'
    server = nginx(
        "provider",
        port,
        f"""access_log off; default_type application/json; server {{
            listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3; ssl_certificate tls.crt; ssl_certificate_key tls.key;
            ssl_ecdh_curve X25519;
            if ($http_authorization != "Bearer {KEY}") {{ return 401; }}
            add_header X-Request-Id $request_id; add_header ETag '"1"';
            location = /report {{ return 200 '{REPORT}'; }}
            location = /accounts/main {{ return 200 '{{"kind":"account","id":"main"}}'; }}
            location ~ ^/things/(.+) {{ if ($request_method = PATCH) {{ return 204; }} return 200 '{thing}'; }}
            location /files/ {{ alias ./; }}
            location = /pages {{ root .; try_files /page-$arg_page-of-$arg_of =404; }} }}""",
    )
    server.url = f"https://127.0.0.1:{port}"
    return server


def nginx_proxy(upstream: Server) -> Server:
    port = free_port()
    return nginx(
        "nginx",
        port,
        f"""access_log nginx.access combined buffer=64k flush=100ms;
        upstream provider {{ server 127.0.0.1:{upstream.port}; keepalive 128; keepalive_requests 1000000000; }}
        server {{ listen 127.0.0.1:{port}; location / {{
            proxy_pass https://provider; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_trusted_certificate ca.crt;
            proxy_ssl_name localhost; proxy_set_header Authorization "Bearer {KEY}"; }} }}""",
    )


def haproxy(upstream: Server) -> Server:
    port = free_port()
    Path("haproxy.conf").write_text(f"""global
        nbthread 1
        maxconn 500
    listen bench
        mode http
        bind 127.0.0.1:{port}
        option httplog
        log stdout format raw local0
        timeout client 1m
        timeout connect 1m
        timeout server 1m
        http-reuse always
        http-request set-header Authorization "Bearer {KEY}"
        server provider 127.0.0.1:{upstream.port} ssl ca-file ca.crt verify required verifyhost localhost\n""")
    return Server("haproxy", port, ["haproxy", "-db", "-f", "haproxy.conf"])


def mitmproxy(upstream: Server) -> Server:
    port = free_port()
    options = ["confdir=mitmproxy", "ssl_verify_upstream_trusted_ca=ca.crt", "connection_strategy=lazy"]
    command = ["mitmdump", "--mode", f"reverse:{upstream.url}@127.0.0.1:{port}"]
    command += ["--modify-headers", f"|~q|Authorization|Bearer {KEY}", *(f"--set={option}" for option in options)]
    return Server("mitmproxy", port, command)


class Home:
    """An ifmatch home as `init` makes it: nothing is switched off."""

    def __init__(self, binary: str, upstream: Server) -> None:
        self.binary, self.path = binary, Path(f"home-{secrets.token_hex(4)}")
        Path("passphrase").write_text(KEY[::-1])
        self.env = {"IFMATCH_HOME": str(self.path), "IFMATCH_PASSPHRASE_FILE": "passphrase"}
        self.run("init")
        self.run("secret", "set", "bench", "--origin", upstream.url, stdin=KEY)
        self.agent = self.run("agent", "add", "load", "--allow", "*", "--sessions", "auto").strip()
        policy = Path(__file__).with_name("provider.yaml").read_text().replace("URL", f"'{upstream.url}'")
        (self.path / "policies/bench.yaml").write_text(policy.replace("../ca.crt", os.path.abspath("ca.crt")))
        self.run("policy", "apply")

    def run(self, *words: str, stdin: str = "") -> str:
        return output(self.binary, *words, stdin=stdin, env=self.env)


class Ifmatch(Server):
    def __init__(self, home: Home, *flags: str) -> None:
        port, self.operator_port = free_port(), free_port()
        listen = ["--listen", f"127.0.0.1:{port}", "--operator-listen", f"127.0.0.1:{self.operator_port}"]
        # The load is far past what one agent may write in an hour by default.
        quotas = [f"--limit={name}_bytes_per_hour={2**32 - 1}" for name in ("card", "log")]
        super().__init__("ifmatch", port, [home.binary, "serve", *listen, *quotas, *flags], home.env)
        self.session = home.agent
        self.session = self.send("/v1/sessions", {})["token"]

    def send(self, path: str, body: object = None) -> Any:
        return exchange(self.port, self.session, path, body)

    def call(self, action: str, status: str, args: dict[str, object], **fields: object) -> Any:
        answer = self.send(f"/v1/operations/bench.{action}", {"args": {"account": "main", **args}, **fields})
        while answer["status"] == "in_progress":
            answer = self.send(f"/v1/actions/{answer['id']}?wait=45")
        if answer["status"] != status:
            raise SystemExit(f"{action} was not {status}: {str(answer)[:500]}")
        return answer
