use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::http::{Answer, Client};
use crate::support::proxy::{BINARY, Proxy, Ran};
use crate::variable;

fn deploy(file: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(file)).unwrap()
}

fn authority() -> String {
    std::fs::read_to_string(variable("KUBE_CA_FILE")).unwrap()
}

fn kube(method: &str, path: &str, body: &Value) -> Answer {
    Client::new(Some(&authority())).json(
        method,
        &format!("{}{path}", variable("KUBE_URL")),
        &variable("KUBE_TOKEN"),
        body,
    )
}

/// Creates a file's objects. Unknown fields are refused, and pods must meet the `restricted` standard.
fn create(file: &str, namespace: &str) -> Vec<Value> {
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    assert_eq!(
        kube("POST", "/api/v1/namespaces", &json!({ "metadata": { "name": namespace, "labels": labels } }))
            .http,
        201
    );
    let objects: Vec<Value> = serde_saphyr::from_multiple(&deploy(file)).unwrap();
    for object in &objects {
        let group = if object["apiVersion"] == "v1" { "api" } else { "apis" };
        let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase()).replace("ys", "ies");
        let path = format!(
            "/{group}/{}/namespaces/{namespace}/{plural}?fieldValidation=Strict",
            object["apiVersion"].as_str().unwrap()
        );
        let created = kube("POST", &path, object);
        assert!(
            created.http == 201 && !created.headers.contains_key("warning"),
            "{}: {} {:?}",
            object["kind"],
            created.text,
            created.headers
        );
        if let Some(mut pod) = object["spec"].get("template").cloned() {
            pod["metadata"]["name"] = "trial".into();
            pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({ "name": "state", "emptyDir": {} }));
            let trial = kube("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), &pod);
            assert_eq!(trial.http, 201, "{}", trial.text);
        }
    }
    objects
}

#[test]
fn the_gateway_is_accepted_and_its_settings_and_composes_are_read() {
    let gateway = create("kubernetes/gateway.yaml", "ifmatch");
    let proxy = Proxy::empty();
    // Each gets as far as its first mounted file, which is after all its keys were accepted and before it listens.
    for (settings, mounted) in [
        (gateway[0]["data"]["ifmatch.yaml"].as_str().unwrap().to_owned(), "/run/ifmatch/own/"),
        (deploy("compose/ifmatch.yaml"), "/run/secrets/"),
    ] {
        let mut serve = proxy.command(&[
            "serve",
            "--config",
            &proxy.file("ifmatch.yaml", settings),
            "--listen",
            "127.0.0.1:0",
            "--operator-listen",
            "127.0.0.1:0",
        ]);
        Ran::of(serve.env_remove("IFMATCH_PASSPHRASE_FILE"), "")
            .exits(1)
            .says(&format!("cannot use {mounted}"));
    }
}

