//! Posts each change in a card's state to a webhook, signed as Standard Webhooks describes. A webhook is
//! only informed: nothing that it answers can decide a card.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use ifmatch_vault::Digest;
use serde_json::json;
use sha2::Sha256;

use super::{Channel, DeliveryError, Http};
use crate::base::to_json;
use crate::gate::OperatorApi;
use crate::operator::card::{Card, Stage};

pub struct Webhook<'a> {
    pub api: &'a OperatorApi,
    pub http: Http,
    pub settings: ifmatch_vault::Webhook,
}

impl Channel for Webhook<'_> {
    /// The address may be a credential, so it is hashed with the vault's key.
    fn destination(&self) -> Digest {
        let key = self.api.contents().root_key.derive("notifier destinations");
        key.mac(&[self.settings.url.expose_secret().as_bytes()])
    }

    async fn notify(&self, card: &Card, _: Option<&str>) -> Result<String, DeliveryError> {
        let event = match card.stage {
            Stage::Undecided => "card.waiting",
            Stage::Approved => "card.approved",
            Stage::Running => "card.running",
            Stage::Unknown => "card.unknown",
            Stage::Over => "card.closed",
        };
        let now = self.api.clock().now();
        let mut data = json!(card);
        data["approval_url"] = self.api.approval_url(&card.id).into();
        let body = to_json(&json!({ "type": event, "timestamp": now, "data": data }));
        // The id depends only on the card and its state, so it is the same on a retry and after a restart.
        let id = format!("msg_{}", Digest::of(to_json(&(&card.id, &card.standing))));
        let timestamp = now.as_second().to_string();
        let signature = sign(self.settings.secret.expose_secret(), &id, &timestamp, &body)
            .ok_or_else(|| DeliveryError("its signing secret is malformed; set it again".into()))?;
        let headers =
            [("webhook-id", &*id), ("webhook-timestamp", &timestamp), ("webhook-signature", &signature)];
        self.http.post(self.settings.url.expose_secret(), &headers, body).await?;
        Ok(id)
    }
}

fn sign(secret: &str, id: &str, timestamp: &str, body: &[u8]) -> Option<String> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    let mut hmac = Hmac::<Sha256>::new_from_slice(&key).ok()?;
    hmac.update(format!("{id}.{timestamp}.").as_bytes());
    hmac.update(body);
    Some(format!("v1,{}", BASE64_STANDARD.encode(hmac.finalize().into_bytes())))
}
