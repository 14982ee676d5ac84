//! What AWS does and the stores in tests/real do not: checking a bucket's owner, keeping a doubled slash, and
//! redirecting to a bucket's region.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::guarded::{Rules, each, guarded};
use crate::support::mock::{Mock, Reply};
use crate::support::proxy::Proxy;

const OWNER: &str = "012345678901";

fn aws() -> Mock {
    let keys = Mutex::new(BTreeSet::from(["logs/../x", "logs//1", "logs/2"].map(String::from)));
    Mock::start(move |request| {
        let mut keys = keys.lock().unwrap();
        let owners = ["x-amz-expected-bucket-owner", "x-amz-source-expected-bucket-owner"];
        if owners.iter().any(|name| request.header(name).is_some_and(|owner| owner != OWNER)) {
            return Reply::text(403, "<Error><Code>AccessDenied</Code></Error>".into());
        }
        let key = request.path().strip_prefix("/data/").unwrap_or_default();
        match &*request.method {
            _ if request.path() == "/far" => Reply::empty(301).with("x-amz-bucket-region", "ap-south-1"),
            "GET" if request.path() == "/closed" => {
                Reply::text(403, "<Error><Code>AccessDenied</Code></Error>".into())
            }
            "GET" if request.query("versioning").is_some() => {
                Reply::text(200, "<VersioningConfiguration/>".into())
            }
            "GET" => {
                let entry = |key| {
                    format!(
                        "<Contents><Key>{key}</Key><Size>1</Size><LastModified>2025-06-01T08:00:00Z</LastModified></Contents>"
                    )
                };
                let entries: String = keys.iter().map(entry).collect();
                Reply::text(
                    200,
                    format!("<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>"),
                )
            }
            "HEAD" if keys.contains(key) => Reply::empty(200)
                .with("content-length", 1)
                .with("last-modified", "Sun, 01 Jun 2025 08:00:00 GMT")
                .with("etag", "\"e1\""),
            "PUT" if keys.insert(key.into()) => Reply::empty(200),
            "DELETE" if keys.remove(key) => Reply::empty(204),
            _ => Reply::empty(404),
        }
    })
}

fn guarding(aws: &Mock, account_id: &str) -> Proxy {
    let settings = [("url", &*aws.origin), ("buckets", "data,far,closed"), ("account_id", account_id)];
    guarded("s3", &settings, r#"{"access_key_id": "key-for-tests", "secret_access_key": "secret-for-tests"}"#)
}

fn with(key: &str, value: impl Into<Value>) -> Value {
    json!({ "bucket": "data", key: value.into() })
}

#[test]
fn every_request_names_the_expected_owner() {
    let aws = aws();
    guarding(&aws, OWNER)
        .works("s3.copy_object", &json!({ "bucket": "data", "name": "logs/2", "to": "copy" }));
    assert!(
        aws.requests().iter().all(|request| request.header("x-amz-expected-bucket-owner") == Some(OWNER))
    );
    assert_eq!(aws.changes()[0].header("x-amz-source-expected-bucket-owner"), Some(OWNER));
    let refusal = guarding(&aws, "999999999999").call("s3.delete_object", with("name", "logs/2"));
    refusal.refused("upstream_error").says("owner is not 999999999999");
}

#[test]
fn a_doubled_slash_is_deleted_and_a_redirect_names_the_region() {
    let aws = aws();
    let proxy = guarding(&aws, "");
    let found = proxy.reads("s3.select_objects", with("prefix", "logs/"));
    assert_eq!(each(&found["items"], "name"), ["logs//1", "logs/2"]);
    proxy.works("s3.delete_objects", &with("selection", found["selection"].clone()));
    assert_eq!(each(&proxy.reads("s3.list_objects", with("prefix", ""))["objects"], "key"), ["logs/../x"]);
    proxy.call("s3.list_objects", json!({ "bucket": "far" })).refused("upstream_error").says("ap-south-1");
    assert!(aws.requests().iter().all(|request| request.header("x-amz-expected-bucket-owner").is_none()));
}

#[test]
fn a_new_key_is_grantable_only_where_versioning_is_known() {
    let aws = aws();
    let proxy = guarding(&aws, "");
    let card = |bucket: &str| {
        proxy.card_for(
            "s3.put_object",
            &json!({ "bucket": bucket, "name": "new", "content": { "text": "a" } }),
        )
    };
    assert_eq!((&card("data")["grantable"], &card("closed")["grantable"]), (&json!(true), &Value::Null));
}
