//! `gwhealth watch`.

use std::io::{self, Write};
use std::thread;

use anyhow::ensure;
use clap::Args;
use serde_json::json;

use super::options::ConfigOptions;
use super::scope::{FLEET_TIMEOUT, Source};
use super::{Outcome, note, runtime, stop_signal};
use crate::clock::{Clock, DAY, Micros, micros, utc};
use crate::health::{DeepReport, Health, Mute, apply_mutes};
use crate::notify::{self, LOOK_EVERY, NotifySettings, Situation, Tracker};
use crate::text::time::{Asked, When, Zone, rfc3339};
use crate::text::words::counted;

/// Print each change in the gateway's health, and send it to the targets in $GWHEALTH_NOTIFY
#[derive(Args)]
#[command(after_help = "It starts with what is open now, and runs until it is stopped.

Examples:
  gwhealth watch
  gwhealth watch --json --config openclaw.json
  gwhealth watch --replay --since 7d
  GWHEALTH_NOTIFY=slack=https://hooks.slack.com/services/... gwhealth watch --test")]
pub(super) struct Watch {
    #[command(flatten)]
    config: ConfigOptions,
    /// Print one JSON object for each change
    #[arg(long)]
    json: bool,
    /// Send a sample to each target, print its answer and exit, with 1 if any failed
    #[arg(long)]
    pub test: bool,
    /// Print the messages that a past period would have brought, send nothing, and exit
    #[arg(long, conflicts_with = "test")]
    replay: bool,
    /// Replay from this time, such as 2d or 2026-04-22 [default: 7d]
    #[arg(long, value_name = "TIME", requires = "replay")]
    since: Option<When>,
    /// Replay up to this time
    #[arg(long, value_name = "TIME", requires = "replay")]
    until: Option<When>,
}

impl Watch {
    pub(super) fn run(self, db: &Source) -> Outcome {
        let settings = self.config.notify_settings()?;
        if self.test {
            return self.send_sample(&settings);
        }
        db.check()?;
        if self.replay {
            return self.print_period(db, &settings);
        }
        let health = self.config.health(db).inspecting().build();
        health.wait_for_fleet(FLEET_TIMEOUT);
        if let Err(error) = &health.answer().reading
            && error.is_refusal()
        {
            return Err(error.clone().into());
        }
        runtime()?.block_on(async {
            let stop = stop_signal()?;
            let _notifier = notify::start_for(settings.clone(), &health);
            // Printing can block, so it gets a thread that can be left behind.
            let (ended, outcome) = tokio::sync::oneshot::channel();
            thread::spawn(move || ended.send(self.print_changes(&health, &settings)));
            tokio::select! {
                outcome = outcome => outcome?,
                () = stop => Ok(0),
            }
        })
    }

    /// Every `watch` prints every change, whichever process sends it, so it has a tracker of its own.
    fn print_changes(&self, health: &Health, settings: &NotifySettings) -> Outcome {
        let mut tracker = Tracker::default();
        loop {
            let (answer, now) = (health.answer(), health.clock().now());
            let situation =
                Situation::new(&answer.report, &answer.incidents, &answer.mutes, settings.has_config);
            if let Some(message) = tracker.next_message(&situation, now) {
                self.print(message, settings, now)?;
            }
            thread::sleep(LOOK_EVERY);
        }
    }

    /// Shows a tracker each past verdict for as long as it held.
    fn print_period(&self, db: &Source, settings: &NotifySettings) -> Outcome {
        let now = Clock::default().now();
        let span = Asked::new(self.since, self.until, now)?.minutes(7 * DAY, now);
        let reader = db.reader(Asked { since: Some(span.start), until: Some(span.end) })?;
        let span = span.start..span.end.min(db.present(&reader)?);
        let mutes = db.health().inspecting().build().mutes()?;
        let (mut tracker, mut shown, mut sent) = (Tracker::default(), None::<(Situation, Micros)>, 0);
        let mut show = |situation: Situation, at: Micros| {
            let (last, since) = shown.replace((situation, at)).unwrap_or((Situation::default(), at));
            for now in (since..at).step_by(micros(LOOK_EVERY) as usize) {
                if let Some(message) = tracker.next_message(&last, now) {
                    sent += 1;
                    self.print(message, settings, now)?;
                }
                if !tracker.has_news() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        reader.past_verdicts(&span, self.config.routing()?.as_ref(), |past| {
            let holds =
                |mute: &&Mute| mute.until.is_none_or(|until| (mute.since..until).contains(&utc(past.at)));
            let (mutes, mut report) =
                (Vec::from_iter(mutes.iter().filter(holds).cloned()), DeepReport::default());
            past.warnings.into_iter().for_each(|warning| report.warn(warning));
            apply_mutes(&mut report, &past.incidents, &mutes);
            show(Situation::new(&report, &past.incidents, &mutes, false), past.at)
        })?;
        // News of the last moments would go out a little later.
        show(Situation::default(), span.end + 4 * micros(LOOK_EVERY))?;
        let [from, to] = [span.start, span.end].map(|at| Zone::at(now).minute(at));
        note(format!("{} from {from} to {to} {}; none was sent", counted(sent, "message"), Zone::at(now)));
        Ok(0)
    }

    fn print(&self, message: notify::Message, settings: &NotifySettings, now: Micros) -> io::Result<()> {
        let (mut out, time) = (io::stdout().lock(), Zone::at(now).second(now));
        if self.replay && !self.json {
            return writeln!(out, "{time}\n{}\n", settings.notification(message).plain_text());
        }
        message.changes.iter().try_for_each(|change| {
            if !self.json {
                return writeln!(out, "{time}  {change}");
            }
            let mut line = change.json();
            (line["gateway"], line["id"]) = (json!(settings.gateway), json!(message.id));
            (line["verdict"], line["timestamp"]) = (json!(message.verdict), json!(rfc3339(now)));
            writeln!(out, "{line}")
        })
    }

    fn send_sample(&self, settings: &NotifySettings) -> Outcome {
        ensure!(
            !settings.targets.is_empty(),
            "GWHEALTH_NOTIFY names no target; set it to slack=URL or webhook=URL"
        );
        let sample = settings.sample(Clock::default().now());
        let mut exit_code = 0;
        for (number, target) in (1..).zip(&settings.targets) {
            let (kind, outcome) = (target.kind(), target.deliver(&sample));
            let answer = match outcome {
                Ok(status) => format!("delivered; the target answered {}", status.unwrap_or_default()),
                Err(failure) => format!("failed; {}", failure.error),
            };
            if self.json {
                let line =
                    json!({ "target": number, "kind": kind, "ok": outcome.is_ok(), "message": answer });
                writeln!(io::stdout(), "{line}")?;
            } else {
                writeln!(io::stdout(), "Target {number} ({kind}): {answer}")?;
            }
            exit_code |= u8::from(outcome.is_err());
        }
        Ok(exit_code)
    }
}
