//! Splits an event line into its known fields, leaving their values raw so that nothing large is copied.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::Field;

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

macro_rules! fields {
    ($($field:ident: $keys:pat,)+) => {
        /// A null counts as a missing field.
        #[derive(Default)]
        pub(super) struct Fields<'a> {
            $(pub $field: Option<&'a RawValue>,)+
            /// The values of [`Field::ALL`].
            pub listed: [Option<&'a RawValue>; Field::ALL.len()],
        }

        impl<'a> Fields<'a> {
            fn slot(&mut self, key: &str) -> Option<&mut Option<&'a RawValue>> {
                match key {
                    $($keys => Some(&mut self.$field),)+
                    _ => Field::named(key).map(|field| &mut self.listed[field as usize]),
                }
            }
        }
    };
}

fields! {
    kind: "type",
    timestamp: "timestamp",
    worker: "worker",
    model_id: "modelId" | "model_id",
    provider: "provider",
    route: "route",
    deployment: "deployment",
    routes: "routes",
    waiting: "waiting",
    calls: "calls",
    longest_ms: "longestMs" | "longest_ms",
    requested_model_id: "requestedModelId" | "requested_model_id",
    fallback_reason: "fallbackReason" | "fallback_reason",
    fallbacks: "fallbacks",
    auth_mode: "authMode" | "auth_mode",
    tracks: "tracks",
    failure: "failure",
    status: "status",
    body: "body",
    message: "message",
    headers: "headers",
    request: "request",
    stage: "stage",
    endpoint: "endpoint",
    stream: "stream",
    reason: "reason",
    error_code: "errorCode" | "error_code",
}

impl<'a> Fields<'a> {
    /// Fills the fields from one JSON object, and hands every other key to `ignore`.
    pub(super) fn read(&mut self, line: &'a str, ignore: impl FnMut(&str)) -> serde_json::Result<()> {
        let mut json = serde_json::Deserializer::from_str(line);
        json.deserialize_map(Filler { fields: self, ignore })?;
        json.end()
    }
}

struct Filler<'f, 'a, F> {
    fields: &'f mut Fields<'a>,
    ignore: F,
}

impl<'a, F: FnMut(&str)> Visitor<'a> for Filler<'_, 'a, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(Text(key)) = map.next_key()? {
            if let Some(slot) = self.fields.slot(&key) {
                *slot = map.next_value()?;
            } else {
                map.next_value::<IgnoredAny>()?;
                (self.ignore)(&key);
            }
        }
        Ok(())
    }
}
