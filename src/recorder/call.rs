//! The guard around one call to a provider.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::open_calls::OpenCall;
use super::shared::Shared;
use crate::diagnostic::{Diagnostic, ErrorCode, Failure, Reason};
use crate::event::{Decision, Details, ErrorEvent, Event, Field, Numbers};

/// A client that leaves after a shorter silence was still being served, or changed its mind.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(2);

/// Times one call to a provider, from [`Recorder::call`](crate::Recorder::call) to its end.
///
/// While the call receives nothing it shows as waiting. Dropping it unfinished means that the client left:
/// that is a `timeout` error if the call had been silent for two seconds, and otherwise nothing is recorded.
#[must_use = "end it with `answered` or `failed`"]
pub struct Call {
    shared: Arc<Shared>,
    open: Arc<OpenCall>,
    has_ended: bool,
}

impl Call {
    pub(super) fn start(shared: Arc<Shared>, decision: &Decision<'_>) -> Self {
        let open = Arc::new(OpenCall::new(decision.key(), Instant::now()));
        if !shared.is_inherited() {
            shared.open_calls.insert(&open);
        }
        Self { shared, open, has_ended: false }
    }

    /// Notes that content arrived. Call it for every piece of a stream, but not for headers or keep-alives.
    pub fn token(&self) {
        self.open.note_token(Instant::now());
    }

    /// Records that the answer is complete.
    pub fn answered(mut self) {
        self.has_ended = true;
        let numbers = Numbers::default()
            .with_time(Field::DurationMs, Some(self.open.started.elapsed()))
            .with_time(Field::FirstTokenMs, self.open.first_token.get().copied());
        let details = Details { diagnostic: None, numbers };
        self.shared.record(&Event::counted(self.open.key(), details, None));
    }

    /// Records that the call failed.
    pub fn failed(mut self, diagnostic: Diagnostic) {
        self.has_ended = true;
        self.record_error(diagnostic);
    }

    /// Ends the call and records nothing, as when the gateway itself no longer needs the answer.
    pub fn cancel(mut self) {
        self.has_ended = true;
    }

    /// Whether a client that leaves now has given up on a silent call, which makes it an error.
    pub fn is_silent(&self) -> bool {
        self.open.silence(Instant::now()) >= GIVEN_UP_AFTER
    }

    /// Passes a stream on unchanged, and ends the call as the stream ends: as an answer when it is complete, and
    /// as an error when it sends one, is cut or is empty. `on_failure` is then called too, to log it.
    #[cfg(feature = "body")]
    pub fn watch<B>(
        self,
        evidence: crate::diagnostic::Evidence<'_>,
        body: B,
        on_failure: impl FnOnce(Diagnostic) + Send + 'static,
    ) -> crate::diagnostic::WatchedBody<B> {
        use crate::diagnostic::StreamEvent;

        let mut open = Some((self, on_failure));
        evidence.watch_with(body, move |event| match (event, open.take()) {
            (_, None) => {}
            (StreamEvent::Content, Some(still_open)) => open.insert(still_open).0.token(),
            (StreamEvent::Complete, Some((call, _))) => call.answered(),
            (StreamEvent::Failed(diagnostic), Some((call, on_failure))) => {
                call.failed(diagnostic);
                on_failure(diagnostic);
            }
        })
    }

    fn record_error(&self, diagnostic: Diagnostic) {
        let (key, duration) = (self.open.key(), Some(self.open.started.elapsed()));
        let (model_id, provider, route, deployment) = (key.model_id, key.provider, key.route, key.deployment);
        let error =
            ErrorEvent { model_id, provider, diagnostic, timestamp: None, route, deployment, duration };
        self.shared.record(&error.into());
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            return;
        }
        self.shared.open_calls.remove(&self.open);
        if !self.has_ended && self.is_silent() {
            let stream = self.open.first_token.get().is_some();
            self.record_error(Diagnostic {
                stream,
                failure: if stream { Failure::Stream } else { Failure::Transport },
                error_code: ErrorCode::Timeout,
                reason: Reason::Transport,
                ..Diagnostic::default()
            });
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Call").finish_non_exhaustive()
    }
}
