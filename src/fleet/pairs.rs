//! The format of PostgreSQL's packed columns. `gwhealth._pairs` reads the same format for the views.
//!
//! A column is a row of (key, value) pairs with rising keys. Most pairs take one byte.
//! Each number is LEB128, which is how postcard writes a `u64`.

#[derive(Default)]
pub(super) struct Pairs {
    pub bytes: Vec<u8>,
    last_key: i64,
}

impl Pairs {
    pub(super) fn push(&mut self, key: i64, value: i64) {
        let step = key - std::mem::replace(&mut self.last_key, key);
        self.number(step << 1 | i64::from(value != 1));
        if value != 1 {
            self.number(value);
        }
    }

    fn number(&mut self, number: i64) {
        let bytes = postcard::to_extend(&(number as u64), std::mem::take(&mut self.bytes));
        self.bytes = bytes.unwrap_or_default();
    }
}

/// The pairs of a column.
#[derive(Clone, Copy)]
pub(super) struct Unpacked<'a> {
    bytes: &'a [u8],
    last_key: i64,
}

impl<'a> Unpacked<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, last_key: 0 }
    }

    pub(super) fn next_if(&mut self, wants: impl Fn(i64) -> bool) -> Option<(i64, i64)> {
        let mut rest = *self;
        let head = rest.number()?;
        rest.last_key = rest.last_key.wrapping_add(head >> 1);
        let value = if head & 1 == 0 { 1 } else { rest.number()? };
        wants(rest.last_key).then(|| {
            *self = rest;
            (rest.last_key, value)
        })
    }

    fn number(&mut self) -> Option<i64> {
        let (number, rest) = match self.bytes {
            [small @ 0..128, rest @ ..] => (u64::from(*small), rest),
            bytes => postcard::take_from_bytes(bytes).ok()?,
        };
        self.bytes = rest;
        Some(number as i64)
    }
}

impl Iterator for Unpacked<'_> {
    type Item = (i64, i64);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_if(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_those_that_postgres_reads() {
        let (pairs, mut packed) = ([(1, 1), (3, 300), (67, -1)], Pairs::default());
        pairs.into_iter().for_each(|(key, value)| packed.push(key, value));
        assert_eq!(packed.bytes, [&[2, 5, 0xAC, 2, 0x81, 1][..], &[0xFF; 9], &[1]].concat());
        assert_eq!(Unpacked::new(&packed.bytes).collect::<Vec<_>>(), pairs);
    }
}
