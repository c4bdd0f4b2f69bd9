//! Sends one piece of the outbox to PostgreSQL.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::link::Link;
use super::packed::{MinuteColumns, PackedMinute, Tallies};
use super::postgres::{Connection, Param};
use super::series::SeriesIds;
use super::{FleetError, Result, events, schema, skew};
use crate::clock::{MINUTE, Micros, micros};
use crate::config::DEFAULT_GATEWAY;
use crate::store::{Piece, Policy, Record, Shipped, SingleEvent};

/// Registering again shows retention that the host and its series are in use.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

const RECEIVE: &str = "
    SELECT gwhealth._receive($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16::jsonb, $17::jsonb) AS outcome,
           gwhealth._us(clock_timestamp()) AS now";

/// A gateway's row in PostgreSQL.
#[derive(Clone, Copy)]
pub(super) struct GatewayId {
    pub id: i64,
    pub epoch: i64,
}

/// What a store and its series are called in PostgreSQL.
struct Registration {
    store_id: String,
    fleet: String,
    gateway: GatewayId,
    host: i64,
    series: SeriesIds,
    since: Instant,
}

#[derive(Default)]
pub(super) struct Uploader {
    registration: Option<Registration>,
    /// PostgreSQL has asked this host to merge.
    pub must_merge: Option<GatewayId>,
}

impl Uploader {
    /// The fleet that the last piece went to.
    pub(super) fn fleet_name(&self) -> Option<&str> {
        self.registration.as_ref().map(|registration| &*registration.fleet)
    }

    pub(super) fn send(&mut self, link: &Link, piece: &Piece) -> Result<Shipped> {
        link.with(|connection| {
            for _ in 0..5 {
                let known = self.registration.take();
                let known = known
                    .filter(|known| piece.fleet.as_ref().is_none_or(|fleet| *fleet == known.fleet))
                    .filter(|known| known.store_id == piece.store_id && known.since.elapsed() < RENEW_AFTER);
                let mut registration =
                    known.map_or_else(|| Registration::new(link, connection, piece), Ok)?;
                registration.series.intern(connection, piece.keys.values())?;
                if let Some((shipped, must_merge)) = registration.ship(link, connection, piece)? {
                    self.must_merge = must_merge.then_some(registration.gateway).or(self.must_merge);
                    self.registration = Some(registration);
                    return Ok(shipped);
                }
            }
            Err(FleetError::CatchingUp)
        })
    }
}

pub(super) fn policy_values(policy: Policy) -> Vec<i64> {
    vec![micros(policy.details), micros(policy.counts), policy.max_bytes]
}

impl Registration {
    fn new(link: &Link, connection: &Connection, piece: &Piece) -> Result<Self> {
        schema::migrate(connection)?;
        // The first host gives a new gateway its retention policy. A store that knows of no fleet stays where it shipped last.
        let row = link.timed(|| connection.query(
            "SELECT *, gwhealth._us(clock_timestamp()) AS now FROM coalesce($1, (
               SELECT g.name FROM gwhealth._hosts h JOIN gwhealth._gateways g ON g.id = gateway WHERE store = $2 ORDER BY seen DESC LIMIT 1),
               $5) AS name, gwhealth._register(name, $2, $3, $4)",
            &[&piece.fleet, &piece.store_id, &link.host(), &policy_values(piece.policy), &DEFAULT_GATEWAY],
        ))?;
        let row = row.ok_or(FleetError::Malformed)?;
        Ok(Self {
            store_id: piece.store_id.clone(),
            fleet: row.get("name")?,
            gateway: GatewayId { id: row.get("gateway_id")?, epoch: row.get("gateway_epoch")? },
            host: row.get("host_id")?,
            series: SeriesIds::read(connection, row.get("gateway_id")?)?,
            since: Instant::now(),
        })
    }

    /// Ships a piece, and also says whether this host is to merge. Returns `None` when the registration no longer holds.
    fn ship(&self, link: &Link, connection: &Connection, piece: &Piece) -> Result<Option<(Shipped, bool)>> {
        let (offset, series) = (link.offset(), |id: i64| self.series.id(&piece.keys[&id]));
        let mut by_minute = BTreeMap::<Micros, Tallies>::new();
        for count in &piece.counts {
            for (start, part) in skew::shift(count.minute * MINUTE, &count.tally, offset) {
                by_minute.entry(start).or_default().entry(series(count.series)).or_default().merge(&part);
            }
        }
        let mut minutes = MinuteColumns::default();
        by_minute.iter().for_each(|(&start, tallies)| minutes.push(PackedMinute::new(start, tallies)));
        let event = |event: &SingleEvent| SingleEvent {
            at: (event.at + offset).max(0),
            series: series(event.series),
            ..event.clone()
        };
        let (events, workers) = events::pack(&piece.events.iter().map(event).collect::<Vec<_>>());
        let records: Value = piece.records.iter().map(|record| shifted(record, offset)).collect();
        // PostgreSQL skips the work for whatever is null.
        let (events, workers) = (!events.is_empty()).then_some((events, workers)).unzip();
        let records = (!piece.records.is_empty()).then(|| records.to_string());
        let routes = (!piece.routes.is_empty()).then(|| json!(piece.routes).to_string());
        let params: &[&dyn Param] = &[
            &self.gateway.id,
            &self.gateway.epoch,
            &self.host,
            &self.store_id,
            &piece.mark.to_vec(),
            &piece.last_mark,
            &minutes.starts,
            &minutes.counts,
            &minutes.latency,
            &minutes.times,
            &minutes.sums,
            &minutes.buckets,
            &events,
            &events::WIDTH,
            &workers,
            &records,
            &routes,
        ];
        let row = link.timed(|| connection.query_often(RECEIVE, params))?.ok_or(FleetError::Malformed)?;
        Ok(match &*row.get::<String>("outcome")? {
            "merge" => Some((Shipped::Stored, true)),
            outcome => outcome.parse().ok().map(|shipped| (shipped, false)),
        })
    }
}

fn shifted(Record { kind, key, body }: &Record, offset: Micros) -> Value {
    let mut body = body.clone();
    for (_, time) in body.iter_mut().filter(|(column, _)| column.ends_with("_us")) {
        *time = time.as_i64().map(|at| at + offset).into();
    }
    json!({ "kind": kind, "key": key, "body": body })
}
