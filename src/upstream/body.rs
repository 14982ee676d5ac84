//! Reading a body to its end.

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;

use super::transport::Failure;
use crate::base::memory::{self, Held, SMALL_BODY};

/// Reads a provider's answer of at most `max_bytes`, and draws on the memory budget before it grows.
pub(super) async fn whole_answer(
    mut body: impl Body<Data = Bytes, Error = Failure> + Unpin,
    max_bytes: usize,
) -> Result<Bytes, Failure> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut whole = Vec::new();
    let mut held = Held::default();
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        let length = declared.max(whole.len() + data.len());
        if length > max_bytes {
            return Err(Failure::TooLarge(max_bytes));
        }
        if length > whole.capacity() {
            let capacity = length.max(2 * whole.capacity()).min(max_bytes);
            if capacity > SMALL_BODY {
                held.add(memory::draw(capacity - held.bytes()).await?);
            }
            whole.reserve_exact(capacity - whole.len());
        }
        whole.extend_from_slice(&data);
    }
    Ok(held.attach(whole.into()))
}

/// Reads a body of at most `max_bytes`. A longer one fails with `http_body_util::LengthLimitError`.
pub async fn whole_body<B>(body: B, max_bytes: usize) -> Result<Bytes, Box<dyn Error + Send + Sync>>
where
    B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin,
{
    whole_body_checked(Limited::new(body, max_bytes), |_length| Ok(())).await
}

/// Reads a body, and stops as soon as `check_length` refuses the length that the next frame would bring it
/// to.
///
/// Each frame is copied and then dropped. `BodyExt::collect` would keep the frames, and a frame keeps its
/// whole read buffer alive, so a body that arrived one byte at a time would take 4 KiB for every byte.
pub async fn whole_body_checked<E>(
    mut body: impl Body<Data = Bytes, Error = E> + Unpin,
    mut check_length: impl FnMut(usize) -> Result<(), E>,
) -> Result<Bytes, E> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        check_length(whole.len() + data.len())?;
        whole.extend_from_slice(&data);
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
