//! Saying what a Helm record holds, since the server sees only its digest.

use std::collections::BTreeSet;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::policy::yaml;

const MOST_BYTES: u64 = 16 << 20;
const MOST_NODES: usize = 100_000;

/// Names the record's chart, objects and images. It gives no other value, because any of those may be a secret.
pub fn describe(record: &[u8]) -> Option<String> {
    let compressed = BASE64_STANDARD.decode(record).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&compressed[..]).take(MOST_BYTES).read_to_end(&mut json).ok()?;
    let release: Value = serde_json::from_slice(&json).ok()?;

    let (mut objects, mut images) = (Vec::new(), BTreeSet::new());
    for document in release["manifest"].as_str()?.split("\n---") {
        let object: Value = yaml::parse_as(document, MOST_NODES).ok()?;
        // A template may render nothing but comments.
        if !object.is_null() {
            objects.push(format!("{} {}", object["kind"].as_str()?, object["metadata"]["name"].as_str()?));
            collect_images(&object["spec"], &mut images);
        }
    }

    let chart = &release["chart"]["metadata"];
    let mut description = format!("Chart {} {}.", chart["name"].as_str()?, chart["version"].as_str()?);
    // The images come first, because a long description is cut short.
    for (heading, names) in [("Images", Vec::from_iter(images)), ("Objects", objects)] {
        if !names.is_empty() {
            description += &format!(" {heading}: {}.", names.join(", "));
        }
    }
    Some(description)
}

/// Each kind of workload has its containers at a depth of its own.
fn collect_images(spec: &Value, images: &mut BTreeSet<String>) {
    for (key, value) in spec.as_object().into_iter().flatten() {
        match (key.as_str(), value) {
            ("containers" | "initContainers", Value::Array(containers)) => {
                images.extend(
                    containers.iter().filter_map(|container| container["image"].as_str()).map(String::from),
                );
            }
            _ => collect_images(value, images),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;
    use serde_json::json;

    use super::*;

    fn record(manifest: &str) -> Vec<u8> {
        let release = json!({
            "chart": { "metadata": { "name": "shop", "version": "1.2.0" } },
            "config": { "password": "hunter2" },
            "manifest": manifest,
        });
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(release.to_string().as_bytes()).unwrap();
        BASE64_STANDARD.encode(encoder.finish().unwrap()).into()
    }

    #[test]
    fn a_description_has_names_and_images_and_no_other_value() {
        let manifest = "---
# Source: shop/templates/unused.yaml
---
kind: Secret
metadata: { name: shop-db }
stringData: { image: hunter2 }
---
kind: CronJob
metadata: { name: report }
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers: [{ image: 'wait:1' }]
          containers: [{ image: 'report:2', env: [{ name: PASSWORD, value: hunter2 }] }]
";
        assert_eq!(
            describe(&record(manifest)).unwrap(),
            "Chart shop 1.2.0. Images: report:2, wait:1. Objects: Secret shop-db, CronJob report."
        );
        assert_eq!(describe(&record("")).unwrap(), "Chart shop 1.2.0.");
    }

    #[test]
    fn a_record_that_cannot_be_read_whole_has_no_description() {
        let too_long = " ".repeat(MOST_BYTES as usize);
        for manifest in ["kind: [", "kind: Service", &too_long] {
            assert_eq!(describe(&record(manifest)), None);
        }
        assert_eq!(describe(b"bm90IGd6aXA="), None);
    }
}
