//! Adds to the running totals of series, which outlast all other counts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::clock::{MINUTE, Micros};
use crate::counts::Tally;
use crate::store::Result;
use crate::store::schema::counts::{MEASURE_COLUMNS, add_measures, marks, measure_values};
use crate::store::schema::series::Newest;

static FIND: LazyLock<String> =
    LazyLock::new(|| format!("SELECT newest, {} FROM _series WHERE id = ?", *MEASURE_COLUMNS));
static UPDATE: LazyLock<String> = LazyLock::new(|| {
    let (columns, marks) = (&*MEASURE_COLUMNS, marks(&MEASURE_COLUMNS));
    format!("UPDATE _series SET ({columns}) = ({marks}), newest = ?, total = total + ? WHERE id = ?")
});

/// What is to be added, by series.
#[derive(Default)]
pub(super) struct Totals(BTreeMap<i64, Addition>);

#[derive(Default)]
struct Addition {
    events: i64,
    newest: Newest,
    measures: Tally,
}

impl Totals {
    pub(super) fn add(&mut self, minute: i64, series: i64, tally: &Tally) {
        let addition = self.0.entry(series).or_default();
        addition.events += tally.n;
        addition.newest.add(tally.last.unwrap_or(minute * MINUTE));
        addition.measures.merge_measures(tally);
    }

    pub(super) fn save(self, sql: &Connection, now: Micros) -> Result<()> {
        for (series, Addition { events, mut newest, mut measures }) in self.0 {
            // What cannot be decoded starts anew, rather than stop all recording.
            if let Some(row) = sql.prepare_cached(&FIND)?.query([series])?.next()? {
                row.get::<_, Newest>(0).unwrap_or_default().up_to(now).for_each(|at| newest.add(at));
                let _ = add_measures(row, 1, &mut measures);
            }
            measures.coarsen();
            let rest: [Value; 3] = [newest.to_bytes().into(), events.into(), series.into()];
            sql.prepare_cached(&UPDATE)?.execute(params_from_iter(measure_values(&measures).chain(rest)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::access::{Write, WriteAccess};
    use super::super::counts::{CountWrite, merge};
    use super::*;
    use crate::clock::{Clock, DAY, HOUR, SECOND};

    #[test]
    fn every_count_is_in_the_totals_once_however_late_it_is_and_whatever_the_clock_does() {
        let (mut random, mut now) = (fastrand::Rng::with_seed(29), 20_000 * DAY);
        let folder = tempfile::tempdir().unwrap();
        let mut store = WriteAccess::new(folder.path().join("health.db"), Clock::fixed(now));
        let run = |store: &mut WriteAccess, statement| {
            store.write(|write| Ok(write.sql.execute_batch(statement)?))
        };
        run(&mut store, "INSERT INTO _series (id, kind) VALUES (1, 0)").unwrap();
        let mut whole = Tally::default();
        for _ in 0..2000 {
            now += random.choice([SECOND, 20 * SECOND, MINUTE, HOUR, -MINUTE, -50 * MINUTE]).unwrap();
            let at = now - random.choice([0, 0, 0, 30 * SECOND, 2 * HOUR]).unwrap();
            let mut tally = Tally::default();
            tally.add(at, Some(random.u32(..9000)), None);
            whole.merge(&tally);
            let is_upkeep_due = random.bool();
            let written = store.write(|Write { sql, .. }| {
                let mut counts = CountWrite::new(sql)?;
                counts.add(at / MINUTE, 1, &tally, false)?;
                counts.finish(now)?;
                while is_upkeep_due && merge(sql, now)? {}
                Ok(())
            });
            written.unwrap();
            let (series, measures) = store.view(|view| view.totals_in_use()).unwrap().remove(0);
            whole.coarsen();
            assert_eq!(
                (series.total, measures.buckets(), measures.sums()),
                (whole.n, whole.buckets(), whole.sums())
            );
        }
    }
}
