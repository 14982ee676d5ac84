//! What a grant covers in the `kubernetes` pack, against kube-apiserver.

use serde_json::{Value, json};

use crate::guarded::{Rules, assert_cascade};
use crate::kubectl::{Agent, effects, grant};
use crate::kubernetes::manifest;
use crate::tools::{Outcome, approve, deny};

impl Agent {
    /// The summary of the card that a strategic merge patch would get.
    #[track_caller]
    fn card_for_patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        let args = json!({
            "namespace": self.namespace.name, "kind": kind, "name": name, "patch": patch, "patch_type": "strategic",
        });
        self.proxy.card_for("kubernetes.patch_object", &args)
    }
}

#[test]
fn only_listed_fields_are_grantable_and_a_card_names_the_rest() {
    let agent = Agent::with(&[]);
    let namespace = &agent.namespace;
    namespace.add("configmaps", "app");
    namespace.add("deployments", "web");
    namespace.add("replicasets", "bare");
    namespace.add("pods", "bare");
    let service = json!({ "metadata": { "name": "web" }, "spec": { "selector": { "app": "web" }, "ports": [{ "port": 80 }] } });
    namespace.server.must("POST", &namespace.path("services"), service);
    let pod = |spec: Value| json!({ "spec": { "template": { "spec": spec } } });
    let container = |mut fields: Value| {
        fields["name"] = "c".into();
        pod(json!({ "containers": [fields] }))
    };
    let new_image = container(json!({ "image": "never.invalid/new" }));
    let limits = container(json!({ "resources": { "limits": { "memory": "1Gi" } } }));
    let replicas = |count: u32| json!({ "spec": { "replicas": count } });
    let metadata = |fields: Value| json!({ "metadata": fields });
    let assert_card = |kind: &str, name: &str, patch: &Value, obstacle: &str| {
        let card = agent.card_for_patch(kind, name, patch.clone());
        assert_eq!(card["grantable"] == true, obstacle.is_empty(), "{patch} {}", card["notes"]);
        assert!(card["notes"].to_string().contains(obstacle), "{patch} {}", card["notes"]);
    };

    let relabel = metadata(json!({ "labels": { "app": "other" } }));
    let revise = metadata(json!({ "annotations": { "deployment.kubernetes.io/revision": "9" } }));
    let owner = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "0" }]);
    for (kind, name, patch, obstacle) in [
        ("v1/configmaps", "app", json!({ "data": { "colour": null, "a.b": "c" } }), ""),
        ("v1/configmaps", "app", json!({ "immutable": true }), "immutable"),
        ("v1/configmaps", "app", metadata(json!({ "labels": { "a": "b" } })), ""),
        ("v1/configmaps", "app", metadata(json!({ "annotations": { "a": "b" } })), "metadata.annotations.a"),
        ("v1/configmaps", "app", metadata(json!({ "finalizers": ["example.com/a"] })), "metadata.finalizers"),
        ("v1/configmaps", "app", metadata(json!({ "ownerReferences": owner })), "metadata.ownerReferences"),
        ("v1/services", "web", json!({ "spec": { "selector": { "app": "other" } } }), "spec.selector.app"),
        ("v1/services", "web", json!({ "spec": { "externalIPs": ["192.0.2.1"] } }), "spec.externalIPs"),
        ("v1/services", "web", json!({ "spec": { "type": "NodePort" } }), "spec.type"),
        ("v1/pods", "bare", relabel.clone(), "metadata.labels.app"),
        ("apps/v1/replicasets", "bare", relabel.clone(), "metadata.labels.app"),
        ("apps/v1/deployments", "web", relabel, ""),
        ("apps/v1/replicasets", "bare", revise.clone(), "deployment.kubernetes.io/revision"),
        ("apps/v1/deployments", "web", revise, ""),
        ("apps/v1/deployments", "web", replicas(1), ""),
        ("apps/v1/deployments", "web", replicas(0), "spec.replicas"),
        ("apps/v1/deployments", "web", replicas(51), "spec.replicas"),
        ("apps/v1/deployments", "web", new_image.clone(), ""),
        (
            "apps/v1/deployments",
            "web",
            container(json!({ "command": ["x"], "env": [{ "name": "A", "value": "b" }] })),
            "",
        ),
        ("apps/v1/deployments", "web", pod(json!({ "nodeSelector": { "a": "b" } })), "nodeSelector.a"),
    ] {
        assert_card(kind, name, &patch, obstacle);
    }

    let from_secret = json!([{ "name": "A", "valueFrom": { "secretKeyRef": { "name": "db", "key": "a" } } }]);
    let powers = [
        (container(json!({ "env": from_secret })), "secretKeyRef"),
        (container(json!({ "envFrom": [{ "secretRef": { "name": "db" } }] })), "secretRef"),
        (container(json!({ "securityContext": { "privileged": true } })), "privileged"),
        (
            container(json!({ "securityContext": { "capabilities": { "add": ["NET_ADMIN"] } } })),
            "capabilities.add",
        ),
        (container(json!({ "ports": [{ "containerPort": 80, "hostPort": 80 }] })), "hostPort"),
        (pod(json!({ "volumes": [{ "name": "v", "secret": { "secretName": "db" } }] })), "secretName"),
        (
            pod(
                json!({ "volumes": [{ "name": "v", "projected": { "sources": [{ "secret": { "name": "db" } }] } }] }),
            ),
            "secret.name",
        ),
        (pod(json!({ "volumes": [{ "name": "v", "hostPath": { "path": "/" } }] })), "hostPath"),
        (
            pod(json!({ "initContainers": [{ "name": "i", "image": "i", "env": from_secret }] })),
            "initContainers",
        ),
        (pod(json!({ "hostPID": true })), "hostPID"),
        (
            json!({ "spec": { "template": { "metadata": { "annotations": { "vault.hashicorp.com/agent-inject": "true" } } } } }),
            "agent-inject",
        ),
        (pod(json!({ "serviceAccountName": "admin" })), "serviceAccountName"),
    ];
    for (n, (patch, field)) in powers.iter().enumerate() {
        assert_card("apps/v1/deployments", "web", patch, field);
        let args = json!({
            "namespace": namespace.name, "kind": "apps/v1/deployments", "name": "web", "patch": patch, "patch_type": "strategic",
        });
        let mut powerful =
            agent.proxy.post("kubernetes.patch_object", &json!({ "args": args, "dry_run": true }))["result"]
                .clone();
        let name = format!("powerful-{n}");
        powerful["metadata"] = json!({ "name": name });
        let create = json!({ "namespace": namespace.name, "kind": "apps/v1/deployments", "name": name, "manifest": powerful });
        assert_eq!(
            agent.proxy.card_for("kubernetes.create_object", &create)["grantable"],
            Value::Null,
            "{field}"
        );
        namespace.server.must("POST", &namespace.path("deployments"), powerful);
        assert_card("apps/v1/deployments", &name, &new_image, "containers[].image");
        assert_card("apps/v1/deployments", &name, &limits, "");
    }

    let claim = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } } });
    let annotated =
        |key: &str| json!({ "spec": { "template": { "metadata": { "annotations": { key: "1" } } } } });
    let restart = annotated("kubectl.kubernetes.io/restartedAt");
    assert_card("apps/v1/deployments", "web", &restart, "");
    assert_card("apps/v1/deployments", "web", &annotated("checksum/config"), "");
    for (name, volume) in [
        ("claim", json!({ "name": "v", "ephemeral": { "volumeClaimTemplate": claim } })),
        ("scratch", json!({ "name": "v", "emptyDir": {} })),
    ] {
        let mut deployment = manifest("deployments", name);
        deployment["spec"]["template"]["spec"]["volumes"] = json!([volume]);
        namespace.server.must("POST", &namespace.path("deployments"), deployment);
        assert_card("apps/v1/deployments", name, &limits, "resources.limits");
        assert_card("apps/v1/deployments", name, &new_image, "image");
        assert_card("apps/v1/deployments", name, &restart, "restartedAt");
        let card = agent.card_for_patch("apps/v1/deployments", name, new_image.clone());
        assert_cascade(&card, "the files in the volume v");
    }
}

