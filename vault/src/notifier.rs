//! Where cards are announced. Who may click in Slack decides who may approve, so it is kept here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Digest, SecretText};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notifier {
    /// New each time it is stored, which tells a running server to start it afresh.
    pub revision: String,
    pub route: Route,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Slack(Slack),
    Webhook(Webhook),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slack {
    /// The Web API's origin.
    pub origin: String,
    pub app_token: SecretText,
    pub bot_token: SecretText,
    pub channel: String,
    /// From a Slack member's id to an approver's token hash, so that a namesake inherits nothing.
    pub users: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Webhook {
    /// Its path may be a credential.
    pub url: SecretText,
    /// `whsec_`, then the signing key in base64.
    pub secret: SecretText,
}

impl Notifier {
    pub fn new(route: Route) -> Self {
        Self { revision: hex::encode(crate::random_bytes::<12>()), route }
    }
}
