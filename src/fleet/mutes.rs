//! A fleet's mutes. Each host keeps a copy beside its mirror, so that they still hold while PostgreSQL is away.

use super::postgres::Connection;
use super::{FleetError, Follower, Result, schema};
use crate::store::MuteFile;

impl Follower {
    /// Reads the mutes, and brings this host's copy up to date.
    pub(crate) fn pull_mutes(&self) -> Result<Vec<u8>> {
        self.link.read(|connection| self.pull_mutes_on(connection)?.ok_or(FleetError::Empty))
    }

    /// `None` if no host has shipped yet.
    pub(super) fn pull_mutes_on(&self, connection: &Connection) -> Result<Option<Vec<u8>>> {
        // A reader may not migrate, and an older schema lacks the column.
        let rows = connection
            .query_often("SELECT * FROM gwhealth._gateways WHERE name = $1", &[&self.link.gateway()])?;
        let mutes = rows.first().map(|row| row.get::<Vec<u8>>("mutes").unwrap_or_default());
        self.copy_mutes(mutes.as_deref().unwrap_or_default());
        Ok(mutes)
    }

    pub(super) fn copy_mutes(&self, mutes: &[u8]) {
        // A full disk must not stop the reading of the fleet, or the sending of its messages.
        let _ = MuteFile::beside(self.path()).copy(mutes);
    }

    /// Saves `new` if the fleet still has `old`, and says whether it did.
    pub(crate) fn swap_mutes(&self, old: &[u8], new: &[u8]) -> Result<bool> {
        self.link.read(|connection| {
            schema::migrate(connection)?;
            let swap =
                "UPDATE gwhealth._gateways SET mutes = $3 WHERE name = $1 AND mutes IN ($2, $3) RETURNING 1";
            let saved = connection.query(swap, &[&self.link.gateway(), &old.to_vec(), &new.to_vec()])?;
            self.pull_mutes_on(connection).map(|_| !saved.is_empty())
        })
    }
}
