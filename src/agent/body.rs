//! Reading a request's body, within the limits on size and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use crate::gate::Refusal;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of a refused body is read and dropped, so that its sender gets the refusal and not a reset.
const DISCARDED_BYTES: usize = 32 << 20;

/// `fits` is asked about the declared length, and about each length that the body reaches.
pub async fn read_body(
    mut body: Body,
    mut fits: impl FnMut(usize) -> Result<(), Refusal>,
) -> Result<Bytes, Refusal> {
    let again = |cause: &str| Refusal::invalid(cause).then("Send it again.");
    let read = async {
        fits(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        // Copied, since a frame that is kept holds on to its whole read buffer.
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| again("the body broke off"))?.into_data().unwrap_or_default();
            fits(whole.len() + data.len())?;
            whole.extend_from_slice(&data);
        }
        Ok(whole.into())
    };
    let late = |_| again(&format!("the body did not arrive within {} s", BODY_TIMEOUT.as_secs()));
    timeout(BODY_TIMEOUT, read).await.map_err(late)?.inspect_err(|_| discard(body))
}

fn discard(body: Body) {
    let mut rest = Limited::new(body, DISCARDED_BYTES);
    tokio::spawn(timeout(BODY_TIMEOUT, async move { while let Some(Ok(_)) = rest.frame().await {} }));
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn no_frame_is_kept_and_each_length_is_asked_about() {
        let (buffer, mut asked) = (Bytes::from(b"ab".to_vec()), Vec::new());
        let frames = [buffer.slice(..1), buffer.slice(1..), Bytes::from_static(b"c")];
        let body = Body::from_stream(stream::iter(frames.map(Ok::<_, std::io::Error>)));
        let fits = |length| {
            asked.push((length, buffer.is_unique()));
            Ok(())
        };
        assert_eq!(read_body(body, fits).await.unwrap(), "abc");
        assert_eq!(asked, [(0, false), (1, false), (2, false), (3, true)]);
    }
}
