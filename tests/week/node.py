"""Stands in for the scheduler and one kubelet. No container runs: a pod is ready unless its image is the bad one."""

import json
import ssl
import time
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from providers import KUBERNETES, SERVERS

PORT = 10250
PODS = "/api/v1/namespaces/shop/pods"
TRUST = ssl.create_default_context(cafile=KUBERNETES["CA_FILE"])


def api(method, path, body=None):
    media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {KUBERNETES['TOKEN']}", "Content-Type": media_type}
    request = urllib.request.Request(KUBERNETES["BASE_URL"] + path, body and json.dumps(body).encode(), headers)
    request.method = method
    with urllib.request.urlopen(request, context=TRUST, timeout=10) as answer:
        return json.load(answer)


def crashes(pod):
    return pod["spec"]["containers"][0]["image"].endswith(":1.1.0")


def status_of(pod):
    if pod["spec"]["restartPolicy"] == "Never":
        return {"phase": "Succeeded"}
    container, ready = pod["spec"]["containers"][0], not crashes(pod)
    state = {"running": {}} if ready else {"waiting": {"reason": "CrashLoopBackOff"}}
    return {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], "imageID": "", "ready": ready, "state": state}
        ],
    }


def advance(pod):
    path = f"{PODS}/{pod['metadata']['name']}"
    if "deletionTimestamp" in pod["metadata"]:
        api("DELETE", f"{path}?gracePeriodSeconds=0")
    elif "nodeName" not in pod["spec"]:
        api("POST", f"{path}/binding", {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "node"}})
    elif pod["status"]["phase"] == "Pending":
        api("PATCH", f"{path}/status", {"status": status_of(pod)})


def watch():
    while True:
        # A pod may be gone by its turn, or the server busy. The next pass makes up for it.
        with suppress(OSError):
            for pod in api("GET", PODS)["items"]:
                advance(pod)
        time.sleep(0.1)


class Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        pod = api("GET", f"{PODS}/{self.path.split('/')[3]}")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"KeyError: 'TAX_RATE'\n" if crashes(pod) else b"listening on port 80\n")

    def log_message(self, *_):
        pass


def start():
    address = {"type": "InternalIP", "address": "127.0.0.1"}
    status = {"addresses": [address], "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}}}
    api("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
    server, tls = HTTPServer(("127.0.0.1", PORT), Logs), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(SERVERS / "kubernetes/tls.crt", SERVERS / "kubernetes/tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    for job in [watch, server.serve_forever]:
        Thread(target=job, daemon=True).start()
