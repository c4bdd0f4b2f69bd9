//! The keys of series in PostgreSQL, as JSON arrays.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::postgres::Connection;
use super::{FleetError, Result};
use crate::event::{Kind, OwnedKey};

/// Every key has its kind and six names. Then come whether it is a step, and the other names.
/// Those that are unset at its end are left out, so that a series keeps its id in an upgrade.
const ALWAYS: usize = 7;

pub(super) fn to_json(key: &OwnedKey) -> String {
    let mut elements = vec![json!(key.kind as u8)];
    elements.extend(key.names().map(|name| json!(name)));
    elements.insert(ALWAYS, json!(key.is_step.then_some(true)));
    while elements.len() > ALWAYS && elements.pop_if(|last| last.is_null()).is_some() {}
    Value::from(elements).to_string()
}

fn from_json(text: &str) -> Option<OwnedKey> {
    let mut elements: Vec<Value> = serde_json::from_str(text).ok()?;
    let is_step = elements.len() > ALWAYS && elements.remove(ALWAYS) == true;
    let mut elements = elements.into_iter();
    let kind = Kind::from_repr(elements.next()?.as_u64()?.try_into().ok()?)?;
    let names = std::array::from_fn(|_| Some(elements.next()?.as_str()?.into()));
    Some(OwnedKey { is_step, ..OwnedKey::from_names(kind, names) })
}

/// Adds the keys of these series that `keys` lacks.
pub(super) fn complete(
    connection: &Connection,
    keys: &mut HashMap<i64, OwnedKey>,
    series: impl Iterator<Item = i64>,
) -> Result<()> {
    let lacking = Vec::from_iter(series.filter(|id| !keys.contains_key(id)).collect::<BTreeSet<_>>());
    if !lacking.is_empty() {
        let query = "SELECT id::bigint, key::text FROM gwhealth._series WHERE id = ANY ($1)";
        for row in connection.query(query, &[&lacking])? {
            keys.insert(row.get("id")?, from_json(&row.get::<String>("key")?).ok_or(FleetError::Malformed)?);
        }
    }
    Ok(())
}
