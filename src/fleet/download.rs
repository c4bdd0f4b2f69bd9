//! The queries that read a fleet. All those of one [`FleetView`] see the same state of it.

use std::collections::HashMap;

use super::link::Link;
use super::packed::PackedMinute;
use super::postgres::{Connection, Row};
use super::upkeep::read_policy;
use super::{FleetError, Result, events, schema, series};
use crate::clock::{DAY, MINUTE, Micros, Span};
use crate::event::{Kind, OwnedKey};
use crate::store::{Policy, SavedJudges, ShippedRecord, SingleEvent};
use crate::verdict::RULES_VERSION;

/// One read takes about this many bytes of packed minutes.
pub(super) const CHUNK_BYTES: i64 = 2 << 20;
/// This time is later than any event, and PostgreSQL can still represent it.
pub(super) const NEVER: Micros = 100_000 * DAY;
/// A host's own numbers for its events lie below this bit.
const HOST_SHIFT: u32 = 40;

/// A gateway's row. Its columns are explained in the schema.
#[derive(Clone)]
pub(super) struct GatewayRow {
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
    pub mutes: Vec<u8>,
}

/// What one host shipped.
pub(super) struct Shipment {
    pub host_name: String,
    pub minute: PackedMinute,
    pub events: Vec<SingleEvent>,
}

pub(super) struct FleetView<'a> {
    connection: &'a Connection,
    pub gateway: GatewayRow,
    /// The only host that is read, or `None` for all.
    host: Option<i64>,
}

impl GatewayRow {
    fn read(link: &Link, connection: &Connection) -> Result<Self> {
        let row = link.timed(|| connection.query_often(
            "SELECT g.*, gwhealth._us(clock_timestamp()) AS now, gwhealth._us(active) AS active_us,
                    CASE WHEN resumed >= pg_postmaster_start_time() THEN gwhealth._us(resumed) END AS resumed_us,
                    (SELECT min(fault) FROM gwhealth._notify_leases
                     WHERE gateway = g.name AND until > now() AND fault <> 0) AS notify_fault
             FROM gwhealth._gateways g WHERE name = $1",
            &[&link.gateway()],
        ))?;
        let row = row.ok_or(FleetError::Empty)?;
        let now: Micros = row.get("now")?;
        Ok(Self {
            id: row.get("id")?,
            epoch: row.get("epoch")?,
            head: row.get("head")?,
            merged: row.get("merged")?,
            late: row.get("late")?,
            policy: read_policy(&row)?,
            active: row.get::<Option<Micros>>("active_us")?.map(|active| active.min(now)),
            resumed_for: row.get::<Option<Micros>>("resumed_us")?.map(|resumed| now - resumed),
            notify_fault: row.get("notify_fault")?,
            mutes: row.optional("mutes")?.unwrap_or_default(),
        })
    }
}

