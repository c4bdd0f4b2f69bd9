//! One pass's counts for each source and bar, from which the charts and the strips are summed.

use std::collections::BTreeMap;

use crate::history::scan::Source;

pub(super) struct Grid {
    bars: usize,
    /// The place of a source is its [`Source::index`]. One source's count in one bar is far below four billion.
    counts: Vec<Box<[u32]>>,
}

/// One name's counts through the period.
pub(crate) struct Curve {
    pub name: String,
    pub total: i64,
    pub bars: Vec<i64>,
}

impl Grid {
    pub(super) fn new(bars: usize) -> Self {
        Self { bars, counts: Vec::new() }
    }

    pub(super) fn add(&mut self, source: &Source<'_>, bar: usize, n: i64) {
        if source.index == self.counts.len() {
            self.counts.push(vec![0; self.bars].into());
        }
        let count = &mut self.counts[source.index][bar];
        *count = count.saturating_add(n.try_into().unwrap_or(u32::MAX));
    }

    /// These sources, each with its count in one bar.
    pub(super) fn column(&self, sources: &[usize], bar: usize) -> impl Iterator<Item = (usize, i64)> {
        sources.iter().map(move |&index| (index, self.counts[index][bar].into()))
    }

    /// Sums up the sources of each name. The largest comes first.
    pub(super) fn curves<'a>(&self, sources: impl Iterator<Item = (&'a str, usize)>) -> Vec<Curve> {
        let mut sums = BTreeMap::<_, Vec<i64>>::new();
        for (name, index) in sources {
            let bars = sums.entry(name).or_insert_with(|| vec![0; self.bars]);
            bars.iter_mut().zip(&self.counts[index]).for_each(|(sum, &n)| *sum += i64::from(n));
        }
        let curve =
            |(name, bars): (&str, Vec<i64>)| Curve { name: name.into(), total: bars.iter().sum(), bars };
        let mut curves: Vec<_> = sums.into_iter().map(curve).collect();
        curves.sort_by_key(|curve| -curve.total);
        curves
    }
}
