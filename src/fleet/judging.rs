//! Judges the fleet's history a stretch at a time, and saves the judge in PostgreSQL for every reader to start from.
//!
//! A host claims a stretch, works on it, and then fills in its claim. A shipment of earlier events deletes the claim
//! like any saved judge, so nothing is ever saved that lacks an event.

use std::collections::HashMap;

use super::Result;
use super::download::{CHUNK_BYTES, FleetView};
use super::link::Link;
use super::postgres::Param;
use super::update::Update;
use super::upload::GatewayId;
use crate::clock::{Micros, Span};
use crate::store::{CLAIM_TIMEOUT, judge_in_memory, retry_transient};
use crate::verdict::RULES_VERSION;

/// A stretch weighs at least this, which a reader judges in a moment. A minute weighs its packed bytes.
const MIN_BYTES: i64 = 256 << 10;
/// A worker or an announcement costs a reader about as much as this many packed bytes.
const RECORD_BYTES: i64 = 40;

/// Finds the next stretch, once enough minutes are five minutes old, unless newer rules have taken over.
/// Large judges lie further apart, so that they take little room.
const NEXT_STRETCH: &str = "
    WITH last AS (
      SELECT coalesce(max(minute), 'epoch') AS start, max(rules) AS rules, max(length(state)) AS bytes FROM (
        SELECT * FROM gwhealth._judges WHERE gateway = $1 AND rules >= $2 AND state IS NOT NULL ORDER BY minute DESC LIMIT 1) newest),
    weights AS (
      SELECT gwhealth._us(minute) / 60000000 AS minute, gwhealth._size(m) AS bytes FROM gwhealth._minutes m
      WHERE gateway = $1 AND minute >= (SELECT start FROM last)
      UNION ALL SELECT at_us / 60000000, $3 * count(*) FROM gwhealth._records
      WHERE gateway = $1 AND at_us >= (SELECT gwhealth._us(start) FROM last) GROUP BY 1)
    SELECT gwhealth._us(start) AS start_us, (minute + 1) * 60000000 AS end_us
    FROM last, (SELECT minute, sum(bytes) OVER (ORDER BY minute) AS so_far FROM weights) unjudged
    WHERE coalesce(rules, $2) = $2 AND minute < gwhealth._us(now()) / 60000000 - 5 AND so_far >= least(greatest(4 * bytes, $4), $5)
    ORDER BY minute LIMIT 1";

/// Says whether there may be more to judge.
pub(super) fn step(link: &Link, gateway: GatewayId) -> Result<bool> {
    let query =
        |query, params: &[&dyn Param]| link.with(|connection| Ok(connection.query(query, params)?.pop()));
    let next = query(NEXT_STRETCH, &[&gateway.id, &RULES_VERSION, &RECORD_BYTES, &MIN_BYTES, &CHUNK_BYTES])?;
    let Some(next) = next else { return Ok(false) };
    let span: Span = next.get("start_us")?..next.get("end_us")?;
    let claim = "SELECT claimed FROM gwhealth._claim($1, $2, $3, $4, $5) WHERE claimed IS NOT NULL";
    let Some(claim) = query(claim, &[&gateway.id, &RULES_VERSION, &span.start, &span.end, &CLAIM_TIMEOUT])?
    else {
        return Ok(false);
    };
    let claimed: Micros = claim.get("claimed")?;

    let mut keys = HashMap::new();
    let update = link.with(|connection| {
        FleetView::on(link, connection, |fleet| {
            let update = Update::for_judging(fleet, &span)?;
            fleet.complete_keys(&mut keys, update.series()).map(|()| update)
        })
    })?;
    let (state, closed) = retry_transient(|| judge_in_memory(&span, &keys, |write| update.write(write)))?;
    let closed: Vec<_> = closed.iter().flat_map(serde_json::to_string).collect();

    let save = "UPDATE gwhealth._judges SET state = $4, incidents = $5
                WHERE (gateway, minute, claimed_us) = ($1, gwhealth._time($2), $3) RETURNING minute";
    Ok(query(save, &[&gateway.id, &span.end, &claimed, &state, &closed])?.is_some())
}
