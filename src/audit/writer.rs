//! The one writer. Callers seal and chain in memory; the file is written behind them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifmatch_vault::Digest;
use serde_json::json;
use tokio::sync::Notify;

use super::keys::{AuditKeys, Sealer, WritingKeys};
use super::line::{self, Body, Copied, FORMAT, Header};
use super::reader::{Walk, segments};
use super::{AuditError, Record, Subject};
use crate::base::{Clock, Durability, lock};

/// Small enough that checking the last segment does not slow a start.
const SEGMENT_BYTES: usize = 16 << 20;
/// What may wait in memory before reads are refused.
const BACKLOG_BYTES: usize = 8 << 20;
const SPARE_BYTES: usize = 2 << 20;
/// Leaves the other half of the promised 100 ms for the sync itself.
const SYNC_DELAY: Duration = Duration::from_millis(50);

pub struct AuditLog {
    chain: Mutex<Chain>,
    disk: Mutex<Disk>,
    durability: Durability,
    unsynced: Notify,
    failing: AtomicBool,
    /// How far the chain was at the last sync.
    synced: Mutex<Synced>,
}

#[derive(Clone, Copy)]
struct Synced {
    head: Digest,
    records: u64,
    copied: Copied,
}

/// The log cannot keep up or cannot be written, so work that needs a record must not happen.
#[derive(Debug)]
pub struct Backlog;

struct Chain {
    keys: WritingKeys,
    /// `None` until a segment is begun. Each run begins its own, so no nonce is used twice.
    sealer: Option<Sealer>,
    segment: u64,
    segment_bytes: usize,
    segment_limit: usize,
    head: Digest,
    records: u64,
    copied: Copied,
    signed: bool,
    /// Lines not yet handed to the disk, by segment number.
    waiting: VecDeque<(u64, Vec<u8>)>,
    /// An emptied buffer. Growing a new one for every sync would fault in fresh pages.
    spare: Vec<u8>,
}

struct Disk {
    /// A sync failed. Linux then drops the pages, and the next sync would succeed without them.
    lost: bool,
    spare: Vec<u8>,
    folder: PathBuf,
    open: Option<OpenSegment>,
    waiting: VecDeque<(u64, Vec<u8>)>,
}

struct OpenSegment {
    number: u64,
    file: File,
    length: u64,
    /// Its length at the last sync.
    synced: u64,
}

impl AuditLog {
    /// Continues the chain in `folder`. The caller holds the home's lock.
    pub fn open(
        folder: &Path,
        keys: &AuditKeys,
        clock: &Clock,
        durability: Durability,
    ) -> Result<Self, AuditError> {
        fs::create_dir_all(folder).map_err(AuditError::io(folder))?;
        let (segment, end, torn_bytes) = recover(folder, keys, durability)?;
        let chain = Chain {
            keys: keys.writing.clone(),
            sealer: None,
            segment,
            segment_bytes: 0,
            segment_limit: SEGMENT_BYTES,
            head: end.verified.head,
            records: end.verified.records,
            copied: end.copied,
            signed: true,
            waiting: VecDeque::new(),
            spare: Vec::new(),
        };
        let log = Self {
            chain: Mutex::new(chain),
            disk: Mutex::new(Disk {
                lost: false,
                spare: Vec::new(),
                folder: folder.to_owned(),
                open: None,
                waiting: VecDeque::new(),
            }),
            durability,
            unsynced: Notify::new(),
            failing: AtomicBool::new(false),
            synced: Mutex::new(Synced {
                head: end.verified.head,
                records: end.verified.records,
                copied: end.copied,
            }),
        };
        if torn_bytes > 0 {
            let details = json!({ "torn_bytes": torn_bytes });
            log.append(&Record::new("log_recovered", clock.now(), Subject::default(), details));
        }
        Ok(log)
    }

