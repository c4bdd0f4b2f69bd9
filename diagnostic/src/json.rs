//! Forgiving JSON reading that keeps only the places where providers put an error.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{MAX_BODY_BYTES, MAX_DEPTH, MAX_ENTRIES};

/// Reads the JSON types that it cares about. Any other type is skipped and gives the default.
pub(crate) trait Reader<'de>: Sized {
    type Output: Default;

    fn flag(self, _: bool) -> Self::Output {
        Self::Output::default()
    }

    fn number(self, _: f64) -> Self::Output {
        Self::Output::default()
    }

    fn text(self, _: &str) -> Self::Output {
        Self::Output::default()
    }

    fn borrowed_text(self, text: &'de str) -> Self::Output {
        self.text(text)
    }

    fn list<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Output, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| Self::Output::default())
    }

    fn map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Output, A::Error> {
        IgnoredAny.visit_map(map).map(|_| Self::Output::default())
    }
}

/// Runs a [`Reader`] under serde.
pub(crate) struct Lenient<R>(pub R);

impl<'de, R: Reader<'de>> Lenient<R> {
    /// Reads a whole document, or nothing if it is malformed.
    pub fn document(self, bytes: &'de [u8]) -> Option<R::Output> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut parser = serde_json::Deserializer::from_str(str::from_utf8(bytes).ok()?);
        self.deserialize(&mut parser).ok().filter(|_| parser.end().is_ok())
    }
}

