//! The table of what an event may say beyond its names.
//!
//! Event lines, flags, the bindings' arguments, the queue, the store's columns and the outbox all follow it.

use std::time::Duration;

use super::host::Value;
use super::key::Kind;
use super::types::{MAX_MILLIS, millis};
use crate::log::Once;

/// Larger figures for one call are mistakes.
const MAX_INPUT_TOKENS: f64 = 1e8;
const MAX_OUTPUT_TOKENS: f64 = 1e7;
const MAX_USD: f64 = 1e4;
/// How many of the integers that cost is kept in make a dollar.
pub(crate) const PER_USD: f64 = 1e9;

/// How a field's value is read and kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Millis,
    Tokens,
    /// Dollars are kept as billionths, so that sums are exact in any order.
    Usd,
    Name,
    Flag,
}

macro_rules! fields {
    ($(#[doc = $doc:literal] $field:ident: $key:literal, $name:literal, $form:ident, [$($kind:ident),+];)+) => {
        /// Something that an event may say beyond its names. Set it with [`Event::set`](crate::Event::set).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Field {
            $(#[doc = $doc] $field,)+
        }

        impl Field {
            /// Every field.
            pub const ALL: &[Self] = &[$(Self::$field),+];

            /// The field with this [`key`](Self::key) or [`name`](Self::name).
            #[allow(unreachable_patterns, reason = "a single word is spelled the same both ways")]
            pub fn named(text: &str) -> Option<Self> {
                match text {
                    $($key | $name => Some(Self::$field),)+
                    _ => None,
                }
            }

            /// Its name in JSON and JavaScript, such as `durationMs`.
            pub const fn key(self) -> &'static str {
                match self { $(Self::$field => $key,)+ }
            }

            /// Its name in SQL and Python, such as `duration_ms`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$field => $name,)+ }
            }

            pub(crate) const fn help(self) -> &'static str {
                match self { $(Self::$field => $doc.trim_ascii(),)+ }
            }

            pub(crate) const fn form(self) -> Form {
                match self { $(Self::$field => Form::$form,)+ }
            }

            /// Whether events of this kind have it.
            pub(crate) const fn is_on(self, kind: Kind) -> bool {
                match self { $(Self::$field => matches!(kind, $(Kind::$kind)|+),)+ }
            }
        }
    };
}

// The numbers come first.
fields! {
    /// How long this one call took.
    DurationMs: "durationMs", "duration_ms", Millis, [Decision, Error];
    /// How long the call's first content took.
    FirstTokenMs: "firstTokenMs", "first_token_ms", Millis, [Decision];
    /// How long the client waited in all, retries included.
    RequestMs: "requestMs", "request_ms", Millis, [Decision, Unanswered];
    /// How long the provider, or the gateway's cooldown, says to wait before trying again.
    RetryAfterMs: "retryAfterMs", "retry_after_ms", Millis, [Error, Unanswered];
    /// The prompt's tokens, including the cached ones.
    InputTokens: "inputTokens", "input_tokens", Tokens, [Decision];
    /// The prompt's tokens that were read from the provider's cache.
    CachedTokens: "cachedTokens", "cached_tokens", Tokens, [Decision];
    /// The answer's tokens.
    OutputTokens: "outputTokens", "output_tokens", Tokens, [Decision];
    /// What the call cost, by the gateway's own figure.
    CostUsd: "costUsd", "cost_usd", Usd, [Decision];
    /// Whether the call ended its request. It is false for a tool step, and true by default.
    Final: "final", "final", Flag, [Decision];
    /// The model that the provider's reply names.
    ServedModelId: "servedModelId", "served_model_id", Name, [Decision];
    /// Who made the request, under a name from your own config, such as a team.
    Client: "client", "client", Name, [Decision, Error, Unanswered];
}

impl Field {
    /// The fields that are kept as integers with an event's details.
    pub(crate) const NUMBERS: &[Self] = Self::ALL.split_at(Self::Final as usize).0;

