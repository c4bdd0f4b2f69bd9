//! Times as people type and read them.

use std::str::FromStr;

use chrono::{DateTime, FixedOffset, Local, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeZone};
use serde::{Serialize, Serializer};

use crate::clock::Span;
use crate::clock::{DAY, MINUTE, Micros, SECOND, micros, utc};

/// Times are kept between 1970 and the year 10000, so that no sum of them overflows.
const END_OF_TIME: Micros = 253_402_300_800 * SECOND;

/// A time as it was typed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum When {
    Ago(Micros),
    At(Micros),
    /// A date alone: the start of that day, and of the next.
    Day(Micros, Micros),
    /// The last time that a clock on the wall showed this.
    Clock(NaiveTime),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum BadTime {
    #[error(
        "write a time as 90m, \"2h ago\", 05:03, 2026-04-22, \"2026-04-22 05:03\" or 2026-04-22T05:03:00Z"
    )]
    Unreadable,
    #[error("the clocks skipped that time in this zone; add an offset, as in 2026-03-29T02:30:00+01:00")]
    Skipped,
    #[error("the period ends before it starts: `since` must be earlier than `until`")]
    Backwards,
}

impl FromStr for When {
    type Err = BadTime;

    fn from_str(text: &str) -> Result<Self, BadTime> {
        let text = text.trim();
        if text == "now" {
            return Ok(Self::Ago(0));
        }
        if let Ok(age) = humantime::parse_duration(text.strip_suffix("ago").unwrap_or(text).trim_end()) {
            return Ok(Self::Ago(micros(age)));
        }
        // A shorter number is more likely a date with no dashes, or an age with no unit.
        if let Ok(seconds @ 1e9..1e10) = text.parse::<f64>() {
            return Ok(Self::At((seconds * SECOND as f64).round() as Micros));
        }
        if let Ok(clock) = text.parse() {
            return Ok(Self::Clock(clock));
        }
        // What the listings print can be pasted back.
        let text = text.replace("UTC+", "+").replace("UTC-", "-").replace("UTC", "Z").replace('T', " ");
        let exact = text.parse().or_else(|_| DateTime::parse_from_str(&text, "%F %R %#z"));
        if let Ok(exact) = exact {
            return Ok(Self::At(exact.timestamp_micros()));
        }
        if let Ok(date) = text.parse::<NaiveDate>() {
            // In some zones, summer time begins at midnight.
            let start = |date: NaiveDate| (0..24).find_map(|hour| earliest(date.and_hms_opt(hour, 0, 0)?));
            let day = start(date).zip(date.succ_opt().and_then(start));
            return day.map(|(start, end)| Self::Day(start, end)).ok_or(BadTime::Skipped);
        }
        let local = NaiveDateTime::parse_from_str(&text, "%F %T%.f")
            .or_else(|_| NaiveDateTime::parse_from_str(&text, "%F %R"));
        earliest(local.map_err(|_| BadTime::Unreadable)?).map(Self::At).ok_or(BadTime::Skipped)
    }
}

/// The first time that the local clock shows this.
fn earliest(local: NaiveDateTime) -> Option<Micros> {
    let readings = Local.from_local_datetime(&local);
    Some(readings.earliest().into_iter().chain(readings.latest()).min()?.timestamp_micros())
}

impl When {
    fn resolve(self, now: Micros) -> Micros {
        let at = match self {
            Self::Ago(age) => now.saturating_sub(age),
            Self::At(at) | Self::Day(at, _) => at,
            Self::Clock(clock) => {
                let ahead = Zone::at(now).local(now).time() - clock;
                now - ahead.num_microseconds().unwrap_or(0).rem_euclid(DAY)
            }
        };
        at.clamp(0, END_OF_TIME)
    }
}

/// The ends of a period, as far as they were given.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Asked {
    pub since: Option<Micros>,
    pub until: Option<Micros>,
}

