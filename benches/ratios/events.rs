//! Varied traffic: nine decisions to one error, over twelve models and six kinds of failure.

use std::time::SystemTime;

use gwhealth::diagnostic::{Diagnostic, Evidence};
use gwhealth::{Decision, ErrorEvent, Event, Recorder};

pub const MODELS: [&str; 12] = [
    "anthropic/claude-sonnet-4-6",
    "anthropic/claude-haiku-4-5",
    "anthropic/claude-opus-5",
    "openai/gpt-5.4",
    "openai/gpt-5.4-mini",
    "google/gemini-3.1-pro-preview",
    "google/gemini-3-flash",
    "xai/grok-4",
    "groq/llama-3.3-70b-versatile",
    "mistral/mistral-large-latest",
    "deepseek/deepseek-chat",
    "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0",
];

#[derive(Clone, Copy)]
pub struct Sample {
    pub model: &'static str,
    pub requested: &'static str,
    pub fallback_reason: Option<&'static str>,
    pub error: Option<Diagnostic>,
}

pub fn samples() -> impl Iterator<Item = Sample> {
    let failures = [429, 429, 500, 503, 400, 401].map(|status| Evidence::new().status(status).diagnose());
    let mut random = fastrand::Rng::with_seed(std::process::id().into());
    std::iter::repeat_with(move || {
        let (index, failure) = (random.usize(..MODELS.len()), failures[random.usize(..failures.len())]);
        let plain =
            Sample { model: MODELS[index], requested: MODELS[index], fallback_reason: None, error: None };
        match random.u8(..20) {
            0 | 1 => Sample { error: Some(failure), ..plain },
            2 => Sample {
                model: MODELS[(index + 1) % MODELS.len()],
                fallback_reason: Some(failure.reason.as_str()),
                ..plain
            },
            _ => plain,
        }
    })
}

impl Sample {
    fn decision(self) -> Decision<'static> {
        Decision {
            requested_model_id: Some(self.requested),
            fallback_reason: self.fallback_reason,
            ..Decision::new(self.model)
        }
    }

    pub fn event(self, timestamp: Option<SystemTime>) -> Event<'static> {
        match self.error {
            Some(diagnostic) => ErrorEvent { timestamp, ..ErrorEvent::new(self.model, diagnostic) }.into(),
            None => Decision { timestamp, ..self.decision() }.into(),
        }
    }

    pub fn record(self, recorder: &Recorder) {
        match self.error {
            Some(diagnostic) => recorder.record_error(ErrorEvent::new(self.model, diagnostic)),
            None => recorder.record_decision(self.decision()),
        }
    }

    pub fn status(self) -> Option<u16> {
        self.error?.status
    }

    pub fn reason(self) -> Option<&'static str> {
        self.error.map(|error| error.reason.as_str()).or(self.fallback_reason)
    }

    pub fn kind(self) -> &'static str {
        match (self.error, self.fallback_reason) {
            (Some(_), _) => "errors",
            (None, Some(_)) => "fallbacks",
            (None, None) => "answers",
        }
    }

    pub fn line(self) -> String {
        let Self { model, requested, .. } = self;
        let details = match (self.status(), self.fallback_reason) {
            (Some(status), _) => {
                return format!(r#"{{"type":"error","worker":"w1","modelId":"{model}","status":{status}}}"#);
            }
            (None, Some(reason)) => format!(r#","fallbackReason":"{reason}""#),
            (None, None) => String::new(),
        };
        format!(
            r#"{{"type":"decision","worker":"w1","modelId":"{model}","requestedModelId":"{requested}"{details}}}"#
        )
    }
}
