//! One run of a worker, from its start to its last sign.

use std::sync::Arc;

use rusqlite::{Connection, Params};
use serde::Serialize;

use super::routing::{self, ROUTING_COLUMNS, StoredRouting};
use crate::clock::{Micros, SECOND, SKEW};
use crate::event::{Routing, Tracks};
use crate::store::Result;
use crate::store::error::decodable;

/// A worker counts as lost after three missed heartbeats. The `workers` view holds the same rule.
pub(crate) const LIVE_FOR: Micros = 15 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub(crate) enum WorkerState {
    Live,
    Stopped,
    Lost,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WorkerRun {
    pub id: i64,
    pub name: Option<Arc<str>>,
    pub host: Option<Arc<str>>,
    pub pid: Option<u32>,
    pub started: Micros,
    pub seen: Micros,
    pub stopped: Option<Micros>,
    pub announced: Micros,
    pub routing: Arc<Routing>,
    pub auth_mode: Option<Arc<str>>,
    pub tracks: Tracks,
    pub shed: i64,
}

const COLUMNS: &str =
    "id, name, host, pid, started_us, seen_us, stopped_us, announced_us, auth_mode, tracks, shed";

impl WorkerRun {
    pub(crate) fn state(&self, now: Micros) -> WorkerState {
        match self.stopped {
            Some(_) => WorkerState::Stopped,
            None if (-SKEW..=LIVE_FOR).contains(&(now - self.seen)) => WorkerState::Live,
            None => WorkerState::Lost,
        }
    }

    /// The runs that `clause`, the rest of a query after its `WHERE`, picks.
    pub(crate) fn select(sql: &Connection, clause: &str, params: impl Params) -> Result<Vec<Self>> {
        let mut query =
            sql.prepare_cached(&format!("SELECT {ROUTING_COLUMNS}, {COLUMNS} FROM _lives WHERE {clause}"))?;
        let runs = query.query_map(params, |row| {
            Ok(Self {
                routing: routing::read(sql, row)?,
                id: row.get(4)?,
                name: row.get(5)?,
                host: row.get(6)?,
                pid: row.get(7)?,
                started: row.get(8)?,
                seen: row.get(9)?,
                stopped: row.get(10)?,
                announced: row.get(11)?,
                auth_mode: row.get(12)?,
                tracks: Tracks(row.get(13)?),
                shed: row.get(14)?,
            })
        })?;
        decodable(runs)
    }

    /// Saves what changes in a run that is stored, other than its routing.
    pub(crate) fn update(&self, sql: &Connection) -> Result<()> {
        sql.prepare_cached(
            "UPDATE _lives SET seen_us = ?, stopped_us = ?, tracks = ?, shed = ? WHERE id = ?",
        )?
        .execute((self.seen, self.stopped, self.tracks.0, self.shed, self.id))?;
        Ok(())
    }

    /// Saves the whole run, with its routing.
    pub(crate) fn save(&self, sql: &Connection) -> Result<()> {
        let mut save = sql.prepare_cached(&format!(
            "INSERT INTO _lives ({ROUTING_COLUMNS}, {COLUMNS})
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
             ON CONFLICT (id) DO UPDATE SET model_id = ?1, provider = ?2, fallbacks = ?3, routes = ?4, seen_us = ?10,
                                            stopped_us = ?11, announced_us = ?12, tracks = ?14, shed = ?15"
        ))?;
        let StoredRouting { model_id, provider, fallbacks, routes } = routing::save(sql, &self.routing)?;
        let Self { id, name, host, pid, started, seen, stopped, announced, auth_mode, tracks, shed, .. } =
            self;
        save.execute((
            model_id, provider, fallbacks, routes, id, name, host, pid, started, seen, stopped, announced,
            auth_mode, tracks.0, shed,
        ))?;
        Ok(())
    }

    /// Adds its routing to the announcements, if it has one.
    pub(crate) fn announce(&self, sql: &Connection, seq: i64, is_start: bool) -> Result<()> {
        if !self.routing.is_empty() {
            let StoredRouting { model_id, provider, fallbacks, routes } = routing::save(sql, &self.routing)?;
            let mut insert = sql.prepare_cached(&format!(
                "INSERT INTO _announcements ({ROUTING_COLUMNS}, at_us, seq, life, worker, is_start)
                 VALUES (?, ?, ?, ?, ?, ?, nullif(?, 0), ?, ?)"
            ))?;
            insert.execute((
                model_id,
                provider,
                fallbacks,
                routes,
                self.announced,
                seq,
                self.id,
                &self.name,
                is_start,
            ))?;
        }
        Ok(())
    }
}
