//! Finding objects in a git pack.

#[path = "../../src/upstream/git/reader/pack.rs"]
mod pack;
#[path = "../../src/upstream/git/reader/search.rs"]
mod search;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gix_hash::{Kind::Sha1, ObjectId};
use gix_object::{Kind, compute_hash};
use gix_pack::data::entry::Header;

use pack::Pack;

/// The one doubt that the included files raise.
#[derive(Debug)]
pub enum Doubt {
    MalformedPack,
}

struct Written {
    kind: Kind,
    data: Vec<u8>,
    id: ObjectId,
    offset: usize,
}

pub fn all(input: &[u8]) {
    if input.starts_with(b"PACK") { any_bytes(input) } else { well_formed(input) }
}

/// The input is a pack. Whatever is returned has the hash that was asked for.
fn any_bytes(input: &[u8]) {
    let Ok(file) = gix_pack::data::File::from_data(input, Default::default(), Sha1) else { return };
    let file = file.with_alloc_limit_bytes(Some(1 << 20));
    // Only a whole object's hash can be had without a base.
    let id_at = |offset| {
        let entry = file.entry(offset).ok().filter(|entry| entry.decompressed_size < 1 << 20)?;
        let kind = entry.header.as_kind()?;
        let mut data = vec![0; entry.decompressed_size as usize];
        file.decompress_entry(&entry, &mut Default::default(), &mut data).ok()?;
        compute_hash(Sha1, kind, &data).ok()
    };
    let ids = Vec::from_iter(search::commits_tags_and_trees(&file).into_iter().filter_map(id_at));
    for mut pack in [in_file(input), pack::in_memory(input.to_vec())].into_iter().flatten() {
        for _ in 0..2 {
            for id in &ids {
                assert!(
                    pack.get(*id)
                        .is_none_or(|found| compute_hash(Sha1, found.kind, &found.data).unwrap() == *id)
                );
            }
            pack.index_blobs();
        }
    }
}

/// The input describes a pack, since few mutations would pass zlib's checksum. Every object in it is found.
fn well_formed(input: &[u8]) {
    let (bytes, objects) = write_pack(input);
    let assert_has = |pack: &mut dyn Pack, object: &Written| {
        let found = pack.get(object.id).unwrap();
        assert_eq!((found.kind, &found.data), (object.kind, &object.data));
    };
    let mut pushed = in_file(&bytes).unwrap();
    for object in &objects {
        // The search may miss an object, but must not take it for another.
        assert!(pushed.get(object.id).is_none_or(|found| found.data == object.data));
    }
    if let Some(first) = objects.first().filter(|first| first.kind == Kind::Commit) {
        assert_has(&mut *pushed, first);
    }
    pushed.scan().unwrap();
    for mut pack in [pushed, pack::in_memory(bytes).unwrap()] {
        objects
            .iter()
            .filter(|object| object.kind != Kind::Blob)
            .for_each(|object| assert_has(&mut *pack, object));
        pack.index_blobs();
        objects.iter().for_each(|object| assert_has(&mut *pack, object));
    }
}

/// Each part of the input, up to a byte 255, is an entry: its form, its level of compression and its contents.
fn write_pack(input: &[u8]) -> (Vec<u8>, Vec<Written>) {
    let mut bytes = b"PACK\0\0\0\x02\0\0\0\0".to_vec();
    let mut objects = Vec::<Written>::new();
    for part in input.split(|byte| *byte == 255).take(12) {
        let [form, level, contents @ ..] = part else { continue };
        let offset = bytes.len();
        let base = objects.get(usize::from(form / 6) % objects.len().max(1));
        let whole = |kind, header, start: &[u8]| (kind, header, [start, contents].concat(), None);
        let delta = |base: &Written, header| {
            (base.kind, header, [&base.data, contents].concat(), Some(appending(&base.data, contents)))
        };
        let (kind, header, data, instructions) = match (form % 6, base) {
            (0, _) => whole(Kind::Commit, Header::Commit, b"tree "),
            (1, _) => whole(Kind::Tag, Header::Tag, b"object "),
            (2, _) => whole(Kind::Tree, Header::Tree, b"100644 "),
            (4, Some(base)) => delta(base, Header::OfsDelta { base_distance: (offset - base.offset) as u64 }),
            // A blob is hashed only on demand, so it cannot be found as a base during the scan.
            (5, Some(base)) if base.kind != Kind::Blob => delta(base, Header::RefDelta { base_id: base.id }),
            _ => whole(Kind::Blob, Header::Blob, b""),
        };
        let stored = instructions.as_ref().unwrap_or(&data);
        header.write_to(stored.len() as u64, &mut bytes).unwrap();
        let mut encoder = ZlibEncoder::new(&mut bytes, Compression::new(u32::from(level % 10)));
        encoder.write_all(stored).unwrap();
        encoder.finish().unwrap();
        objects.push(Written { id: compute_hash(Sha1, kind, &data).unwrap(), kind, data, offset });
    }
    bytes[11] = objects.len() as u8;
    bytes.extend([0; 20]);
    (bytes, objects)
}

/// A delta that copies all of `base`, and then adds `more`.
fn appending(base: &[u8], more: &[u8]) -> Vec<u8> {
    let mut delta = Vec::new();
    for size in [base.len(), base.len() + more.len()] {
        prost::encoding::encode_varint(size as u64, &mut delta);
    }
    if !base.is_empty() {
        // This instruction copies from the start, and three bytes of length follow it.
        delta.push(0b1111_0000);
        delta.extend(&base.len().to_le_bytes()[..3]);
    }
    for piece in more.chunks(127) {
        delta.push(piece.len() as u8);
        delta.extend(piece);
    }
    delta
}

fn in_file(bytes: &[u8]) -> Result<Box<dyn Pack>, Doubt> {
    static FILE: LazyLock<File> = LazyLock::new(|| tempfile::tempfile().unwrap());
    FILE.write_all_at(bytes, 0).unwrap();
    FILE.set_len(bytes.len() as u64).unwrap();
    pack::in_file(&FILE)
}