impl Asked {
    pub(crate) fn new(since: Option<When>, until: Option<When>, now: Micros) -> Result<Self, BadTime> {
        let end = match (since, until) {
            // From a day to the same day is that whole day.
            (Some(When::Day(_, end)), _) if since == until => Some(When::At(end)),
            // After a date or a time of day, a time of day is the next one.
            (Some(start @ (When::At(_) | When::Day(..) | When::Clock(_))), Some(When::Clock(to))) => {
                let start = start.resolve(now);
                let ahead = to - Zone::at(start).local(start).time();
                Some(When::At(start + ahead.num_microseconds().unwrap_or(0).rem_euclid(DAY)))
            }
            _ => until,
        };
        match [since, end].map(|when| when.map(|when| when.resolve(now))) {
            [Some(since), Some(until)] if since > until => Err(BadTime::Backwards),
            [since, until] => Ok(Self { since, until }),
        }
    }

    /// Reads the two fields of a query string. A form also sends those that were left empty.
    pub(crate) fn parse(since: &str, until: &str, now: Micros) -> Result<Self, BadTime> {
        let parse = |text: &str| (!text.trim().is_empty()).then(|| text.parse()).transpose();
        Self::new(parse(since)?, parse(until)?, now)
    }

    /// The span that was asked for. An end that was not given is left open.
    pub(crate) fn span(self) -> Span {
        self.since.unwrap_or(0)..self.until.unwrap_or(END_OF_TIME)
    }

    /// The span in whole minutes. By default it is `length` long and reaches up to `end`.
    pub(crate) fn minutes(self, length: Micros, end: Micros) -> Span {
        let until = self.until.unwrap_or(end + 1);
        let since = self.since.unwrap_or(until - length).max(0);
        whole_minutes(&(since..until.max(since)))
    }
}

pub(crate) fn minute_of(at: Micros) -> Micros {
    at - at.rem_euclid(MINUTE)
}

pub(crate) fn whole_minutes(span: &Span) -> Span {
    minute_of(span.start)..minute_of(span.end + MINUTE - 1)
}

/// The local zone's offset at one time. A report keeps to one, so that its times can be compared.
#[derive(Clone, Copy)]
pub(crate) struct Zone(FixedOffset);

impl Zone {
    pub(crate) fn at(at: Micros) -> Self {
        Self(*utc(at).with_timezone(&Local).offset())
    }

    pub(crate) fn local(self, at: Micros) -> DateTime<FixedOffset> {
        utc(at).with_timezone(&self.0)
    }

    pub(crate) fn offset(self) -> Micros {
        Micros::from(self.0.local_minus_utc()) * SECOND
    }

    pub(crate) fn format(self, at: Micros, pattern: &str) -> String {
        self.local(at).format(pattern).to_string()
    }

    pub(crate) fn minute(self, at: Micros) -> String {
        self.format(at, "%F %R")
    }

    /// Prints a time to the second, with its zone. Listings do so for every row, so this parses no pattern.
    pub(crate) fn second(self, at: Micros) -> String {
        format!("{} {self}", self.local(at - at.rem_euclid(SECOND)).naive_local())
    }

    /// Puts the times of a warning's message, such as `05:03 UTC`, into this zone.
    pub(crate) fn retell(self, message: &str) -> String {
        let retold = |piece: &str| {
            let text = piece.strip_suffix(" UTC")?;
            let end = |length: usize| text.split_at_checked(text.len().checked_sub(length)?);
            let dated = end("2026-04-22 05:03".len()).and_then(|(before, time)| {
                let time = NaiveDateTime::parse_from_str(time, "%F %R").ok()?;
                Some(format!("{before}{} {self}", (time + self.0).format("%F %R")))
            });
            dated.or_else(|| {
                let (before, time) = end("05:03".len())?;
                let time = NaiveTime::parse_from_str(time, "%R").ok()?;
                Some(format!("{before}{} {self}", (time + self.0).format("%R")))
            })
        };
        message.split_inclusive(" UTC").map(|piece| retold(piece).unwrap_or_else(|| piece.into())).collect()
    }

