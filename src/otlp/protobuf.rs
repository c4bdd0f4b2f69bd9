//! OTLP's protobuf encoding. The numbers are those of the fields in `opentelemetry/proto/trace/v1/trace.proto`.
//!
//! It walks the fields with prost's decoder instead of building generated messages. Those would copy every prompt,
//! and a post of empty messages would take over a hundred times its size in memory.

use prost::encoding::{self, DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::attributes::{Attributes, Value};
use super::export::{DecodeError, Export, MAX_DEPTH, WireSpan};

type Result<T = ()> = std::result::Result<T, DecodeError>;

impl From<prost::DecodeError> for DecodeError {
    fn from(_: prost::DecodeError) -> Self {
        Self::Malformed
    }
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

use Field::{Bytes, Number};

pub(super) fn decode(request: &[u8]) -> Result<Export> {
    let mut export = Export::default();
    each(request, 1, |resource| {
        each(resource, 2, |scope| each(scope, 2, |span| export.add(&read_span(span)?)))
    })?;
    Ok(export)
}

fn read_span(message: &[u8]) -> Result<WireSpan<'_>> {
    let mut span = WireSpan::default();
    fields(message, |tag, field| {
        match (tag, field) {
            (1, Bytes(id)) => span.trace_id = id.try_into().map_or(0, u128::from_be_bytes),
            (2, Bytes(id)) => span.id = id.try_into().map_or(0, u64::from_be_bytes),
            (3, Bytes(state)) => span.trace_state = String::from_utf8_lossy(state),
            (4, Bytes(id)) => span.parent_id = id.try_into().map_or(0, u64::from_be_bytes),
            (6, Number(kind)) => span.kind = kind,
            (7, Number(nanos)) => span.start_nanos = nanos,
            (8, Number(nanos)) => span.end_nanos = nanos,
            (9, Bytes(attribute)) => read_attribute(attribute, &mut span.attributes)?,
            (11, Bytes(event)) => {
                let mut attributes = Attributes::default();
                each(event, 3, |attribute| read_attribute(attribute, &mut attributes))?;
                span.attributes.add_event(attributes);
            }
            (15, Bytes(status)) => read_status(status, &mut span)?,
            (16, Number(flags)) => span.flags = flags,
            _ => {}
        }
        Ok(())
    })?;
    Ok(span)
}

fn read_status<'a>(message: &'a [u8], span: &mut WireSpan<'a>) -> Result {
    fields(message, |tag, field| {
        match (tag, field) {
            (2, Bytes(message)) => span.status_message = String::from_utf8_lossy(message),
            (3, Number(code)) => span.status_code = code,
            _ => {}
        }
        Ok(())
    })
}

fn read_attribute<'a>(message: &'a [u8], attributes: &mut Attributes<'a>) -> Result {
    let (mut key, mut scalar) = (&[][..], None);
    fields(message, |tag, field| {
        match (tag, field) {
            (1, Bytes(name)) => key = name,
            (2, Bytes(value)) => scalar = read_value(value, 0)?,
            _ => {}
        }
        Ok(())
    })?;
    attributes.add(key, || {
        scalar.map(|scalar| match scalar {
            Scalar::Text(text) => Value::Text(String::from_utf8_lossy(text)),
            Scalar::Number(number) => Value::Number(number),
        })
    });
    Ok(())
}

/// A value whose text has not been checked, since most are never looked at.
#[derive(Clone, Copy)]
enum Scalar<'a> {
    Text(&'a [u8]),
    Number(f64),
}

fn read_value(message: &[u8], depth: usize) -> Result<Option<Scalar<'_>>> {
    if depth > MAX_DEPTH {
        return Err(DecodeError::TooDeep);
    }
    let mut first = None;
    fields(message, |tag, field| {
        match (tag, field) {
            (1, Bytes(text)) => first = Some(Scalar::Text(text)),
            (2 | 3, Number(integer)) => first = Some(Scalar::Number(integer.cast_signed() as f64)),
            (4, Number(bits)) => first = Some(Scalar::Number(f64::from_bits(bits))),
            (5, Bytes(list)) => {
                each(list, 1, |entry| read_value(entry, depth + 1).map(|entry| first = first.or(entry)))?;
            }
            (6, Bytes(map)) => {
                each(map, 1, |pair| each(pair, 2, |entry| read_value(entry, depth + 1).map(drop)))?
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(first)
}

/// Visits each message in a repeated field.
fn each<'a>(message: &'a [u8], wanted: u32, mut visit: impl FnMut(&'a [u8]) -> Result) -> Result {
    fields(message, |tag, field| match field {
        Bytes(entry) if tag == wanted => visit(entry),
        Number(_) if tag == wanted => Err(DecodeError::Malformed),
        Bytes(_) | Number(_) => Ok(()),
    })
}

fn fields<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u32, Field<'a>) -> Result) -> Result {
    while !rest.is_empty() {
        let (tag, wire_type) = decode_key(&mut rest)?;
        let context = DecodeContext::default();
        let field = match wire_type {
            WireType::Varint => Number(decode_varint(&mut rest)?),
            WireType::SixtyFourBit => {
                let mut number = 0;
                encoding::fixed64::merge(wire_type, &mut number, &mut rest, context)?;
                Number(number)
            }
            WireType::ThirtyTwoBit => {
                let mut number = 0;
                encoding::fixed32::merge(wire_type, &mut number, &mut rest, context)?;
                Number(number.into())
            }
            WireType::LengthDelimited => {
                let length = prost::decode_length_delimiter(&mut rest)?;
                Bytes(rest.split_off(..length).ok_or(DecodeError::Malformed)?)
            }
            WireType::StartGroup | WireType::EndGroup => {
                skip_field(wire_type, tag, &mut rest, context)?;
                continue;
            }
        };
        visit(tag, field)?;
    }
    Ok(())
}

pub(super) fn partial_success(rejected: usize, cause: &str) -> Vec<u8> {
    let (mut partial, mut response) = (Vec::new(), Vec::new());
    encoding::uint64::encode(1, &(rejected as u64), &mut partial);
    encoding::string::encode(2, &cause.to_owned(), &mut partial);
    encoding::bytes::encode(1, &partial, &mut response);
    response
}

pub(super) fn status(message: &str) -> Vec<u8> {
    let mut status = Vec::new();
    encoding::string::encode(2, &message.to_owned(), &mut status);
    status
}
