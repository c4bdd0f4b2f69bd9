//! The notifiers of a fleet under seeded schedules of faults. Only what must hold in every schedule is checked.
//!
//! `CHAOS_SEED` and `CHAOS_SCHEDULES` choose the first seed and how many are run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::*;
use crate::clock::{Clock, duration};
use crate::notify::member::Member;
use crate::notify::{NotifySettings, Target};
use crate::store::{DeliveryError, NotifyFault, NotifyStore, Polled};
use crate::verdict::Verdict;

const HOSTS: usize = 4;
const MODELS: [&str; 3] = ["a/one", "b/two", "c/three"];
const STORM: Micros = 40 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Database {
    #[default]
    Up,
    /// Also a read-only one: the report then speaks for each host alone.
    Away,
    /// The report is whole, but the notifiers' tables cannot be used.
    Locked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Receiver {
    #[default]
    Well,
    Down,
    /// It takes each message, and its answer is lost.
    Unanswering,
}

#[derive(Default)]
struct World {
    now: Micros,
    database: Database,
    is_cut_off: [bool; HOSTS],
    /// The version and the text.
    state: (i64, String),
    /// Its holder, and its end.
    lease: (u64, Micros),
    /// What each host has set aside on its disk, which outlives its processes.
    disks: [String; HOSTS],
}

struct Store {
    world: Arc<Mutex<World>>,
    host: usize,
    holder: u64,
    is_new: bool,
}

impl Store {
    fn reach(&self) -> Result<std::sync::MutexGuard<'_, World>, String> {
        let world = self.world.lock().unwrap();
        if world.database == Database::Up && !world.is_cut_off[self.host] {
            Ok(world)
        } else {
            Err("away".into())
        }
    }
}

impl NotifyStore for Store {
    fn poll(&mut self, _: u32, known: i64, _: Option<NotifyFault>) -> Result<Polled, String> {
        let mut world = self.reach()?;
        if world.lease.0 == self.holder || world.lease.1 <= world.now {
            world.lease = (self.holder, world.now + 8 * SECOND);
        }
        let changed = (world.state.0 != known).then(|| world.state.clone());
        Ok(Polled { has_lease: world.lease.0 == self.holder, changed, now: world.now })
    }

    fn swap(&mut self, known: i64, state: &str) -> Result<Option<i64>, String> {
        let mut world = self.reach()?;
        Ok((world.state.0 == known).then(|| {
            world.state = (known + 1, state.into());
            known + 1
        }))
    }

    fn set_aside(&mut self, state: &str) {
        self.world.lock().unwrap().disks[self.host] = state.into();
    }

    fn take_aside(&mut self) -> Option<String> {
        std::mem::take(&mut self.is_new).then(|| self.world.lock().unwrap().disks[self.host].clone())
    }
}

struct Host {
    member: Member,
    /// Since when it has run without a break. While it is dead or frozen, this lies ahead.
    runs_from: Micros,
    blind_since: Option<Micros>,
}

struct Fleet {
    random: fastrand::Rng,
    world: Arc<Mutex<World>>,
    hosts: Vec<Host>,
    truth: Truth,
    /// Each model's true severity, and since when it has been that.
    levels: BTreeMap<&'static str, (Verdict, Micros)>,
    /// The severities at each second.
    history: BTreeMap<i64, BTreeMap<&'static str, Verdict>>,
    receiver: Receiver,
    receiver_well_since: Micros,
    /// The last time that the database or the network had a fault, or a host did not run.
    last_fault: Micros,
    /// For each model, the start of the last of its severities that was told.
    told: BTreeMap<&'static str, Micros>,
    taken: Vec<Message>,
    log: Vec<String>,
}

impl Fleet {
    fn new(seed: u64) -> Self {
        let mut fleet = Self {
            random: fastrand::Rng::with_seed(seed),
            world: Arc::new(Mutex::new(World { now: START, ..World::default() })),
            hosts: Vec::new(),
            truth: Truth::default(),
            levels: MODELS.map(|model| (model, (Verdict::Ok, START))).into(),
            history: BTreeMap::new(),
            receiver: Receiver::Well,
            receiver_well_since: START,
            last_fault: START,
            told: BTreeMap::new(),
            taken: Vec::new(),
            log: vec![format!("seed {seed}")],
        };
        fleet.hosts = (0..HOSTS).map(|host| fleet.start(host, START)).collect();
        fleet
    }

