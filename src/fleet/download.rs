//! The queries that read a fleet. All those of one [`Snapshot`] see the same state of it.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::link::Link;
use super::packed::{PackedMinute, event_values, unpack_events};
use super::postgres::{Connection, Row};
use super::upkeep::read_policy;
use super::{FleetError, Result};
use crate::clock::{DAY, MINUTE, Micros, Span};
use crate::event::{Kind, OwnedKey};
use crate::store::{Policy, Record, SavedJudges, SingleEvent};
use crate::verdict::RULES_VERSION;

/// About as many bytes of packed minutes are read at once.
pub(super) const CHUNK_BYTES: i64 = 2 << 20;
/// Later than any event, and still a time to PostgreSQL.
pub(super) const NEVER: Micros = 100_000 * DAY;
/// A host's own numbers for its events lie below this bit.
const HOST_SHIFT: u32 = 40;

/// A gateway's row. Its columns are explained in the schema.
#[derive(Clone)]
pub(super) struct Gateway {
    id: i64,
    pub epoch: i64,
    pub head: i64,
    pub merged: i64,
    pub late: i64,
    pub policy: Policy,
    /// The newest minute with a count, but no later than now.
    pub active: Option<Micros>,
    /// For how long hosts have shipped since PostgreSQL started, if any has.
    pub resumed_for: Option<Micros>,
    /// The oldest fault that a notifier has, packed.
    pub notify_fault: Option<i64>,
}

/// What one host shipped.
pub(super) struct Shipment {
    pub minute: PackedMinute,
    pub events: Vec<SingleEvent>,
}

pub(super) struct Snapshot<'a> {
    connection: &'a Connection,
    pub gateway: Gateway,
}

