//! Passing a tool's file on to the server as it arrives. A copy is kept, since a tool cannot be asked for it again.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::error::ToolError;
use crate::base::spool::next_batch;
use crate::client::session::Session;
use crate::upstream::Payload;

const CHUNK: u64 = 512 << 10;

pub struct Upload {
    /// What a call names the file by.
    pub argument: Value,
    copy: Arc<File>,
}

impl Upload {
    /// Reads `chunks` to their end even if the server refuses them, since a tool reads no answer before that.
    pub async fn new(
        session: &Session,
        chunks: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Self, ToolError> {
        let copy = Arc::new(tempfile::tempfile().map_err(not_kept)?);
        let (sender, mut receiver) = mpsc::channel(2);
        let copying = async {
            let sender = sender;
            let mut chunks = std::pin::pin!(chunks.fuse());
            // Git sends a few kilobytes at a time, and writing each of those by itself would take far longer.
            let mut batch = Bytes::from(next_batch(&mut chunks).await?);
            while !batch.is_empty() {
                let _ = sender.send(Ok(batch.clone())).await;
                let copy = copy.clone();
                let writing = spawn_blocking(move || (&*copy).write_all(&batch));
                batch = next_batch(&mut chunks).await?.into();
                writing.await??;
            }
            io::Result::Ok(())
        };
        let payload = Payload::streamed(None, stream::poll_fn(move |task| receiver.poll_recv(task)).boxed());
        let (copied, uploaded) = tokio::join!(copying, upload(session, payload));
        copied.map_err(not_kept)?;
        Ok(Self { argument: uploaded?, copy })
    }

    pub async fn again(&self, session: &Session) -> Result<(), ToolError> {
        let length = self.copy.metadata().map_err(not_kept)?.len();
        let copy = self.copy.clone();
        let read = move |offset| {
            let copy = copy.clone();
            spawn_blocking(move || {
                let mut chunk = vec![0; CHUNK.min(length - offset) as usize];
                copy.read_exact_at(&mut chunk, offset).map(|()| Bytes::from(chunk))
            })
        };
        let chunks = stream::iter((0..length).step_by(CHUNK as usize))
            .then(read)
            .err_into()
            .and_then(async |read| read);
        upload(session, Payload::streamed(Some(length), chunks.boxed())).await.map(drop)
    }
}

async fn upload(session: &Session, payload: Payload) -> Result<Value, ToolError> {
    let answer = session.upload(payload).await?;
    if answer.status.is_success() { Ok(answer.json) } else { Err(ToolError::of(&answer)) }
}

fn not_kept(error: io::Error) -> ToolError {
    ToolError::Failed(format!(
        "what the tool sent could not be kept in a temporary file ({error}), and nothing was done"
    ))
}