impl FleetView<'_> {
    pub(super) fn read<T>(
        link: &Link,
        host: Option<&str>,
        mut read: impl FnMut(&FleetView<'_>) -> Result<T>,
    ) -> Result<T> {
        link.read(|connection| {
            Self::on(link, connection, |fleet| match host {
                Some(name) => read(&fleet.of_host(name, link.fleet_clock().now())?),
                None => read(fleet),
            })
        })
    }

    pub(super) fn on<T>(
        link: &Link,
        connection: &Connection,
        read: impl FnOnce(&FleetView<'_>) -> Result<T>,
    ) -> Result<T> {
        connection.snapshot(|| {
            read(&FleetView { connection, gateway: GatewayRow::read(link, connection)?, host: None })
        })
    }

    fn of_host(&self, name: &str, now: Micros) -> Result<FleetView<'_>> {
        let query = "SELECT id, gwhealth._us(greatest((SELECT max(minute) FROM gwhealth._host_minutes WHERE host = h.id),
                       (SELECT max(minute) FROM gwhealth._shipments WHERE host = h.id AND counts <> ''))) AS active_us
                     FROM gwhealth._hosts h WHERE gateway = $1 AND name = $2";
        let row =
            self.connection.query(query, &[&self.gateway.id, &name])?.pop().ok_or(FleetError::NoSuchHost)?;
        let active = row.get::<Option<Micros>>("active_us")?.map(|active| active.min(now));
        let gateway = GatewayRow { active, ..self.gateway.clone() };
        Ok(FleetView { connection: self.connection, gateway, host: Some(row.get("id")?) })
    }

    /// A condition for the tables that have a column `host`.
    fn is_wanted(&self) -> String {
        self.host.map_or_else(|| "true".into(), |host| format!("host = {host}"))
    }

    /// The merged minutes as `m`, with the start of a `WHERE`.
    fn merged_minutes(&self) -> String {
        let table = if self.host.is_some() { "_host_minutes" } else { "_minutes" };
        format!("gwhealth.{table} m WHERE gateway = $1 AND {}", self.is_wanted())
    }

    /// How far back from `from` one chunk reaches, or 0 if nothing older is left.
    pub(super) fn chunk_start(&self, from: Micros) -> Result<Micros> {
        let query = format!(
            "SELECT minute FROM (
               SELECT minute, sum(length(counts) + length(latency) + coalesce(length(times), 0) + 100) OVER (ORDER BY minute DESC) AS bytes
               FROM {} AND minute < gwhealth._time($2) ORDER BY minute DESC) newest
             WHERE bytes > $3 LIMIT 1",
            self.merged_minutes()
        );
        self.time(&query, [from, CHUNK_BYTES])
    }

    /// The time of the newest saved judge that is not after `latest`, or 0. There are none for a single host.
    pub(super) fn last_judge(&self, latest: Micros) -> Result<Micros> {
        if self.host.is_some() {
            return Ok(0);
        }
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
        if self.host.is_some() {
            return Ok(SavedJudges::default());
        }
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
        let parse = |row: &Row| {
            serde_json::from_str(&row.get::<String>("incident")?).map_err(|_| FleetError::Malformed)
        };
        let incidents: Result<_> = incidents.iter().map(parse).collect();
        Ok(SavedJudges { start: span.start, judges: judges?, incidents: incidents? })
    }

    /// The merged minutes from `start` on that lie before `from`, or have changed since the shipment `after`.
    /// A single host's minute may come in several parts.
    pub(super) fn minutes(&self, start: Micros, from: Micros, after: i64) -> Result<Vec<PackedMinute>> {
        let query = format!(
            "SELECT {columns} FROM {minutes} AND minute >= gwhealth._time($2) AND minute IN (
               SELECT minute FROM {minutes} AND minute >= gwhealth._time($2) AND (minute < gwhealth._time($3) OR version > $4))",
            columns = PackedMinute::COLUMNS,
            minutes = self.merged_minutes()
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
        let select = format!(
            "SELECT {}, (SELECT name FROM gwhealth._hosts WHERE id = host) FROM gwhealth._shipments m
             WHERE gateway = $1 AND {}",
            PackedMinute::COLUMNS,
            self.is_wanted()
        );
        // Most reads only follow the newest shipments, and then touch only the end of the index.
        let rows = if start < from {
            let query = format!(
                "{select} AND (seq > $2 OR minute >= gwhealth._time($3) AND minute < gwhealth._time($4))"
            );
            self.connection.query(&query, &[&self.gateway.id, &after, &start, &from])?
        } else {
            let query = format!("{select} AND seq > $2 AND seq <= $3");
            self.connection.query_often(&query, &[&self.gateway.id, &after, &self.gateway.head])?
        };
        let shipment = |row: &Row| {
            let events =
                if row.get::<i64>("seq")? > after { events::from_shipment(row)? } else { Vec::new() };
            let events = events.into_iter().map(|event| of_host(event, row)).collect::<Result<_>>()?;
            Ok(Shipment { host_name: row.get("name")?, minute: PackedMinute::from_row(row)?, events })
        };
        rows.iter().map(shipment).collect()
    }

    /// Up to `limit` merged events from `since` on that lie before a time and number, newest first.
    pub(super) fn events(
        &self,
        kind: Kind,
        since: Micros,
        before: (Micros, i64),
        limit: i64,
    ) -> Result<Vec<SingleEvent>> {
        let columns = events::columns(schema::version(self.connection)?);
        let (arrays, names) = (format!("e.{}", columns.join(", e.")), columns.join(", "));
        let rows = format!("gateway = $1 AND kind = $2::integer AND {}", self.is_wanted());
        // Only as many minutes are unpacked as surely hold enough.
        let query = format!(
            "SELECT *, (SELECT name FROM gwhealth._hosts WHERE id = host) FROM (
               SELECT host, event.* FROM gwhealth._events e, unnest({arrays}) AS event ({names})
               WHERE {rows} AND minute <= gwhealth._time($4) AND minute >= greatest(gwhealth._time($3 - {MINUTE}), (
                   SELECT minute FROM (
                     SELECT minute, sum(cardinality(series)) OVER (ORDER BY minute DESC, id DESC) AS events FROM gwhealth._events
                     WHERE {rows} AND minute < gwhealth._time($4 - {MINUTE}) ORDER BY minute DESC, id DESC) newest
                   WHERE events >= $6 LIMIT 1))
                 AND event.at_us >= $3 AND (event.at_us, host << {HOST_SHIFT} | event.seq) < ($4, $5)
               ORDER BY event.at_us DESC, host DESC, event.seq DESC LIMIT $6) found
             ORDER BY at_us DESC, host DESC, seq DESC"
        );
        let rows = self
            .connection
            .query(&query, &[&self.gateway.id, &(kind as i64), &since, &before.0, &before.1, &limit])?;
        rows.iter().map(|row| of_host(events::from_row(kind, row)?, row)).collect()
    }

    /// The records that matter for a span and that a mirror lacks.
    /// The mirror has the records from `from` on, as of the shipment `after`.
    pub(super) fn records(&self, span: &Span, from: Micros, after: i64) -> Result<Vec<ShippedRecord>> {
        let is_wanted = self.is_wanted();
        let select = format!(
            "SELECT r.id::text AS key, kind, at_us, body::text, (body ->> 'routes')::bigint AS routes, name
             FROM gwhealth._records r JOIN gwhealth._hosts h ON h.id = host WHERE {is_wanted}"
        );
        let rows = if span.start == from && after >= self.gateway.merged {
            let changed = "SELECT unnest(records) FROM gwhealth._shipments WHERE gateway = $1 AND seq > $2 AND seq <= $3";
            self.connection.query_often(
                &format!("{select} AND r.id = ANY (ARRAY({changed})) ORDER BY r.id"),
                &[&self.gateway.id, &after, &self.gateway.head],
            )?
        } else {
            // Other announcements matter if their workers ran in that time, and so does the last one before it,
            // or else the very first.
            let within = "at_us >= $2 AND coalesce((body ->> 'started_us')::bigint, at_us) < $5";
            let query = format!(
                "{select} AND r.gateway = $1 AND (version > $4 OR at_us < $3) AND ({within} OR kind = 'announcement' AND (
                   body -> 'life' IN (SELECT body -> 'id' FROM gwhealth._records WHERE gateway = $1 AND kind = 'worker' AND {within})
                   OR at_us = (SELECT coalesce(max(at_us) FILTER (WHERE at_us < $2), min(at_us)) FROM gwhealth._records
                               WHERE gateway = $1 AND {is_wanted} AND kind = 'announcement')))
                 ORDER BY r.id"
            );
            self.connection.query(&query, &[&self.gateway.id, &span.start, &from, &after, &span.end])?
        };
        let record = |row: Row| {
            Ok(ShippedRecord {
                kind: row.get("kind")?,
                key: row.get("key")?,
                host: row.get("name")?,
                at: row.get("at_us")?,
                routes: row.get("routes")?,
                body: row.get("body")?,
            })
        };
        rows.into_iter().map(record).collect()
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
        series::complete(self.connection, keys, series)
    }

    pub(super) fn host_names(&self, ids: Vec<i64>) -> Result<HashMap<i64, String>> {
        let rows = self.by_ids("id, name FROM gwhealth._hosts", ids)?;
        rows.iter().map(|row| Ok((row.get("id")?, row.get("name")?))).collect()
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

/// Makes an event's number and its worker's name unique in the fleet, since many hosts have a `pid-1`.
fn of_host(event: SingleEvent, row: &Row) -> Result<SingleEvent> {
    let (host, name): (i64, String) = (row.get("host")?, row.get("name")?);
    let worker =
        Some(event.worker.as_ref().map_or_else(|| name.clone(), |worker| format!("{name}/{worker}")));
    Ok(SingleEvent { seq: host << HOST_SHIFT | event.seq, worker, ..event })
}