impl Snapshot<'_> {
    pub(super) fn read<T>(link: &Link, mut read: impl FnMut(&Snapshot<'_>) -> Result<T>) -> Result<T> {
        link.read(|connection| Self::on(link, connection, &mut read))
    }

    pub(super) fn on<T>(
        link: &Link,
        connection: &Connection,
        read: impl FnOnce(&Snapshot<'_>) -> Result<T>,
    ) -> Result<T> {
        connection.run(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
             SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL jit = off",
        )?;
        let row = link.timed(
            connection,
            "SELECT g.*, gwhealth._us(clock_timestamp()) AS now, gwhealth._us(active) AS active_us,
                    CASE WHEN resumed >= pg_postmaster_start_time() THEN gwhealth._us(resumed) END AS resumed_us,
                    (SELECT min(fault) FROM gwhealth._notify_leases
                     WHERE gateway = g.name AND until > now() AND fault <> 0) AS notify_fault
             FROM gwhealth._gateways g WHERE name = $1",
            &[&link.gateway()],
        )?;
        let row = row.ok_or(FleetError::Empty)?;
        let now: Micros = row.get("now")?;
        let gateway = Gateway {
            id: row.get("id")?,
            epoch: row.get("epoch")?,
            head: row.get("head")?,
            merged: row.get("merged")?,
            late: row.get("late")?,
            policy: read_policy(&row)?,
            active: row.get::<Option<Micros>>("active_us")?.map(|active| active.min(now)),
            resumed_for: row.get::<Option<Micros>>("resumed_us")?.map(|resumed| now - resumed),
            notify_fault: row.get("notify_fault")?,
        };
        let outcome = read(&Snapshot { connection, gateway })?;
        connection.run("COMMIT").map(|()| outcome)
    }

    /// How far back from `from` one chunk reaches. It is 0 once nothing older is left.
    pub(super) fn chunk_start(&self, from: Micros) -> Result<Micros> {
        self.time(
            "SELECT minute FROM (
               SELECT minute, sum(gwhealth._size(m)) OVER (ORDER BY minute DESC) AS bytes FROM gwhealth._minutes m
               WHERE gateway = $1 AND minute < gwhealth._time($2) ORDER BY minute DESC) newest
             WHERE bytes > $3 LIMIT 1",
            [from, CHUNK_BYTES],
        )
    }

    /// The time of the newest saved judge that is not after `latest`, or 0.
    pub(super) fn last_judge(&self, latest: Micros) -> Result<Micros> {
        self.time(
            "SELECT max(minute) FROM gwhealth._judges
             WHERE gateway = $1 AND minute <= gwhealth._time($2) AND rules = $3 AND state IS NOT NULL",
            [latest, RULES_VERSION],
        )
    }

    fn time(&self, query: &str, [one, other]: [i64; 2]) -> Result<Micros> {
        let query = format!("SELECT coalesce(gwhealth._us(({query})), 0) AS time");
        let row = self.connection.query(&query, &[&self.gateway.id, &one, &other])?.pop();
        row.ok_or(FleetError::Malformed)?.get("time")
    }

    /// The judges that were saved at the start and the end of a span, and the incidents that closed from `since` on.
    pub(super) fn judges(&self, span: &Span, since: Micros) -> Result<SavedJudges> {
        let judges = self.connection.query(
            "SELECT gwhealth._us(minute) AS at, state FROM gwhealth._judges
             WHERE gateway = $1 AND minute IN (gwhealth._time($2), gwhealth._time($3)) AND state IS NOT NULL",
            &[&self.gateway.id, &span.start, &span.end],
        )?;
        let incidents = self.connection.query(
            "SELECT incident FROM gwhealth._judges, unnest(incidents) WITH ORDINALITY AS closed (incident, place)
             WHERE gateway = $1 AND minute > gwhealth._time($2) AND rules = $3 ORDER BY minute, place",
            &[&self.gateway.id, &since, &RULES_VERSION],
        )?;
        let judges: Result<_> = judges.iter().map(|row| Ok((row.get("at")?, row.get("state")?))).collect();
        let incidents: Result<_> = incidents.iter().map(|row| parse(row, "incident")).collect();
        Ok(SavedJudges { start: span.start, judges: judges?, incidents: incidents? })
    }

    /// The merged minutes from `start` on that lie before `from`, or have changed since the shipment `after`.
    pub(super) fn minutes(&self, start: Micros, from: Micros, after: i64) -> Result<Vec<PackedMinute>> {
        let query = format!(
            "SELECT {} FROM gwhealth._minutes
             WHERE gateway = $1 AND minute >= gwhealth._time($2) AND (minute < gwhealth._time($3) OR version > $4)",
            PackedMinute::COLUMNS
        );
        self.connection
            .query(&query, &[&self.gateway.id, &start, &from, &after])?
            .iter()
            .map(PackedMinute::from_row)
            .collect()
    }

    /// The shipments after `after`, and the earlier ones of minutes in `start..from`.
    /// Only the former come with their events.
    pub(super) fn shipments(&self, start: Micros, from: Micros, after: i64) -> Result<Vec<Shipment>> {
        let query = format!(
            "SELECT host, name, {}, CASE WHEN seq > $4 THEN events END AS events, workers
             FROM gwhealth._shipments s JOIN gwhealth._hosts h ON h.id = host
             WHERE s.gateway = $1 AND (seq > $4 OR $2 < $3 AND minute >= gwhealth._time($2) AND minute < gwhealth._time($3))",
            PackedMinute::COLUMNS
        );
        let rows = self.connection.query(&query, &[&self.gateway.id, &start, &from, &after])?;
        let shipment = |row: &Row| {
            let (packed, workers): (Option<Vec<u8>>, Option<Vec<String>>) =
                (row.get("events")?, row.get("workers")?);
            let events = unpack_events(&packed.unwrap_or_default(), &workers.unwrap_or_default())?;
            let events = events.into_iter().map(|event| of_host(event, row)).collect::<Result<_>>()?;
            Ok(Shipment { minute: PackedMinute::from_row(row)?, events })
        };
        rows.iter().map(shipment).collect()
    }

    /// Newest first, up to `limit` merged events from `since` on that lie before a time and number.
    pub(super) fn events(
        &self,
        kind: Kind,
        since: Micros,
        before: (Micros, i64),
        limit: i64,
    ) -> Result<Vec<SingleEvent>> {
        // Only as many minutes are unpacked as surely hold enough.
        let query = format!(
            "SELECT host, name, event.* FROM gwhealth._events e JOIN gwhealth._hosts h ON h.id = host,
               unnest(e.at_us, e.seq, e.series::bigint[], e.worker, e.diagnostic, e.duration_ms, e.first_token_ms)
                 AS event (at_us, seq, series, worker, diagnostic, duration_ms, first_token_ms)
             WHERE e.gateway = $1 AND kind = $2::integer AND minute <= gwhealth._time($4) AND minute >= greatest(gwhealth._time($3 - {MINUTE}), (
                 SELECT minute FROM (
                   SELECT minute, sum(cardinality(series)) OVER (ORDER BY minute DESC, id DESC) AS events FROM gwhealth._events
                   WHERE gateway = $1 AND kind = $2::integer AND minute < gwhealth._time($4 - {MINUTE}) ORDER BY minute DESC, id DESC) newest
                 WHERE events >= $6 LIMIT 1))
               AND event.at_us >= $3 AND (event.at_us, host << {HOST_SHIFT} | event.seq) < ($4, $5)
             ORDER BY event.at_us DESC, host DESC, event.seq DESC LIMIT $6"
        );
        let rows = self
            .connection
            .query(&query, &[&self.gateway.id, &(kind as i64), &since, &before.0, &before.1, &limit])?;
        let event = |row: &Row| {
            let values =
                event_values([row.get("diagnostic")?, row.get("duration_ms")?, row.get("first_token_ms")?]);
            let (at, seq, series, worker) =
                (row.get("at_us")?, row.get("seq")?, row.get("series")?, row.get("worker")?);
            of_host(SingleEvent { kind, at, seq, series, worker, values }, row)
        };
        rows.iter().map(event).collect()
    }

    /// With their hosts, the records that matter for a span and that a mirror lacks.
    /// It has those from `from` on, as of the shipment `after`.
    pub(super) fn records(&self, span: &Span, from: Micros, after: i64) -> Result<Vec<(Record, String)>> {
        let select = "SELECT r.id::text AS key, kind, jsonb_set(body, '{seen_us}', to_jsonb(at_us))::text AS body, name
                      FROM gwhealth._records r JOIN gwhealth._hosts h ON h.id = host";
        let rows = if span.start == from && after >= self.gateway.merged {
            let changed = "SELECT unnest(records) FROM gwhealth._shipments WHERE gateway = $1 AND seq > $2";
            self.connection.query(
                &format!("{select} WHERE r.id = ANY (ARRAY({changed})) ORDER BY r.id"),
                &[&self.gateway.id, &after],
            )?
        } else {
            // Other announcements matter if their workers ran in that time, and so does the last one before it,
            // or else the very first.
            let within = "at_us >= $2 AND coalesce((body ->> 'started_us')::bigint, at_us) < $5";
            let query = format!(
                "{select} WHERE r.gateway = $1 AND (version > $4 OR at_us < $3) AND ({within} OR kind = 'announcement' AND (
                   body -> 'life' IN (SELECT body -> 'id' FROM gwhealth._records WHERE gateway = $1 AND kind = 'worker' AND {within})
                   OR at_us = (SELECT coalesce(max(at_us) FILTER (WHERE at_us < $2), min(at_us)) FROM gwhealth._records
                               WHERE gateway = $1 AND kind = 'announcement')))
                 ORDER BY r.id"
            );
            self.connection.query(&query, &[&self.gateway.id, &span.start, &from, &after, &span.end])?
        };
        let record = |row: &Row| {
            Ok((
                Record { kind: row.get("kind")?, key: row.get("key")?, body: parse(row, "body")? },
                row.get("name")?,
            ))
        };
        rows.iter().map(record).collect()
    }

    pub(super) fn routes(&self, ids: Vec<i64>) -> Result<Vec<(i64, String)>> {
        let rows = self.by_ids("id, routes FROM gwhealth._routes", ids)?;
        rows.iter().map(|row| Ok((row.get("id")?, row.get("routes")?))).collect()
    }

    /// Adds the keys of these series that `keys` lacks.
    pub(super) fn complete_keys(
        &self,
        keys: &mut HashMap<i64, OwnedKey>,
        series: impl Iterator<Item = i64>,
    ) -> Result<()> {
        let lacking: std::collections::BTreeSet<_> = series.filter(|id| !keys.contains_key(id)).collect();
        for row in
            self.by_ids("id::bigint, key::text FROM gwhealth._series", lacking.into_iter().collect())?
        {
            let (kind, a, b, c, d, e, f) = parse(&row, "key")?;
            let kind = Kind::from_repr(kind).ok_or(FleetError::Malformed)?;
            keys.insert(row.get("id")?, OwnedKey::from_names(kind, [a, b, c, d, e, f, None]));
        }
        Ok(())
    }

    fn by_ids(&self, columns_from: &str, ids: Vec<i64>) -> Result<Vec<Row>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.connection.query(
            &format!("SELECT {columns_from} WHERE gateway = $1 AND id = ANY ($2)"),
            &[&self.gateway.id, &ids],
        )
    }
}

fn parse<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    serde_json::from_str(&row.get::<String>(column)?).map_err(|_| FleetError::Malformed)
}

/// Makes an event's number and its worker's name unique in the fleet, since many hosts have a `pid-1`.
fn of_host(event: SingleEvent, row: &Row) -> Result<SingleEvent> {
    let (host, name): (i64, String) = (row.get("host")?, row.get("name")?);
    let worker =
        Some(event.worker.as_ref().map_or_else(|| name.clone(), |worker| format!("{name}/{worker}")));
    Ok(SingleEvent { seq: host << HOST_SHIFT | event.seq, worker, ..event })
}
