//! How a rule is written, and how it is matched against a sentence's terms.

use super::terms::{STOP, SUBJECTS, Terms};
use crate::Reason;
use crate::cause::Cause;

/// Rules in order of precedence, indexed so that a message is tried against only a few.
pub(super) struct Rules {
    rules: &'static [Rule],
    /// For each term, one bit for each rule that has it in its first part, and the same for the last part.
    by_term: [(u128, u128); Terms::BITS as usize],
    /// For each reason, one bit for each rule that holds under it.
    by_reason: [u128; u16::BITS as usize],
}

impl Rules {
    pub fn new(rules: &'static [Rule]) -> Self {
        let mut by_term = [(0, 0); Terms::BITS as usize];
        let mut by_reason = [0; u16::BITS as usize];
        for (index, Rule { pattern, .. }) in rules.iter().enumerate() {
            bits(pattern.reasons.into()).for_each(|reason| by_reason[reason] |= 1 << index);
            bits(pattern.parts[0]).for_each(|term| by_term[term].0 |= 1 << index);
            bits(pattern.parts[2]).for_each(|term| by_term[term].1 |= 1 << index);
        }
        Self { rules, by_term, by_reason }
    }

    /// The cause of the first rule that one sentence of `message` matches, under the `reason` of its status.
    pub fn cause(&self, message: &[Terms], reason: Reason) -> Option<Cause> {
        let all = union(message);
        let indexed = bits(all).map(|term| self.by_term[term]);
        let (first, last) = indexed.fold((0, 0), |all, rules| (all.0 | rules.0, all.1 | rules.1));
        // Most messages are one sentence, which then needs no splitting for each rule.
        let opening = message.strip_suffix(&[STOP]).unwrap_or(message);
        let is_one_sentence = !opening.contains(&STOP);
        let holds = |Rule { pattern, .. }: &&Rule| {
            pattern.with & all != 0
                && pattern.parts[1] & all != 0
                && pattern.unless_anywhere & all == 0
                && if is_one_sentence {
                    pattern.matches(opening, all)
                } else {
                    message
                        .split(|terms| *terms == STOP)
                        .any(|sentence| pattern.matches(sentence, union(sentence)))
                }
        };
        let candidates = first & last & self.by_reason[reason as usize];
        bits(candidates).map(|index| &self.rules[index]).find(holds).map(|rule| rule.cause)
    }
}

fn union(words: &[Terms]) -> Terms {
    words.iter().fold(0, |all, terms| all | terms)
}

/// The positions of the bits that are set, lowest first.
fn bits(mut set: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

/// A pattern and the cause that it shows.
pub(super) struct Rule {
    pattern: Pattern,
    cause: Cause,
}

#[derive(Clone, Copy)]
pub(super) struct Pattern {
    /// A pattern has three parts at most. One with fewer repeats its last part.
    parts: [Terms; 3],
    length: usize,
    /// How many words may lie between two parts.
    gap: usize,
    in_any_order: bool,
    /// What may not lie between two parts.
    barrier: Terms,
    with: Terms,
    unless: Terms,
    unless_anywhere: Terms,
    /// One bit for each reason that the status and type may give.
    reasons: u16,
}

/// Matches any one of `terms`.
pub(super) const fn word(terms: Terms) -> Pattern {
    sequence(&[terms], 0)
}

/// Matches the `parts` in this order, at most `gap` words apart.
pub(super) const fn sequence(parts: &[Terms], gap: usize) -> Pattern {
    let length = parts.len();
    assert!(length <= 3);
    Pattern {
        parts: [parts[0], parts[length / 2], parts[length - 1]],
        length,
        gap,
        in_any_order: false,
        barrier: 0,
        with: Terms::MAX,
        unless: 0,
        unless_anywhere: 0,
        reasons: u16::MAX,
    }
}

/// Matches both in either order, at most `gap` words apart.
pub(super) const fn near(one: Terms, other: Terms, gap: usize) -> Pattern {
    Pattern { in_any_order: true, ..sequence(&[one, other], gap) }
}

/// Like [`near`], with no other subject between them: the predicate is said of this subject.
pub(super) const fn about(subject: Terms, predicate: Terms, gap: usize) -> Pattern {
    Pattern { barrier: SUBJECTS & !subject, ..near(subject, predicate, gap) }
}

impl Pattern {
    /// The subject must come first.
    pub const fn in_order(self) -> Self {
        Self { in_any_order: false, ..self }
    }

    /// The sentence must also have one of `terms`.
    pub const fn with(self, terms: Terms) -> Self {
        Self { with: terms, ..self }
    }

    /// The sentence must have none of `terms`.
    pub const fn unless(self, terms: Terms) -> Self {
        Self { unless: terms, ..self }
    }

    /// The whole message must have none of `terms`.
    pub const fn unless_anywhere(self, terms: Terms) -> Self {
        Self { unless_anywhere: terms, ..self }
    }

    /// The status and type must give this reason.
    pub const fn only(self, reason: Reason) -> Self {
        Self { reasons: 1 << reason as u8, ..self }
    }

    /// Allows another reason besides that of [`Self::only`].
    pub const fn or(self, reason: Reason) -> Self {
        Self { reasons: self.reasons | 1 << reason as u8, ..self }
    }

    /// The status and type must not give this reason.
    pub const fn except(self, reason: Reason) -> Self {
        Self { reasons: self.reasons & !(1 << reason as u8), ..self }
    }

    pub const fn means(self, cause: Cause) -> Rule {
        Rule { pattern: self, cause }
    }

    /// `all` is the union of the sentence's terms.
    fn matches(&self, sentence: &[Terms], all: Terms) -> bool {
        if all & self.with == 0 || all & self.unless != 0 {
            return false;
        }
        let starts = |parts: &[Terms]| {
            (0..sentence.len())
                .any(|at| sentence[at] & parts[0] != 0 && self.continues(&parts[1..], &sentence[at + 1..]))
        };
        starts(&self.parts[..self.length]) || self.in_any_order && starts(&[self.parts[1], self.parts[0]])
    }

    fn continues(&self, parts: &[Terms], words: &[Terms]) -> bool {
        let [next, later @ ..] = parts else { return true };
        for (at, terms) in words.iter().enumerate().take(self.gap + 1) {
            if terms & next != 0 && self.continues(later, &words[at + 1..]) {
                return true;
            }
            if terms & self.barrier != 0 {
                break;
            }
        }
        false
    }
}
