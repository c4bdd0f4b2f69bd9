//! Counts by a small index, most of which are zero, and their stored form.

/// The code points that no character has. A count from here on is stored that much higher.
const SURROGATES: std::ops::Range<u32> = 0xD800..0xE000;
const MAX_PER_PAIR: i64 = char::MAX as i64 - 0x800;

/// The entries are sorted by index, and none is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts(Vec<(u16, i64)>);

impl Counts {
    #[inline]
    pub(crate) fn add(&mut self, index: u16, n: i64) {
        // Stored counts come in order, and so do the seconds of events.
        match self.0.last_mut() {
            _ if n == 0 => return,
            Some((last, count)) if *last == index => return *count += n,
            Some((last, _)) if *last > index => {}
            Some(_) | None => return self.0.push((index, n)),
        }
        match self.0.binary_search_by_key(&index, |entry| entry.0) {
            Ok(position) => self.0[position].1 += n,
            Err(position) => self.0.insert(position, (index, n)),
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        if self.is_empty() {
            return self.0.extend_from_slice(&other.0);
        }
        // Both are sorted, so one pass finds every place.
        let mut position = 0;
        for (index, n) in other.iter() {
            position += self.0[position..].iter().take_while(|entry| entry.0 < index).count();
            match self.0.get_mut(position) {
                Some((found, count)) if *found == index => *count += n,
                _ => self.0.insert(position, (index, n)),
            }
        }
    }

    /// Subtracts `part`, which these counts must include.
    pub(crate) fn without(&self, part: &Self) -> Self {
        let rest: Self = self.iter().chain(part.iter().map(|(index, n)| (index, -n))).collect();
        rest.iter().filter(|&(_, n)| n > 0).collect()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (u16, i64)> + Clone {
        self.0.iter().copied()
    }

    pub(crate) fn total(&self) -> i64 {
        self.iter().map(|(_, n)| n).sum()
    }

    /// How many indexes have a count.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Two characters for each count: the index plus one, and the count. UTF-8 makes most pairs two bytes, and
    /// plain SQL can read them with `unicode()`. A count too large for one character takes several pairs.
    pub(crate) fn pack(&self) -> String {
        let mut text = String::with_capacity(3 * self.len());
        for (index, mut rest) in self.iter() {
            while rest > 0 {
                let n = rest.min(MAX_PER_PAIR) as u32;
                let code = if n < SURROGATES.start { n } else { n + SURROGATES.len() as u32 };
                for code in [u32::from(index) + 1, code] {
                    text.push(char::from_u32(code).unwrap_or_default());
                }
                rest -= i64::from(n);
            }
        }
        text
    }

    /// Adds what [`pack`](Self::pack) wrote.
    pub(crate) fn add_packed(&mut self, text: &str) {
        self.0.reserve((text.len() / 2).saturating_sub(self.len()));
        let mut codes = text.chars().map(u32::from);
        while let (Some(index), Some(code)) = (codes.next(), codes.next()) {
            let n = if code < SURROGATES.start { code } else { code - SURROGATES.len() as u32 };
            self.add(index.saturating_sub(1) as u16, n.into());
        }
    }
}

impl FromIterator<(u16, i64)> for Counts {
    fn from_iter<I: IntoIterator<Item = (u16, i64)>>(entries: I) -> Self {
        let mut counts = Self::default();
        entries.into_iter().for_each(|(index, n)| counts.add(index, n));
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_survive_packing_and_add_up_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let sizes =
                [1, 127, 128, 0xD7FF, 0xD800, 0xDFFF, 0xFFFD, MAX_PER_PAIR, MAX_PER_PAIR + 1, 9_000_000];
            let entries: Vec<_> =
                (0..random.usize(..40)).map(|_| (random.u16(..300), sizes[random.usize(..10)])).collect();
            let (one, other) = entries.split_at(random.usize(..=entries.len()));
            let [whole, one, other] =
                [&entries, one, other].map(|part| part.iter().copied().collect::<Counts>());
            let (mut merged, mut unpacked) = (one.clone(), other.clone());
            merged.merge(&other);
            unpacked.add_packed(&one.pack());
            assert_eq!((&merged, &unpacked), (&whole, &whole));
            assert_eq!(whole.total(), entries.iter().map(|entry| entry.1).sum::<i64>());
        }
    }
}
