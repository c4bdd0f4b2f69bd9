//! The guard around one call to a provider.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::open_calls::OpenCall;
use super::shared::SharedRecorder;
use crate::diagnostic::{Diagnostic, ErrorCode, Failure, Reason};
use crate::event::host::Value;
use crate::event::{Decision, Details, ErrorEvent, Event, Field, Numbers, SeriesKey, Usage, is_step};

/// A client that leaves after a shorter silence was still being served, or changed its mind.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(2);

/// Times one call to a provider, from [`Recorder::call`](crate::Recorder::call) to its end.
///
/// While the call receives nothing it shows as waiting. Dropping it unfinished means that the client left:
/// that is a `timeout` error if the call had been silent for two seconds, and otherwise nothing is recorded.
#[must_use = "end it with `answered` or `failed`"]
pub struct Call {
    shared: Arc<SharedRecorder>,
    open: Arc<OpenCall>,
    has_ended: bool,
    /// What was set on the call, for the event that ends it.
    numbers: Numbers,
    is_step: bool,
    served_model_id: Option<Box<str>>,
    client: Option<Box<str>>,
    request_start: Option<Instant>,
}

impl Call {
    pub(super) fn start(shared: Arc<SharedRecorder>, decision: &Decision<'_>) -> Self {
        let open = Arc::new(OpenCall::new(decision.key(), Instant::now()));
        if !shared.is_inherited() {
            shared.open_calls.insert(&open);
        }
        Self {
            shared,
            open,
            has_ended: false,
            numbers: decision.usage.add_to(Numbers::default()),
            is_step: decision.is_step,
            served_model_id: owned(decision.served_model_id),
            client: owned(decision.client),
            request_start: None,
        }
    }

    /// Says when the client's request arrived, so that an answer also records how long the client waited.
    pub fn set_request_start(&mut self, start: Instant) {
        self.request_start = Some(start);
    }

    /// Sets the answer's tokens and cost.
    pub fn set_usage(&mut self, usage: Usage) {
        self.numbers = usage.add_to(self.numbers);
    }

    /// Sets the model that the provider's reply names.
    pub fn set_served_model(&mut self, model_id: &str) {
        self.served_model_id = owned(Some(model_id));
    }

    /// Says that the request goes on after this call, as after a tool step.
    pub fn set_step(&mut self) {
        self.is_step = true;
    }

    /// Sets how long to wait before trying again, which is recorded if the call fails.
    pub fn set_retry_after(&mut self, wait: Duration) {
        self.numbers = self.numbers.with_time(Field::RetryAfterMs, Some(wait));
    }

    /// Sets any field from a host's value, as [`Event::set`] does. A time that is set replaces the call's own.
    pub fn set(&mut self, field: Field, value: Value<'_>) {
        match field {
            Field::Final => self.is_step = is_step(value),
            Field::ServedModelId => self.served_model_id = owned(value.name_or_number().as_deref()),
            Field::Client => self.client = owned(value.name_or_number().as_deref()),
            number => self.numbers = self.numbers.with_value(number, value),
        }
    }

    /// Notes that content arrived. Call it for every piece of a stream, but not for headers or keep-alives.
    pub fn token(&self) {
        self.open.note_token(Instant::now());
    }

    /// Records that the answer is complete.
    pub fn answered(mut self) {
        self.has_ended = true;
        let numbers = (self.numbers.with(Field::RetryAfterMs, None))
            .with_time(Field::DurationMs, self.duration())
            .with_time(
                Field::FirstTokenMs,
                self.time(Field::FirstTokenMs).or(self.open.first_token.get().copied()),
            )
            .with_time(
                Field::RequestMs,
                self.time(Field::RequestMs).or(self.request_start.map(|at| at.elapsed())),
            );
        let served_model_id = self.served_model_id.as_deref();
        let key = SeriesKey { is_step: self.is_step, served_model_id, ..self.open.key() };
        let details = Details { diagnostic: None, numbers };
        self.shared.record(&Event::counted(key, details, self.client.as_deref(), None));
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

    fn time(&self, field: Field) -> Option<Duration> {
        self.numbers.get(field).map(|ms| Duration::from_millis(ms as u64))
    }

    fn duration(&self) -> Option<Duration> {
        self.time(Field::DurationMs).or_else(|| Some(self.open.started.elapsed()))
    }

    fn record_error(&self, diagnostic: Diagnostic) {
        let SeriesKey { model_id, provider, route, deployment, .. } = self.open.key();
        let error = ErrorEvent {
            model_id,
            provider,
            diagnostic,
            timestamp: None,
            route,
            deployment,
            duration: self.duration(),
            retry_after: self.time(Field::RetryAfterMs),
            client: self.client.as_deref(),
        };
        self.shared.record(&error.into());
    }
}

fn owned(name: Option<&str>) -> Option<Box<str>> {
    name.filter(|name| !name.is_empty()).map(Into::into)
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            return;
        }
        self.shared.open_calls.remove(&self.open);
        if !self.has_ended && self.is_silent() {
            let mut timeout = Diagnostic::default();
            timeout.stream = self.open.first_token.get().is_some();
            timeout.failure = if timeout.stream { Failure::Stream } else { Failure::Transport };
            timeout.error_code = ErrorCode::Timeout;
            timeout.reason = Reason::Transport;
            self.record_error(timeout);
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Call").finish_non_exhaustive()
    }
}
