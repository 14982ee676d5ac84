//! The Socket Mode connection.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use super::{Slack, text};
use crate::operator::notify::{TIMEOUT, Undelivered, back_off};
use crate::policy::Url;
use crate::upstream::Network;

/// After this much silence a ping goes out, and after as much again the connection is dead.
const QUIET: Duration = Duration::from_secs(20);
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(500);

impl Slack<'_> {
    /// Takes clicks for ever, connecting again as often as it must.
    pub async fn listen(&self, name: &str) {
        let mut failures = 0;
        loop {
            match self.converse(name, &mut failures).await {
                Ok(()) => sleep(BETWEEN_CONNECTIONS).await,
                Err(cause) => back_off(name, &cause, &mut failures).await,
            }
        }
    }

    /// Returns when Slack asks for a new connection, as it does every few hours.
    async fn converse(&self, name: &str, failures: &mut u32) -> Result<(), Undelivered> {
        let broke = || Undelivered("the Socket Mode connection broke".into());
        let mut socket = timeout(TIMEOUT * 2, self.connect()).await.map_err(|_| broke())??;
        let mut pinged = false;
        loop {
            let Ok(message) = timeout(QUIET, socket.next()).await else {
                if std::mem::replace(&mut pinged, true) {
                    return Err(broke());
                }
                socket.send(Message::Ping(Default::default())).await.map_err(|_| broke())?;
                continue;
            };
            pinged = false;
            let Message::Text(envelope) = message.and_then(Result::ok).ok_or_else(broke)? else { continue };
            let envelope: Value = serde_json::from_str(&envelope).unwrap_or_default();
            if let Some(id) = envelope.get("envelope_id") {
                socket
                    .send(Message::text(json!({ "envelope_id": id }).to_string()))
                    .await
                    .map_err(|_| broke())?;
            }
            match text(&envelope, "/type") {
                "hello" => *failures = 0,
                "disconnect" => return Ok(()),
                "interactive" => {
                    if let Err(cause) = self.clicked(&envelope["payload"]).await {
                        tracing::warn!("the notifier `{name}` could not answer a click: {cause}");
                    }
                }
                _ => {}
            }
        }
    }

    /// The address holds a ticket, so no error repeats it.
    async fn connect(
        &self,
    ) -> Result<WebSocketStream<impl AsyncRead + AsyncWrite + Unpin + use<>>, Undelivered> {
        let opened = self.call("apps.connections.open", &self.settings.app_token, &json!({})).await?;
        let address = text(&opened, "/url");
        // Whoever can write to this connection can approve, so it is as well protected as the API.
        let may_be_plain = self.settings.origin.starts_with("http://");
        let url = address.strip_prefix("ws").and_then(|rest| format!("http{rest}").parse::<Url>().ok());
        let url = url
            .filter(|url| url.origin.is_tls() || (may_be_plain && url.origin.is_loopback()))
            .ok_or_else(|| Undelivered("Slack gave no `wss://` address for Socket Mode".into()))?;
        let stream = Network::from_env().connect(&url.origin).await;
        let stream = stream.map_err(|failure| Undelivered(format!("{}: {failure}", url.origin)))?;
        let upgraded = tokio_tungstenite::client_async(address, TokioIo::new(stream)).await;
        upgraded
            .map(|(socket, _)| socket)
            .map_err(|_| Undelivered(format!("{} refused the WebSocket", url.origin)))
    }
}
