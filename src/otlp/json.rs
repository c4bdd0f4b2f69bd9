//! OTLP's JSON encoding. Lists are folded as they are read, and text is unescaped only if it is wanted.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::attributes::{Attributes, Value};
use super::export::{DecodeError, Export, MAX_DEPTH, MAX_SPANS, WireSpan};
use crate::event::{content, json_string};

const KINDS: [&str; 6] = ["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"];
const STATUS_CODES: [&str; 3] = ["UNSET", "OK", "ERROR"];

pub(super) fn decode(body: &[u8]) -> Result<Export, DecodeError> {
    // Checking the text once is far quicker than checking each string. A prompt that was cut within a character loses no span.
    let body = content(body);
    let body = str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Cow::from);
    // Serde would also take a list for a struct.
    if !body.trim_ascii_start().starts_with('{') {
        return Err(DecodeError::Malformed);
    }
    let request: Request = serde_json::from_str(&body).map_err(|error| {
        let text = error.to_string();
        let mut limits = [DecodeError::TooManySpans, DecodeError::TooDeep].into_iter();
        let is_too_deep = text.starts_with("recursion limit");
        let other = if is_too_deep { DecodeError::TooDeep } else { DecodeError::Malformed };
        limits.find(|limit| text.starts_with(&limit.to_string())).unwrap_or(other)
    })?;
    Ok(request.resource_spans)
}

pub(super) fn partial_success(rejected: usize, cause: &str) -> Vec<u8> {
    json!({ "partialSuccess": { "rejectedSpans": rejected.to_string(), "errorMessage": cause } })
        .to_string()
        .into()
}

pub(super) fn status(message: &str) -> Vec<u8> {
    json!({ "message": message }).to_string().into()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    #[serde(default, deserialize_with = "fold::<_, Resource>")]
    resource_spans: Export,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    #[serde(default, deserialize_with = "fold::<_, Scope>")]
    scope_spans: Export,
}

#[derive(Deserialize)]
struct Scope {
    #[serde(default, deserialize_with = "fold::<_, Span>")]
    spans: Export,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Span<'a> {
    trace_id: Scalar<'a>,
    span_id: Scalar<'a>,
    parent_span_id: Scalar<'a>,
    trace_state: Scalar<'a>,
    kind: Scalar<'a>,
    flags: Scalar<'a>,
    start_time_unix_nano: Scalar<'a>,
    end_time_unix_nano: Scalar<'a>,
    status: Option<Status<'a>>,
    #[serde(deserialize_with = "fold::<_, Attribute>")]
    attributes: Attributes<'a>,
    #[serde(deserialize_with = "fold::<_, Event>")]
    events: Attributes<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    code: Scalar<'a>,
    message: Scalar<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    #[serde(default, deserialize_with = "fold::<_, Attribute>")]
    attributes: Attributes<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Attribute<'a> {
    key: Scalar<'a>,
    value: Option<AnyValue<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct AnyValue<'a> {
    #[serde(alias = "intValue", alias = "doubleValue", alias = "boolValue")]
    string_value: Scalar<'a>,
    array_value: Option<List<'a>>,
    kvlist_value: Option<Map<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct List<'a> {
    #[serde(default, deserialize_with = "fold::<_, AnyValue>")]
    values: Nested<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Map<'a> {
    #[serde(default, deserialize_with = "fold::<_, Pair>")]
    values: Nested<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Pair<'a> {
    value: Option<AnyValue<'a>>,
}

/// What is kept of a value and of those within it.
#[derive(Clone, Copy, Default)]
struct Nested<'a> {
    first: Scalar<'a>,
    depth: usize,
}

impl<'a> AnyValue<'a> {
    fn flat(&self) -> Nested<'a> {
        match (&self.array_value, &self.kvlist_value) {
            (Some(List { values }), _) | (_, Some(Map { values })) => *values,
            (None, None) => Nested { first: self.string_value, depth: 0 },
        }
    }
}

