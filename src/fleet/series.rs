//! The ids of series in PostgreSQL, and their keys as JSON arrays.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::postgres::Connection;
use super::{FleetError, Result};
use crate::event::{Kind, OwnedKey};

/// Every key has its kind and six names. Then come whether it is a step, and the other names.
/// Those that are unset at its end are left out, so that a series keeps its id in an upgrade.
const ALWAYS: usize = 7;

/// A host learns at most this many of the others' series at once.
const MAX_LEARNT: i64 = 2000;

/// The ids that a host ships its series under. They hold for a day, after which retention may remove an unused one.
pub(super) struct SeriesIds {
    gateway: i64,
    ids: HashMap<OwnedKey, i64>,
    /// The highest id that this host has learnt.
    learnt: i64,
}

impl SeriesIds {
    pub(super) fn read(connection: &Connection, gateway: i64) -> Result<Self> {
        let mut ids = Self { gateway, ids: HashMap::new(), learnt: 0 };
        ids.learn(connection).map(|()| ids)
    }

    /// The key must have been interned.
    pub(super) fn id(&self, key: &OwnedKey) -> i64 {
        self.ids[key]
    }

    pub(super) fn intern<'a>(
        &mut self,
        connection: &Connection,
        keys: impl Iterator<Item = &'a OwnedKey>,
    ) -> Result<()> {
        let mut new: Vec<_> = keys.filter(|key| !self.ids.contains_key(key)).collect();
        if !new.is_empty() {
            self.learn(connection)?;
            new.retain(|key| !self.ids.contains_key(key));
        }
        if new.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = new.iter().map(|key| to_json(key)).collect();
        let row = connection
            .query("SELECT gwhealth._intern($1, $2::jsonb[]) AS ids", &[&self.gateway, &keys])?
            .pop();
        let ids: Vec<i64> = row.ok_or(FleetError::Malformed)?.get("ids")?;
        if ids.len() != new.len() {
            return Err(FleetError::Malformed);
        }
        self.ids.extend(new.into_iter().cloned().zip(ids));
        Ok(())
    }

    /// Hosts have much the same series. Asking for each rare one by itself would cost more than all shipments do.
    fn learn(&mut self, connection: &Connection) -> Result<()> {
        let query = "SELECT id::bigint, key::text FROM gwhealth._series s
                     WHERE gateway = $1 AND id > $2 AND used > now() - interval '1 day' ORDER BY s.id LIMIT $3";
        for row in connection.query(query, &[&self.gateway, &self.learnt, &MAX_LEARNT])? {
            self.learnt = row.get("id")?;
            let text: String = row.get("key")?;
            // A newer release's key may have more names, and is then another series than it seems.
            let key = from_json(&text).filter(|key| text.parse::<Value>().ok() == to_json(key).parse().ok());
            self.ids.extend(key.map(|key| (key, self.learnt)));
        }
        Ok(())
    }
}

fn to_json(key: &OwnedKey) -> String {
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
