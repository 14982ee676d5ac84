//! Reading a body to its end.

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;

/// Copies each frame and lets it go. `collect` would keep them, and with each its whole read buffer,
/// so that a body which came a byte at a time took 4 KiB for every byte.
pub async fn whole_body<B>(body: B, max_bytes: usize) -> Result<Bytes, Box<dyn Error + Send + Sync>>
where
    B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin,
{
    let (mut body, mut whole) = (Limited::new(body, max_bytes), Vec::new());
    while let Some(frame) = body.frame().await {
        whole.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(whole.into())
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    #[tokio::test]
    async fn no_frame_keeps_its_read_buffer() {
        let buffer = Bytes::from(b"abc".to_vec());
        let frames = (0..3).map(move |at| {
            assert!(buffer.is_unique());
            Ok::<_, std::io::Error>(Frame::data(buffer.slice(at..=at)))
        });
        let body = StreamBody::new(stream::iter(frames));
        assert_eq!(whole_body(body, 3).await.unwrap(), "abc");
    }
}