    fn now(&self) -> Micros {
        self.world.lock().unwrap().now
    }

    fn note(&mut self, line: String) {
        self.log.push(format!("{:5} {line}", (self.now() - START) / SECOND));
    }

    #[track_caller]
    fn check(&self, holds: bool, what: &str) {
        assert!(holds, "{}\nAt {} s, {what}", self.log.join("\n"), (self.now() - START) / SECOND);
    }

    fn start(&mut self, host: usize, runs_from: Micros) -> Host {
        let (world, mut settings) = (self.world.clone(), NotifySettings::default());
        settings.targets.push(Target::parse("webhook=http://receiver.test/").unwrap());
        let store =
            Box::new(Store { world: world.clone(), host, holder: self.random.u64(1..), is_new: true });
        let clock = Clock::new(move || SystemTime::UNIX_EPOCH + duration(world.lock().unwrap().now));
        Host { member: Member::new(&settings, true, store, clock), runs_from, blind_since: None }
    }

    fn change_traffic(&mut self) {
        let (model, now) = (MODELS[self.random.usize(..MODELS.len())], self.now());
        let new = [Verdict::Ok, Verdict::Ok, Verdict::Warning, Verdict::Critical][self.random.usize(..4)];
        let old = self.levels[model].0;
        if new == old {
            return;
        }
        self.note(format!("{model} is {new}"));
        self.levels.insert(model, (new, now));
        if old == Verdict::Ok {
            self.truth.raise(model, Code::ModelFailing, now);
        }
        match new {
            Verdict::Ok => self.truth.close(model, IncidentState::Recovered, now),
            Verdict::Warning => self.truth.lower(model, Code::Outage),
            Verdict::Critical => drop(self.truth.raise(model, Code::Outage, now)),
        }
    }

    fn break_something(&mut self) {
        let (host, now) = (self.random.usize(..HOSTS), self.now());
        let pause = [2, 10, 60, 600][self.random.usize(..4)] * SECOND;
        let line = match self.random.u8(..8) {
            0 | 1 => {
                self.hosts[host] = self.start(host, now + pause);
                format!("host {host} is killed for {} s", pause / SECOND)
            }
            2 => {
                self.hosts[host].runs_from = now + pause;
                format!("host {host} freezes for {} s", pause / SECOND)
            }
            3 => {
                let is_cut_off = self.random.u8(..3) == 0;
                self.world.lock().unwrap().is_cut_off[host] = is_cut_off;
                format!("host {host} is cut off: {is_cut_off}")
            }
            4 | 5 => {
                let database =
                    [Database::Up, Database::Up, Database::Away, Database::Locked][self.random.usize(..4)];
                self.world.lock().unwrap().database = database;
                format!("the database is {database:?}")
            }
            _ => {
                self.receiver = [Receiver::Down, Receiver::Unanswering]
                    .get(self.random.usize(..6))
                    .copied()
                    .unwrap_or_default();
                format!("the receiver is {:?}", self.receiver)
            }
        };
        self.note(line);
    }

    fn step(&mut self) {
        let (now, database, is_cut_off) = {
            let mut world = self.world.lock().unwrap();
            world.now += STEP;
            (world.now, world.database, world.is_cut_off)
        };
        if self.receiver != Receiver::Well {
            self.receiver_well_since = now;
        }
        if database != Database::Up
            || is_cut_off.contains(&true)
            || self.hosts.iter().any(|host| host.runs_from > now)
        {
            self.last_fault = now;
        }
        self.history
            .insert(now / SECOND, self.levels.iter().map(|(model, level)| (*model, level.0)).collect());
        let mut order: Vec<_> = (0..HOSTS).filter(|&host| self.hosts[host].runs_from <= now).collect();
        self.random.shuffle(&mut order);
        for number in order {
            let (host, truth) = (&mut self.hosts[number], &self.truth);
            let is_blind = database == Database::Away || is_cut_off[number];
            host.blind_since = is_blind.then(|| host.blind_since.unwrap_or(now));
            let look = |_| {
                let mut truth = truth.clone();
                truth
                    .warnings
                    .extend(host.blind_since.map(|since| Warning::new(Code::FleetUnreachable, since, "")));
                Some(truth.situation())
            };
            for (target, message) in host.member.round(None, look) {
                let outcome =
                    if self.receiver == Receiver::Well { Ok(()) } else { Err(DeliveryError::Timeout.into()) };
                self.hosts[number].member.finish(target, message.id.clone(), outcome);
                if self.receiver != Receiver::Down {
                    self.take(number, message);
                }
            }
        }
        self.check_lasting_faults_are_told();
    }

