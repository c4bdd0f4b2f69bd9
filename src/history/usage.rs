//! The tokens and the cost of answered calls, and the models that really served them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::counts::{Sum, Tally};
use crate::event::PER_USD;

#[derive(Clone, Default, Serialize)]
#[serde(into = "Json")]
pub(crate) struct Usage {
    /// All the answered calls, whatever they reported.
    pub calls: i64,
    pub input_tokens: Sum,
    pub cached_tokens: Sum,
    pub output_tokens: Sum,
    /// In billionths of a dollar.
    pub cost: Sum,
    cacheable_tokens: i64,
    timed_tokens: i64,
    timed_ms: i64,
    /// Calls by the model that the provider's reply named.
    pub served: BTreeMap<String, i64>,
}

impl Usage {
    pub(super) fn add(&mut self, tally: &Tally) {
        self.merge(&Self {
            calls: tally.n,
            input_tokens: tally.input_tokens,
            cached_tokens: tally.cached_tokens,
            output_tokens: tally.output_tokens,
            cost: tally.cost,
            cacheable_tokens: tally.cacheable_tokens.total,
            timed_tokens: tally.timed_tokens.total,
            timed_ms: tally.timed_ms.total,
            served: BTreeMap::new(),
        });
    }

    /// Adds all but the served models.
    pub(super) fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.input_tokens.merge(other.input_tokens);
        self.cached_tokens.merge(other.cached_tokens);
        self.output_tokens.merge(other.output_tokens);
        self.cost.merge(other.cost);
        self.cacheable_tokens += other.cacheable_tokens;
        self.timed_tokens += other.timed_tokens;
        self.timed_ms += other.timed_ms;
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.sums().iter().any(|(_, sum)| sum.n > 0) || !self.served.is_empty()
    }

    /// `None` if no call reported it.
    pub(crate) fn amount(&self, sum: Sum) -> Option<Amount> {
        (sum.n > 0).then_some(Amount { total: sum.total, is_partial: sum.n < self.calls })
    }

    /// The share of the input tokens that were cached, from 0 to 1.
    pub(crate) fn cache_share(&self) -> Option<f64> {
        let share = self.cached_tokens.total as f64 / self.cacheable_tokens as f64;
        (self.cacheable_tokens > 0).then_some(share.min(1.0))
    }

    /// Over the whole of the calls, the wait for the first token included.
    pub(crate) fn tokens_per_second(&self) -> Option<f64> {
        (self.timed_ms > 0)
            .then(|| (10_000.0 * self.timed_tokens as f64 / self.timed_ms as f64).round() / 10.0)
    }

    /// The keys of the sums that only some of the calls reported.
    pub(crate) fn partial_sums(&self) -> Vec<&'static str> {
        let is_partial = |sum| self.amount(sum).is_some_and(|amount| amount.is_partial);
        self.sums().into_iter().filter(|&(_, sum)| is_partial(sum)).map(|(key, _)| key).collect()
    }

    fn sums(&self) -> [(&'static str, Sum); 4] {
        [
            ("inputTokens", self.input_tokens),
            ("cachedTokens", self.cached_tokens),
            ("outputTokens", self.output_tokens),
            ("costUsd", self.cost),
        ]
    }
}

/// A sum that at least one call reported.
#[derive(Clone, Copy)]
pub(crate) struct Amount {
    pub total: i64,
    pub is_partial: bool,
}

impl Amount {
    pub(crate) fn spelled(self, spell: fn(i64) -> String) -> String {
        format!("{}{}", if self.is_partial { "≥" } else { "" }, spell(self.total))
    }
}

/// Turns billionths of a dollar into dollars.
pub(crate) fn usd(cost: i64) -> f64 {
    cost as f64 / PER_USD
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json {
    input_tokens: Option<i64>,
    cached_tokens: Option<i64>,
    output_tokens: Option<i64>,
    cost_usd: Option<f64>,
    partial_sums: Vec<&'static str>,
    cache_share: Option<f64>,
    output_tokens_per_second: Option<f64>,
    served_models: BTreeMap<String, i64>,
}

impl From<Usage> for Json {
    fn from(usage: Usage) -> Self {
        let [input_tokens, cached_tokens, output_tokens, cost] =
            usage.sums().map(|(_, sum)| usage.amount(sum).map(|amount| amount.total));
        Self {
            input_tokens,
            cached_tokens,
            output_tokens,
            cost_usd: cost.map(usd),
            partial_sums: usage.partial_sums(),
            cache_share: usage.cache_share(),
            output_tokens_per_second: usage.tokens_per_second(),
            served_models: usage.served,
        }
    }
}
