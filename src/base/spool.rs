//! The spool: files that agents upload, kept on disk under quotas.
//!
//! A spooled file has no name in the file system, so nothing can alter it after an approval, and it is gone as
//! soon as this process closes it or dies.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, FusedStream, Stream, StreamExt};
use ifmatch_vault::Digest;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::text::MASK;
use super::{Limits, lock};

/// How much is read or written at once. It is a multiple of 3, so that chunks can be put in base64 one by one.
const CHUNK: usize = 3 << 17;
/// A file of text up to this size is also kept in memory, for a card's diff.
const SMALL_TEXT: usize = 64 << 10;
/// The spool leaves this much of its disk, or a tenth of a small one, to the ledger and the audit log.
const KEPT_FREE: u64 = 256 << 20;
const OPEN_FILES: &str = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };

/// A file by its size and hash, which is how an argument, a card and the audit log name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileRef {
    pub bytes: u64,
    pub sha256: Digest,
}

pub struct Spool {
    folder: PathBuf,
    limits: Limits,
    usage: Arc<Mutex<UsageByAgent>>,
}

pub struct SpooledFile {
    pub contents: FileRef,
    /// The contents, if they are a small text.
    pub text: Option<String>,
    /// True if [`MASK`] is anywhere in it.
    pub holds_mask: bool,
    /// How far the latest reading of it has got.
    bytes_read: AtomicU64,
    file: Arc<File>,
    _space: Space,
}

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("the file is over the limit `{0}` of {1}")]
    TooLarge(&'static str, usize),
    #[error("the spool has no room for the file within the limit `{0}` of {1}")]
    Full(&'static str, usize),
    #[error("the disk that holds the spool has no room for the file")]
    DiskFull,
    #[error("the file {0}")]
    Incomplete(String),
    #[error("the spool cannot be written: {0}")]
    Unwritable(io::Error),
}

type UsageByAgent = HashMap<String, Usage>;

#[derive(Default)]
struct Usage {
    files: usize,
    bytes: u64,
}

/// One file's part of the quotas, which is given back when this is dropped.
struct Space {
    usage: Arc<Mutex<UsageByAgent>>,
    agent: String,
    bytes: u64,
}

/// A file that is still arriving. Its methods block.
struct Writer {
    file: File,
    hash: Context,
    bytes: u64,
    start: Vec<u8>,
    holds_mask: bool,
    /// The end of the last batch, where a mask may begin that the next batch completes.
    tail: Vec<u8>,
}

impl FileRef {
    pub fn of(contents: &[u8]) -> Self {
        Self { bytes: contents.len() as u64, sha256: Digest::of(contents) }
    }

    /// True if `value` is an argument that names this file.
    pub fn is_named_by(&self, value: &serde_json::Value) -> bool {
        value.is_object() && Self::deserialize(value).is_ok_and(|named| named == *self)
    }
}

impl Spool {
    pub fn new(folder: PathBuf, limits: Limits) -> Self {
        Self { folder, limits, usage: Arc::default() }
    }

    /// Stores `chunks` as one file. A `declared` size that cannot fit is refused before anything is read.
    pub async fn store(
        &self,
        agent: &str,
        declared: u64,
        chunks: impl Stream<Item = Result<Bytes, SpoolError>>,
    ) -> Result<SpooledFile, SpoolError> {
        let mut chunks = std::pin::pin!(chunks.fuse());
        let mut space = self.take_space(agent)?;
        space.grow_to(declared, &self.limits)?;
        let folder = self.folder.clone();
        let mut writer = spawn_blocking(move || Writer::create(folder, declared)).await??;
        let mut batch = next_batch(&mut chunks).await?;
        while !batch.is_empty() {
            space.grow_to(writer.bytes + batch.len() as u64, &self.limits)?;
            // The next batch arrives while this one is being hashed and written.
            let writing = spawn_blocking(move || writer.write(&batch).map(|()| writer));
            batch = next_batch(&mut chunks).await?;
            writer = writing.await??;
        }
        Ok(writer.finish(space))
    }

    fn take_space(&self, agent: &str) -> Result<Space, SpoolError> {
        let mut usage = lock(&self.usage);
        let own = usage.entry(agent.to_owned()).or_default();
        if own.files >= self.limits.agent_files {
            return Err(SpoolError::Full("agent_files", self.limits.agent_files));
        }
        own.files += 1;
        Ok(Space { usage: self.usage.clone(), agent: agent.to_owned(), bytes: 0 })
    }
}

/// Gathers about one [`CHUNK`]. The result is empty only at the end.
pub async fn next_batch<E>(
    chunks: &mut (impl FusedStream<Item = Result<Bytes, E>> + Unpin),
) -> Result<Vec<u8>, E> {
    // There is room for the chunk that takes it past that size.
    let mut batch = Vec::with_capacity(2 * CHUNK);
    while batch.len() < CHUNK
        && let Some(chunk) = chunks.next().await
    {
        batch.extend_from_slice(&chunk?);
    }
    Ok(batch)
}

impl Space {
    fn grow_to(&mut self, bytes: u64, limits: &Limits) -> Result<(), SpoolError> {
        let more = bytes.saturating_sub(self.bytes);
        let mut usage = lock(&self.usage);
        let used_by_all = usage.values().map(|usage| usage.bytes).sum();
        let own = usage.entry(self.agent.clone()).or_default();
        for (name, mib, used) in [
            ("file_mib", limits.file_mib, self.bytes),
            ("agent_spool_mib", limits.agent_spool_mib, own.bytes),
            ("spool_mib", limits.spool_mib, used_by_all),
        ] {
            let most = (mib as u64) << 20;
            if bytes > most {
                return Err(SpoolError::TooLarge(name, mib));
            }
            if used + more > most {
                return Err(SpoolError::Full(name, mib));
            }
        }
        own.bytes += more;
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if let Some(own) = lock(&self.usage).get_mut(&self.agent) {
            own.files -= 1;
            own.bytes -= self.bytes;
        }
    }
}

impl Writer {
    fn create(folder: PathBuf, declared: u64) -> Result<Self, SpoolError> {
        let file = tempfile::tempfile_in(folder)?;
        let writer = Self {
            file,
            hash: Context::new(&SHA256),
            bytes: 0,
            start: Vec::new(),
            holds_mask: false,
            tail: Vec::new(),
        };
        writer.require_room_for(declared)?;
        Ok(writer)
    }

    fn write(&mut self, batch: &[u8]) -> Result<(), SpoolError> {
        self.require_room_for(batch.len() as u64)?;
        self.file.write_all(batch)?;
        self.hash.update(batch);
        if self.bytes == 0 && batch.len() <= SMALL_TEXT {
            self.start = batch.to_vec();
        }
        self.look_for_mask(batch);
        self.bytes += batch.len() as u64;
        Ok(())
    }

    /// Only a file's last batch can be shorter than the mask.
    fn look_for_mask(&mut self, batch: &[u8]) {
        let edge = MASK.len().min(batch.len());
        let boundary = [&self.tail, &batch[..edge]].concat();
        self.holds_mask |=
            [&boundary, batch].iter().any(|bytes| memmem::find(bytes, MASK.as_bytes()).is_some());
        self.tail = batch[batch.len() - edge..].to_vec();
    }

    fn require_room_for(&self, bytes: u64) -> Result<(), SpoolError> {
        let disk = rustix::fs::fstatvfs(&self.file).map_err(io::Error::from)?;
        let [free, size] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        if free < bytes + KEPT_FREE.min(size / 10) { Err(SpoolError::DiskFull) } else { Ok(()) }
    }

    fn finish(self, space: Space) -> SpooledFile {
        let mut sha256 = Digest::default();
        sha256.0.copy_from_slice(self.hash.finish().as_ref());
        let is_small = self.start.len() as u64 == self.bytes;
        SpooledFile {
            contents: FileRef { bytes: self.bytes, sha256 },
            text: String::from_utf8(self.start).ok().filter(|text| is_small && !text.contains('\0')),
            holds_mask: self.holds_mask,
            bytes_read: AtomicU64::new(0),
            file: Arc::new(self.file),
            _space: space,
        }
    }
}

impl SpooledFile {
    /// Reads the file from its start.
    pub fn chunks(self: Arc<Self>) -> BoxStream<'static, io::Result<Bytes>> {
        let offsets = (0..self.contents.bytes).step_by(CHUNK);
        let read = move |offset| {
            let spooled = self.clone();
            spawn_blocking(move || spooled.read_chunk(offset))
        };
        stream::iter(offsets).map(read).buffered(2).map(|read| read?).boxed()
    }

    /// Another handle on the file. On Linux it cannot be written through, but the file can be opened again from it, so
    /// it is only for a child process that has made itself [private](super::keep_private).
    pub fn open_read_only(&self) -> io::Result<File> {
        File::open(format!("{OPEN_FILES}/{}", self.file.as_raw_fd()))
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    fn read_chunk(&self, offset: u64) -> io::Result<Bytes> {
        let length = (self.contents.bytes - offset).min(CHUNK as u64);
        let mut chunk = vec![0; length as usize];
        self.file.read_exact_at(&mut chunk, offset)?;
        self.bytes_read.store(offset + length, Ordering::Relaxed);
        Ok(chunk.into())
    }
}

impl Drop for SpooledFile {
    /// Freeing gigabytes takes the kernel long enough to hold up other calls, so another thread does it.
    fn drop(&mut self) {
        let file = self.file.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || file.set_len(0));
        }
    }
}

impl PartialEq for SpooledFile {
    fn eq(&self, other: &Self) -> bool {
        self.contents == other.contents
    }
}

impl Eq for SpooledFile {}

impl From<io::Error> for SpoolError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Unwritable(error),
        }
    }
}

impl From<tokio::task::JoinError> for SpoolError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Unwritable(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_mask_is_found_wherever_two_batches_divide_it() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::new(folder.path().to_owned(), Limits::default());
        for (text, holds_mask) in [(MASK, true), ("[mashed]", false)] {
            for at in 0..=text.len() {
                let chunks = ["x".repeat(CHUNK) + &text[..at], text[at..].to_owned()];
                let file = spool.store("agent", 0, stream::iter(chunks).map(|chunk| Ok(chunk.into()))).await;
                assert_eq!(file.unwrap().holds_mask, holds_mask, "{text} at {at}");
            }
        }
    }
}
