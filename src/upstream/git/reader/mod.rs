//! The pack reader: a process of its own that works out what moving a ref would do.
//!
//! A pack is hostile input in a dense format, so it is read where there is no secret, and under limits. Every object is
//! known by the hash of its contents. A pack can therefore withhold an object, which ends in doubt, but cannot lie.

mod files;
mod history;
mod objects;
mod pack;
mod search;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use gix_hash::ObjectId;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::base::{self, descriptor, keep_private, to_json};
use crate::policy::git::{Compare, Fetch, Oid};
use objects::Objects;

/// The hidden command that starts it.
pub const COMMAND: &str = "read-pack";
/// A longer list of commits or files ends with the number of the rest.
const MOST_LINES: usize = 300;
const LONGEST_LINE: usize = 300;

/// What the server sends after the pack. After that it sends only the provider's answers, each after its length.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub compare: Compare,
    pub memory_mib: u64,
    pub seconds: u64,
}

/// What the reader sends, one to a line.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Fetch(Fetch),
    Done(Comparison),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Comparison {
    /// Why nothing else here is known. It is empty if all is.
    pub doubt: String,
    /// The ref is created, or its old commit is among the new one's ancestors.
    only_adds: bool,
    /// The commit that the new value leads to, through any annotated tags.
    tip: String,
    gained: Vec<String>,
    lost: Vec<String>,
    files: Vec<String>,
    watched: Vec<files::Sides>,
}

/// Why the reader cannot tell.
#[derive(Debug, thiserror::Error)]
enum Doubt {
    #[error("the object {0} is neither in the pack nor at the provider")]
    Missing(ObjectId),
    #[error("the object {0} is malformed, or is not of the type that belongs there")]
    Malformed(ObjectId),
    #[error("a pack is malformed, or one of its commits or trees is too large to read")]
    MalformedPack,
    #[error("the folders that differ hold over {} names", files::MOST_NAMES_COMPARED)]
    TooManyFiles,
    #[error("the provider did not send what was asked for: {0}")]
    NotFetched(String),
    #[error("the repository's hashes are not SHA-1")]
    OtherHash,
    #[error("the pack reader lost the server: {0}")]
    Disconnected(#[from] io::Error),
}

struct Server(UnixStream);

/// Lines for a card, of which only the first are kept.
#[derive(Default)]
struct Lines {
    kept: Vec<String>,
    more: usize,
}

pub fn main() -> base::Result<()> {
    keep_private()?;
    Ok(serve(Server(io::stdout().as_fd().try_clone_to_owned()?.into()))?)
}

fn serve(mut server: Server) -> io::Result<()> {
    let pack = descriptor::receive(&server.0)?.map(File::from);
    let Job { compare, memory_mib, seconds } = serde_json::from_slice(&server.receive()?)?;
    let limits = [
        (Resource::Data, memory_mib << 20),
        (Resource::Cpu, seconds),
        (Resource::Core, 0),
        (Resource::Fsize, 0),
        (Resource::Nproc, 0),
    ];
    for (resource, most) in limits {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    let comparison = Objects::new(&mut server, pack)
        .and_then(|mut objects| match Comparison::make(&mut objects, &compare) {
            Err(Doubt::TooManyFiles) => Err(Doubt::TooManyFiles),
            Err(_) if objects.scan_pushed()? => Comparison::make(&mut objects, &compare),
            outcome => outcome,
        })
        .unwrap_or_else(|doubt| Comparison::in_doubt(doubt.to_string()));
    server.send(&Message::Done(comparison))
}

impl Comparison {
    pub fn in_doubt(doubt: String) -> Self {
        Self { doubt, ..Self::default() }
    }

    fn make(objects: &mut Objects<'_>, compare: &Compare) -> Result<Self, Doubt> {
        let mut commit_at = |oid: &Oid| {
            let id = object_id(oid)?;
            if id.is_null() { Ok(None) } else { objects.peel(id).map(Some) }
        };
        let old = commit_at(&compare.old)?;
        let new = commit_at(&compare.new)?;
        let base = if old.is_some() && new.is_some() { old } else { commit_at(&compare.base)? };

        let Some(new) = new else {
            let kept: Vec<_> =
                compare.kept.iter().map(object_id).chain(base.map(Ok)).collect::<Result<_, _>>()?;
            let lost = old.map(|old| history::lost(objects, old, &kept, &[])).transpose()?;
            return Ok(Self { lost: lost.unwrap_or_default(), ..Self::default() });
        };
        let gained = history::gained(objects, new, base)?;
        let tip = history::line(new, &objects.commit(new)?.subject);
        let mut comparison = Self { only_adds: true, tip: shortened(tip), ..Self::default() };
        if let Some(old) = old
            && !gained.walk.boundary.contains(&old)
        {
            comparison.only_adds = false;
            comparison.lost = history::lost(objects, old, &gained.at_provider, &gained.walk.commits)?;
        }
        // A new ref's files are listed from where it forked. Its watched files are compared with the base as it is
        // now, or starting from an old commit would bring back what was since removed.
        let fork = if old.is_some() { old } else { history::fork(objects, &gained.walk.boundary, base)? };
        comparison.files = files::changed(objects, fork, new)?;
        comparison.watched = files::watched(objects, base, new, &compare.watch)?;
        comparison.gained = gained.walk.lines.finish();
        Ok(comparison)
    }
}

fn object_id(oid: &Oid) -> Result<ObjectId, Doubt> {
    ObjectId::from_hex(oid.as_str().as_bytes()).map_err(|_| Doubt::OtherHash)
}

impl Server {
    fn send(&mut self, message: &Message) -> io::Result<()> {
        self.0.write_all(&[&to_json(message)[..], b"\n"].concat())
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 8];
        self.0.read_exact(&mut length)?;
        let mut bytes = vec![0; u64::from_be_bytes(length) as usize];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Lines {
    fn push(&mut self, line: String) {
        if self.kept.len() == MOST_LINES {
            self.more += 1;
            return;
        }
        self.kept.push(shortened(line));
    }

    fn finish(mut self) -> Vec<String> {
        if self.more > 0 {
            self.kept.push(format!("and {} more", self.more));
        }
        self.kept
    }
}

fn shortened(mut line: String) -> String {
    if line.len() > LONGEST_LINE {
        line.truncate(line.floor_char_boundary(LONGEST_LINE));
        line.push('…');
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_of_a_list_or_a_line_is_marked() {
        let longest = "x".repeat(LONGEST_LINE);
        let mut lines = Lines::default();
        lines.push(format!("{longest}x"));
        (0..MOST_LINES).for_each(|_| lines.push(longest.clone()));
        let lines = lines.finish();
        assert_eq!(lines[..2], [format!("{longest}…"), longest]);
        assert_eq!(lines[MOST_LINES..], ["and 1 more"]);
    }
}
