//! The only Secrets within reach: Helm's records of the listed releases, and those that their charts make.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::change::take_options;
use super::delete::{DeleteOptions, deleted};
use super::request::{APPLY_PATCH, Address, ApiRequest, As};
use super::{Answered, Api, json_response, protobuf, release};
use crate::client::tools::calls::Call;
use crate::client::tools::error::ToolError;
use crate::gate::ErrorCode;

const RECORD_PREFIX: &str = "sh.helm.release.v1.";
const RECORD_TYPE: &str = "helm.sh/release.v1";
const CLOSED: &str = "Secrets are closed to agents, and nothing was done. This is permanent. Only Helm reaches any: \
    the records of the releases that an operator lists in `helm_releases`, and the Secrets that those releases make \
    and name after themselves.";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Secret {
    api_version: IgnoredAny,
    kind: IgnoredAny,
    metadata: Metadata,
    r#type: Option<String>,
    // These are not typed further, since an error about a type would quote the value.
    data: Value,
    string_data: Value,
    immutable: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: IgnoredAny,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Api<'_> {
    pub(super) async fn secrets(self, address: &Address, request: ApiRequest) -> Answered {
        self.route_secrets(address, request).await.map_err(|error| match error {
            ToolError::Refused(Some(ErrorCode::TargetNotAllowed | ErrorCode::WrongType), _) => closed(),
            other => other,
        })
    }

    async fn route_secrets(self, address: &Address, mut request: ApiRequest) -> Answered {
        if address.namespace.is_none() {
            return Err(closed());
        }
        let args = json!({ "namespace": address.namespace, "name": address.name });
        let is_record = address.name.as_ref().is_some_and(|name| name.starts_with(RECORD_PREFIX));
        let answer = match (request.method.clone(), &address.name) {
            (Method::GET, None) => self.list_records(args, &mut request).await?,
            (Method::GET, Some(_)) => {
                request.finish()?;
                let action = if is_record { "helm_get_record" } else { "helm_get_secret" };
                self.calls.read(&self.call(action, args)).await?
            }
            (Method::POST, None) => self.write_record("helm_create_record", address, request).await?,
            (Method::PUT, _) if is_record => {
                self.write_record("helm_update_record", address, request).await?
            }
            (Method::PATCH, Some(_)) if request.media_type == APPLY_PATCH => {
                self.apply_secret(address, request).await?
            }
            (Method::DELETE, _) => {
                let options = DeleteOptions::of(request)?;
                options.require_usual()?;
                let action = if is_record { "helm_delete_record" } else { "helm_delete_secret" };
                self.delete_by(&self.call(action, options.with_preconditions(args)), &options).await?;
                deleted()
            }
            _ => return Err(closed()),
        };
        Ok(json_response(StatusCode::OK, &answer))
    }

    async fn list_records(self, mut args: Value, request: &mut ApiRequest) -> Result<Value, ToolError> {
        // An answer with only Helm's records would be a false one to any other question.
        let selector = request
            .take("labelSelector")
            .filter(|selector| selector.split(',').any(|term| term == "owner=helm"));
        args["label_selector"] = selector.ok_or_else(closed)?.into();
        // A server may always give more than the limit.
        request.take("limit");
        request.finish()?;
        let items = self.calls.read(&self.call("helm_list_records", args)).await?;
        Ok(json!({ "apiVersion": "v1", "kind": "SecretList", "metadata": {}, "items": items }))
    }

    async fn write_record(
        self,
        action: &str,
        address: &Address,
        request: ApiRequest,
    ) -> Result<Value, ToolError> {
        let Secret { metadata, r#type, data, string_data, immutable, .. } = Secret::of(&request, address)?;
        if r#type.as_deref() != Some(RECORD_TYPE) {
            return Err(closed());
        }
        request.finish()?;
        let has_one_key = data.as_object().is_some_and(|data| data.len() == 1);
        let has_more = !string_data.is_null() || immutable.is_some() || metadata.annotations.is_some();
        let record = data["release"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let record = record.filter(|_| has_one_key && !has_more).ok_or_else(|| {
            ToolError::Unsupported("a release Secret with anything but labels and `data.release`".into())
        })?;
        let args = json!({
            "namespace": address.namespace, "name": metadata.name, "labels": metadata.labels,
            "id": metadata.uid, "expected_version": metadata.resource_version,
        });
        let mut call = Call { reason: release::describe(&record), ..self.call(action, args) };
        self.attach(&mut call, "release", record.into()).await?;
        self.calls.begin_change(&call).await.map(or_blank)
    }

    async fn apply_secret(self, address: &Address, mut request: ApiRequest) -> Result<Value, ToolError> {
        let Secret { metadata, r#type, data, string_data, immutable, .. } = Secret::of(&request, address)?;
        // The operation's result has the Secret's values masked, even where one is part of its name. Helm would take
        // that for another name, and delete the Secret as one that has left the chart.
        let written = json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {
                "namespace": address.namespace, "name": metadata.name,
                "labels": metadata.labels, "annotations": metadata.annotations,
            },
        });
        let mut args = json!({
            "namespace": address.namespace, "name": metadata.name,
            "id": metadata.uid, "expected_version": metadata.resource_version,
            "labels": metadata.labels, "annotations": metadata.annotations.ok_or_else(closed)?,
            "type": r#type, "data": data, "string_data": string_data, "immutable": immutable,
        });
        request.take_into(&mut args, &[("force", As::Flag)])?;
        if take_options(&mut request, &mut args)? {
            return Err(ToolError::Unsupported(
                "a dry run on a Secret, which would answer with its values,".into(),
            ));
        }
        self.calls.begin_change(&self.call("helm_apply_secret", args)).await?;
        Ok(written)
    }
}

impl Secret {
    fn of(request: &ApiRequest, address: &Address) -> Result<Self, ToolError> {
        let secret: Self = request.typed(protobuf::SECRET)?;
        let Metadata { name, namespace, .. } = &secret.metadata;
        let has_other_name = address.name.as_ref().is_some_and(|in_path| in_path != name);
        if has_other_name || (namespace.is_some() && *namespace != address.namespace) {
            return Err(ToolError::Unsupported("a body that names another object than the path".into()));
        }
        Ok(secret)
    }
}

fn closed() -> ToolError {
    ToolError::Refused(None, CLOSED.into())
}

/// A change that is only accepted so far has no result, and Helm needs some Secret as its answer.
fn or_blank(result: Value) -> Value {
    if result.is_null() { json!({ "apiVersion": "v1", "kind": "Secret" }) } else { result }
}
