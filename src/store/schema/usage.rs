//! A routine answer's tokens and request time as two integers. The `decisions` view reads the same bit fields.
//!
//! Nearly all of a store's rows are such answers, and four columns would make each a tenth larger. SQLite stores an
//! integer in as few bytes as it needs, so the low bits of the tokens fill the first one, and the second is usually tiny.

use crate::event::{Field, Numbers};

/// The low bits of the second integer hold how much longer the request took than its call.
const REQUEST_BITS: u32 = 30;
const REQUEST_MODULUS: i64 = (1 << REQUEST_BITS) - 1;
const HIGH_BITS: u32 = 11;

/// A number of tokens is stored plus one, so that 0 is unknown.
struct TokenBits {
    field: Field,
    low_shift: u32,
    low_bits: u32,
    high_shift: u32,
}

const TOKENS: [TokenBits; 3] = [
    TokenBits { field: Field::InputTokens, low_shift: 0, low_bits: 17, high_shift: REQUEST_BITS },
    TokenBits {
        field: Field::CachedTokens,
        low_shift: 17,
        low_bits: 17,
        high_shift: REQUEST_BITS + HIGH_BITS,
    },
    TokenBits {
        field: Field::OutputTokens,
        low_shift: 34,
        low_bits: 13,
        high_shift: REQUEST_BITS + 2 * HIGH_BITS,
    },
];

pub(super) fn holds(field: Field) -> bool {
    field == Field::RequestMs || TOKENS.iter().any(|tokens| tokens.field == field)
}

/// The column `usage_low`.
#[inline]
pub(super) fn low(numbers: &Numbers) -> i64 {
    TOKENS.iter().map(|tokens| (tokens.stored(numbers) & mask(tokens.low_bits)) << tokens.low_shift).sum()
}

/// The column `usage_high`.
#[inline]
pub(super) fn high(numbers: &Numbers) -> i64 {
    let duration = numbers.get(Field::DurationMs).unwrap_or(0);
    let request =
        numbers.get(Field::RequestMs).map_or(0, |ms| (ms - duration).rem_euclid(REQUEST_MODULUS) + 1);
    request
        + TOKENS
            .iter()
            .map(|tokens| tokens.stored(numbers) >> tokens.low_bits << tokens.high_shift)
            .sum::<i64>()
}

/// The SQL that reads one of the fields that it [`holds`].
pub(super) fn select(field: Field) -> String {
    match TOKENS.iter().find(|tokens| tokens.field == field) {
        Some(&TokenBits { low_shift, low_bits, high_shift, .. }) => {
            let (low, high) = (mask(low_bits), mask(HIGH_BITS));
            format!(
                "nullif((usage_high >> {high_shift} & {high}) << {low_bits} | (usage_low >> {low_shift} & {low}), 0) - 1"
            )
        }
        None => format!(
            "(nullif(usage_high & {REQUEST_MODULUS}, 0) - 1 + coalesce(duration_ms, 0)) % {REQUEST_MODULUS}"
        ),
    }
}

impl TokenBits {
    #[inline]
    fn stored(&self, numbers: &Numbers) -> i64 {
        numbers.get(self.field).map_or(0, |count| count + 1)
    }
}

fn mask(bits: u32) -> i64 {
    (1 << bits) - 1
}

#[cfg(test)]
mod tests {
    use rusqlite::{Connection, params_from_iter};

    use crate::event::host::Value;
    use crate::event::{Field, Kind, Numbers};
    use crate::store::schema::migrations::initialize;
    use crate::store::schema::policy::Policy;
    use crate::store::schema::tables::{EventTable, Values};

    #[test]
    fn every_number_that_is_accepted_is_read_back_by_listings_and_the_view() {
        let (sql, mut random) = (Connection::open_in_memory().unwrap(), fastrand::Rng::with_seed(48));
        initialize(&sql, Policy::default(), false, 0).unwrap();
        sql.execute("INSERT INTO _series (id, kind) VALUES (1, 0)", []).unwrap();
        let table = EventTable::Answers;
        let queries = [
            format!("SELECT {} FROM _answers WHERE at_us = ?", table.select_all()),
            "SELECT NULL, duration_ms, first_token_ms, request_ms, NULL, input_tokens, cached_tokens, output_tokens,
                    CAST(round(cost_usd * 1e9) AS INTEGER) FROM decisions WHERE at_us = ?"
                .into(),
        ];
        for at in 0..2000 {
            let fields = Field::NUMBERS.iter().filter(|field| field.is_on(Kind::Decision));
            let numbers = fields.fold(Numbers::default(), |numbers, &field| {
                numbers.with_value(field, Value::Number((random.u32(..) >> random.u32(..32)).into()))
            });
            let values = Values { diagnostic: 0, numbers };
            let row =
                [at, 0, 1, 0].map(Some).into_iter().chain(table.columns().map(|column| values.get(column)));
            sql.execute(&format!("INSERT {}", table.insert_rows(1)), params_from_iter(row)).unwrap();
            for query in &queries {
                let mut query = sql.prepare_cached(query).unwrap();
                assert_eq!(query.query_one([at], |row| Values::from_row(row, 0)).unwrap(), values);
            }
        }
    }
}
