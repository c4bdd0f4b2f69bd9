//! Merges shipments into the tables of history, and prunes those. PostgreSQL asks one host a minute to do it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::link::Link;
use super::packed::{HostTallies, MinuteColumns, PackedMinute, Tallies};
use super::postgres::{Connection, Row};
use super::upload::{GatewayId, policy_values};
use super::{Fleet, FleetError, Result, events, series};
use crate::clock::{Clock, duration};
use crate::store::Policy;
use crate::text::time::minute_of;

/// Readers follow the shipments, so those stay until their minute is a quarter of a minute past.
/// One step takes a few megabytes of them. Single events weigh more, because they grow most when they are unpacked.
const OLDEST_SHIPMENTS: &str = "
    SELECT gwhealth._us(minute) AS start, * FROM gwhealth._shipments WHERE gateway = $1 AND seq <= (
      SELECT max(seq) FROM (
        SELECT seq, bool_and(seq <= $2 OR received < date_trunc('minute', now() - interval '15 seconds')) OVER so_far AS is_old,
               sum(bytes) OVER so_far - bytes AS bytes_before
        FROM (SELECT seq, received, length(counts) + length(latency) + length(times) + 4 * coalesce(length(events), 0) AS bytes
              FROM gwhealth._shipments WHERE gateway = $1 ORDER BY seq LIMIT 4000) oldest
        WINDOW so_far AS (ORDER BY seq)) sized
      WHERE is_old AND bytes_before < 4000000)
    ORDER BY seq";

/// Does a little of the work. Says whether there may be more.
pub(super) fn step(connection: &Connection, gateway: GatewayId, is_as_of_now: bool) -> Result<bool> {
    if merge(connection, gateway, 0)? {
        return Ok(true);
    }
    connection
        .query("SELECT gwhealth._prune($1, $2) AS more", &[&gateway.id, &is_as_of_now])?
        .pop()
        .map_or(Ok(false), |row| row.get("more"))
}

/// Shipments up to `at_least` are merged however new they are.
fn merge(connection: &Connection, gateway: GatewayId, at_least: i64) -> Result<bool> {
    let rows = connection.query(OLDEST_SHIPMENTS, &[&gateway.id, &at_least])?;
    let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(false) };
    let (after, through) = (first.get::<i64>("seq")? - 1, last.get::<i64>("seq")?);
    let events = event_rows(gateway, &rows)?;
    let mut parts = rows.into_iter().map(|row| PackedMinute::from_row(&row)).collect::<Result<Vec<_>>>()?;
    parts.retain(|part| !part.is_empty());
    let mut keys = HashMap::new();
    series::complete(connection, &mut keys, parts.iter().flat_map(PackedMinute::series))?;

    // What earlier merges left of these minutes belongs to no single host.
    let starts: Vec<_> = parts.iter().map(|part| part.start).collect();
    let earlier = format!(
        "SELECT {} FROM gwhealth._minutes m
         WHERE gateway = $1 AND minute = ANY (ARRAY(SELECT DISTINCT gwhealth._time(start) FROM unnest($2) AS start))",
        PackedMinute::COLUMNS
    );
    for row in connection.query(&earlier, &[&gateway.id, &starts])? {
        parts.push(PackedMinute::from_row(&row)?);
    }
    parts.sort_by_key(|part| (part.start, part.host));

    let (mut host_ids, mut merged) = (Vec::new(), MinuteColumns::default());
    for minute in parts.chunk_by(|one, other| one.start == other.start) {
        let (start, mut whole, mut hosts) = (minute[0].start, Tallies::new(), HostTallies::new());
        for parts in minute.chunk_by(|one, other| one.host == other.host) {
            let mut sum = Tallies::new();
            for part in parts {
                part.add_to(&mut sum);
                part.add_hosts_to(&mut hosts, |series| keys.get(&series));
            }
            sum.iter().for_each(|(&series, tally)| whole.entry(series).or_default().merge(tally));
            if let Some(host) = parts[0].host {
                host_ids.push(host);
                merged.push(PackedMinute::new(start, &sum));
            }
        }
        host_ids.push(0);
        merged.push(PackedMinute::new(start, &whole).with_hosts(&hosts));
    }
    let MinuteColumns { starts, counts, latency, times, sums, buckets, hosts } = &merged;
    let done = connection.query(
        "SELECT gwhealth._merge($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13::json) AS is_merged",
        &[
            &gateway.id,
            &gateway.epoch,
            &after,
            &through,
            &host_ids,
            starts,
            counts,
            latency,
            times,
            sums,
            buckets,
            hosts,
            &events,
        ],
    )?;
    done.first().map_or(Ok(false), |row| row.get("is_merged"))
}

/// The single events of some shipments as rows of `_events`, in JSON.
fn event_rows(gateway: GatewayId, shipments: &[Row]) -> Result<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for shipment in shipments {
        let host = shipment.get("host")?;
        for event in events::from_shipment(shipment)? {
            groups.entry((minute_of(event.at), host, event.kind)).or_default().push(event);
        }
    }
    let rows = groups
        .into_iter()
        .map(|((minute, host, _), events)| events::to_row(gateway.id, host, minute, &events).to_string());
    Ok(format!("[{}]", rows.collect::<Vec<_>>().join(",")))
}

pub(super) fn read_policy(row: &Row) -> Result<Policy> {
    Ok(Policy {
        details: duration(row.get("details_us")?),
        counts: duration(row.get("counts_us")?),
        max_bytes: row.get("max_bytes")?,
    })
}

/// A fleet's retention policy.
pub(crate) struct FleetRetention(std::sync::Arc<Link>);

impl FleetRetention {
    pub(crate) fn of(fleet: &Fleet, store: &Path) -> Self {
        Self(Link::shared(fleet, store, &Clock::default()))
    }

    pub(crate) fn policy(&self) -> Result<Policy> {
        let query = "SELECT * FROM gwhealth._gateways WHERE name = $1";
        self.0.with(|connection| {
            read_policy(&connection.query(query, &[&self.0.gateway()])?.pop().ok_or(FleetError::Empty)?)
        })
    }

    /// Sets the policy and prunes to it.
    pub(crate) fn enforce(&self, policy: Policy) -> Result<()> {
        self.0.with(|connection| {
            super::schema::migrate(connection)?;
            let set = "INSERT INTO gwhealth._gateways (name, details_us, counts_us, max_bytes) VALUES ($1, $2[1], $2[2], $2[3])
                       ON CONFLICT (name) DO UPDATE SET details_us = $2[1], counts_us = $2[2], max_bytes = $2[3]
                       RETURNING id, epoch, head";
            let row = connection.query(set, &[&self.0.gateway(), &policy_values(policy)])?.pop().ok_or(FleetError::Malformed)?;
            let gateway = GatewayId { id: row.get("id")?, epoch: row.get("epoch")? };
            while merge(connection, gateway, row.get("head")?)? {}
            while step(connection, gateway, true)? {}
            Ok(())
        })
    }
}