#[test]
fn the_sidecar_runs_as_a_plain_user_through_to_a_guarded_delete() {
    let objects = create("kubernetes/sidecar.yaml", "agents");
    let pod = &objects.last().unwrap()["spec"]["template"]["spec"];
    let (sidecar, agent) = (&pod["initContainers"][0], &pod["containers"][0]);
    assert_eq!(
        agent["volumeMounts"].as_array().unwrap().iter().map(|mount| &mount["name"]).collect::<Vec<_>>(),
        ["agent"]
    );

    // The container's files go under a folder, and its addresses to loopback. Nothing else is changed.
    let mut proxy = Proxy::empty();
    let root = proxy.root.path().display().to_string();
    let moved = |text: &str| {
        let text = ["/etc/ifmatch", "/run/ifmatch", "/var/lib/ifmatch"]
            .iter()
            .fold(text.to_owned(), |text, path| text.replace(path, &format!("{root}{path}")));
        text.replace("https://kubernetes.default.svc", &variable("KUBE_URL"))
            .replace("0.0.0.0:7413", "127.0.0.1:0")
    };
    (proxy.agent, proxy.approver) = ("a".repeat(32), "b".repeat(32));
    let account =
        kube("POST", "/api/v1/namespaces/agents/serviceaccounts/ifmatch/token", &json!({ "spec": {} }));
    for mount in sidecar["volumeMounts"].as_array().unwrap() {
        let volume = pod["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == mount["name"]);
        let files = match (mount["name"].as_str().unwrap(), volume.and_then(|volume| volume.get("configMap")))
        {
            (_, Some(map)) => {
                objects.iter().find(|object| object["metadata"]["name"] == map["name"]).unwrap()["data"]
                    .clone()
            }
            ("own", _) => {
                json!({ "passphrase": "the sidecar's passphrase", "approver-token": proxy.approver })
            }
            ("agent", _) => json!({ "token": proxy.agent }),
            ("cluster", _) => json!({ "token": account["status"]["token"], "ca.crt": authority() }),
            _ => json!({ "lost+found": "" }),
        };
        for (name, text) in files.as_object().unwrap() {
            proxy.file(
                &format!(".{}/{name}", mount["mountPath"].as_str().unwrap()),
                moved(text.as_str().unwrap()),
            );
        }
    }
    let program = format!("{root}/ifmatch");
    // By another process, or a fork on another thread could hold it open for writing when it is run.
    Ran::of(Command::new("cp").args([BINARY, &program]), "").exits(0);
    std::fs::set_permissions(&root, std::fs::Permissions::from_mode(0o755)).unwrap();
    let container = |spec: &Value| {
        let mut command = Command::new(&program);
        command.env_clear().current_dir("/");
        for variable in spec["env"].as_array().unwrap() {
            command.env(variable["name"].as_str().unwrap(), moved(variable["value"].as_str().unwrap()));
        }
        if rustix::process::geteuid().is_root() {
            let user = spec["securityContext"]["runAsUser"].as_u64().unwrap() as u32;
            command.uid(user).gid(user);
        }
        command
    };
    if rustix::process::geteuid().is_root() {
        chown(moved("/var/lib/ifmatch"), Some(65532), None).unwrap();
    }
    let mut serve = container(sidecar);
    serve.args(sidecar["args"].as_array().unwrap().iter().map(|word| moved(word.as_str().unwrap())));
    proxy.start_with(serve);
    assert!(!std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap().contains("Uid:\t0\t"));

    kube("POST", "/api/v1/namespaces/agents/configmaps", &json!({ "metadata": { "name": "scratch" } }));
    let call = |name: &str| {
        Ran::of(
            container(agent).env("IFMATCH_URL", &proxy.url).args([
                "call",
                "kubernetes.delete_configmap",
                "namespace=agents",
                name,
            ]),
            "",
        )
    };
    call("name=ifmatch-policies").exits(1).says("target_not_allowed");
    std::thread::scope(|scope| {
        let calling = scope.spawn(|| call("name=scratch"));
        let card =
            eventually("the card", || proxy.waiting().pop().or(calling.is_finished().then_some(Value::Null)));
        card["id"].as_str().inspect(|id| proxy.decide(id, "approve"));
        calling.join().unwrap().exits(0);
    });
    assert_eq!(kube("GET", "/api/v1/namespaces/agents/configmaps/scratch", &Value::Null).http, 404);
}

#[test]
fn systemd_accepts_the_unit() {
    let proxy = Proxy::empty();
    let unit = proxy
        .file("ifmatch.service", deploy("systemd/ifmatch.service").replace("/usr/local/bin/ifmatch", BINARY));
    let verified = Ran::of(Command::new("systemd-analyze").args(["verify", &unit]), "").exits(0);
    assert!(!verified.stderr.contains("ifmatch.service"), "{}", verified.stderr);
    Ran::of(
        Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=20", &unit]),
        "",
    )
    .exits(0);
}
