//! Reads the running totals of series. The newest minutes are not in the stored totals yet, so they are added here.

use foldhash::HashMap;

use super::view::View;
use crate::clock::{MINUTE, Micros};
use crate::counts::Tally;
use crate::store::Result;
use crate::store::schema::counts::{Coverage, MEASURE_COLUMNS, add_measures};
use crate::store::schema::series::Series;

impl View<'_> {
    pub(crate) fn series(&self) -> Result<HashMap<i64, Series>> {
        let mut query = self.sql.prepare_cached(&format!("SELECT {} FROM _series", Series::columns()))?;
        let all = query.query_map([], |row| Series::from_row(row).map(|series| (series.id, series)))?;
        let mut all: HashMap<_, _> = all.collect::<rusqlite::Result<_>>()?;
        self.newest_minutes(|start, id, tally| {
            all.entry(id).and_modify(|series| series.add(start, tally));
        })?;
        Ok(all)
    }

    /// The series in use, with the measures of all their events. Latency has only every eighth bucket.
    pub(crate) fn totals_in_use(&self) -> Result<Vec<(Series, Tally)>> {
        let (series, measures) = (Series::columns(), &*MEASURE_COLUMNS);
        let query = format!("SELECT {series}, {measures} FROM _series WHERE in_use ORDER BY id");
        let mut query = self.sql.prepare_cached(&query)?;
        let totals = query.query_map([], |row| {
            let (series, mut measures) = (Series::from_row(row)?, Tally::default());
            add_measures(row, Series::WIDTH, &mut measures).map(|()| (series, measures))
        })?;
        let mut totals: Vec<_> = totals.collect::<rusqlite::Result<_>>()?;
        self.newest_minutes(|start, id, tally| {
            if let Ok(place) = totals.binary_search_by_key(&id, |(series, _)| series.id) {
                let (series, measures) = &mut totals[place];
                series.add(start, tally);
                measures.merge_measures(tally);
                measures.coarsen();
            }
        })?;
        Ok(totals)
    }

    fn newest_minutes(&self, visit: impl FnMut(Micros, i64, &Tally)) -> Result<()> {
        self.minutes(&(Coverage::read(self.sql)?.totaled * MINUTE..Micros::MAX), visit)
    }
}
