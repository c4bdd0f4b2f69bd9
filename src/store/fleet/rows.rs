//! What passes between a store and a fleet.

use serde_json::{Map, Value};

use crate::clock::Micros;
use crate::event::Kind;
use crate::store::schema::tables::Values;
use crate::verdict::Incident;

/// An error, a fallback or an unanswered request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SingleEvent {
    pub kind: Kind,
    pub at: Micros,
    pub seq: i64,
    pub series: i64,
    pub worker: Option<String>,
    pub client: Option<String>,
    pub values: Values,
}

/// A row of the `_records` view: a worker, an announcement, silent calls or a gap.
pub(crate) struct Record {
    pub kind: String,
    pub key: String,
    /// The row's values, keyed by column. The columns that end in `_us` are times.
    pub body: Map<String, Value>,
}

/// A [`Record`] as a fleet holds it.
pub(crate) struct ShippedRecord {
    pub kind: String,
    /// Its number in PostgreSQL.
    pub key: String,
    pub host: String,
    /// Its time, which for a worker is that of its last sign.
    pub at: Micros,
    pub routes: Option<i64>,
    /// The body stays JSON until it is written, because a map takes several times the memory.
    pub body: String,
}

/// Saved judges with their times, and the incidents that closed on the way to the last.
#[derive(Default)]
pub(crate) struct SavedJudges {
    /// The store has the counts from here on. A judge of this time is never thinned out, since the store cannot make it again.
    pub start: Micros,
    pub judges: Vec<(Micros, Vec<u8>)>,
    pub incidents: Vec<Incident>,
}

/// How much of a fleet a mirror holds. The columns are explained in the schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MirrorState {
    pub epoch: i64,
    pub shipment: i64,
    pub from: Micros,
    pub records_from: Micros,
    pub ready: Micros,
    pub rules: i64,
    pub is_judged: bool,
    pub pulled: Micros,
    pub notify_fault: Option<i64>,
}

impl MirrorState {
    pub(crate) fn read(sql: &rusqlite::Connection) -> crate::store::Result<Option<Self>> {
        let mut query = sql.prepare_cached(
            "SELECT epoch, shipment, from_us, records_us, ready_us, rules, is_judged, pulled_us, notify_fault FROM _mirror",
        )?;
        let Some(row) = query.query([])?.next()?.map(TryFrom::try_from).transpose()? else { return Ok(None) };
        let (epoch, shipment, from, records_from, ready, rules, is_judged, pulled, notify_fault) = row;
        Ok(Some(Self { epoch, shipment, from, records_from, ready, rules, is_judged, pulled, notify_fault }))
    }

    pub(crate) fn save(self, sql: &rusqlite::Connection) -> crate::store::Result<()> {
        let Self { epoch, shipment, from, records_from, ready, rules, is_judged, pulled, notify_fault } =
            self;
        let mut replace = sql.prepare_cached(
            "REPLACE INTO _mirror (rowid, epoch, shipment, from_us, records_us, ready_us, rules, is_judged, pulled_us, notify_fault)
             VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        Ok(replace
            .execute((epoch, shipment, from, records_from, ready, rules, is_judged, pulled, notify_fault))
            .map(drop)?)
    }
}
