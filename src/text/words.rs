//! Numbers, spans and names in sentences.

use std::borrow::{Borrow, Cow};

use thousands::Separable;

use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND, duration};

/// Lists in a sentence stop here.
const MAX_LISTED: usize = 5;
const HARMLESS: [char; 3] = ['"', '\'', '\\'];

pub(crate) fn number(n: i64) -> String {
    n.separate_with_commas()
}

/// Writes a count with its noun, as in `1 error` and `2 errors`.
pub(crate) fn counted(n: i64, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

/// Writes a percentage, which is never rounded to 0% or 100%.
pub(crate) fn percent(part: i64, whole: i64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        _ if part == 0 => "0%".into(),
        _ if part >= whole => "100%".into(),
        ..0.1 => "<0.1%".into(),
        share @ (..10.0 | 99.0..) => format!("{:.1}%", share.min(99.9)),
        share => format!("{share:.0}%"),
    }
}

/// Writes a share from 0 to 1 as [`percent`] does.
pub(crate) fn share(share: f64) -> String {
    percent((share * 1e9) as i64, 1_000_000_000)
}

/// An amount in billionths of a dollar, as in `$1,204.50` and `$0.0042`.
pub(crate) fn dollars(billionths: i64) -> String {
    match billionths {
        1..50_000 => "<$0.0001".into(),
        50_000..10_000_000 => format!("${:.4}", billionths as f64 / 1e9),
        _ => format!("${}", format!("{:.2}", billionths as f64 / 1e9).separate_with_commas()),
    }
}

/// A call's time, as in `640ms` and `5.2s`.
pub(crate) fn latency(ms: f64) -> String {
    match ms {
        ..999.5 => format!("{ms:.0}ms"),
        ..9950.0 => format!("{:.1}s", ms / 1000.0),
        _ => format!("{:.0}s", ms / 1000.0),
    }
}

/// Writes a length of time, rounded to its two largest units.
pub(crate) fn length(span: Micros) -> String {
    let unit =
        [(DAY, HOUR), (10 * MINUTE, MINUTE)].iter().find(|step| span >= step.0).map_or(SECOND, |step| step.1);
    match (span + unit / 2) / unit * unit {
        span @ ..DAY => humantime::format_duration(duration(span)).to_string(),
        span if span % DAY == 0 => format!("{}d", span / DAY),
        span => format!("{}d {}h", span / DAY, span % DAY / HOUR),
    }
}

pub(crate) fn listed(items: impl ExactSizeIterator<Item = impl Borrow<str>>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let shown = items.take(MAX_LISTED).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// Spells out the characters that would reorder or hide the text around them.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    // Quotes and backslashes are harmless, and leaving them alone makes a second pass change nothing.
    let pieces = text.split_inclusive(HARMLESS).map(|piece| {
        let (rest, end) = piece.split_at(piece.trim_end_matches(HARMLESS).len());
        format!("{}{end}", rest.escape_debug())
    });
    pieces.collect()
}

pub(crate) fn model_name(model: Option<&str>) -> Cow<'_, str> {
    visible(model.unwrap_or("an unnamed model"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_hides_nothing() {
        let shares = [0, 1, 25, 5000, 9999, 10_000].map(|part| percent(part * 2, 20_000));
        assert_eq!(shares, ["0%", "<0.1%", "0.2%", "50%", "99.9%", "100%"]);
        let costs = [0, 1, 4_200_000, 1_204_499_000_000].map(dollars);
        assert_eq!(costs, ["$0.00", "<$0.0001", "$0.0042", "$1,204.50"]);
        let spans = [0, 95 * SECOND, 3599 * SECOND, DAY - SECOND, 50 * HOUR].map(length);
        assert_eq!(spans, ["0s", "1m 35s", "1h", "1d", "2d 2h"]);
        assert_eq!(visible("模型 \"é\" \u{202e}a"), "模型 \"é\" \\u{202e}a");
    }
}
