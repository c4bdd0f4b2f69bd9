//! The answers to posts that had an `Idempotency-Key`. Each is committed together with its post's events.

use rusqlite::{Connection, OptionalExtension};
use sha2::{Digest, Sha256};

use crate::clock::{HOUR, Micros};
use crate::log::Once;
use crate::store::{Result, StoreError};

const KEEP_FOR: Micros = HOUR;
/// Receipts may take this part of the store's size limit.
const SHARE: i64 = 8;
/// A row and its index entry take this much, without the answer.
const ROW_BYTES: i64 = 90;
const PRUNE_ROWS: usize = 2000;

/// Stands for a key or a body, whose text is never stored.
pub(crate) type Fingerprint = [u8; 16];

pub(crate) fn fingerprint(bytes: &[u8]) -> Fingerprint {
    let hash = Sha256::digest(bytes);
    std::array::from_fn(|index| hash[index])
}

#[derive(Clone)]
pub(crate) struct Receipt {
    pub key: Fingerprint,
    pub body: Fingerprint,
    pub status: u16,
    pub answer: String,
}

pub(super) fn find(sql: &Connection, key: Fingerprint, now: Micros) -> Result<Option<Receipt>> {
    let mut query =
        sql.prepare_cached("SELECT body, status, answer FROM _receipts WHERE key = ? AND at_us > ?")?;
    let found = query.query_row((key, now - KEEP_FOR), |row| {
        Ok(Receipt { key, body: row.get(0)?, status: row.get(1)?, answer: row.get(2)? })
    });
    Ok(found.optional()?)
}

/// Fails if another server has committed one of the keys since [`find`] was asked.
pub(super) fn save(sql: &Connection, receipts: &[Receipt], max_bytes: i64, now: Micros) -> Result<()> {
    if receipts.is_empty() {
        return Ok(());
    }
    let mut insert = sql.prepare_cached(
        "INSERT INTO _receipts (id, key, body, at_us, status, answer)
         VALUES ((SELECT coalesce(max(id), 0) + ?1 FROM _receipts), ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT (key) DO UPDATE SET id = excluded.id, body = ?3, at_us = ?4, status = ?5, answer = ?6
         WHERE at_us <= ?7",
    )?;
    for Receipt { key, body, status, answer } in receipts {
        if insert.execute((
            ROW_BYTES + answer.len() as i64,
            key,
            body,
            now,
            status,
            answer,
            now - KEEP_FOR,
        ))? == 0
        {
            return Err(StoreError::Busy);
        }
    }
    let mut evict =
        sql.prepare_cached("DELETE FROM _receipts WHERE id <= (SELECT max(id) FROM _receipts) - ?")?;
    static LOGGED: Once = Once::new();
    if evict.execute([max_bytes / SHARE])? > 0 {
        LOGGED.defer(|| {
            tracing::warn!(
                target: "gwhealth",
                "Idempotency-Keys are forgotten in under an hour; post larger batches, or raise the store's --max-size"
            );
        });
    }
    Ok(())
}

/// Removes some that have expired, and says whether there are more.
pub(super) fn prune(sql: &Connection, now: Micros) -> Result<bool> {
    let mut oldest = sql.prepare_cached("SELECT id, at_us FROM _receipts ORDER BY id")?;
    let oldest = oldest.query_map([], |row| <(i64, Micros)>::try_from(row))?.map_while(|row| row.ok());
    // A receipt from the future was made before the clock was set back.
    let expired = oldest.take_while(|(_, at)| (now - at).abs() >= KEEP_FOR).take(PRUNE_ROWS);
    let Some((last, _)) = expired.last() else { return Ok(false) };
    Ok(sql.prepare_cached("DELETE FROM _receipts WHERE id <= ?")?.execute([last])? == PRUNE_ROWS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Connection {
        let sql = Connection::open_in_memory().unwrap();
        sql.execute_batch(include_str!("../../../migrations/004_receipts.sql")).unwrap();
        sql
    }

    fn receipt(number: u32) -> Receipt {
        Receipt {
            key: fingerprint(&number.to_le_bytes()),
            body: [0; 16],
            status: 200,
            answer: "x".repeat(10),
        }
    }

    #[test]
    fn a_key_is_taken_for_an_hour() {
        let (sql, one) = (table(), [receipt(1)]);
        let is_known = |now| find(&sql, one[0].key, now).unwrap().is_some();
        save(&sql, &one, i64::MAX, 0).unwrap();
        assert_eq!(save(&sql, &one, i64::MAX, HOUR - 1), Err(StoreError::Busy));
        assert!(!prune(&sql, HOUR - 1).unwrap() && is_known(HOUR - 1) && !is_known(HOUR));
        save(&sql, &one, i64::MAX, HOUR).unwrap();
        assert!(is_known(HOUR));
        prune(&sql, 2 * HOUR).unwrap();
        assert!(!is_known(HOUR));
    }

    #[test]
    fn past_their_share_of_the_store_the_oldest_go() {
        let (sql, receipts) = (table(), (0..50).map(receipt).collect::<Vec<_>>());
        save(&sql, &receipts, 20 * 100 * SHARE, 0).unwrap();
        let known: Vec<_> =
            (0..50).filter(|&number| find(&sql, receipt(number).key, 0).unwrap().is_some()).collect();
        assert_eq!(known, (30..50).collect::<Vec<_>>());
    }
}
