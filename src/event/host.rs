//! One reading of a host's loosely typed values, for event lines and for the language bindings.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, FixedOffset, NaiveDateTime};

pub use super::field::Field;
use super::name::{self, OTHER};
use super::types::{EARLIEST, GatewayReason, MAX_MILLIS, UNAVAILABLE};
use crate::clock::{Clock, Micros, SECOND, SKEW};
use crate::diagnostic::{MAX_BODY_BYTES, Reason};

/// A value of JSON, Python or JavaScript. `Missing`, `false` and empty text all mean "none".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Null, `None` or `undefined`.
    Missing,
    /// A boolean.
    Bool(bool),
    /// Any number.
    Number(f64),
    /// A string.
    Text(&'a str),
    /// Anything else.
    Other,
}

impl<'a> Value<'a> {
    /// Whether it means "none".
    #[inline]
    pub fn is_none(self) -> bool {
        matches!(self, Self::Missing | Self::Bool(false) | Self::Text(""))
    }

    /// Reads a model or a provider. A value that is not text is counted as `other`.
    #[inline]
    pub fn name(self) -> Option<&'a str> {
        match self {
            _ if self.is_none() => None,
            Self::Text(text) => Some(text),
            Self::Missing | Self::Bool(_) | Self::Number(_) | Self::Other => Some(OTHER),
        }
    }

    /// Reads a route or a deployment, which a config may number.
    #[inline]
    pub fn name_or_number(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Number(number) if number >= 0.0 && number.fract() == 0.0 => Some(number.to_string().into()),
            _ => self.name().map(Into::into),
        }
    }

    /// Reads a reason, which may also be a status. Zero means none.
    #[inline]
    pub fn reason(self) -> Option<Cow<'a, str>> {
        match self {
            _ if self.is_none() => None,
            Self::Text(text) => Some(text.into()),
            Self::Number(number) => (number != 0.0 && !number.is_nan()).then(|| number.to_string().into()),
            Self::Bool(_) => Some("true".into()),
            Self::Missing | Self::Other => Some("unrecognized".into()),
        }
    }

    /// Reads the reason of an unanswered request as an error's reason. Only `unavailable` gives `None`.
    pub fn unanswered_reason(self) -> Option<Reason> {
        let word = self.word();
        (word != UNAVAILABLE).then(|| word.parse().unwrap_or_default())
    }

    /// Reads the reason of an unanswered request, if it is one of the gateway's own.
    pub fn gateway_reason(self) -> Option<GatewayReason> {
        self.word().parse().ok()
    }

    /// Reads `true` or `false`, also when it is spelled as text or as 1 or 0.
    pub(super) fn flag(self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(flag),
            Self::Text(text) if text.starts_with(char::is_alphabetic) => self.word().parse().ok(),
            _ => self.number().filter(|number| [0.0, 1.0].contains(number)).map(|number| number == 1.0),
        }
    }

    fn word(self) -> String {
        self.reason().unwrap_or_default().trim().to_lowercase().replace('-', "_")
    }

    /// Reads a number of milliseconds, from 0 up to 7 days.
    #[inline]
    pub fn millis(self) -> Option<Duration> {
        let ms = self.number().filter(|ms| (0.0..=MAX_MILLIS.into()).contains(ms))?;
        Some(Duration::from_micros((ms * 1000.0) as u64))
    }

    /// Reads Unix seconds or RFC 3339. The error says what is wrong, and does not repeat the value.
    pub fn timestamp(self) -> Result<Option<SystemTime>, String> {
        if self.is_none() {
            return Ok(None);
        }
        let at = self.micros(Clock::default().now())?;
        Ok(Some(SystemTime::UNIX_EPOCH + Duration::from_micros(at as u64)))
    }

    pub(super) fn micros(self, now: Micros) -> Result<Micros, &'static str> {
        let text = if let Self::Text(text) = self { text.trim() } else { "" };
        let at = if let Some(seconds) = self.number() {
            (seconds * SECOND as f64).round() as Micros
        } else if let Ok(time) = text.parse::<DateTime<FixedOffset>>() {
            time.timestamp_micros()
        } else if text.replacen(' ', "T", 1).parse::<NaiveDateTime>().is_ok() {
            return Err("timestamp has no time zone; end it with Z or an offset such as +02:00");
        } else {
            return Err("timestamp must be RFC 3339, as in 2026-04-22T05:03:28Z, or Unix seconds");
        };
        match at {
            ..EARLIEST => {
                Err("timestamp is before the year 2000; a number must be Unix seconds, not a monotonic clock")
            }
            _ if at > now + SKEW => Err(
                "timestamp is more than 60 s in the future; a number must be Unix seconds, not milliseconds",
            ),
            _ => Ok(at),
        }
    }

    pub(super) fn number(self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => text.trim().parse().ok(),
            Self::Missing | Self::Bool(_) | Self::Other => None,
        }
        .filter(|number| number.is_finite())
    }
}

/// A name as the store keeps it, and so as it may be logged: `other` if it is unfit or looks like a secret.
pub fn stored_name(text: &str) -> Cow<'_, str> {
    name::name(text)
}

/// How much of a decoded value a binding copies for the classifier. What lies past a limit becomes null.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Limits {
    /// The length of one string.
    pub text: usize,
    /// The entries of one list or object.
    pub entries: usize,
    /// How deep they nest.
    pub depth: usize,
    /// All values together.
    pub values: usize,
}

impl Limits {
    /// The limits for a decoded request, of which only the kinds of the first 256 items are read.
    pub const REQUEST: Self = Self { text: 64, entries: 256, depth: 6, values: 100_000 };
    /// The limits for a request as text, which may be as long as an event line.
    pub const RAW_REQUEST: Self = Self { text: 64 << 20, ..Self::REQUEST };
    /// The limits for all other evidence. Text is cut one byte past the classifier's limit, so it stays too long.
    pub const EVIDENCE: Self = Self { text: MAX_BODY_BYTES + 1, entries: 256, depth: 12, values: 2_000 };
}

#[cfg(test)]
mod tests {
    use super::Field;
    use super::Value::*;
    use crate::event::types::{Event, What};

    #[test]
    fn a_line_and_a_binding_read_a_value_alike() {
        for (json, value, reason, ms) in [
            ("null", Missing, None, None),
            ("false", Bool(false), None, None),
            (r#""""#, Text(""), None, None),
            ("0", Number(0.0), None, Some(0)),
            ("429.0", Number(429.0), Some("429"), Some(429)),
            (r#""85""#, Text("85"), Some("85"), Some(85)),
        ] {
            let line = format!(
                r#"{{"type":"decision","modelId":"a","fallbackReason":{json},"durationMs":{json},"route":{json}}}"#
            );
            let What::Counted(key, details) = Event::parse(&line).unwrap().what else { panic!("{json}") };
            assert_eq!([key.reason.as_deref(), value.reason().as_deref()], [reason; 2], "{json}");
            assert_eq!(
                [details.numbers.get(Field::DurationMs), value.millis().map(|time| time.as_millis() as i64)],
                [ms; 2]
            );
            assert_eq!(key.route, value.name_or_number(), "{json}");
        }
    }

    #[test]
    fn odd_values_are_counted_and_not_kept() {
        assert_eq!((Other.name(), Other.reason().as_deref()), (Some("other"), Some("unrecognized")));
        for value in [Number(-1.0), Number(f64::NAN), Number(1.8e12), Text("soon"), Bool(true), Other] {
            assert_eq!((value.millis(), value.timestamp().is_err()), (None, true), "{value:?}");
        }
    }
}
