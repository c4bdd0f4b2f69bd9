//! Diagnoses a response whose body is still on the wire.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;

use super::scanner::append;
use super::{Diagnostic, ErrorCode, Evidence, Failure, MAX_BODY_BYTES, StreamScanner};

/// How long a failed response's body is waited for.
const READ_TIME: Duration = Duration::from_secs(1);

impl Evidence<'_> {
    /// Diagnoses a failed response from its status, its headers and a bounded read of its body.
    ///
    /// At most 16 KiB and one byte are read, for at most one second. The body is then dropped undrained,
    /// which closes its connection. Needs a tokio runtime with its timer enabled.
    pub async fn read<B: Body<Data = Bytes>>(self, response: http::Response<B>) -> Diagnostic {
        let (head, body) = response.into_parts();
        let body = tokio::time::timeout(READ_TIME, read_bounded(body)).await.ok().flatten();
        self.status(head.status).headers(&head.headers).body(&body.unwrap_or_default()).diagnose()
    }

    /// Passes a successful stream on unchanged, and calls `on_failure` once if it sends an error, is
    /// cut or is empty.
    ///
    /// After the chunk that completes an error event the stream ends and `body` is dropped undrained.
    /// No timer is started.
    pub fn watch<B>(self, body: B, on_failure: impl FnOnce(Diagnostic) + Send + 'static) -> WatchedBody<B> {
        let mut on_failure = Some(on_failure);
        self.watch_with(body, move |event| {
            if let StreamEvent::Failed(diagnostic) = event
                && let Some(on_failure) = on_failure.take()
            {
                on_failure(diagnostic);
            }
        })
    }

    /// Like [`Self::watch`], and also tells of content and of a good end.
    pub fn watch_with<B>(self, body: B, on: impl FnMut(StreamEvent) + Send + 'static) -> WatchedBody<B> {
        WatchedBody {
            upstream: Some(Box::pin(body)),
            scanner: StreamScanner::new(),
            evidence: self.detached().failure(Failure::Stream),
            on: Box::new(on),
        }
    }
}

/// What happens to a watched stream. It ends once at most, and not at all if it is dropped unfinished.
#[derive(Clone, Copy, Debug)]
pub enum StreamEvent {
    /// A chunk held part of the answer.
    Content,
    /// The stream ended well.
    Complete,
    /// The stream sent an error, was cut or was empty.
    Failed(Diagnostic),
}

async fn read_bounded(body: impl Body<Data = Bytes>) -> Option<Vec<u8>> {
    let mut body = pin!(body);
    let mut read = Vec::new();
    while read.len() <= MAX_BODY_BYTES {
        let Some(frame) = body.frame().await.map(Result::ok) else { return Some(read) };
        if let Some(data) = frame?.data_ref() {
            append(&mut read, data, MAX_BODY_BYTES + 1);
        }
        // A body that is always ready with nothing must not starve the timer.
        tokio::task::coop::consume_budget().await;
    }
    None
}

/// A streamed body that reports its own failure. Made by [`Evidence::watch`].
pub struct WatchedBody<B> {
    upstream: Option<Pin<Box<B>>>,
    scanner: StreamScanner,
    evidence: Evidence<'static>,
    on: Box<dyn FnMut(StreamEvent) + Send>,
}

impl<B> WatchedBody<B> {
    fn end(&mut self, failure: Option<Diagnostic>) {
        self.upstream = None;
        (self.on)(failure.map_or(StreamEvent::Complete, StreamEvent::Failed));
    }

    fn end_with_fault(&mut self, fault: Option<ErrorCode>) {
        self.end(fault.map(|code| self.evidence.error_code(code).diagnose()));
    }
}

impl<B> Drop for WatchedBody<B> {
    fn drop(&mut self) {
        // Clients often leave at the closing event, without waiting for the end of the body.
        if self.upstream.is_some() && self.scanner.is_finished() {
            self.end_with_fault(self.scanner.fault());
        }
    }
}

impl<B: Body<Data = Bytes>> Body for WatchedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.get_mut();
        let Some(upstream) = &mut this.upstream else { return Poll::Ready(None) };
        let next = ready!(upstream.as_mut().poll_frame(cx));
        let content_before = this.scanner.content_events();
        let error_event = match &next {
            Some(Ok(frame)) => frame.data_ref().and_then(|chunk| this.scanner.feed(chunk)),
            _ => this.scanner.finish(),
        };
        let error = error_event.map(|data| this.evidence.body(data).diagnose());
        if this.scanner.content_events() > content_before {
            (this.on)(StreamEvent::Content);
        }
        match &next {
            _ if error.is_some() => this.end(error),
            Some(Ok(_)) => {}
            Some(Err(_)) if !this.scanner.is_finished() => this.end_with_fault(Some(ErrorCode::Truncated)),
            _ => this.end_with_fault(this.scanner.fault()),
        }
        Poll::Ready(next)
    }
}

impl<B> fmt::Debug for WatchedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("WatchedBody").field("ended", &self.upstream.is_none()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use http_body_util::Full;

    use super::*;

    /// What is told of a stream that is dropped after its first chunk.
    async fn events_until_dropped(stream: &'static str) -> Vec<&'static str> {
        let (tell, told) = mpsc::sync_channel(4);
        let mut body = Evidence::new().watch_with(Full::new(Bytes::from(stream)), move |event| {
            let name = match event {
                StreamEvent::Content => "content",
                StreamEvent::Complete => "complete",
                StreamEvent::Failed(diagnostic) => diagnostic.error_code.as_str(),
            };
            tell.send(name).unwrap();
        });
        body.frame().await;
        drop(body);
        told.try_iter().collect()
    }

    #[tokio::test]
    async fn a_client_that_leaves_ends_only_a_stream_that_had_finished() {
        assert_eq!(events_until_dropped("data: {\"text\":\"Hi\"}\n\n").await, ["content"]);
        assert_eq!(
            events_until_dropped("data: {\"text\":\"Hi\"}\n\ndata: [DONE]\n\n").await,
            ["content", "complete"]
        );
        assert_eq!(
            events_until_dropped("data: {\"type\":\"ping\"}\n\ndata: [DONE]\n\n").await,
            ["empty_response"]
        );
    }
}
