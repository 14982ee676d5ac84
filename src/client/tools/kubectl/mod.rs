//! The adapter for the Kubernetes API, as kubectl and Helm speak it. It calls the `kubernetes` pack's operations.

mod change;
pub mod config;
mod delete;
pub mod protobuf;
mod read;
mod release;
pub mod request;
mod review;
mod scale;
mod secrets;
mod status;

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream;
use http::{Method, StatusCode};
use serde_json::Value;

use super::calls::{Call, Calls};
use super::error::ToolError;
use super::listener::{Request, Response, response};
use super::upload::Upload;
use crate::base::to_json;
use change::OpenChanges;
use config::Cluster;
use request::{Address, ApiRequest, Route};

/// What the pack takes as the namespace of a kind that has none.
const CLUSTER_SCOPE: &str = "(cluster)";

pub struct KubectlAdapter {
    calls: Calls,
    clusters: Vec<Cluster>,
    open_changes: Mutex<OpenChanges>,
}

/// The adapter, for one cluster.
#[derive(Clone, Copy)]
struct Api<'a> {
    calls: &'a Calls,
    cluster: &'a Cluster,
    open_changes: &'a Mutex<OpenChanges>,
}

type Answered = Result<Response, ToolError>;

impl KubectlAdapter {
    pub fn new(calls: Calls, clusters: Vec<Cluster>) -> Self {
        Self { calls, clusters, open_changes: Mutex::default() }
    }

    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        self.route(request).await.unwrap_or_else(|error| status::failure(&error))
    }

    async fn route(&self, request: Request) -> Answered {
        let path = request.uri().path().to_owned();
        // The first cluster's empty prefix fits every path, so it is tried last.
        let found = self
            .clusters
            .iter()
            .rev()
            .find_map(|cluster| Some((cluster, path.strip_prefix(&cluster.prefix)?.strip_prefix('/')?)));
        let (cluster, rest) = found.ok_or_else(|| ToolError::unsupported("the path", &path))?;
        let api = Api { calls: &self.calls, cluster, open_changes: &self.open_changes };
        let route = Route::parse(rest)?;
        let request = ApiRequest::read(request).await?;
        match route {
            Route::Objects(address) => {
                api.route_objects(&address, request).await.map_err(|error| api.with_hint(&address, error))
            }
            _ if request.method != Method::GET => Err(request.unsupported()),
            Route::Root(document) => api.root(&document, request).await,
            Route::Group(group) => api.group(&group, request).await,
            Route::OpenApi(document) => api.openapi(&document, request).await,
        }
    }
}

impl Api<'_> {
    async fn route_objects(self, address: &Address, request: ApiRequest) -> Answered {
        let method = request.method.clone();
        let name = address.name.as_deref();
        match (method, address.kind.as_str(), name, address.subresource.as_deref()) {
            (Method::GET, "v1/pods", Some(name), Some("log")) => self.logs(address, name, request).await,
            (_, _, Some(_), Some("scale")) => self.scale(address, request).await,
            (_, _, _, Some("token")) => Err(ToolError::Unsupported("a token request".into())),
            (_, _, _, Some(other)) => Err(ToolError::unsupported("the subresource", other)),
            (Method::DELETE, _, None, _) => Err(ToolError::Unsupported(
                "a delete of a whole collection, and not of each object by name,".into(),
            )),
            (_, "v1/secrets", ..) => self.secrets(address, request).await,
            (Method::POST, "authorization.k8s.io/v1/selfsubjectaccessreviews", None, _) => {
                self.can_i(request).await
            }
            (Method::POST, "authorization.k8s.io/v1/selfsubjectrulesreviews", None, _) => {
                self.rules(request).await
            }
            (Method::GET, _, Some(name), _) => self.get(address, name, request).await,
            (Method::GET, _, None, _) => self.list(address, request).await,
            (Method::POST, _, None, _) => self.create(address, request).await,
            (Method::PATCH, "v1/namespaces", Some(name), _) if change::is_helms_namespace(name, &request) => {
                self.create_namespace_for_helm(address, request).await
            }
            (Method::PUT | Method::PATCH, _, Some(_), _) => self.update(address, request).await,
            (Method::DELETE, ..) => self.delete(address, request).await,
            _ => Err(request.unsupported()),
        }
    }

    /// `args` is a JSON object. An argument that is null is left out.
    fn call(self, action: &str, mut args: Value) -> Call {
        if let Some(args) = args.as_object_mut() {
            args.retain(|_, value| !value.is_null());
        }
        Call::new(format!("{}.{action}", self.cluster.service), args)
    }

    async fn attach(self, call: &mut Call, argument: &str, bytes: Bytes) -> Result<(), ToolError> {
        let file = Upload::new(&self.calls.session, stream::iter([Ok(bytes)])).await?;
        call.args[argument] = file.argument.clone();
        call.file = Some(file);
        Ok(())
    }
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    response(status, "application/json", to_json(body))
}
