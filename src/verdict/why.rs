//! Why something fails, in the word that tells most.

use serde::{Deserialize, Serialize};

use super::thresholds::MAX_VOTES;
use crate::clock::Micros;
use crate::counts::Tally;
use crate::diagnostic::{ErrorCode, Reason};
use crate::event::GatewayReason;

/// The reason of a fallback that no failure caused: its conversation stays where an earlier one put it.
pub(super) const PINNED_REASON: &str = "pinned";
/// Retrying cannot mend these.
const REFUSALS: [Reason; 3] = [Reason::Billing, Reason::Authentication, Reason::ModelAccess];
/// These reasons say less than the codes below.
const VAGUE: [Reason; 3] = [Reason::Server, Reason::Transport, Reason::Unrecognized];
const TELLING: [ErrorCode; 3] = [ErrorCode::Timeout, ErrorCode::Truncated, ErrorCode::EmptyResponse];

/// Whether a request that was lost for this reason blames no model.
pub(super) fn is_of_the_gateway(reason: &str) -> bool {
    reason.parse().is_ok_and(|reason| match reason {
        GatewayReason::Gateway | GatewayReason::Abandoned | GatewayReason::UnknownRoute => true,
        // A spent budget is that of a model's deployments, and a refused request is not lost.
        GatewayReason::Budget | GatewayReason::Refused => false,
    })
}

pub(super) fn is_refusal(reason: &str) -> bool {
    REFUSALS.iter().any(|refusal| refusal.as_str() == reason)
}

pub(super) fn is_vague(reason: &str) -> bool {
    VAGUE.iter().any(|vague| vague.as_str() == reason)
}

pub(super) fn is_telling(word: &str) -> bool {
    TELLING.iter().any(|code| code.as_str() == word)
}

/// The code that most of a series' errors have, where that tells more than their reason.
pub(super) fn telling_word<'a>(reason: &'a str, tally: &Tally) -> &'a str {
    let most = tally.error_codes.iter().find(|&(_, n)| 2 * n > tally.n).filter(|_| is_vague(reason));
    most.and_then(|(number, _)| TELLING.into_iter().find(|&code| code as u16 == number))
        .map_or(reason, |code| code.as_str())
}

/// The commonest word of the latest failures, by Boyer and Moore's vote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Why {
    pub word: String,
    votes: i64,
    pub resets_at: Option<Micros>,
}

impl Why {
    pub(super) fn add(&mut self, word: &str, n: i64, resets_at: Option<Micros>) {
        self.votes += if self.word == word { n } else { -n };
        // One refusal raises a warning, which must then name it.
        if self.word != word && (self.votes <= 0 || is_refusal(word)) {
            word.clone_into(&mut self.word);
            (self.votes, self.resets_at) = (n, None);
        }
        self.votes = self.votes.min(MAX_VOTES);
        self.resets_at = self.resets_at.max(resets_at.filter(|_| self.word == word));
    }

    /// Lets the next failure decide, since the earlier ones led to nothing.
    pub(super) fn restart(&mut self) {
        (self.votes, self.resets_at) = (0, None);
    }
}
