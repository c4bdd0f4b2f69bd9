//! The format of PostgreSQL's packed columns. `gwhealth._pairs` reads the same format for the views.
//!
//! A column is a row of (key, value) pairs with rising keys. Most pairs take one byte.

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

    /// As LEB128.
    fn number(&mut self, number: i64) {
        let mut rest = number as u64;
        while rest > 127 {
            self.bytes.push(rest as u8 | 128);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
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
        let (mut number, mut shift) = (0, 0_u32);
        loop {
            let byte = *self.bytes.split_off_first()?;
            number |= i64::from(byte & 127).wrapping_shl(shift);
            if byte < 128 {
                return Some(number);
            }
            shift = shift.wrapping_add(7);
        }
    }
}

impl Iterator for Unpacked<'_> {
    type Item = (i64, i64);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_if(|_| true)
    }
}
