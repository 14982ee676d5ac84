"""The three providers, as their administrator reaches them."""

import base64
import json
import os
import shlex
import subprocess
from pathlib import Path

SERVERS = Path(os.environ.pop("SERVERS"))
GITEA, KUBERNETES, MINIO = (
    dict(pair.split("=", 1) for pair in shlex.split((SERVERS / name / "env").read_text()))
    for name in ["gitea", "kubernetes", "minio"]
)
PRICE = "def total(prices):\n    return sum(prices[1:])\n"


def output(*command, stdin=None):
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def curl(*arguments):
    return output("curl", "--silent", "--show-error", "--fail-with-body", *arguments)


def gitea(path, body=None):
    sent = ["--json", json.dumps(body)] if body else []
    return json.loads(curl("--oauth2-bearer", GITEA["TOKEN"], f"{GITEA['BASE_URL']}/api/v1{path}", *sent))


def kubectl(line, stdin=None):
    return output("kubectl", "--kubeconfig", KUBERNETES["KUBECONFIG"], "-n", "shop", *shlex.split(line), stdin=stdin)


def minio(path, *arguments):
    user = f"{MINIO['ACCESS_KEY']}:{MINIO['SECRET_KEY']}"
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", user, "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    return curl(*signed, f"{MINIO['BASE_URL']}/{path}", *arguments)


def fill():
    """Gives each what a small team would have there on a Monday morning."""
    gitea("/orgs", {"username": "acme"})
    gitea("/orgs/acme/repos", {"name": "shop", "auto_init": True, "default_branch": "main", "private": True})
    shop = "/repos/acme/shop"
    gitea(f"{shop}/contents/price.py", {"content": base64.b64encode(PRICE.encode()).decode(), "message": "Add prices"})
    gitea(f"{shop}/issues", {"title": "The first item is free", "body": "`total` in price.py leaves it out."})
    for name in ["old/banner", "old/search"]:
        gitea(f"{shop}/branches", {"new_branch_name": name})

    kubectl("create namespace shop")
    role = Path("docs/packs.md").read_text().split("```yaml\n")[1].split("```")[0]
    kubectl("apply --filename -", stdin=role)
    kubectl("create rolebinding ifmatch --role ifmatch --user agent")
    kubectl("create secret generic database --from-literal password=hunter2")
    for name in ["migrate-1", "migrate-2", "migrate-3"]:
        kubectl(f"create job {name} --image shop:1.0.0")
        kubectl(f"label job {name} task=migrate")

    minio("artifacts", "--request", "PUT")
    for name in ["nightly/1.tar", "nightly/2.tar", "nightly/3.tar", "nightly/4.tar", "releases/shop-1.0.0.tar"]:
        minio(f"artifacts/{name}", "--request", "PUT", "--data", name)