    fn take(&mut self, host: usize, message: Message) {
        let changes = message
            .changes
            .iter()
            .map(|change| format!("{} {} {}", change.kind, change.fault.code, change.fault.incident));
        let line =
            format!("    host {host} sends {}: {}", message.id, changes.collect::<Vec<_>>().join(", "));
        if self.log.last().is_none_or(|last| !last.ends_with(&line)) {
            self.note(line);
        }
        let mut seen = BTreeSet::new();
        for change in &message.changes {
            let fault = &change.fault;
            self.check(seen.insert((&fault.incident, &fault.code)), "a message holds one fault twice");
            if let Some(model) = fault.model_id.as_deref().filter(|_| change.kind.is_end()) {
                let level = self.history[&message.timestamp.timestamp()][model];
                self.check(level < fault.severity, "a fault is recovered while it lasts");
            }
        }
        self.taken.push(message);
    }

    /// What a reader of the chat believes of a subject.
    fn belief(&self, subject: &str) -> Verdict {
        let last =
            self.taken.iter().flat_map(|message| &message.changes).rfind(|change| change.subject == subject);
        last.filter(|change| !change.kind.is_end()).map_or(Verdict::Ok, |change| change.fault.severity)
    }

    /// The bounds leave room for a flapping fault's delay, for the back-off, and for a host that waits for a dead holder.
    fn check_lasting_faults_are_told(&mut self) {
        let longest_run = self.hosts.iter().map(|host| host.runs_from).min().unwrap();
        for (model, &(level, since)) in &self.levels {
            if self.belief(&format!("model {model}")) >= level {
                self.told.insert(model, since);
                continue;
            }
            // A host that was cut off may deliver an old message late. The truth then follows again.
            let was_told = self.told.get(model) == Some(&since);
            let from = since.max(longest_run).max(self.receiver_well_since);
            let lasted = self.now() - if was_told { from.max(self.last_fault) } else { from };
            let bound = if level == Verdict::Critical { 7 * MINUTE } else { 12 * MINUTE };
            self.check(lasted < bound, &format!("{model} is not told"));
        }
    }

    fn run(&mut self, has_faults: bool) {
        let [traffic, faults] = [(); 2].map(|()| [15, 60, 150][self.random.usize(..3)]);
        while self.now() < START + STORM {
            if self.random.u32(..traffic) == 0 {
                self.change_traffic();
            }
            if has_faults && self.random.u32(..faults) == 0 {
                self.break_something();
            }
            self.step();
        }
        self.note("all is calm".into());
        let mut world = self.world.lock().unwrap();
        (world.database, world.is_cut_off, self.receiver) = Default::default();
        drop(world);
        self.hosts.iter_mut().for_each(|host| host.runs_from = host.runs_from.min(START + STORM));
        (0..4 * MINUTE / STEP).for_each(|_| self.step());
        // A jump of the clock would end the lease of a sender that has yet to note its delivery.
        while self.taken.last().is_some_and(|last| self.now() - last.timestamp.timestamp_micros() < 5 * STEP)
        {
            self.step();
        }
        // The end of a lasting warning is in no hurry.
        self.world.lock().unwrap().now += 4 * HOUR;
        self.receiver_well_since = self.now();
        (0..MINUTE / STEP).for_each(|_| self.step());
    }

    fn check_last_words_are_true(&self) {
        for (model, &(level, _)) in &self.levels {
            self.check(
                self.belief(&format!("model {model}")) == level,
                &format!("the last word of {model} is false"),
            );
        }
        self.check(self.belief("fleet_unreachable") == Verdict::Ok, "the fleet is never told to be back");
    }
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("CHAOS_SEED").unwrap_or(0);
    first..first + number("CHAOS_SCHEDULES").unwrap_or(usual)
}

