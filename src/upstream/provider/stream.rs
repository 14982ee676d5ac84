//! A read whose answer is passed on as it arrives, unless a credential turns up in it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::time::timeout;

use super::{Answer, Provider, ReadError};
use crate::policy::{ReadRequest, ReadTemplate, Response, Verdict};
use crate::upstream::body::whole_answer;
use crate::upstream::mask::Mask;
use crate::upstream::scan::CredentialScan;
use crate::upstream::transport::{Chunks, Connection, Failure};
use crate::upstream::wire;

/// The body of a provider's answer. It gives out only bytes that have been searched for credentials.
pub struct ProviderStream {
    chunks: Chunks,
    scan: CredentialScan,
    mask: Arc<Mask>,
    idle_time: Duration,
    has_ended: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("it holds a credential, which an agent is never given")]
    Credential,
    #[error("the provider sent nothing for {} s, the limit `idle_seconds` or the policy's `may_idle`", .0.as_secs())]
    Idle(Duration),
    #[error("the provider broke off: {0}")]
    Broken(#[from] Failure),
}

impl Provider {
    /// Makes one attempt. There is a stream only if the answer's verdict is `Accepted`, and the answer then has no
    /// body of its own.
    pub async fn open_stream(
        &self,
        template: &ReadTemplate,
        request: &ReadRequest,
        mask: &Arc<Mask>,
    ) -> Result<(Answer, Option<ProviderStream>), ReadError> {
        let request = request.as_request();
        let _slot = self.slots.take(self.service.timeout).await?;
        let access = self.access.load_full();
        let (exchange, presented) = self.with_credential(&access, request, Connection::New).await?;
        let (head, chunks) = access.transport.open(exchange).await?.into_parts();
        if head.status == StatusCode::UNAUTHORIZED {
            access.credential.rejected(presented);
        }

        // Part of an object could hold part of a credential, which no search would find.
        let is_whole = head.status.is_success() && head.status != StatusCode::PARTIAL_CONTENT;
        let (response, chunks) = if is_whole {
            (Arc::new(Response::new(head.status, head.headers, Bytes::new())), Some(chunks))
        } else {
            let error = http::Response::from_parts(head, self.error_body(chunks).await?);
            let error = wire::incoming_within_budget(error, request.format, None, Some(mask)).await;
            (error.map_err(Failure::from)?, None)
        };
        match (template.judge(&response)?, chunks) {
            (verdict @ Verdict::Accepted, Some(chunks)) => {
                let idle_time = self.limits().idle_time();
                let scan = CredentialScan::default();
                let stream = ProviderStream { chunks, scan, mask: mask.clone(), idle_time, has_ended: false };
                Ok((Answer { response, verdict }, Some(stream)))
            }
            (verdict @ (Verdict::Gone | Verdict::Hidden), _) => Ok((Answer { response, verdict }, None)),
            (Verdict::Throttled, _) => Err(ReadError::Throttled(self.retry_after(&response))),
            _ => Err(ReadError::of(template, &response, mask)),
        }
    }

    async fn error_body(&self, chunks: Chunks) -> Result<Bytes, Failure> {
        let body = whole_answer(StreamBody::new(chunks.map_ok(Frame::data)), self.limits().answer_bytes);
        timeout(self.service.timeout, body)
            .await
            .map_err(|_| Failure::Lost("its answer did not end".into()))?
    }
}

impl ProviderStream {
    pub fn allow_idle_for(&mut self, time: Duration) {
        self.idle_time = time;
    }

    /// The next bytes, or `None` at the end. After an error, what was held back is never given out.
    pub async fn next(&mut self) -> Result<Option<Bytes>, StreamError> {
        while !self.has_ended {
            let chunk = timeout(self.idle_time, self.chunks.next()).await;
            let safe = match chunk.map_err(|_| StreamError::Idle(self.idle_time))? {
                // The credentials are looked up for each chunk, since a long stream may outlast a rotation.
                Some(chunk) => {
                    self.scan.push(&self.mask.credentials(), &chunk?).ok_or(StreamError::Credential)?
                }
                None => {
                    self.has_ended = true;
                    std::mem::take(&mut self.scan).finish()
                }
            };
            if !safe.is_empty() {
                return Ok(Some(safe));
            }
        }
        Ok(None)
    }
}
