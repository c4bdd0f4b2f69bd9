//! Evidence that another program sent as JSON, in whatever types it chose.

use std::str::FromStr;

use serde::de::{IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;

use crate::evidence::is_type_header;
use crate::json::{Json, Lenient, Reader};
use crate::{Diagnostic, Endpoint, Evidence, Failure, MAX_WORD_UNITS, Stage};

/// The parts of an [`Evidence`] as raw JSON values. Each is read in any usual type or spelling, such as `"429"` for a
/// status, and none can fail.
#[derive(Default)]
#[allow(missing_docs, reason = "each field is named after a method of `Evidence`")]
pub struct JsonEvidence<'a> {
    pub model_id: Option<&'a str>,
    pub provider: Option<&'a str>,
    pub failure: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
    pub body: Option<&'a RawValue>,
    pub message: Option<&'a RawValue>,
    pub headers: Option<&'a RawValue>,
    pub request: Option<&'a RawValue>,
    pub stage: Option<&'a RawValue>,
    pub endpoint: Option<&'a RawValue>,
    pub stream: Option<&'a RawValue>,
    pub reason: Option<&'a RawValue>,
    pub error_code: Option<&'a RawValue>,
}

impl JsonEvidence<'_> {
    /// Classifies the failure, like [`Evidence::diagnose`].
    pub fn diagnose(&self) -> Diagnostic {
        let (body, message) =
            (given(self.body).map(string), given(self.message).and_then(|raw| string(raw).ok()));
        let header =
            given(self.headers).and_then(|raw| Lenient(TypeHeader).document(raw.as_bytes()).flatten());

        let mut evidence = Evidence::new().model(self.model_id.unwrap_or_default());
        evidence = match &body {
            Some(Ok(text)) => evidence.body(text),
            Some(Err(json)) => evidence.encoded_json(json),
            None => evidence,
        };
        evidence = match given(self.request).map(string) {
            Some(Ok(text)) => evidence.request(text),
            Some(Err(json)) => evidence.request(json),
            None => evidence,
        };
        let status = given(self.status).and_then(|raw| Json::encoded(raw.as_bytes()).integer());
        evidence
            .with(self.provider, Evidence::provider)
            .with(status, Evidence::status)
            .with(message.as_deref(), Evidence::message)
            .with(header.as_ref(), |evidence, (name, value)| evidence.header(name, value))
            .with(word(self.failure, Failure::Unrecognized), Evidence::failure)
            .with(word(self.stage, Stage::Unrecognized), Evidence::stage)
            .with(word(self.endpoint, Endpoint::Unrecognized), Evidence::endpoint)
            .with(word(self.reason, Default::default()), Evidence::reason)
            .with(word(self.error_code, Default::default()), Evidence::error_code)
            .with(given(self.stream).and_then(|raw| raw.trim_matches('"').parse().ok()), Evidence::stream)
            .diagnose()
    }
}

impl Evidence<'_> {
    fn with<T>(self, part: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        part.map_or(self, |part| add(self, part))
    }
}

/// A field's JSON text. A null is the same as no field.
fn given(field: Option<&RawValue>) -> Option<&str> {
    field.map(RawValue::get).filter(|json| *json != "null")
}

/// The string that `json` holds, or else `json` itself.
fn string(json: &str) -> Result<String, &str> {
    if json.starts_with('"') { serde_json::from_str(json).map_err(|_| json) } else { Err(json) }
}

/// A word of the vocabulary, spelled `chat_completions`, `chat-completions` or `/v1/chat/completions`.
fn word<T: FromStr>(field: Option<&RawValue>, unrecognized: T) -> Option<T> {
    let json = Json::encoded(given(field)?.as_bytes());
    let word = json
        .text(MAX_WORD_UNITS)
        .unwrap_or_default()
        .trim()
        .trim_start_matches('/')
        .trim_start_matches("v1/");
    Some(word.to_ascii_lowercase().replace(['-', '/'], "_").parse().unwrap_or(unrecognized))
}

/// Finds the header that names the error's type, in an object or a list of pairs.
struct TypeHeader;

impl<'de> Reader<'de> for TypeHeader {
    type Output = Option<(String, String)>;

    fn list<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Output, A::Error> {
        let mut found = None;
        while let Some(pair) = list.next_element::<&RawValue>()? {
            if let [Json::Text(name), value] = Json::encoded(pair.get().as_bytes()).entries()
                && is_type_header(name)
            {
                found = first_value(value).map(|value| (name.to_string(), value));
            }
        }
        Ok(found)
    }

    fn map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Output, A::Error> {
        let mut found = None;
        while let Some(name) = map.next_key::<String>()? {
            if is_type_header(&name) {
                let value = Json::encoded(map.next_value::<&RawValue>()?.get().as_bytes());
                found = first_value(&value).map(|value| (name, value));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

/// Go and Node give a header's values as a list.
fn first_value(value: &Json) -> Option<String> {
    value.entries().first().unwrap_or(value).text(MAX_WORD_UNITS).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn diagnose(line: Value) -> Value {
        let names = [
            "failure", "status", "body", "message", "headers", "request", "stage", "endpoint", "stream",
            "reason",
        ];
        let fields = names.map(|name| serde_json::value::to_raw_value(&line[name]).unwrap());
        let [failure, status, body, message, headers, request, stage, endpoint, stream, reason] =
            fields.each_ref().map(|field| Some(&**field));
        let named =
            JsonEvidence { failure, status, body, message, headers, request, ..JsonEvidence::default() };
        json!(JsonEvidence { stage, endpoint, stream, reason, ..named }.diagnose())
    }

    #[test]
    fn fields_are_read_however_they_are_spelled() {
        for (line, key, expected) in [
            (json!({"status": "429"}), "status", json!(429)),
            (json!({"status": 429.0}), "status", json!(429)),
            (json!({"status": 429.5}), "status", json!("unrecognized")),
            (json!({"status": 65965}), "status", json!("unrecognized")),
            (json!({"stage": "Follow-Up"}), "stage", json!("follow_up")),
            (json!({"stage": 2}), "stage", json!("unrecognized")),
            (json!({"endpoint": "/v1/chat/completions"}), "endpoint", json!("chat_completions")),
            (json!({"stream": false, "request": {"stream": true}}), "stream", json!(false)),
            (json!({"request": "{\"tools\":[1,2]}"}), "toolCount", json!(2)),
            (json!({"body": {"code": "budget_exceeded"}}), "reason", json!("billing")),
            (json!({"body": "{\"code\":\"budget_exceeded\"}"}), "reason", json!("billing")),
            (json!({"message": "Invalid API key"}), "reason", json!("authentication")),
            (json!({"reason": "rate-limit", "status": 500}), "reason", json!("rate_limit")),
            (json!({"reason": "bad luck", "status": 500}), "reason", json!("server")),
            (
                json!({"headers": {"a": 1, "X-Amzn-ErrorType": ["ThrottlingException"]}}),
                "reason",
                json!("rate_limit"),
            ),
            (
                json!({"headers": [7, ["x-amzn-errortype", "ThrottlingException"]]}),
                "reason",
                json!("rate_limit"),
            ),
            (json!({"headers": true, "body": [], "message": {}}), "reason", json!("unrecognized")),
        ] {
            assert_eq!(diagnose(line.clone())[key], expected, "{line}");
        }
        assert_eq!(diagnose(json!({})), json!(Diagnostic::default()));
    }
}
