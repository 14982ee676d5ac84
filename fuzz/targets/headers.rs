//! `Link` headers.

use http::header::LINK;
use http::{HeaderMap, HeaderValue};

use crate::link::next_link;

/// No text before or within a next link can make the list seem to have ended.
pub fn link(input: &[u8]) {
    let next = |parts: &[&[u8]]| {
        let headers = HeaderMap::from_iter([(LINK, HeaderValue::from_bytes(&parts.concat()).ok()?)]);
        Some(next_link(&headers).map(|address| address.map(str::to_owned)))
    };
    if next(&[input]).is_none() {
        return;
    }
    assert_ne!(next(&[input, b", </2>; rel=next"]), Some(Ok(None)));
    let escaped = |byte: &u8| [b'\\', *byte].into_iter().skip(usize::from(!b"\\\"".contains(byte)));
    let title = Vec::from_iter(input.iter().flat_map(escaped));
    assert_eq!(next(&[b"</2>; title=\"", &title, b"\"; rel=next"]), Some(Ok(Some("/2".into()))));
}
