//! How an announced [`Routing`] is stored: its default chain in columns, and its routes once, under their hash.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::{Connection, Row};
use sha2::{Digest, Sha256};

use crate::event::{ModelChain, Routes, Routing};
use crate::store::Result;

/// Both `_lives` and `_announcements` have these columns.
pub(crate) const ROUTING_COLUMNS: &str = "model_id, provider, fallbacks, routes";
/// The values for [`ROUTING_COLUMNS`].
pub(crate) struct StoredRouting<'a> {
    pub model_id: Option<&'a str>,
    pub provider: Option<&'a str>,
    pub fallbacks: String,
    pub routes: Option<i64>,
}
const MAX_PARSED: usize = 32;

thread_local! {
    /// Probes and heartbeats read the same large routes again and again. A hash means the same in every store.
    static PARSED: RefCell<HashMap<i64, Arc<Routes>>> = RefCell::default();
}

/// Reads the routing from a row that starts with [`ROUTING_COLUMNS`].
pub(crate) fn read(sql: &Connection, row: &Row<'_>) -> rusqlite::Result<Arc<Routing>> {
    let provider = row.get(1)?;
    let listed: Option<Vec<String>> = serde_json::from_str(row.get_ref(2)?.as_str()?).unwrap_or_default();
    let (fallbacks_unknown, fallbacks) = (listed.is_none(), listed.unwrap_or_default());
    let chain = row.get::<_, Option<String>>(0)?.map(|model_id| ModelChain {
        model_id,
        provider,
        fallbacks,
        fallbacks_unknown,
    });
    let routes = row.get::<_, Option<i64>>(3)?.map(|id| routes(sql, id)).transpose()?;
    Ok(Arc::new(Routing { chain, routes: routes.unwrap_or_default() }))
}

fn routes(sql: &Connection, id: i64) -> rusqlite::Result<Arc<Routes>> {
    PARSED.with_borrow_mut(|parsed| {
        if let Some(routes) = parsed.get(&id) {
            return Ok(routes.clone());
        }
        if parsed.len() >= MAX_PARSED {
            parsed.clear();
        }
        let mut query = sql.prepare_cached("SELECT routes FROM _routes WHERE id = ?")?;
        let json: String = query.query_one([id], |row| row.get(0))?;
        Ok(parsed.entry(id).or_insert(Arc::new(serde_json::from_str(&json).unwrap_or_default())).clone())
    })
}

/// Stores the routes, and returns the values for [`ROUTING_COLUMNS`].
pub(crate) fn save<'a>(sql: &Connection, routing: &'a Routing) -> Result<StoredRouting<'a>> {
    let mut id = None;
    if !routing.routes.is_empty() {
        let json = serde_json::to_string(&*routing.routes).unwrap_or_default();
        id = Sha256::digest(&json).first_chunk().copied().map(i64::from_be_bytes);
        sql.prepare_cached("INSERT OR IGNORE INTO _routes (id, routes) VALUES (?, ?)")?
            .execute((id, json))?;
    }
    let chain = routing.chain();
    // A JSON null stands for fallbacks that are unknown.
    let listed = chain.filter(|chain| chain.lists_fallbacks()).map(ModelChain::fallbacks);
    let fallbacks = serde_json::Value::from(listed).to_string();
    let (model_id, provider) = (chain.map(ModelChain::model_id), chain.and_then(ModelChain::provider));
    Ok(StoredRouting { model_id, provider, fallbacks, routes: id })
}
