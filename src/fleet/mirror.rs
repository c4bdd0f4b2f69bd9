//! Keeps a local store in step with a fleet, from some time on. It reaches further back when asked to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Result;
use super::download::{FleetView, GatewayRow, NEVER};
use super::link::Link;
use super::update::Update;
use crate::clock::{DAY, HOUR, Micros};
use crate::event::OwnedKey;
use crate::store::{
    Listing, MirrorState, MirrorStep, Origin, Policy, SHIPPED, SavedJudges, SingleEvent, Writer,
    retry_transient,
};
use crate::text::time::{Asked, minute_of};
use crate::verdict::RULES_VERSION;

/// How much a verdict with no saved judge is given of the time before it, to learn what is usual.
/// Saved judges know nothing of workers, so records always reach this much further back than counts.
const LEAD_IN: Micros = 6 * HOUR;
/// Judging history takes at most this long between two pulls, so that the present stays fresh.
const JUDGING_TIME: Duration = Duration::from_secs(1);
/// A listing reads at least and at most this many single events at once.
const PAGE_ROWS: (usize, usize) = (1000, 20_000);

pub(super) struct Mirror {
    link: Arc<Link>,
    /// The only host that the mirror holds, or `None` for all.
    host: Option<String>,
    writer: Writer,
    /// The keys hold for this epoch only.
    epoch: i64,
    keys: HashMap<i64, OwnedKey>,
}

/// How far back a mirror must reach for the incidents in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Reach {
    pub counts: Micros,
    pub records: Micros,
}

impl Reach {
    pub(super) const NO_FURTHER: Self = Self { counts: NEVER, records: NEVER };
}

/// Where a pull left a mirror.
pub(super) struct Pulled {
    pub state: MirrorState,
    /// For how long hosts have shipped since PostgreSQL started, if any has.
    pub resumed_for: Option<Micros>,
    pub mutes: Vec<u8>,
    /// The start of the time that was asked about.
    pub asked_from: Micros,
    /// Whether the mirror has all that was asked for.
    pub is_complete: bool,
}

/// What one pull has read from the fleet.
struct Download {
    gateway: GatewayRow,
    /// The start of the time that was asked about, and of the time that the mirror must answer for.
    asked: Micros,
    needed: Micros,
    step: MirrorStep,
    update: Update,
}

impl Mirror {
    pub(super) fn new(link: Arc<Link>, host: Option<&str>, path: PathBuf) -> Self {
        let writer = Writer::new(path, link.fleet_clock(), Origin::Remote);
        Self { link, host: host.map(Into::into), writer, epoch: 0, keys: HashMap::new() }
    }

    pub(super) fn state(&mut self) -> Result<Option<MirrorState>> {
        Ok(retry_transient(|| self.writer.mirror_state())?)
    }

    /// Brings the mirror up to date, and one chunk further back if it does not reach far enough.
    /// `asked_from` is given the fleet's last active minute, and returns where the time of interest starts.
    /// The mirror also reaches back to `at_least`.
    pub(super) fn pull(&mut self, asked_from: impl Fn(Micros) -> Micros, at_least: Reach) -> Result<Pulled> {
        let (before, link) = (self.state()?, self.link.clone());
        let now = link.fleet_clock().now();
        let Download { gateway, asked, needed, step, update } =
            FleetView::read(&link, self.host.as_deref(), |fleet| {
                let GatewayRow { epoch, head, late, active, notify_fault, .. } = fleet.gateway;
                // A mirror that was left for long is read anew, rather than with all that happened meanwhile.
                let held = before.filter(|held| {
                    held.epoch == epoch && held.shipment <= head && now - held.pulled < LEAD_IN
                });
                if std::mem::replace(&mut self.epoch, epoch) != epoch || held.is_none() {
                    self.keys.clear();
                }
                let old = held.unwrap_or(MirrorState {
                    from: NEVER,
                    records_from: NEVER,
                    ready: NEVER,
                    ..MirrorState::default()
                });
                let mut new = MirrorState { epoch, shipment: head, pulled: now, notify_fault, ..old };
                let asked = active.map_or(0, &asked_from);
                // The mirror never reaches less far than before, since someone may be reading that part.
                let needed = asked.min(at_least.counts).min(old.ready).max(0);
                // The mirror starts from the fleet's judges again once its own are undone, or once hosts have caught up.
                let is_outdated = match old.is_judged {
                    true => late > old.shipment,
                    false => old.ready < NEVER && starting_judge(fleet, needed)?.is_some(),
                };
                if is_outdated {
                    new.rules = 0;
                }
                let judges = if is_ready(&new, needed) { None } else { reach_back(fleet, &mut new, needed)? };
                new.records_from = old.records_from.min(new.from - LEAD_IN).min(at_least.records);
                let mut update = Update::for_mirror(fleet, &old, &new)?;
                update.judges = judges;
                fleet.complete_keys(&mut self.keys, update.series())?;
                new.pulled = link.fleet_clock().now();
                let step = MirrorStep { before, after: new, starts_over: held.is_none() };
                Ok(Download { gateway: fleet.gateway.clone(), asked, needed, step, update })
            })?;
        // The fleet's limit is for single events, and may be too low for the counts that a mirror holds.
        let policy =
            Policy { max_bytes: gateway.policy.max_bytes.max(Policy::default().max_bytes), ..gateway.policy };
        let is_written = retry_transient(|| {
            self.writer.update_mirror(step, policy, &self.keys, |write| update.write(write))
        })?;
        let mut is_complete = is_written && is_ready(&step.after, needed);
        if is_complete {
            let start = Instant::now();
            self.writer.catch_up(JUDGING_TIME);
            is_complete = start.elapsed() < JUDGING_TIME;
            retry_transient(|| self.writer.maintain())?;
        }
        Ok(Pulled {
            state: step.after,
            resumed_for: gateway.resumed_for,
            mutes: gateway.mutes,
            asked_from: asked,
            is_complete,
        })
    }

