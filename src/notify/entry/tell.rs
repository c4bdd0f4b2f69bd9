//! Puts an entry's news into changes, and notes what the target then knows.

use super::{Entry, FLAPPING, News};
use crate::clock::{DAY, Micros};
use crate::notify::change::{Change, ChangeKind, Fault, Words};
use crate::notify::situation::{OpenFault, Situation, gravest_warning, is_critical, mark};
use crate::notify::wording;
use crate::verdict::{IncidentState, Verdict, Warning, WarningCode as Code};

impl Entry {
    /// Tells the news, or with no news a reminder.
    pub(in crate::notify) fn tell(
        &mut self,
        subject: &str,
        situation: &Situation,
        now: Micros,
    ) -> Vec<Change> {
        let (news, since) = self.pending.take().unzip();
        let since = since.unwrap_or(now);
        let changes = match (news, situation.open.get(subject), situation.closed.get(subject)) {
            (Some(News::Missed), _, Some(closed)) => {
                self.fault = Fault::new(&gravest_warning(&closed.incident), Some(&closed.incident));
                self.end(
                    subject,
                    ChangeKind::Recovered,
                    &wording::ended(&closed.incident, situation, &self.fault, now, now),
                )
            }
            (Some(News::Eased), Some(open), _)
                if open.all().all(|warning| !self.critical.contains(&mark(warning))) =>
            {
                self.tell_eased(subject, open, since, now)
            }
            (news, Some(open), _) if news != Some(News::Ended) => {
                vec![self.tell_open(subject, news, open, now)]
            }
            _ => self.tell_ended(subject, situation, since, now),
        };
        (self.told_at, self.is_muted) = (now, false);
        changes
    }

    /// Ends the critical fault, and opens a lesser one unless the events show that all is over.
    fn tell_eased(&mut self, subject: &str, open: &OpenFault, since: Micros, now: Micros) -> Vec<Change> {
        let mut lasting = open.lasting();
        if lasting.is_empty() && self.times_critical >= FLAPPING {
            // Its next relapse may be told late, so the target must not take it to be over.
            lasting.extend(&open.warnings);
        }
        let words = wording::eased(&self.fault, open, lasting.is_empty(), since, now);
        let mut changes = self.end(subject, ChangeKind::Recovered, &words);
        if let Some(gravest) = lasting.first() {
            let (words, fault) = (wording::going_on(&lasting, open, now), self.take_as_told(open, gravest));
            changes.push(Change { subject: subject.into(), kind: ChangeKind::Opened, fault, words });
        }
        changes
    }

    fn tell_open(&mut self, subject: &str, news: Option<News>, open: &OpenFault, now: Micros) -> Change {
        let (kind, warnings) = self.choose(news, open);
        // An outage that spreads to a further route has not come back.
        let is_critical = news == Some(News::Critical) && self.fault.severity < Verdict::Critical;
        self.times_critical += u32::from(is_critical);
        if kind == ChangeKind::Opened {
            self.reopen(open, now);
        }
        let is_repeated = match news {
            Some(News::Critical) => is_critical && self.times_critical >= FLAPPING,
            _ => self.is_chronic,
        };
        let mut words = wording::going_on(&warnings, open, now);
        words.details.extend(wording::remark(news, is_repeated));
        Change { subject: subject.into(), kind, fault: self.take_as_told(open, warnings[0]), words }
    }

    fn tell_ended(
        &mut self,
        subject: &str,
        situation: &Situation,
        since: Micros,
        now: Micros,
    ) -> Vec<Change> {
        let closed = situation.closed.get(subject).map(|closed| &closed.incident);
        let began = self.fault.since.timestamp_micros();
        let (has_recovered, words) = match closed.filter(|incident| incident.closed_at >= Some(began)) {
            Some(incident) => (
                incident.state == IncidentState::Recovered,
                wording::ended(incident, situation, &self.fault, self.opened_at, now),
            ),
            // A model's incident vanishes with the store, which shows no recovery.
            None if subject.starts_with("model") && situation.has(Code::StoreReset) => {
                (false, wording::lost_with_store(&self.headline))
            }
            None if self.is_of_one_host && !situation.is_blind => {
                (true, wording::not_of_fleet(&self.headline))
            }
            None => (true, wording::resolved(&self.headline, since - began)),
        };
        self.end(subject, if has_recovered { ChangeKind::Recovered } else { ChangeKind::Unobserved }, &words)
    }

    /// Chooses the kind of change for a fault that goes on, and the warnings that make it.
    fn choose<'a>(&self, news: Option<News>, open: &'a OpenFault) -> (ChangeKind, Vec<&'a Warning>) {
        let all = open.warnings.iter();
        match news {
            _ if !self.is_open() => (ChangeKind::Opened, all.collect()),
            Some(News::Critical) if self.fault.severity < Verdict::Critical => {
                (ChangeKind::Escalated, all.collect())
            }
            Some(News::Spread) if self.untold(open).next().is_some() => {
                (ChangeKind::Updated, self.untold(open).collect())
            }
            Some(News::Critical | News::Eased | News::Spread) => (ChangeKind::Updated, all.collect()),
            _ => (ChangeKind::Reminder, all.collect()),
        }
    }

    /// Starts the fault afresh. It gets another id than it had last time, unless it is the same incident.
    fn reopen(&mut self, open: &OpenFault, now: Micros) {
        if self.times_critical <= 1 {
            self.marks.clear();
        }
        self.is_chronic = open.incident.is_some() && now - self.opened_at < DAY;
        (self.was_total, self.opened_at) = (false, now);
        let mut fault = Fault::new(&open.warnings[0], open.incident.as_ref());
        if open.incident.is_none() && self.fault.incident.starts_with(&fault.incident) {
            fault.incident += &format!("-{}", self.last_message);
        }
        self.fault = fault;
    }

    /// Returns the fault as `warning` shows it, under the id that the target knows.
    fn take_as_told(&mut self, open: &OpenFault, warning: &Warning) -> Fault {
        // A muted warning that was told as critical has not ended.
        let muted = open.muted.iter().map(mark).filter(|mark| self.critical.contains(mark));
        self.critical = muted.chain(open.critical_marks()).collect();
        self.marks.extend(open.warnings.iter().map(mark).chain(open.cause_marks()));
        self.was_total |= open.is_total();
        if self.critical.is_empty() || is_critical(&open.warnings[0]) {
            self.fault = self.shown_by(open, &open.warnings[0]);
            self.headline = wording::headline(&Vec::from_iter(&open.warnings));
        }
        self.is_of_one_host = open.only_host.is_some();
        self.shown_by(open, warning)
    }

    pub(super) fn shown_by(&self, open: &OpenFault, warning: &Warning) -> Fault {
        Fault { incident: self.fault.incident.clone(), ..Fault::new(warning, open.incident.as_ref()) }
    }

    /// Ends the fault under every id that the target knows it by.
    fn end(&mut self, subject: &str, kind: ChangeKind, words: &Words) -> Vec<Change> {
        let mut ids = std::mem::take(&mut self.other_ids);
        ids.extend(self.is_open().then(|| self.fault.incident.clone()));
        let severity = self.fault.severity.max(Verdict::Warning);
        self.fault.severity = Verdict::Ok;
        self.critical.clear();
        let change = |incident| {
            let fault = Fault { incident, severity, ..self.fault.clone() };
            Change { subject: subject.into(), kind, fault, words: words.clone() }
        };
        ids.into_iter().map(change).collect()
    }
}
