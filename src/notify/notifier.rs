//! The thread that looks at the gateway and begins deliveries, when it is this process's turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::member::Member;
use super::sender::Sender;
use super::settings::NotifySettings;
use super::situation::Situation;
use crate::health::Health;
use crate::store::{NotifyFault, NotifyFaultSignal};
use crate::sync::poll;

pub(crate) const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The writer needs this long to make the lock file, on which a fault in the settings is shown.
const FIRST_SIGNAL: Duration = Duration::from_millis(200);
/// A clean stop waits this long for an attempt that is under way. Otherwise the next process would repeat it.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// A fleet is first read back to the start of its open incidents, whose ids depend on that.
const FLEET_TIMEOUT: Duration = Duration::from_secs(120);
/// That wait is cut short while PostgreSQL may be hanging.
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(2);

type NewHealth = Box<dyn Fn() -> Health + Send>;

/// Stops the thread when it is dropped.
pub(crate) struct Notifier {
    /// This is `None` only while it is dropped.
    thread: Option<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
    fork: forkguard::Guard,
}

struct Rounds {
    settings: NotifySettings,
    settings_fault: Option<NotifyFault>,
    member: Member,
    signal: NotifyFaultSignal,
    new_health: NewHealth,
    /// This is kept only while it is this process's turn, so that the others keep no connection and no thread for it.
    health: Option<Health>,
    senders: Vec<Sender>,
}

impl Notifier {
    pub(super) fn start(
        settings: NotifySettings,
        member: Member,
        signal: NotifyFaultSignal,
        new_health: NewHealth,
    ) -> Option<Self> {
        let settings_fault = settings.error.clone().map(|(error, cause)| {
            crate::log::defer(move || tracing::warn!(target: "gwhealth", "{cause}"));
            NotifyFault { since: member.now(), error }
        });
        let senders =
            (1..).zip(&settings.targets).map(|(n, target)| Sender::new(n, target.clone())).collect();
        let rounds = Rounds { settings, settings_fault, member, signal, new_health, health: None, senders };
        let is_stopping = Arc::<AtomicBool>::default();
        let flag = is_stopping.clone();
        let spawned = thread::Builder::new().name("gwhealth-notify".into()).spawn(move || rounds.run(&flag));
        let thread = spawned.map_err(|error| {
            crate::log::defer(move || tracing::warn!(target: "gwhealth", %error, "cannot start notifying"));
        });
        Some(Self { thread: Some(thread.ok()?), is_stopping, fork: forkguard::new() })
    }

    /// Ends the looking at once, does `meanwhile`, and then waits for attempts under way until `timeout` has passed.
    pub(crate) fn stop_during<T>(&self, timeout: Duration, meanwhile: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let is_first = !self.is_stopping.swap(true, Ordering::SeqCst) && !self.is_inherited();
        let thread = self.thread.as_ref().filter(|_| is_first).inspect(|thread| thread.thread().unpark());
        let outcome = meanwhile();
        if let Some(thread) = thread {
            let left = timeout.min(STOP_TIMEOUT).saturating_sub(start.elapsed());
            poll(left, || thread.is_finished().then_some(()));
        }
        outcome
    }

    fn is_inherited(&self) -> bool {
        self.fork.clone().detected_fork()
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.stop_during(STOP_TIMEOUT, || ());
        if self.is_inherited() {
            // The child has no such thread, and may have given its handle to another.
            std::mem::forget(self.thread.take());
        }
    }
}

impl Rounds {
    fn run(mut self, is_stopping: &AtomicBool) {
        let rest = |pause| {
            thread::park_timeout(pause);
            !is_stopping.load(Ordering::SeqCst)
        };
        self.signal.set(self.settings_fault);
        if !rest(FIRST_SIGNAL) {
            return;
        }
        self.signal.set(self.settings_fault);
        while rest(LOOK_EVERY) {
            self.round(true);
        }
        let start = Instant::now();
        while self.senders.iter().any(Sender::is_busy) && start.elapsed() < STOP_TIMEOUT {
            self.round(false);
            thread::park_timeout(Duration::from_millis(50));
        }
    }

    fn round(&mut self, may_send: bool) {
        for (place, sender) in self.senders.iter_mut().enumerate() {
            if let Some((id, outcome)) = sender.take_ended() {
                self.member.finish(place, id, outcome);
            }
        }
        let mut idle = self.health.take();
        let look = |is_cut_off| {
            let start = || {
                let health = (self.new_health)();
                health.wait_for_fleet(if is_cut_off { CUT_OFF_TIMEOUT } else { FLEET_TIMEOUT });
                health
            };
            may_send.then(|| {
                let answer = self.health.get_or_insert_with(|| idle.take().unwrap_or_else(start)).answer();
                Situation::new(&answer.report, &answer.incidents, &answer.mutes, self.settings.has_config)
            })
        };
        if !self.senders.is_empty() {
            for (place, message) in self.member.round(self.settings_fault, look) {
                self.senders[place].begin(self.settings.notification(message), thread::current());
            }
        }
        self.signal.set(self.member.fault().or(self.settings_fault));
    }
}