    /// Adds the single events that a listing would show. The store is of no use as a mirror afterwards.
    pub(super) fn add_listed(mut self, listing: &Listing<'_>) -> Result<()> {
        let (span, limit) = (&listing.span, listing.limit.unwrap_or(usize::MAX));
        let page_rows = limit.clamp(PAGE_ROWS.0, PAGE_ROWS.1) as i64;
        let mut before = self.state()?;
        FleetView::read(&self.link, self.host.as_deref(), |fleet| {
            // This returns how many of the events it added.
            let mut add = |mut events: Vec<SingleEvent>| -> Result<usize> {
                fleet.complete_keys(&mut self.keys, events.iter().map(|event| event.series))?;
                events.retain(|event| {
                    self.keys.get(&event.series).is_some_and(|key| listing.wants(key, event))
                });
                let after = before.unwrap_or_default();
                let step = MirrorStep { before: before.replace(after), after, starts_over: false };
                retry_transient(|| {
                    self.writer
                        .update_mirror(step, Policy::default(), &self.keys, |write| write.add_events(&events))
                })?;
                Ok(events.len())
            };
            add(fleet.shipments(0, 0, 0)?.into_iter().flat_map(|shipment| shipment.events).collect())?;
            for (_, kind) in SHIPPED.into_iter().filter(|(table, _)| listing.tables.contains(table)) {
                let (mut before, mut found) = ((span.end.min(NEVER), 0), 0);
                while found < limit {
                    let events = fleet.events(kind, span.start, before, page_rows)?;
                    let Some(oldest) = events.last() else { break };
                    before = (oldest.at, oldest.seq);
                    found += add(events)?;
                }
            }
            Ok(())
        })
    }
}

fn is_ready(state: &MirrorState, needed: Micros) -> bool {
    state.ready <= needed && state.rules >= RULES_VERSION
}

/// The time of the saved judge to start from, in order to answer from `needed` on. It is 0 for a short history
/// that has none, and `None` if hosts are far behind with judging, such as after an import.
fn starting_judge(fleet: &FleetView<'_>, needed: Micros) -> Result<Option<Micros>> {
    // The deep report counts the hour before.
    let (judge, lead_in) = (fleet.last_judge(needed - HOUR)?, lead_in(needed));
    Ok((judge >= lead_in || judge >= fleet.chunk_start(lead_in)?).then_some(judge))
}

fn lead_in(needed: Micros) -> Micros {
    minute_of(needed - LEAD_IN).max(0)
}

/// Takes `state` one chunk further back, on the way to answering from `needed` on.
/// Once it is there, returns the judges to go on from.
fn reach_back(fleet: &FleetView<'_>, state: &mut MirrorState, needed: Micros) -> Result<Option<SavedJudges>> {
    let judge = starting_judge(fleet, needed)?;
    let start = judge.unwrap_or_else(|| lead_in(needed));
    if start < state.from {
        state.from = fleet.chunk_start(state.from)?.max(start);
    }
    if start < state.from {
        return Ok(None);
    }
    (state.is_judged, state.rules) = (judge.is_some(), state.rules.max(RULES_VERSION));
    let Some(judge) = judge else {
        state.ready = needed;
        return Ok(Some(SavedJudges::default()));
    };
    state.ready = if judge > 0 { judge + HOUR } else { 0 };
    // The deep report lists the last day's incidents.
    fleet.judges(&(judge..fleet.last_judge(NEVER)?), judge.min(state.pulled - DAY)).map(Some)
}

/// Where the time that a report or a listing is about starts, given the fleet's last active minute.
pub(super) fn start_of(asked: Asked, active: Micros) -> Micros {
    asked.since.unwrap_or_else(|| asked.until.unwrap_or(active).min(active) - DAY)
}