impl<'de, R: Reader<'de>> DeserializeSeed<'de> for Lenient<R> {
    type Value = R::Output;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<R::Output, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, R: Reader<'de>> Visitor<'de> for Lenient<R> {
    type Value = R::Output;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<R::Output, E> {
        Ok(R::Output::default())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<R::Output, E> {
        Ok(self.0.flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<R::Output, E> {
        Ok(self.0.number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<R::Output, E> {
        Ok(self.0.number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<R::Output, E> {
        Ok(self.0.number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<R::Output, E> {
        Ok(self.0.text(text))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<R::Output, E> {
        Ok(self.0.borrowed_text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<R::Output, A::Error> {
        self.0.list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<R::Output, A::Error> {
        self.0.map(map)
    }
}

/// The only keys of a body that are ever looked under.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub(crate) enum Key {
    BaseResp,
    Choices,
    #[serde(alias = "Code", alias = "error_code", alias = "errorCode", alias = "err_code")]
    Code,
    /// A description is read only in `errors`, because an echoed tool has one too.
    Description,
    #[serde(alias = "displayMsg")]
    Detail,
    Details,
    #[serde(alias = "Error")]
    Error,
    #[serde(alias = "__type", alias = "errorType")]
    ErrorType,
    Errors,
    Field,
    #[serde(rename = "fieldViolations")]
    FieldViolations,
    #[serde(alias = "innererror")]
    InnerError,
    Loc,
    #[serde(alias = "Message", alias = "msg", alias = "status_msg", alias = "error_description")]
    #[serde(alias = "error_msg", alias = "error_message", alias = "errorMessage", alias = "desc")]
    #[serde(alias = "err_msg", alias = "errmsg", alias = "errorMsg", alias = "en")]
    Message,
    Metadata,
    Param,
    #[serde(rename = "quotaId")]
    QuotaId,
    Raw,
    Reason,
    #[serde(alias = "Response")]
    Response,
    Status,
    #[serde(alias = "statusCode", alias = "http_code")]
    StatusCode,
    Title,
    Type,
    Violations,
    #[serde(other)]
    Other,
}

const _: () = assert!((Key::Other as u32) < u32::BITS);

impl Key {
    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// What is left of a body under the known keys, to a depth of eight and three entries a list.
#[derive(Default)]
pub(crate) enum Json<'a> {
    #[default]
    Missing,
    Number(f64),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    /// The number has one bit for each key in the map, because most look-ups miss.
    Map(u32, Vec<(Key, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// A body as it came off the wire. One that is malformed, oversized or too deep is missing.
    pub fn raw(bytes: &'a [u8]) -> Self {
        if bytes.len() > MAX_BODY_BYTES || is_too_deep(bytes) { Json::Missing } else { Json::encoded(bytes) }
    }

    /// JSON text of any size.
    pub fn encoded(bytes: &'a [u8]) -> Self {
        Lenient(Prune::ROOT).document(bytes).unwrap_or_default()
    }

    /// A body that the host has decoded already.
    pub fn decoded(value: &'a Value) -> Self {
        Lenient(Prune::ROOT).deserialize(value).unwrap_or_default()
    }

    /// The value that opens `text`, whatever follows it.
    pub fn leading(text: &'a str) -> Self {
        Lenient(Prune::ROOT).deserialize(&mut serde_json::Deserializer::from_str(text)).unwrap_or_default()
    }

    /// The text, unless it is longer than `max_units`.
    pub fn text(&self, max_units: usize) -> Option<&str> {
        match self {
            Json::Text(text) => within(text, max_units),
            _ => None,
        }
    }

    /// A small whole number, even if it was written as a string.
    pub fn integer(&self) -> Option<u16> {
        match self {
            Json::Number(number) => Some(*number as u16).filter(|whole| f64::from(*whole) == *number),
            Json::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[Self] {
        match self {
            Json::List(entries) => entries,
            _ => &[],
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Json::Map(..))
    }
}

impl<'a> Index<Key> for Json<'a> {
    type Output = Json<'a>;

    fn index(&self, key: Key) -> &Json<'a> {
        match self {
            Json::Map(keys, fields) if keys & key.bit() != 0 => {
                fields.iter().find(|field| field.0 == key).map_or(&Json::Missing, |field| &field.1)
            }
            _ => &Json::Missing,
        }
    }
}

/// `text`, unless it has more than `max_units` UTF-16 units. It is skipped rather than cut.
pub(crate) fn within(text: &str, max_units: usize) -> Option<&str> {
    (text.len() <= max_units || text.encode_utf16().nth(max_units).is_none()).then_some(text)
}

fn is_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'{', b'[', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' if !in_string && depth == MAX_DEPTH => return true,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

#[derive(Clone, Copy)]
struct Prune {
    depth: usize,
}

impl Prune {
    const ROOT: Self = Self { depth: 1 };

    fn child(self) -> Lenient<Self> {
        Lenient(Self { depth: self.depth + 1 })
    }
}

impl<'de> Reader<'de> for Prune {
    type Output = Json<'de>;

    fn number(self, number: f64) -> Json<'de> {
        Json::Number(number)
    }

    fn text(self, text: &str) -> Json<'de> {
        if text.len() > MAX_BODY_BYTES { Json::Missing } else { Json::Text(text.to_owned().into()) }
    }

    fn borrowed_text(self, text: &'de str) -> Json<'de> {
        Json::Text(text.into())
    }

    fn list<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json<'de>, A::Error> {
        let mut entries = Vec::new();
        while self.depth <= MAX_DEPTH && entries.len() < MAX_ENTRIES {
            let Some(entry) = list.next_element_seed(self.child())? else { return Ok(Json::List(entries)) };
            entries.push(entry);
        }
        IgnoredAny.visit_seq(list).map(|_| Json::List(entries))
    }

    fn map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json<'de>, A::Error> {
        let (mut keys, mut fields) = (0, Vec::new());
        while let Some(key) = map.next_key::<Key>()? {
            if key == Key::Other || self.depth > MAX_DEPTH || keys & key.bit() != 0 {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            match map.next_value_seed(self.child())? {
                Json::Missing => {}
                value => {
                    keys |= key.bit();
                    fields.push((key, value));
                }
            }
        }
        Ok(Json::Map(keys, fields))
    }
}
