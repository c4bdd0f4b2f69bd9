//! Single events in PostgreSQL: packed in a shipment, and later as the arrays of a row of `_events`.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::pairs::{Pairs, Unpacked};
use super::postgres::Row;
use super::{FleetError, Result};
use crate::clock::{Micros, utc};
use crate::event::{Field, Kind};
use crate::store::{Column, SingleEvent, Values};

/// An event's fields are its kind, time, number, series and worker, and then each [`Column`].
const COMMON: usize = 5;
/// The client lies among the columns, so that a new one can go last.
const CLIENT: usize = 8;
/// How many fields an event has.
pub(super) const WIDTH: i64 = (COMMON + 2 + Field::NUMBERS.len()) as i64;
/// Events had this many fields until the migration `WIDER_FROM`.
const FIRST_WIDTH: i64 = 8;
const WIDER_FROM: usize = 4;
/// About what a row of `_events`, an array and a value take on disk.
const ROW_BYTES: usize = 130;
const ARRAY_BYTES: usize = 24;
const VALUE_BYTES: usize = 8;

/// Returns the events' column, and the names of workers and clients that it refers to.
pub(super) fn pack(events: &[SingleEvent]) -> (Vec<u8>, Vec<String>) {
    let (mut packed, mut names) = (Pairs::default(), IndexSet::new());
    for (number, event) in (0..).zip(events) {
        let [worker, client] =
            [&event.worker, &event.client].map(|name| Some(names.insert_full(name.as_ref()?).0 as i64));
        let mut fields =
            vec![Some(event.kind as i64), Some(event.at), Some(event.seq), Some(event.series), worker];
        fields.extend(Column::all().map(|column| value(event, column)));
        fields.insert(CLIENT, client);
        for (key, value) in (number * WIDTH..).zip(fields) {
            value.into_iter().for_each(|value| packed.push(key, value + 1));
        }
    }
    (packed.bytes, names.into_iter().cloned().collect())
}

/// The events of a row of `_shipments`.
pub(super) fn from_shipment(row: &Row) -> Result<Vec<SingleEvent>> {
    let (packed, names): (Option<Vec<u8>>, Option<Vec<String>>) = (row.get("events")?, row.get("workers")?);
    let width = row.optional("event_width")?.unwrap_or(FIRST_WIDTH);
    unpack(&packed.unwrap_or_default(), &names.unwrap_or_default(), width.max(1))
}

fn unpack(packed: &[u8], names: &[String], width: i64) -> Result<Vec<SingleEvent>> {
    let (mut pairs, mut events) = (Unpacked::new(packed).peekable(), Vec::new());
    while let Some(number) = pairs.peek().map(|(key, _)| key / width) {
        let mut fields = vec![None; WIDTH as usize];
        while let Some((key, value)) = pairs.next_if(|(key, _)| key / width == number) {
            fields.get_mut((key % width) as usize).into_iter().for_each(|field| *field = Some(value - 1));
        }
        let client = fields.remove(CLIENT);
        let [Some(kind), Some(at), Some(seq), Some(series), worker, ref columns @ ..] = fields[..] else {
            return Err(FleetError::Malformed);
        };
        let kind = Kind::from_repr(kind as u8).ok_or(FleetError::Malformed)?;
        let [worker, client] = [worker, client].map(|index| names.get(index? as usize).cloned());
        events.push(SingleEvent {
            kind,
            at,
            seq,
            series,
            worker,
            client,
            values: values(columns.iter().copied()),
        });
    }
    Ok(events)
}

/// A row of `_events` as JSON, without the arrays that none of the events has a value in.
pub(super) fn to_row(gateway: i64, host: i64, minute: Micros, events: &[SingleEvent]) -> Value {
    let array = |read: &dyn Fn(&SingleEvent) -> Value| events.iter().map(read).collect::<Vec<_>>();
    let mut arrays = vec![
        ("at_us", array(&|event| event.at.into())),
        ("seq", array(&|event| event.seq.into())),
        ("series", array(&|event| event.series.into())),
        ("worker", array(&|event| json!(event.worker))),
        ("client", array(&|event| json!(event.client))),
    ];
    arrays.extend(Column::all().map(|column| (column.name(), array(&|event| value(event, column).into()))));
    arrays.retain(|(_, array)| !array.iter().all(Value::is_null));
    let mut row = json!({
        "gateway": gateway,
        "host": host,
        "minute": utc(minute),
        "kind": events.first().map(|event| event.kind as u8),
        "bytes": ROW_BYTES + arrays.len() * (ARRAY_BYTES + VALUE_BYTES * events.len()),
    });
    arrays.into_iter().for_each(|(name, array)| row[name] = array_literal(&array).into());
    row
}

/// PostgreSQL reads its own notation for an array several times faster than that of JSON.
fn array_literal(values: &[Value]) -> String {
    let element = |value: &Value| match value {
        Value::String(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        other => other.to_string(),
    };
    format!("{{{}}}", values.iter().map(element).collect::<Vec<_>>().join(","))
}

/// The arrays that `_events` has after so many migrations.
pub(super) fn columns(migrations: usize) -> Vec<&'static str> {
    let mut names = vec!["at_us", "seq", "series", "worker"];
    names.extend(Column::all().map(Column::name));
    // The client comes one place earlier here, since the kind has no array.
    names.insert(CLIENT - 1, "client");
    names.truncate(if migrations < WIDER_FROM { FIRST_WIDTH } else { WIDTH } as usize - 1);
    names
}

/// An event from one element of each of the [`columns`].
pub(super) fn from_row(kind: Kind, row: &Row) -> Result<SingleEvent> {
    let columns: Vec<_> = Column::all().map(|column| row.optional(column.name())).collect::<Result<_>>()?;
    Ok(SingleEvent {
        kind,
        at: row.get("at_us")?,
        seq: row.get("seq")?,
        series: row.get::<i32>("series")?.into(),
        worker: row.get("worker")?,
        client: row.optional("client")?,
        values: values(columns.into_iter()),
    })
}

fn value(event: &SingleEvent, column: Column) -> Option<i64> {
    event.values.get(column).filter(|_| column != Column::Diagnostic || event.kind == Kind::Error)
}

fn values(columns: impl Iterator<Item = Option<i64>>) -> Values {
    Column::all().zip(columns).fold(Values::default(), |values, (column, value)| match column {
        Column::Diagnostic => Values { diagnostic: value.unwrap_or(0), ..values },
        Column::Number(field) => Values { numbers: values.numbers.with(field, value), ..values },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_survive_packing() {
        let event = |kind, [worker, client]: [Option<&str>; 2], columns: &[Option<i64>]| SingleEvent {
            kind,
            at: 1 << 51,
            seq: 0,
            series: 7,
            worker: worker.map(Into::into),
            client: client.map(Into::into),
            values: values(columns.iter().copied()),
        };
        let every_number: Vec<_> = (0..WIDTH).map(|number| Some(number * 1000)).collect();
        let events = [
            event(Kind::Error, [Some("a"), Some("team")], &[Some((1 << 62) - 1), Some(0)]),
            event(Kind::Decision, [None, Some("a")], &every_number),
            event(Kind::Unanswered, [Some("b"), None], &[]),
        ];
        let (packed, names) = pack(&events);
        assert_eq!(unpack(&packed, &names, WIDTH).unwrap(), events);
    }
}
