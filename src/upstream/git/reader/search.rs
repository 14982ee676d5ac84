//! Searching a pack for its commits, tags and trees, without inflating its blobs.
//!
//! A pack does not say where an entry ends, so reading it in order means inflating all of it. This looks for the two
//! bytes that begin a zlib stream instead, and for an entry's header just before them. What it finds is checked
//! against its hash like any other object, and what it misses is as if the pack had withheld it.

use std::collections::BTreeSet;

use gix_pack::FileData;
use gix_pack::data::entry::Header;
use gix_pack::data::{Entry, File, Offset};
use gix_zlib::{Decompress, FlushDecompress};

use super::pack::{DISCARDED_AT_ONCE, FIRST_ENTRY, compressed_length};

/// Deflate with a window of 32 KiB, which is what git writes (RFC 1950).
const ZLIB_METHOD: u8 = 0x78;
/// The byte that follows it, for each level of compression.
const ZLIB_FLAGS: [u8; 4] = [0x01, 0x5e, 0x9c, 0xda];
/// Four bytes hold the size of any object that is read, and five more the distance to a delta's base.
const LONGEST_HEADER: Offset = 9;

/// Returns where the entries seem to begin. It misses a delta that names its base by hash.
pub fn commits_tags_and_trees<T: FileData>(file: &File<T>) -> BTreeSet<Offset> {
    let pack = file.entry_slice(0..file.pack_end() as Offset).unwrap_or_default();
    let streams = memchr::memchr_iter(ZLIB_METHOD, pack)
        .filter(|at| pack.get(at + 1).is_some_and(|flags| ZLIB_FLAGS.contains(flags)));
    let mut found = BTreeSet::new();
    let mut decompress = Decompress::new();
    let mut discarded = vec![0; DISCARDED_AT_ONCE];
    // A commit in the pack counts as pushed, so one inside a blob, as in a bundle, must not be found. Git writes the
    // commits first, so only those that follow the start with no gap are taken.
    let mut next_in_order = FIRST_ENTRY;
    for at in streams {
        let stream = &pack[at..];
        let entry = headers_before(file, at as Offset).find(|entry| {
            (entry.header != Header::Commit || entry.pack_offset() == next_in_order)
                && is_wanted(entry, stream, &found, &mut decompress)
                && compressed_length(stream, &mut decompress, &mut discarded).is_some()
                && decompress.total_out() == entry.decompressed_size
        });
        let Some(entry) = entry else { continue };
        if entry.pack_offset() == next_in_order {
            next_in_order = entry.data_offset + decompress.total_in();
        }
        found.insert(entry.pack_offset());
    }
    found
}

/// A header's length varies, so the bytes before a stream can be read as one in several ways.
fn headers_before<T: FileData>(file: &File<T>, stream: Offset) -> impl Iterator<Item = Entry> {
    let offsets = stream.saturating_sub(LONGEST_HEADER).max(FIRST_ENTRY)..stream;
    offsets.filter_map(|offset| file.entry(offset).ok()).filter(move |entry| entry.data_offset == stream)
}

/// A blob's header can often be misread as another kind's, so the first bytes of the contents must fit the kind too.
fn is_wanted(entry: &Entry, stream: &[u8], found: &BTreeSet<Offset>, decompress: &mut Decompress) -> bool {
    let mut first_bytes = || {
        let mut bytes = [0; 5];
        decompress.reset();
        let _ = decompress.decompress(stream, &mut bytes, FlushDecompress::None);
        bytes
    };
    match entry.header {
        Header::Commit => b"tree ".starts_with(&first_bytes()),
        Header::Tag => b"object ".starts_with(&first_bytes()),
        // A tree begins with the mode of its first file.
        Header::Tree => first_bytes().iter().all(u8::is_ascii_digit),
        Header::OfsDelta { base_distance } => {
            entry.checked_base_pack_offset(base_distance).is_some_and(|base| found.contains(&base))
        }
        Header::Blob | Header::RefDelta { .. } => false,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::ZlibEncoder;
    use gix_hash::Kind::Sha1;

    use super::*;

    pub const START: &[u8] = b"PACK\0\0\0\x02\0\0\0\0";

    pub fn append(pack: &mut Vec<u8>, header: Header, contents: &[u8], level: u32) -> Offset {
        let offset = pack.len() as Offset;
        header.write_to(contents.len() as u64, pack).unwrap();
        let mut encoder = ZlibEncoder::new(pack, Compression::new(level));
        encoder.write_all(contents).unwrap();
        encoder.finish().unwrap();
        offset
    }

    fn search(pack: &[u8]) -> BTreeSet<Offset> {
        let with_checksum = [pack, &[0; 20]].concat();
        commits_tags_and_trees(&File::from_data(with_checksum, Default::default(), Sha1).unwrap())
    }

    #[test]
    fn all_but_blobs_and_their_deltas_are_found_at_any_size_and_level() {
        let kinds = [
            (Header::Commit, "tree "),
            (Header::Tag, "object "),
            (Header::Tree, "40000 "),
            (Header::Tree, "100644 "),
            (Header::Blob, "#!/bin/sh"),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut pack = START.to_vec();
        let mut expected = BTreeSet::new();
        let (commits, others) = kinds.split_at(1);
        let rounds = |kinds| (0..10).cycle().take(200).map(move |level| (level, kinds));
        for (level, kinds) in rounds(commits).chain(rounds(others)) {
            for &(header, beginning) in kinds {
                let most = 1 << random.u32(1..14);
                let mut rest = vec![0; random.usize(..most)];
                random.fill(&mut rest);
                let base = append(&mut pack, header, &[beginning.as_bytes(), &rest].concat(), level);
                let base_distance = pack.len() as Offset - base;
                let delta = append(&mut pack, Header::OfsDelta { base_distance }, &rest, level);
                if header != Header::Blob {
                    expected.extend([base, delta]);
                }
            }
        }
        assert_eq!(search(&pack), expected);
    }

    #[test]
    fn a_commit_inside_a_blob_is_not_found() {
        let mut inner = START.to_vec();
        append(&mut inner, Header::Commit, b"tree of a bundle", 6);
        let mut pack = START.to_vec();
        let commit = append(&mut pack, Header::Commit, b"tree and so on", 6);
        append(&mut pack, Header::Blob, &inner, 0);
        assert_eq!(search(&pack), [commit].into());
    }

    #[test]
    fn an_entry_that_is_cut_short_or_damaged_is_not_found() {
        let mut pack = START.to_vec();
        let offset = append(&mut pack, Header::Commit, b"tree and so on", 6);
        assert_eq!(search(&pack), [offset].into());
        for at in START.len()..pack.len() {
            let mut damaged = pack.clone();
            damaged[at] ^= 1;
            assert_eq!([search(&pack[..at]), search(&damaged)], [[].into(), [].into()], "{at}");
        }
    }
}
