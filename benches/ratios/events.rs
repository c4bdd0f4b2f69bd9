//! Varied traffic over 50 models of three deployments each, with every field set. Popular models get more of it.
//! Of a hundred events, four are errors and two are fallbacks.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use gwhealth::diagnostic::{Diagnostic, Evidence};
use gwhealth::{Decision, ErrorEvent, Event, Recorder, Usage};

const FAMILIES: [&str; 5] = [
    "anthropic/claude-sonnet-4",
    "openai/gpt-5",
    "google/gemini-3-pro-preview",
    "groq/llama-3.3-70b-versatile",
    "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1",
];
const DEPLOYMENTS: [&str; 3] = ["us-east", "us-west", "eu-central"];
const CLIENTS: [&str; 4] = ["search", "support", "research", "batch-jobs"];
const RETRY_AFTER_MS: u32 = 30_000;
const USUAL_MODELS: usize = 50;

/// Enough for the largest benchmark. Most use the first 50.
pub static MODELS: LazyLock<Vec<&str>> =
    LazyLock::new(|| (0..3000).map(|n| &*format!("{}.{n}", FAMILIES[n % FAMILIES.len()]).leak()).collect());

#[derive(Clone, Copy)]
pub struct Sample {
    pub route: &'static str,
    pub model: &'static str,
    pub deployment: &'static str,
    pub requested: &'static str,
    pub fallback_reason: Option<&'static str>,
    pub error: Option<Diagnostic>,
    pub duration_ms: u32,
    pub first_token_ms: u32,
    pub request_ms: u32,
    pub served: &'static str,
    pub client: &'static str,
    pub input_tokens: u32,
    pub cached_tokens: u32,
    pub output_tokens: u32,
    pub cost_usd: f64,
}

pub fn samples() -> impl Iterator<Item = Sample> {
    samples_over(USUAL_MODELS)
}

/// Drawn from tables, so that making them costs little beside recording them.
pub fn samples_over(models: usize) -> impl Iterator<Item = Sample> {
    let failures = [429, 429, 500, 503, 400, 529].map(|status| Evidence::new().status(status).diagnose());
    let mut random = fastrand::Rng::with_seed(std::process::id().into());
    let by_popularity: Vec<_> =
        (0..models).flat_map(|rank| std::iter::repeat_n(rank, models.div_ceil(rank + 1))).collect();
    let routes: Vec<_> = MODELS.iter().map(|model| model.split_once('/').unwrap().1).collect();
    let normal = |_| (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    let times: Vec<_> =
        (0..1024).map(normal).map(|z| [(6.3 + z / 2.0).exp() as u32, (8.0 + z).exp() as u32]).collect();
    std::iter::repeat_with(move || {
        let (index, failure) =
            (by_popularity[random.usize(..by_popularity.len())], failures[random.usize(..failures.len())]);
        let first_token_ms = times[random.usize(..times.len())][0];
        let duration_ms = first_token_ms + times[random.usize(..times.len())][1];
        let (input_tokens, output_tokens) = (4 * times[random.usize(..times.len())][1], duration_ms / 15);
        let cached_tokens = random.u32(..=input_tokens);
        let plain = Sample {
            route: routes[index],
            model: MODELS[index],
            deployment: DEPLOYMENTS[random.usize(..DEPLOYMENTS.len())],
            requested: MODELS[index],
            fallback_reason: None,
            error: None,
            duration_ms,
            request_ms: duration_ms + random.u32(..50),
            served: routes[index],
            client: CLIENTS[random.usize(..CLIENTS.len())],
            input_tokens,
            cached_tokens,
            output_tokens,
            cost_usd: f64::from(30 * input_tokens - 27 * cached_tokens + 150 * output_tokens) / 1e7,
            first_token_ms,
        };
        match random.u8(..50) {
            0 | 1 => Sample { error: Some(failure), ..plain },
            2 => Sample {
                model: MODELS[(index + 1) % models],
                served: routes[(index + 1) % models],
                fallback_reason: Some(failure.reason.as_str()),
                ..plain
            },
            _ => plain,
        }
    })
}

impl Sample {
    pub fn event(self, timestamp: Option<SystemTime>) -> Event<'static> {
        let (route, deployment) = (Some(self.route), Some(self.deployment));
        let [duration, first_token, request_duration, retry_after] =
            [self.duration_ms, self.first_token_ms, self.request_ms, RETRY_AFTER_MS]
                .map(|ms| Some(Duration::from_millis(ms.into())));
        match self.error {
            Some(diagnostic) => ErrorEvent {
                timestamp,
                route,
                deployment,
                duration,
                retry_after,
                client: Some(self.client),
                ..ErrorEvent::new(self.model, diagnostic)
            }
            .into(),
            None => Event::from(Decision {
                requested_model_id: Some(self.requested),
                fallback_reason: self.fallback_reason,
                timestamp,
                route,
                deployment,
                duration,
                first_token,
                request_duration,
                served_model_id: Some(self.served),
                client: Some(self.client),
                usage: Usage {
                    input_tokens: Some(self.input_tokens.into()),
                    cached_tokens: Some(self.cached_tokens.into()),
                    output_tokens: Some(self.output_tokens.into()),
                    cost_usd: Some(self.cost_usd),
                },
                ..Decision::new(self.model)
            }),
        }
    }

    pub fn record(self, recorder: &Recorder) {
        recorder.record(&self.event(None));
    }

    pub fn status(self) -> Option<u16> {
        self.error?.status
    }

    pub fn retry_after_ms(self) -> Option<u32> {
        self.error.map(|_| RETRY_AFTER_MS)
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
        let Self { route, model, deployment, requested, duration_ms, first_token_ms, request_ms, .. } = self;
        let Self { served, client, input_tokens, cached_tokens, output_tokens, cost_usd, .. } = self;
        let call = format!(
            r#""worker":"w1","route":"{route}","modelId":"{model}","deployment":"{deployment}","durationMs":{duration_ms},"client":"{client}""#
        );
        let reason = match (self.status(), self.fallback_reason) {
            (Some(status), _) => {
                return format!(
                    r#"{{"type":"error",{call},"status":{status},"retryAfterMs":{RETRY_AFTER_MS}}}"#
                );
            }
            (None, Some(reason)) => format!(r#","fallbackReason":"{reason}""#),
            (None, None) => String::new(),
        };
        let usage = format!(
            r#""inputTokens":{input_tokens},"cachedTokens":{cached_tokens},"outputTokens":{output_tokens},"costUsd":{cost_usd}"#
        );
        format!(
            r#"{{"type":"decision",{call},{usage},"servedModelId":"{served}","requestMs":{request_ms},"firstTokenMs":{first_token_ms},"requestedModelId":"{requested}"{reason}}}"#
        )
    }
}