/// A string, number or boolean, as it stands in the post.
#[derive(Clone, Copy, Default, Deserialize)]
struct Scalar<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Scalar<'a> {
    fn text(self) -> Cow<'a, str> {
        match self.0 {
            Some(raw) if raw.get().starts_with('"') => json_string(raw).unwrap_or_default(),
            other => other.map_or("", RawValue::get).into(),
        }
    }

    fn integer(self) -> u64 {
        let text = self.text();
        text.parse().or_else(|_| text.parse().map(|number: f64| number as u64)).unwrap_or_default()
    }

    fn hex(self, digits: usize) -> u128 {
        let text = self.text();
        u128::from_str_radix(&text, 16).ok().filter(|_| text.len() == digits).unwrap_or_default()
    }

    /// OTLP asks for an enum's number, but protobuf's own JSON printers give its name.
    fn variant(self, names: &[&str]) -> u64 {
        let text = self.text();
        names
            .iter()
            .position(|name| text.ends_with(name))
            .map_or_else(|| self.integer(), |number| number as u64)
    }
}

/// An entry of a list, which is added to a sum as soon as it has been read.
trait Entry {
    type Sum: Default;

    fn add_to(self, sum: &mut Self::Sum) -> Result<(), DecodeError>;
}

impl Entry for Resource {
    type Sum = Export;

    fn add_to(self, export: &mut Export) -> Result<(), DecodeError> {
        Scope { spans: self.scope_spans }.add_to(export)
    }
}

impl Entry for Scope {
    type Sum = Export;

    fn add_to(self, export: &mut Export) -> Result<(), DecodeError> {
        let Export { spans, rejected, is_sampled } = self.spans;
        export.spans.extend(spans);
        export.rejected += rejected;
        export.is_sampled |= is_sampled;
        if export.spans.len() + export.rejected > MAX_SPANS { Err(DecodeError::TooManySpans) } else { Ok(()) }
    }
}

impl Entry for Span<'_> {
    type Sum = Export;

    fn add_to(mut self, export: &mut Export) -> Result<(), DecodeError> {
        self.attributes.add_event(self.events);
        let status = self.status.unwrap_or_default();
        export.add(&WireSpan {
            trace_id: self.trace_id.hex(32),
            id: self.span_id.hex(16) as u64,
            parent_id: self.parent_span_id.hex(16) as u64,
            kind: self.kind.variant(&KINDS),
            flags: self.flags.integer(),
            start_nanos: self.start_time_unix_nano.integer(),
            end_nanos: self.end_time_unix_nano.integer(),
            status_code: status.code.variant(&STATUS_CODES),
            status_message: status.message.text(),
            trace_state: self.trace_state.text(),
            attributes: self.attributes,
        })
    }
}

impl<'a> Entry for Event<'a> {
    type Sum = Attributes<'a>;

    fn add_to(self, attributes: &mut Attributes<'a>) -> Result<(), DecodeError> {
        attributes.add_event(self.attributes);
        Ok(())
    }
}

impl<'a> Entry for Attribute<'a> {
    type Sum = Attributes<'a>;

    fn add_to(self, attributes: &mut Attributes<'a>) -> Result<(), DecodeError> {
        attributes.add(self.key.text().as_bytes(), || Some(Value::Text(self.value?.flat().first.text())));
        Ok(())
    }
}

impl<'a> Entry for AnyValue<'a> {
    type Sum = Nested<'a>;

    fn add_to(self, list: &mut Nested<'a>) -> Result<(), DecodeError> {
        let entry = self.flat();
        *list =
            Nested { first: Scalar(list.first.0.or(entry.first.0)), depth: list.depth.max(entry.depth + 1) };
        if list.depth > MAX_DEPTH { Err(DecodeError::TooDeep) } else { Ok(()) }
    }
}

impl<'a> Entry for Pair<'a> {
    type Sum = Nested<'a>;

    fn add_to(self, map: &mut Nested<'a>) -> Result<(), DecodeError> {
        self.value.unwrap_or_default().add_to(map)?;
        // A map is never read as one of its values.
        map.first = Scalar::default();
        Ok(())
    }
}

fn fold<'de, D: Deserializer<'de>, E: Entry + Deserialize<'de>>(list: D) -> Result<E::Sum, D::Error> {
    struct Fold<E>(PhantomData<E>);

    impl<'de, E: Entry + Deserialize<'de>> Visitor<'de> for Fold<E> {
        type Value = E::Sum;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_unit<Error>(self) -> Result<E::Sum, Error> {
            Ok(E::Sum::default())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<E::Sum, A::Error> {
            let mut sum = E::Sum::default();
            while let Some(entry) = list.next_element::<E>()? {
                entry.add_to(&mut sum).map_err(de::Error::custom)?;
            }
            Ok(sum)
        }
    }

    list.deserialize_any(Fold::<E>(PhantomData))
}