    /// Ask before doing something that [`append`](Self::append) alone will record.
    pub fn has_room(&self) -> Result<(), Backlog> {
        if self.failing.load(Ordering::Relaxed) || self.waiting_bytes() > BACKLOG_BYTES {
            Err(Backlog)
        } else {
            Ok(())
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        lock(&self.chain).waiting.iter().map(|(_, lines)| lines.len()).sum()
    }

    pub fn append(&self, record: &Record) {
        self.push(record, None);
    }

    /// Appends a record that the ledger or the vault has already committed at `position`.
    pub fn append_copy(&self, record: &Record, position: Copied) {
        self.push(record, Some(position));
    }

    pub fn copied(&self) -> Copied {
        lock(&self.chain).copied
    }

    /// The ledger may forget its records up to here.
    pub fn synced_from_ledger(&self) -> u64 {
        lock(&self.synced).copied.ledger
    }

    /// The hash of the last line on disk, and how many records there are up to it.
    pub fn synced_head(&self) -> (Digest, u64) {
        let synced = lock(&self.synced);
        (synced.head, synced.records)
    }

    /// Hands waiting lines to the kernel, where they outlive this process. If a sync is
    /// under way or the write fails, they go with the next sync.
    pub fn write_out(&self) {
        if let Ok(mut disk) = self.disk.try_lock() {
            disk.waiting.append(&mut lock(&self.chain).waiting);
            let _ = disk.write(self.durability);
        }
    }

    /// Signs the chain so far and puts it on disk. What fails to be written is kept for the next call.
    pub fn sync(&self) -> Result<(), AuditError> {
        let mut disk = lock(&self.disk);
        let synced = {
            let mut chain = lock(&self.chain);
            chain.sign();
            disk.waiting.append(&mut chain.waiting);
            std::mem::swap(&mut chain.spare, &mut disk.spare);
            Synced { head: chain.head, records: chain.records, copied: chain.copied }
        };
        let outcome = disk.write(self.durability).and_then(|()| disk.sync(self.durability));
        self.failing.store(outcome.is_err(), Ordering::Relaxed);
        outcome.map_err(AuditError::io(&disk.folder))?;
        *lock(&self.synced) = synced;
        Ok(())
    }

    /// Syncs shortly after each append, for as long as it is polled.
    pub async fn keep_synced(self: Arc<Self>) {
        loop {
            self.unsynced.notified().await;
            tokio::time::sleep(SYNC_DELAY).await;
            let log = self.clone();
            let outcome = match self.durability {
                Durability::Simulated => Ok(log.sync()),
                Durability::Synced => tokio::task::spawn_blocking(move || log.sync()).await,
            };
            if let Ok(Err(error)) = outcome {
                tracing::error!("calls are refused until the audit log can be written: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.unsynced.notify_one();
            }
        }
    }

    fn push(&self, record: &Record, position: Option<Copied>) {
        let mut chain = lock(&self.chain);
        if chain.signed {
            self.unsynced.notify_one();
        }
        chain.record(record, position);
    }

    #[cfg(test)]
    pub(super) fn rotate_after(&self, bytes: usize) {
        lock(&self.chain).segment_limit = bytes;
    }
}

/// Finds the end of the chain, and cuts off a line that a crash left unfinished.
fn recover<'a>(
    folder: &Path,
    keys: &'a AuditKeys,
    durability: Durability,
) -> Result<(u64, Walk<'a>, u64), AuditError> {
    let mut torn_bytes = 0;
    for (number, path) in segments(folder)?.into_iter().rev() {
        let end = Walk::last_segment(&path, &keys.reading)?;
        torn_bytes += end.verified.torn_bytes;
        if !end.has_signed_header() {
            torn_bytes += end.sound_bytes;
            fs::remove_file(&path).map_err(AuditError::io(&path))?;
            continue;
        }
        // What a killed process wrote may not be on disk yet, and the next segment builds on it.
        let file = File::options().write(true).open(&path).map_err(AuditError::io(&path))?;
        file.set_len(end.sound_bytes)
            .and_then(|()| sync_file(&file, durability))
            .map_err(AuditError::io(&path))?;
        return Ok((number, end, torn_bytes));
    }
    Ok((0, Walk::default(), torn_bytes))
}

impl Chain {
    fn record(&mut self, record: &Record, position: Option<Copied>) {
        let mut sealer = match self.sealer.take() {
            Some(sealer) if self.segment_bytes < self.segment_limit => sealer,
            _ => self.begin_segment(),
        };
        let sealed = sealer
            .seal(&record.0, &Copied::bound(position))
            .expect("a segment ends long before its nonces do");
        self.sealer = Some(sealer);
        self.extend(|out, head| line::write_record(out, head, &sealed, position));
        self.copied.advance(position.unwrap_or_default());
        self.records += 1;
    }

