//! `POST /v1/traces`: OTLP over HTTP.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use flate2::bufread::MultiGzDecoder;
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use tokio::sync::Semaphore;

use super::response::{response, retry_after};
use super::upload::{Budget, Failure, MAX_INLINE_BYTES, STOPPING, Upload, has_type};
use crate::health::Health;
use crate::otlp::{DecodeError, Encoding, Export, Receiver};
use crate::store::StoreError;

/// A small post can unpack to a large one, so only a few are decoded at once.
const MAX_DECODING: usize = 2;
const TURN_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Traces {
    health: Health,
    receiver: Receiver,
    decoding: Arc<Semaphore>,
}

impl Traces {
    pub(super) fn start(health: &Health) -> std::io::Result<Self> {
        Ok(Self {
            health: health.clone(),
            receiver: Receiver::start(health)?,
            decoding: Arc::new(Semaphore::new(MAX_DECODING)),
        })
    }

    pub(super) async fn stop(&self) -> Result<(), StoreError> {
        self.receiver.stop().await
    }

    pub(super) async fn respond(&self, request: Request, budget: &Budget) -> Response {
        let mut encodings = [Encoding::Protobuf, Encoding::Json].into_iter();
        let Some(encoding) = encodings.find(|encoding| has_type(request.headers(), encoding.content_type()))
        else {
            let refusal = Encoding::Json.failure("send application/x-protobuf or application/json");
            return encoded(StatusCode::UNSUPPORTED_MEDIA_TYPE, Encoding::Json, refusal);
        };
        match self.receive(request, encoding, budget).await {
            Ok(rejected) => encoded(StatusCode::OK, encoding, encoding.success(rejected)),
            Err(Failure { status, cause }) => encoded(status, encoding, encoding.failure(&cause)),
        }
    }

    /// Returns how many spans were rejected.
    async fn receive(&self, request: Request, encoding: Encoding, budget: &Budget) -> Result<usize, Failure> {
        let is_gzip = match request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes()) {
            None | Some(b"identity") => false,
            Some(name) if name.eq_ignore_ascii_case(b"gzip") => true,
            Some(_) => {
                return Err(
                    (StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed, or with gzip").into()
                );
            }
        };
        let upload = Upload::read(request.into_body(), budget).await?;
        // It is held while the spans are queued too, which bounds the memory that they take.
        let permit = tokio::time::timeout(TURN_TIMEOUT, self.decoding.clone().acquire_owned()).await;
        let permit = permit
            .ok()
            .and_then(Result::ok)
            .ok_or((StatusCode::SERVICE_UNAVAILABLE, "too many posts at once"))?;
        let (export, _permit) = if is_gzip || upload.bytes.len() > MAX_INLINE_BYTES {
            let budget = budget.clone();
            let work = move || {
                let upload = if is_gzip { gunzip(&upload, &budget)? } else { upload };
                Ok::<_, Failure>((decode(&upload, encoding)?, permit))
            };
            tokio::task::spawn_blocking(work).await.map_err(|_| STOPPING)??
        } else {
            (decode(&upload, encoding)?, permit)
        };
        if export.is_sampled {
            self.health.report_sampled();
        }
        let rejected = export.rejected;
        self.receiver.receive(export).await.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error))?;
        Ok(rejected)
    }
}

fn gunzip(packed: &Upload, budget: &Budget) -> Result<Upload, Failure> {
    let (mut decoder, mut unpacked) = (MultiGzDecoder::new(&packed.bytes[..]), Upload::default());
    let mut chunk = vec![0; 64 << 10];
    loop {
        match decoder.read(&mut chunk).map_err(|_| (StatusCode::BAD_REQUEST, "the body is not valid gzip"))? {
            0 => return Ok(unpacked),
            length => unpacked.append(&chunk[..length], budget)?,
        }
    }
}

fn decode(upload: &Upload, encoding: Encoding) -> Result<Export, Failure> {
    encoding.decode(&upload.bytes).map_err(|error| match error {
        DecodeError::TooManySpans => (StatusCode::PAYLOAD_TOO_LARGE, error).into(),
        DecodeError::Malformed | DecodeError::TooDeep => (StatusCode::BAD_REQUEST, error).into(),
    })
}

fn encoded(status: StatusCode, encoding: Encoding, body: Vec<u8>) -> Response {
    let head = response(status, [(CONTENT_TYPE, encoding.content_type())], String::new());
    let head = if status == StatusCode::SERVICE_UNAVAILABLE { retry_after(1, head) } else { head };
    head.map(|_| Body::from(body))
}