#[test]
fn with_no_fault_in_the_schedule_nothing_repeats() {
    for seed in seeds(4) {
        let mut fleet = Fleet::new(seed);
        fleet.run(false);
        fleet.check_last_words_are_true();
        let ids: BTreeSet<_> = fleet.taken.iter().map(|message| &message.id).collect();
        fleet.check(ids.len() == fleet.taken.len(), "an id is used twice");
        let has_failed = fleet.history.values().flat_map(BTreeMap::values).any(|level| *level != Verdict::Ok);
        fleet.check(has_failed != ids.is_empty(), "there must be messages exactly if a model has failed");
        let mut last = BTreeMap::new();
        for change in fleet.taken.iter().flat_map(|message| &message.changes) {
            let word = (change.kind, &change.fault.code, &change.fault.incident);
            fleet.check(last.insert(&change.subject, word) != Some(word), "a change is told twice");
        }
    }
}

#[test]
fn under_any_faults_what_lasts_is_told_and_the_last_word_is_true() {
    for seed in seeds(16) {
        let mut fleet = Fleet::new(seed);
        fleet.run(true);
        fleet.check_last_words_are_true();
    }
}

#[test]
fn hosts_that_start_while_the_database_is_away_tell_of_it_under_one_id() {
    let mut fleet = Fleet::new(0);
    fleet.world.lock().unwrap().database = Database::Away;
    (0..HOSTS).for_each(|host| fleet.hosts[host].runs_from = START + 7 * host as Micros * SECOND);
    (0..2 * MINUTE / STEP).for_each(|_| fleet.step());
    fleet.check(
        fleet.taken.len() == HOSTS && fleet.taken.iter().all(|message| message.id == fleet.taken[0].id),
        "ids differ",
    );
    fleet.world.lock().unwrap().database = Database::Up;
    (0..2 * MINUTE / STEP).for_each(|_| fleet.step());
    fleet.check(
        fleet.taken.len() == HOSTS + 1 && fleet.belief("fleet_unreachable") == Verdict::Ok,
        "it does not end once",
    );
}

#[test]
fn an_outage_is_told_within_half_a_minute_when_the_sender_dies_with_the_database() {
    let mut fleet = Fleet::new(0);
    (1..HOSTS).for_each(|host| fleet.hosts[host].runs_from = START + 5 * SECOND);
    (0..10).for_each(|_| fleet.step());
    (fleet.world.lock().unwrap().database, fleet.hosts[0].runs_from) = (Database::Away, Micros::MAX);
    fleet.truth.raise(MODELS[0], Code::Outage, fleet.now());
    (0..15).for_each(|_| fleet.step());
    let ids: BTreeSet<_> = fleet.taken.iter().map(|message| message.id.clone()).collect();
    fleet.check(
        fleet.belief("model a/one") == Verdict::Critical && ids.len() == 1,
        "it is not told under one id",
    );
    let told = fleet.taken.len();
    fleet.world.lock().unwrap().database = Database::Up;
    (0..2 * MINUTE / STEP).for_each(|_| fleet.step());
    fleet.check(fleet.taken.len() == told, "it is told again");
}

#[test]
fn a_restored_backup_makes_no_host_forget_what_was_told() {
    let mut fleet = Fleet::new(0);
    let run = |fleet: &mut Fleet| (0..MINUTE / STEP).for_each(|_| fleet.step());
    run(&mut fleet);
    let backup = fleet.world.lock().unwrap().state.1.clone();
    fleet.truth.raise(MODELS[0], Code::Outage, fleet.now());
    run(&mut fleet);

    // The incident's first events are lost too, so it gets another id.
    fleet.world.lock().unwrap().state = (-1000, backup);
    fleet.truth = Truth::default();
    fleet.truth.raise(MODELS[0], Code::Outage, fleet.now());
    run(&mut fleet);
    fleet.truth.close(MODELS[0], IncidentState::Recovered, fleet.now());
    run(&mut fleet);
    let changes = fleet.taken.iter().flat_map(|message| &message.changes);
    let [opened, ended] = Vec::from_iter(changes)[..] else { panic!("{:#?}", fleet.log) };
    assert!(ended.kind.is_end() && ended.fault.incident == opened.fault.incident, "{:#?}", fleet.log);
}