    fn begin_segment(&mut self) -> Sealer {
        self.sign();
        let (sealed_key, sealer) = self.keys.sealer();
        let header = Header {
            format: FORMAT,
            previous: self.head,
            records: self.records,
            signer: self.keys.signer(),
            sealed_key,
        };
        let body = Body { segment: Some(header), copied: Some(self.copied), ..Body::default() };
        (self.segment, self.segment_bytes) = (self.segment + 1, 0);
        self.extend(|out, head| line::write(out, head, &body));
        self.sign();
        sealer
    }

    fn sign(&mut self) {
        if !self.signed {
            let signature = hex::encode(self.keys.sign(&self.head));
            self.extend(|out, head| {
                line::write(out, head, &Body { checkpoint: Some(&signature), ..Body::default() })
            });
            self.signed = true;
        }
    }

    fn extend(&mut self, write: impl FnOnce(&mut Vec<u8>, &Digest) -> Digest) {
        let open = self.waiting.pop_back_if(|(segment, _)| *segment == self.segment);
        let mut lines = open.map_or_else(|| std::mem::take(&mut self.spare), |(_, lines)| lines);
        let before = lines.len();
        self.head = write(&mut lines, &self.head);
        self.segment_bytes += lines.len() - before;
        self.waiting.push_back((self.segment, lines));
        self.signed = false;
    }
}

impl Disk {
    fn write(&mut self, durability: Durability) -> io::Result<()> {
        if self.lost {
            return Err(io::Error::other("an earlier sync failed; mend the disk and restart"));
        }
        while let Some(&(number, _)) = self.waiting.front() {
            let segment = match &mut self.open {
                Some(segment) if segment.number == number => segment,
                _ => {
                    self.sync(durability)?;
                    let path = self.folder.join(format!("{number:08}.jsonl"));
                    let file =
                        File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
                    sync_file(&File::open(&self.folder)?, durability)?;
                    self.open.insert(OpenSegment { number, file, length: 0, synced: 0 })
                }
            };
            let (_, lines) = &self.waiting[0];
            // At an offset, so that a write cut short by a full disk is simply repeated.
            segment.file.write_all_at(lines, segment.length)?;
            segment.length += lines.len() as u64;
            if let Some((_, mut written)) =
                self.waiting.pop_front().filter(|(_, lines)| lines.capacity() <= SPARE_BYTES)
            {
                written.clear();
                self.spare = written;
            }
        }
        Ok(())
    }

    fn sync(&mut self, durability: Durability) -> io::Result<()> {
        let Some(segment) = &mut self.open else { return Ok(()) };
        if let Err(error) = sync_file(&segment.file, durability) {
            self.lost = true;
            // The next start must not build on lines that only the page cache has.
            let _ = segment.file.set_len(segment.synced);
            return Err(error);
        }
        segment.synced = segment.length;
        Ok(())
    }
}

fn sync_file(file: &File, durability: Durability) -> io::Result<()> {
    match durability {
        Durability::Synced => file.sync_data(),
        Durability::Simulated => Ok(()),
    }
}
