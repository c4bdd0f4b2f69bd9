//! One read transaction. Each kind of query adds its methods in a file of its own.

use rusqlite::Connection;

use crate::store::schema::metadata::StoreMetadata;

/// The store at one instant.
pub(crate) struct View<'a> {
    pub(crate) sql: &'a Connection,
    pub metadata: StoreMetadata,
    /// Whether this is a snapshot or a copy, to which no worker writes.
    pub is_copy: bool,
}

impl<'a> View<'a> {
    /// The store as a writer sees it, which is never a copy.
    pub(in crate::store) fn live(sql: &'a Connection, metadata: StoreMetadata) -> Self {
        Self { sql, metadata, is_copy: false }
    }
}
