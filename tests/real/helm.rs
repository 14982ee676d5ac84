//! Helm under `ifmatch run --tools`.

use std::fs;

use serde_json::{Value, json};

use crate::kubectl::{Agent, effects, grant};
use crate::tools::{Outcome, approve};

const SHOP: &str = "shop chart --set serviceAccount.create=false";

fn grant_if_possible(card: &Value) -> Value {
    if card["grantable"] == true { grant(card) } else { approve(card) }
}

#[test]
fn one_grant_covers_an_install_an_upgrade_and_a_rollback_and_each_delete_has_a_card() {
    let agent = Agent::with(&[("helm_releases", "shop")]);
    let replicas = || agent.namespace.get("deployments", "shop-chart")["spec"]["replicas"].clone();
    let script = format!(
        "helm create chart; helm install {SHOP} --create-namespace; helm upgrade {SHOP} --set replicaCount=3 --set image.tag=2
        kubectl get deployment shop-chart -o 'jsonpath=[{{.spec.replicas}}]'; helm rollback shop 1; helm history shop; helm list"
    );
    let Outcome { ran, cards } = agent.run(&script, grant);
    ran.says("[3]").says("Rollback to 1");
    assert_eq!((cards.len(), replicas()), (1, json!(1)), "{:?}", effects(&cards));
    let said = "Chart chart 0.1.0. Images: busybox, nginx:1.16.0. Hooks: Pod shop-chart-test-connection. \
        Objects: Service shop-chart, Deployment shop-chart.";
    assert_eq!(cards[0]["agent"]["reason"], said, "{}", cards[0]);

    let mut rewrite = agent.namespace.target("sh.helm.release.v1.shop.v1");
    rewrite["labels"] = json!({ "name": "shop", "version": "1", "status": "deployed" });
    rewrite["release"] = json!({ "text": "nothing" });
    let card = agent.proxy.call("kubernetes.helm_update_record", rewrite).says("a superseded record");
    assert_eq!(card["summary"]["grantable"], Value::Null);
    agent.proxy.decide(card.str("id"), "approve");

    let Outcome { cards, .. } = agent.run("helm uninstall shop", grant_if_possible);
    let deletes = effects(&cards).into_iter().filter(|effect| effect.starts_with("Permanently deletes"));
    assert_eq!((cards.len(), deletes.count()), (6, 5), "{:?}", effects(&cards));
    let secrets = agent.namespace.server.must("GET", &agent.namespace.path("secrets"), Value::Null);
    assert!(secrets["items"] == json!([]) && !agent.namespace.has("deployments", "shop-chart"));
}

#[test]
fn a_pod_with_its_own_account_gets_its_own_card() {
    let agent = Agent::with(&[("helm_releases", "shop")]);
    let Outcome { cards, .. } = agent.run("helm create chart; helm install shop chart", grant_if_possible);
    assert_eq!(cards.len(), 2, "{:?}", effects(&cards));
    assert!(cards[1]["notes"].to_string().contains("serviceAccountName"));
}

#[test]
fn a_charts_secret_is_written_and_no_secrets_value_is_shown_or_logged() {
    let agent = Agent::with(&[("helm_releases", "shop")]);
    let namespace = &agent.namespace;
    let of_shop = json!({ "owner": "helm", "name": "shop", "version": "9", "status": "deployed" });
    for (name, kind) in [
        ("sh.helm.release.v1.shop.v9.v1", "helm.sh/release.v1"),
        ("sh.helm.release.v1.bank.v1", "helm.sh/release.v1"),
        ("sh.helm.release.v1.shop.v9", "Opaque"),
        ("shop-admin", "Opaque"),
    ] {
        let secret = json!({ "metadata": { "name": name, "labels": of_shop }, "type": kind, "stringData": { "release": "hunter2" } });
        namespace.server.must("POST", &namespace.path("secrets"), secret);
        for action in ["helm_get_record", "helm_get_secret", "helm_delete_record", "helm_delete_secret"] {
            agent.proxy.call(&format!("kubernetes.{action}"), namespace.target(name)).is("rejected");
        }
    }
    fs::create_dir_all(agent.path("chart/templates")).unwrap();
    fs::write(agent.path("chart/Chart.yaml"), "apiVersion: v2\nname: chart\nversion: 1.0.0\n").unwrap();
    let secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: {{ .Release.Name }}-db\nstringData:\n  user: {{ .Release.Name }}\n  password: {{ .Values.password }}\n";
    fs::write(agent.path("chart/templates/secret.yaml"), secret).unwrap();

    let script = "kubectl get secrets -l owner=helm -o yaml; refused helm install bank chart --set password=x
        helm install shop chart --set password=first-value; helm upgrade shop chart --set password=second-value
        kubectl get secret shop-db -o yaml";
    let Outcome { ran, cards } = agent.run(script, grant_if_possible);
    assert_eq!(cards.len(), 3, "{:?}", effects(&cards));
    assert_eq!(namespace.get("secrets", "shop-db")["data"]["password"], "c2Vjb25kLXZhbHVl");
    let record = namespace.get("secrets", "sh.helm.release.v1.shop.v1")["data"]["release"].as_str().unwrap()
        [..60]
        .to_owned();
    let shown = json!([ran.says("withheld").stdout, cards, agent.proxy.audit()]).to_string();
    for value in ["aHVudGVy", "first-value", "second-value", "c2Vjb25kLXZhbHVl", &record] {
        assert!(!shown.contains(value), "{value}");
    }
    agent.run("helm uninstall shop", approve);
    assert!(!namespace.has("secrets", "shop-db") && namespace.has("secrets", "shop-admin"));
}

#[test]
fn a_password_that_a_chart_keeps_through_lookup_is_not_replaced() {
    let agent = Agent::with(&[("helm_releases", "shop")]);
    let secret = r#"
        {{ $old := lookup "v1" "Secret" .Release.Namespace "shop-db" }}
        apiVersion: v1
        kind: Secret
        metadata:
          name: shop-db
        data:
          password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}"#
        .replace("\n        ", "\n");
    fs::create_dir_all(agent.path("chart/templates")).unwrap();
    fs::write(agent.path("chart/Chart.yaml"), "apiVersion: v2\nname: chart\nversion: 1.0.0\n").unwrap();
    fs::write(agent.path("chart/templates/secret.yaml"), secret).unwrap();
    agent.run("helm install shop chart", grant_if_possible);
    let installed = agent.namespace.get("secrets", "shop-db");
    agent.run("refused helm upgrade shop chart", grant_if_possible).ran.says("through `lookup`");
    assert_eq!(agent.namespace.get("secrets", "shop-db"), installed);
}
