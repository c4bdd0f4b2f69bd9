//! Judges the fleet's history a stretch at a time, and saves the judge in PostgreSQL for every reader to start from.
//!
//! A host claims a stretch, works on it, and then fills in its claim. A shipment of earlier events deletes the claim
//! like any saved judge, so nothing is ever saved that lacks an event.

use std::collections::HashMap;

use super::Result;
use super::download::{CHUNK_BYTES, FleetView};
use super::link::Link;
use super::update::Update;
use super::upload::GatewayId;
use crate::clock::Micros;
use crate::store::{judge_in_memory, retry_transient};
use crate::verdict::RULES_VERSION;

/// The packed minutes of a stretch take at least this, which a reader judges in a moment.
const MIN_BYTES: i64 = 256 << 10;

/// Says whether there may be more to judge.
pub(super) fn step(link: &Link, gateway: GatewayId) -> Result<bool> {
    let query = "SELECT * FROM gwhealth._claim($1, $2, $3, $4)";
    let mut claims = link.with(|connection| {
        connection.query(query, &[&gateway.id, &RULES_VERSION, &MIN_BYTES, &CHUNK_BYTES])
    })?;
    let Some(claim) = claims.pop() else { return Ok(false) };
    let (span, claimed): (_, Micros) = (claim.get("start_us")?..claim.get("end_us")?, claim.get("claimed")?);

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
    let saved =
        link.with(|connection| connection.query(save, &[&gateway.id, &span.end, &claimed, &state, &closed]))?;
    Ok(!saved.is_empty())
}