#[test]
fn no_grant_covers_what_would_do_harm_later() {
    let agent = Agent::with(&[]);
    let namespace = &agent.namespace;
    namespace.add("configmaps", "app");
    namespace.add("replicasets", "bare");
    let script = r#"
        claim() { kubectl annotate cm app --overwrite "kubectl.kubernetes.io/last-applied-configuration=$1"; }
        config app red | kubectl apply -f -; config app green | kubectl apply -f -
        web() { kubectl create deployment web --image never.invalid/c:$1 --dry-run=client -o yaml; }
        web a | kubectl apply -f -; web b | grep -v ': {}$' | kubectl apply -f -; web c | kubectl apply -f -
        kubectl create service clusterip any --tcp 80; kubectl create service clusterip headless --clusterip None
        refused claim '{"metadata":{"finalizers":["example.com/keep"]}}'
        refused claim '{"metadata":{"finalizers":null}}'; refused claim '{"immutable":{}}'
        refused claim ' {"metadata":{"ownerReferences":[]}}'; refused claim 'immutable: true'
        owners='[{"manager": "helm", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:data": {}}}]'
        refused kubectl patch cm app --type merge -p '{"metadata": {"managedFields": '"$owners"'}}'
        refused kubectl patch cm app --type json -p '[{"op": "add", "path": "/metadata/managedFields", "value": '"$owners"'}]'
        kubectl get cm app -o yaml --show-managed-fields | sed 's/manager: .*/manager: helm/' | refused kubectl replace -f -
        refused kubectl create deployment bare --image never.invalid/a
        fixed() { kubectl create service clusterip fixed --tcp 80 --clusterip "$@"; }
        refused fixed 127.100.0.77; refused fixed 127.100.1.0
        fixed 127.100.1.0 --dry-run=client -o yaml | refused kubectl apply -f -
        fixed 127.100.1.0 --dry-run=client -o yaml | refused kubectl apply --server-side -f -
    "#;
    let Outcome { cards, .. } =
        agent.run(script, |card| if card["grantable"] == true { grant(card) } else { deny(card) });
    let obstacles = [
        "",
        "metadata.finalizers[] in what kubectl last applied",
        "metadata.finalizers in what kubectl last applied",
        "immutable in what kubectl last applied",
        "metadata.ownerReferences in what kubectl last applied",
        "unreadable text",
        "names managedFields",
        "names managedFields",
        "with managedFields",
        "take over the ReplicaSet bare",
        "spec.clusterIP",
        "spec.clusterIP",
        "spec.clusterIP",
        "spec.clusterIP",
    ];
    assert_eq!(cards.len(), obstacles.len(), "{:?}", effects(&cards));
    for (card, obstacle) in cards.iter().zip(obstacles) {
        assert!(card["notes"].to_string().contains(obstacle), "{}", card["notes"]);
        assert_eq!(card["grantable"] == true, obstacle.is_empty(), "{obstacle}");
    }

    // `kubectl create` would write the annotation afresh.
    let claim =
        json!({ "kubectl.kubernetes.io/last-applied-configuration": r#"{"metadata":{"finalizers":[]}}"# });
    let mut create = namespace.target("new");
    create["kind"] = "v1/configmaps".into();
    create["manifest"] = json!({ "metadata": { "name": "new", "annotations": claim } });
    let card = agent.proxy.call("kubernetes.create_object", create);
    assert!(card.says("metadata.finalizers in what kubectl last applied")["summary"]["grantable"].is_null());
}

#[test]
fn the_operations_on_one_kind_and_on_any_share_locks_denials_and_grants() {
    let agent = Agent::with(&[]);
    let Agent { namespace, proxy, .. } = &agent;
    namespace.add("configmaps", "app");
    namespace.add("deployments", "web");
    let any = |kind: &str, name: &str| json!({ "namespace": namespace.name, "kind": kind, "name": name });
    let scale = |replicas: u32| json!({ "namespace": namespace.name, "name": "web", "replicas": replicas });
    let patch = |replicas: u32| {
        let mut args = any("apps/v1/deployments", "web");
        args["patch"] = json!({ "spec": { "replicas": replicas } });
        args
    };

    proxy.decide(proxy.call("kubernetes.delete_configmap", namespace.target("app")).str("id"), "deny");
    proxy.decide(proxy.call("kubernetes.scale_deployment", scale(0)).str("id"), "deny");
    let ran =
        agent.unasked("refused kubectl delete cm app; refused kubectl scale deployment web --replicas 0");
    assert_eq!(ran.stdout.matches("a person denied this").count(), 2, "{ran:?}");
    agent.run("refused kubectl rollout restart deployment web", deny).only_card();
    proxy.call("kubernetes.restart_deployment", namespace.target("web")).is("denied");

    proxy.works_with_a_grant("kubernetes.patch_object", &patch(4));
    let card = proxy.call("kubernetes.scale_deployment", scale(5)).is("confirmation_required");
    let terms = json!({ "minutes": 10, "targets": 5, "scope": "service" });
    assert_eq!(proxy.approve_as(&proxy.approver, card.str("id"), terms).http, 200);
    let mut relabel = any("v1/configmaps", "app");
    relabel["patch"] = json!({ "metadata": { "labels": { "a": "b" } } });
    assert!(
        proxy.finished(&proxy.call("kubernetes.patch_object", relabel)).is("succeeded")["grant"].is_string()
    );

    let mut held = manifest("persistentvolumeclaims", "held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    namespace.server.must("POST", &namespace.path("persistentvolumeclaims"), held);
    let deleting =
        proxy.carry_out("kubernetes.delete_volume_claim", namespace.target("held")).is("in_progress");
    assert_eq!(deleting["accepted"], true);
    let mut release = any("v1/persistentvolumeclaims", "held");
    release["patch"] = json!({ "metadata": { "finalizers": null } });
    proxy.call("kubernetes.patch_object", release).refused("target_busy");
}

#[test]
fn a_delete_has_its_own_card_under_any_grant_and_can_be_undone() {
    let agent = Agent::with(&[]);
    let namespace = &agent.namespace;
    let uid = namespace.add("deployments", "web")["metadata"]["uid"].clone();
    let mut set = manifest("replicasets", "web-1");
    set["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid }]);
    namespace.server.must("POST", &namespace.path("replicasets"), set);
    namespace.add("jobs", "once");
    let mut held = manifest("configmaps", "held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    namespace.server.must("POST", &namespace.path("configmaps"), held);

    let script = "kubectl expose deployment web --port 80; kubectl delete service/web deployment/web job/once
        kubectl delete cm held --wait=false";
    let Outcome { cards, .. } =
        agent.run(script, |card| if card["grantable"] == true { grant(card) } else { approve(card) });
    assert_eq!(
        cards.iter().map(|card| card["grantable"] == true).collect::<Vec<_>>(),
        [true, false, false, false, false]
    );
    assert_cascade(&cards[2], "ReplicaSet web-1");
    assert_cascade(&cards[3], "its pods");
    for (card, plural, name) in [(1, "services", "web"), (2, "deployments", "web"), (3, "jobs", "once")] {
        assert!(
            !namespace.has(plural, name)
                && cards[card]["undo"].as_str().unwrap().contains("do not come back")
        );
        agent.proxy.undoes(cards[card]["id"].as_str().unwrap());
        assert_eq!(namespace.get(plural, name)["metadata"]["labels"]["app"], name);
    }
}

#[test]
fn a_scale_down_that_deletes_claims_says_so_even_as_an_undo() {
    let agent = Agent::with(&[]);
    let mut set = manifest("statefulsets", "db");
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenScaled": "Delete" });
    agent.namespace.server.must("POST", &agent.namespace.path("statefulsets"), set);
    let up = agent.run("kubectl scale statefulset db --replicas 4", approve).only_card();
    assert_eq!(up["cascade"], json!([]));
    let undo = format!("/v1/actions/{}/undo", up["id"].as_str().unwrap());
    assert_cascade(&agent.proxy.operator("POST", &undo, &Value::Null)["summary"], "the volume claims");
    let down = agent.card_for_patch("apps/v1/statefulsets", "db", json!({ "spec": { "replicas": 2 } }));
    assert_cascade(&down, "the volume claims");
}
