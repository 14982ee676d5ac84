//! Undoing the ways in which text gets spelt differently, one layer at a time.

/// Each is undone by itself, since a secret may hold what looks like another.
#[derive(Clone, Copy)]
pub(super) enum Escape {
    Json,
    Percent,
    /// A line break and its indentation, as in wrapped base64.
    Wrapping,
}

impl Escape {
    /// What may be undone with `layers` left, and how many then remain. Wrapping is only ever innermost.
    pub fn within(layers: usize) -> impl Iterator<Item = (Self, usize)> {
        let nested = [Self::Json, Self::Percent].into_iter().filter(move |_| layers > 1);
        nested.map(move |kind| (kind, layers - 1)).chain((layers > 0).then_some((Self::Wrapping, 0)))
    }

    /// Tells `origin` where each byte came from. `None` if there was nothing to undo.
    pub fn undone(self, bytes: &[u8], mut origin: impl FnMut(usize)) -> Option<Vec<u8>> {
        self.find(bytes)?;
        let (mut plain, mut at) = (Vec::with_capacity(bytes.len()), 0);
        while at < bytes.len() {
            let before = plain.len();
            match self.undo_first(&bytes[at..], &mut plain) {
                Some(length) => {
                    (before..plain.len()).for_each(|_| origin(at));
                    at += length;
                }
                None => {
                    let next = self.find(&bytes[at + 1..]).map_or(bytes.len(), |ahead| at + 1 + ahead);
                    plain.extend_from_slice(&bytes[at..next]);
                    (at..next).for_each(&mut origin);
                    at = next;
                }
            }
        }
        (plain.len() < bytes.len()).then_some(plain)
    }

    fn find(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Json => memchr::memchr(b'\\', bytes),
            Self::Percent => memchr::memchr(b'%', bytes),
            Self::Wrapping => memchr::memchr2(b'\r', b'\n', bytes),
        }
    }

    /// Appends the meaning of the escape that `bytes` begins with, and returns its length.
    fn undo_first(self, bytes: &[u8], plain: &mut Vec<u8>) -> Option<usize> {
        match (self, bytes) {
            (Self::Wrapping, [b'\r' | b'\n', ..]) => Some(bytes.len() - bytes.trim_ascii_start().len()),
            (Self::Percent, [b'%', digits @ ..]) => {
                plain.extend(from_hex::<1>(digits)?);
                Some(3)
            }
            (Self::Json, [b'\\', b'u', ..]) => {
                let unit =
                    |at: usize| from_hex(bytes.get(at..)?.strip_prefix(b"\\u")?).map(u16::from_be_bytes);
                let c = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?.ok()?;
                plain.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                Some(6 * c.len_utf16())
            }
            (Self::Json, [b'\\', letter, ..]) => {
                plain.push(b"\"\\/\x08\x0c\n\r\t"[br#""\/bfnrt"#.iter().position(|known| known == letter)?]);
                Some(2)
            }
            _ => None,
        }
    }
}

fn from_hex<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits.get(..2 * N)?, &mut bytes).ok().map(|()| bytes)
}
