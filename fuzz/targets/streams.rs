//! The search for credentials in a stream.

#[path = "../../src/upstream/escapes.rs"]
mod escapes;
#[path = "../../src/upstream/scan.rs"]
mod scan;
#[path = "../../src/upstream/scrub.rs"]
mod scrub;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use scan::CredentialScan;
use scrub::Scrubber;

const SECRETS: [&str; 3] = ["sk_9Xq2+Lm4Zr7Tb1Vc8Nd5", "k3y/\"s+cr\\t%41&lt;", "pässwörd-7Xq2😀"];
/// A line is given out at once if it ends with fewer characters of a credential than this.
const FIRST_LINE: usize = 4;

/// The input is twelve choices, and then other bytes for the stream.
pub fn scan(input: &[u8]) {
    static SCRUBBERS: LazyLock<[Scrubber; 3]> =
        LazyLock::new(|| SECRETS.map(|secret| Scrubber::of([secret])));
    let Some((&[which, layers, a, b, c, d, e, f, g, h, i, j], other)) = input.split_first_chunk() else {
        return;
    };
    let (secret, credentials) = (SECRETS[usize::from(which % 3)], &SCRUBBERS[usize::from(which % 3)]);
    let chunk_sizes = [g, h, i, j];

    let (given, has_ended) = pass(credentials, other, chunk_sizes);
    assert!(other.starts_with(&given));
    assert!(credentials.finds(other) || has_ended && given == other);

    let plain = if which & 4 == 0 { secret.to_owned() } else { BASE64_STANDARD_NO_PAD.encode(secret) };
    let spelling = spell(&plain, layers, &[a, b, c, d, e, f]);
    assert!(credentials.finds(spelling.as_bytes()), "{spelling}");
    assert!(!credentials.text(&format!("{} {spelling}", String::from_utf8_lossy(other))).contains(&spelling));
    // This byte keeps the end of the other bytes from joining the spelling's first escape.
    let before = [other, &[b" \n\xff"[usize::from(which / 8 % 3)]]].concat();
    let (given, has_ended) = pass(credentials, &[&before, spelling.as_bytes(), other].concat(), chunk_sizes);
    assert!(!has_ended && before.starts_with(&given), "{spelling}");
}

/// Returns what was given out, and whether the stream reached its end.
fn pass(credentials: &Scrubber, mut rest: &[u8], chunk_sizes: [u8; 4]) -> (Vec<u8>, bool) {
    let mut scan = CredentialScan::default();
    let mut given = Vec::new();
    for size in chunk_sizes.into_iter().cycle() {
        let Some(chunk) = rest.split_off(..rest.len().min(1 + usize::from(size))) else { break };
        let Some(safe) = scan.push(credentials, chunk) else { return (given, false) };
        given.extend(safe);
        if rest.is_empty() {
            break;
        }
    }
    given.extend(scan.finish());
    (given, true)
}

/// Each two bits of `layers` choose a layer of escaping, and the bits of `choices` which characters it escapes.
fn spell(plain: &str, layers: u8, choices: &[u8]) -> String {
    let mut bits = choices.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1)).cycle();
    let mut text = plain.to_owned();
    for layer in 0..scrub::LAYERS {
        let mut escaped = String::new();
        for (at, c) in text.chars().enumerate() {
            let is_chosen = bits.next() == Some(true);
            match (layer, layers >> (2 * layer) & 3) {
                (0, 1) if is_chosen && at >= FIRST_LINE => {
                    escaped += &format!("{}{c}", ["\n", "\r\n  "][at % 2])
                }
                (0, 2) if is_chosen || c == '&' => escaped += &format!("&#{};", u32::from(c)),
                (1.., 1) if c == '\\' => escaped += r"\\",
                (1.., 1) if is_chosen => {
                    escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                }
                (1.., 2) if is_chosen || c == '%' => {
                    escaped.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
                }
                _ => escaped.push(c),
            }
        }
        // The scan holds back no more than this.
        if escaped.len() <= 8 * plain.len() {
            text = escaped;
        }
    }
    text
}