    /// A number's column in the store's own tables.
    pub(crate) fn column(self) -> &'static str {
        if self.form() == Form::Usd { "nano_usd" } else { self.name() }
    }

    /// A host's value as the integer that is kept. A bad one is dropped.
    fn integer(self, value: Value<'_>) -> Option<i64> {
        let (max, scale) = match self.form() {
            Form::Millis => (f64::from(MAX_MILLIS), 1.0),
            Form::Tokens if self == Self::OutputTokens => (MAX_OUTPUT_TOKENS, 1.0),
            Form::Tokens => (MAX_INPUT_TOKENS, 1.0),
            Form::Usd => (MAX_USD, PER_USD),
            Form::Name | Form::Flag => return None,
        };
        let number = value.number().filter(|number| (0.0..=max).contains(number));
        if number.is_none() && !value.is_none() {
            self.warn_once();
        }
        number.map(|number| (number * scale).round() as i64)
    }

    /// Logs that a bad value was not kept, once in the life of the process and without the value.
    pub(crate) fn warn_once(self) {
        static LOGGED: [Once; Field::ALL.len()] = [const { Once::new() }; _];
        let (key, rule) = (self.key(), self.rule());
        LOGGED[self as usize].defer(move || {
            tracing::warn!(target: "gwhealth", "{key} must be {rule}; events are recorded without such values");
        });
    }

    fn rule(self) -> &'static str {
        match self.form() {
            Form::Millis => "a number of milliseconds, from 0 up to 7 days",
            Form::Tokens if self == Self::CachedTokens => {
                "a number from 0 up to inputTokens, which includes them"
            }
            Form::Tokens if self == Self::OutputTokens => "a number from 0 up to 10 million",
            Form::Tokens => "a number from 0 up to 100 million",
            Form::Usd => "a number of dollars, from 0 up to 10,000",
            Form::Name => "a short name, not a sentence, a path, a key or an e-mail address",
            Form::Flag => "true or false",
        }
    }
}

const UNKNOWN: u32 = u32::MAX;
/// A cost can need more bits than this. Its high bits go in the array's last place.
const LOW_BITS: u32 = 31;
const HIGH_PLACE: usize = Field::NUMBERS.len();

/// One event's values of [`Field::NUMBERS`], in as little room as a queue can keep them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Numbers([u32; HIGH_PLACE + 1]);

impl Default for Numbers {
    fn default() -> Self {
        Self([UNKNOWN; _]).with(Field::CostUsd, None)
    }
}

impl Numbers {
    #[inline]
    pub(crate) fn get(&self, field: Field) -> Option<i64> {
        let low = Some(self.0[field as usize]).filter(|&number| number != UNKNOWN)?;
        let high = if field.form() == Form::Usd { self.0[HIGH_PLACE] } else { 0 };
        Some(i64::from(high) << LOW_BITS | i64::from(low))
    }

    #[inline]
    pub(crate) fn with(mut self, field: Field, number: Option<i64>) -> Self {
        self.0[field as usize] = number.map_or(UNKNOWN, |number| number as u32 % (1 << LOW_BITS));
        if field.form() == Form::Usd {
            self.0[HIGH_PLACE] = (number.unwrap_or(0) >> LOW_BITS) as u32;
        }
        self
    }

    #[inline]
    pub(crate) fn with_time(self, field: Field, time: Option<Duration>) -> Self {
        self.with(field, time.map(|time| millis(time).into()))
    }

    #[inline]
    pub(crate) fn with_value(self, field: Field, value: Value<'_>) -> Self {
        self.with(field, field.integer(value))
    }

    /// Drops the numbers that the rest of their event contradicts.
    #[inline]
    pub(crate) fn checked(mut self, is_step: bool) -> Self {
        if self.get(Field::InputTokens).is_some_and(|input| self.get(Field::CachedTokens) > Some(input)) {
            Field::CachedTokens.warn_once();
            self = self.with(Field::CachedTokens, None);
        }
        if is_step { self.with(Field::RequestMs, None) } else { self }
    }
}
