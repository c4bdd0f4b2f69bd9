//! Finds in the details which clients, and which hosts of a fleet, an incident hit.

use std::collections::BTreeMap;

use crate::clock::MINUTE;
use crate::event::OwnedKey;
use crate::store::Result;
use crate::store::read::replay::Keys;
use crate::store::read::view::View;
use crate::store::schema::tables::EventTable;
use crate::text::time::minute_of;
use crate::verdict::{Incident, IncidentKind};

impl View<'_> {
    /// Goes by the newest `limit` unanswered requests and fallbacks of the incident's time, or with -1 by all.
    pub(crate) fn add_affected(&self, incident: &mut Incident, limit: i64, keys: &mut Keys) -> Result<()> {
        let is_mirror = self.is_mirror()?;
        let has_names = is_mirror || self.sql.prepare_cached("SELECT 1 FROM _client_names")?.exists([])?;
        if !has_names || incident.counts.unanswered + incident.counts.fallbacks == 0 {
            return Ok(());
        }
        let mut hosts = BTreeMap::<String, i64>::new();
        for table in [EventTable::Unanswered, EventTable::Fallbacks] {
            let mut query = self.sql.prepare_cached(&format!(
                "SELECT series, (SELECT name FROM _client_names WHERE id = client),
                        (SELECT name FROM _worker_names WHERE id = host), count(*)
                 FROM (SELECT series, client, worker * ?4 AS host FROM {} WHERE at_us >= ?1 AND at_us < ?2
                       ORDER BY at_us DESC LIMIT ?3)
                 GROUP BY series, client, host",
                table.name()
            ))?;
            let mut rows = query.query((
                minute_of(incident.start),
                minute_of(incident.end) + MINUTE,
                limit,
                is_mirror,
            ))?;
            while let Some(row) = rows.next()? {
                if !self.key(row.get(0)?, keys)?.is_some_and(|key| is_hit(incident, key)) {
                    continue;
                }
                if let Some(client) = row.get(1)? {
                    *incident.clients.entry(client).or_default() += row.get::<_, i64>(3)?;
                }
                // A mirror names each worker as host/worker.
                if let Some(host) =
                    row.get::<_, Option<String>>(2)?.as_deref().and_then(|name| name.split('/').next())
                {
                    *hosts.entry(host.into()).or_default() += row.get::<_, i64>(3)?;
                }
            }
        }
        if incident.hosts.is_empty() {
            // A stray fallback on another host does not make that host part of it.
            let most = hosts.values().copied().max().unwrap_or(0);
            incident.hosts.extend(hosts.into_iter().filter(|&(_, n)| 10 * n >= most).map(|(host, _)| host));
        }
        Ok(())
    }
}

fn is_hit(incident: &Incident, key: &OwnedKey) -> bool {
    let is_of_it = match (&key.route, &key.requested_model_id, &incident.model_id) {
        (Some(route), ..) => incident.routes.contains(route),
        (None, Some(meant), Some(model)) => meant == model,
        (None, ..) => true,
    };
    is_of_it && key.ends_request() && (!key.is_own_fault() || incident.kind == IncidentKind::Rejected)
}