    /// Leaves out the date when it is that of `beside`.
    pub(crate) fn beside(self, at: Micros, beside: Micros, clock: &str) -> String {
        let is_same_day = self.local(at).date_naive() == self.local(beside).date_naive();
        if is_same_day { self.format(at, clock) } else { self.format(at, &format!("%F {clock}")) }
    }
}

impl std::fmt::Display for Zone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.offset() == 0 { formatter.write_str("UTC") } else { write!(formatter, "UTC{}", self.0) }
    }
}

pub(crate) fn rfc3339(at: Micros) -> String {
    utc(at).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Writes a time, or an optional one, as RFC 3339.
pub(crate) fn serialize<S: Serializer>(
    at: &(impl Into<Option<Micros>> + Copy),
    to: S,
) -> Result<S::Ok, S::Error> {
    (*at).into().map(rfc3339).serialize(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_with_an_offset_and_ages_are_read() {
        let at = Ok(When::At(1_776_834_180 * SECOND));
        for text in [
            "2026-04-22T05:03:00Z",
            "2026-04-22T05:03Z",
            "1776834180",
            "2026-04-22T07:03:00.000+02:00",
            "2026-04-22 05:03 UTC",
            "2026-04-22T05:03:00 UTC",
            "2026-04-22 05:03:00.000 UTC",
            "2026-04-22 07:03:00 UTC+02:00",
            " 2026-04-22 07:03 +02:00 ",
        ] {
            assert_eq!(text.parse(), at, "{text}");
        }
        for text in ["90m", "1h30m", "90 minutes ago", "1h 30m ago"] {
            assert_eq!(text.parse(), Ok(When::Ago(90 * MINUTE)), "{text}");
        }
        for text in ["", "ago", "90", "20260422", "2026-02-30", "25:00", "soon"] {
            assert_eq!(text.parse::<When>(), Err(BadTime::Unreadable), "{text}");
        }
    }

    #[test]
    fn the_same_date_twice_is_that_day_and_two_clock_times_stay_together() {
        let now = 1_776_834_180 * SECOND;
        let length = |since: &str, until: &str| {
            let asked = Asked::new(since.parse().ok(), until.parse().ok(), now);
            asked.map(|asked| asked.span().end - asked.span().start)
        };
        let clock = |at| Zone::at(now).format(at, "%R");
        assert_eq!(
            [length("2026-04-20", "2026-04-20"), length("2026-04-20", "2026-04-21")],
            [Ok(DAY), Ok(DAY)]
        );
        assert_eq!(length(&clock(now - MINUTE), &clock(now + MINUTE)), Ok(2 * MINUTE));
        assert_eq!(length("2026-04-21", "2026-04-20"), Err(BadTime::Backwards));
        assert_eq!(length("2026-04-19 07:49", "07:55"), Ok(6 * MINUTE));
        assert_eq!(length("2026-04-19 23:50", "00:10"), Ok(20 * MINUTE));
    }

    #[test]
    fn a_message_is_retold_in_another_zone() {
        let zone = Zone(FixedOffset::east_opt(2 * 3600).unwrap());
        assert_eq!(
            zone.retell("模型 UTC since 2026-04-21 23:03 UTC, last at 05:03 UTC."),
            "模型 UTC since 2026-04-22 01:03 UTC+02:00, last at 07:03 UTC+02:00."
        );
    }

    #[test]
    fn a_clock_time_is_the_last_one_that_has_passed() {
        let now = 1_776_834_180 * SECOND;
        let back = |at| now - When::Clock(Zone::at(now).local(at).time()).resolve(now);
        assert_eq!([back(now - MINUTE), back(now), back(now + MINUTE)], [MINUTE, 0, DAY - MINUTE]);
    }
}
