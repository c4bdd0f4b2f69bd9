//! Judges calls that end with neither an error nor any content, from a sender whose answers show content.
//!
//! The span is the same whether the client left in mid-answer or the provider hung or broke off. But clients leave
//! now and then, and an outage ends every call that way.

use super::span::{Call, Failure};
use crate::diagnostic::ErrorCode;

/// So many unfinished calls in a row can be chance, even where clients seldom leave.
const BY_CHANCE: f32 = 5.0;
/// About this many of the latest answers tell how often clients leave.
const RECENT_ANSWERS: f32 = 8.0;

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Answered,
    /// The client probably left of its own accord, which is not recorded.
    Left,
    Failed(Failure),
}

/// A route's unfinished calls since its last answer that showed content.
#[derive(Default)]
pub(super) struct Streak {
    length: f32,
    /// How many were left among the recent answers. It is `None` before the first answer.
    usual: Option<f32>,
}

impl Streak {
    fn limit(&self) -> f32 {
        BY_CHANCE + self.usual.unwrap_or_default()
    }

    pub(super) fn end(&mut self) {
        // The limit caps what is added, so that one outage does not make the next look usual.
        let faded = self.usual.unwrap_or_default() * (1.0 - 1.0 / RECENT_ANSWERS);
        *self = Self { length: 0.0, usual: Some(faded + self.length.min(self.limit())) };
    }

    pub(super) fn add(&mut self, call: &Call) -> Ending {
        let names_model = call.served_model.is_some();
        // Some providers report nothing but their model's name.
        if names_model && self.usual.is_none() {
            return Ending::Answered;
        }
        self.length += 1.0;
        if self.length <= self.limit() {
            return Ending::Left;
        }
        Ending::Failed(call.failure_with(if names_model { ErrorCode::Truncated } else { ErrorCode::Timeout }))
    }
}
