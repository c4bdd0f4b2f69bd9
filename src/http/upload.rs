//! Reads a post's body, within the limits that all posts share.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) const MAX_BODY_BYTES: usize = 64 << 20;
/// Parsing a larger body on the server's thread would hold up the probes.
pub(super) const MAX_INLINE_BYTES: usize = 64 << 10;
/// The most that is set aside for a body on its sender's word alone.
const MAX_RESERVED_BYTES: u64 = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) const TOO_LARGE: (StatusCode, &str) =
    (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 64 MiB");
pub(super) const STOPPING: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");

/// Why a post was refused. Nothing of it was stored.
pub(super) struct Failure {
    pub status: StatusCode,
    pub cause: String,
}

impl<T: ToString> From<(StatusCode, T)> for Failure {
    fn from((status, cause): (StatusCode, T)) -> Self {
        Self { status, cause: cause.to_string() }
    }
}

/// The bytes that all bodies in memory may take together.
#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(2 * MAX_BODY_BYTES)))
    }
}

/// A body, which holds its share of the budget until it is dropped.
#[derive(Default)]
pub(super) struct Upload {
    pub bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Upload {
    pub(super) async fn read(body: Body, budget: &Budget) -> Result<Self, Failure> {
        let upload = tokio::time::timeout(BODY_TIMEOUT, Self::read_all(body, budget)).await;
        upload.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body took longer than 30 s"))?
    }

    async fn read_all(mut body: Body, budget: &Budget) -> Result<Self, Failure> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(TOO_LARGE.into());
        }
        let expected = body.size_hint().lower().min(MAX_RESERVED_BYTES) as usize;
        let mut upload = Self { bytes: Vec::with_capacity(expected), share: None };
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body broke off"))?;
            upload.append(frame.data_ref().map_or(&[], |data| data), budget)?;
        }
        Ok(upload)
    }

    pub(super) fn append(&mut self, data: &[u8], budget: &Budget) -> Result<(), Failure> {
        if self.bytes.len() + data.len() > MAX_BODY_BYTES {
            return Err(TOO_LARGE.into());
        }
        let more = budget.0.clone().try_acquire_many_owned(data.len() as u32);
        let mut share =
            more.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many large bodies at once"))?;
        self.share.take().into_iter().for_each(|earlier| share.merge(earlier));
        self.share = Some(share);
        self.bytes.extend_from_slice(data);
        Ok(())
    }
}

impl AsRef<[u8]> for Upload {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let given = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    given.is_some_and(|given| given.trim().eq_ignore_ascii_case(wanted))
}
