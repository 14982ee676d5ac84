//! Saying what a Helm record holds, since the server sees only its digest.

use std::collections::BTreeSet;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::policy::yaml;

const MOST_BYTES: u64 = 16 << 20;
const MOST_NODES: usize = 100_000;

/// Names the record's chart, images, hooks and objects. It gives no other value, because any of those may be a secret.
pub fn describe(record: &[u8]) -> Option<String> {
    let compressed = BASE64_STANDARD.decode(record).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&compressed[..]).take(MOST_BYTES).read_to_end(&mut json).ok()?;
    let release: Value = serde_json::from_slice(&json).ok()?;

    let mut images = BTreeSet::new();
    let objects = name_objects(&release["manifest"], &mut images);
    let hooks = release["hooks"].as_array().into_iter().flatten();
    let hooks = hooks.flat_map(|hook| name_objects(&hook["manifest"], &mut images)).collect();

    let chart = &release["chart"]["metadata"];
    let mut description = format!("Chart {} {}.", chart["name"].as_str()?, chart["version"].as_str()?);
    // The images come first, because a long description is cut short.
    for (heading, names) in [("Images", Vec::from_iter(images)), ("Hooks", hooks), ("Objects", objects)] {
        if !names.is_empty() {
            description += &format!(" {heading}: {}.", names.join(", "));
        }
    }
    Some(description)
}

/// Also adds the objects' images to `images`.
fn name_objects(manifest: &Value, images: &mut BTreeSet<String>) -> Vec<String> {
    let mut names = Vec::new();
    for document in manifest.as_str().unwrap_or_default().split("\n---") {
        let object = match yaml::parse_as(document, MOST_NODES) {
            // A template may render nothing but comments.
            Ok(Value::Null) => continue,
            parsed => parsed.unwrap_or_default(),
        };
        collect_images(&object["spec"], images);
        names.push(match object["kind"].as_str().zip(object["metadata"]["name"].as_str()) {
            Some((kind, name)) => format!("{kind} {name}"),
            None => "one that could not be read".to_owned(),
        });
    }
    names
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
    fn an_object_that_cannot_be_read_is_said_to_be_there() {
        let manifest = "kind: [\n---\nkind: Service\nmetadata: { name: shop }";
        assert_eq!(
            describe(&record(manifest)).unwrap(),
            "Chart shop 1.2.0. Objects: one that could not be read, Service shop."
        );
    }

    #[test]
    fn a_record_that_is_too_long_or_is_not_helms_has_no_description() {
        assert_eq!(describe(&record(&" ".repeat(MOST_BYTES as usize))), None);
        assert_eq!(describe(b"bm90IGd6aXA="), None);
    }
}
