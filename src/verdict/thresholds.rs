//! Every number that the verdict depends on, with its reason. A change here needs a new `RULES_VERSION`.

use serde::{Deserialize, Serialize};

use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND};

/// One test of the share of a subject's events that are bad.
pub(super) struct Rule {
    pub tolerated: f32,
    /// The shares that a fault may have. A low one finds a small fault, and a high one finds a large fault sooner.
    pub suspected: [f32; 3],
    pub streak: StreakOf,
}

/// What a rule's streak counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum StreakOf {
    #[default]
    Nothing,
    Requests,
    /// Several failed calls may be the tries of one request.
    Calls,
    /// These are the calls of one deployment, whose failures the others may hide.
    DeploymentCalls,
}

const fn rule(tolerated: f32, suspected: [f32; 3], streak: StreakOf) -> Rule {
    Rule { tolerated, suspected, streak }
}

/// Healthy providers lose a few requests in a thousand.
pub(super) const LOST: Rule = rule(0.01, [0.02, 0.07, 0.4], StreakOf::Requests);
/// A fallback still answers the client, so more of them are tolerated.
pub(super) const FALLEN_BACK: Rule = rule(0.05, [0.1, 0.25, 0.7], StreakOf::Requests);
/// A conversation that is pinned to a fallback stays there until a person acts, so hardly any are tolerated.
pub(super) const PINNED: Rule = rule(0.001, [0.01, 0.05, 0.2], StreakOf::Nothing);
/// Careless clients send many bad requests, so only a majority points at the gateway.
pub(super) const REJECTED: Rule = rule(0.45, [0.65, 0.85, 0.98], StreakOf::Nothing);
/// Retries hide this share of failed calls, so it makes only a notice.
pub(super) const SOME_CALLS: Rule = rule(0.05, [0.1, 0.25, 0.7], StreakOf::Nothing);
/// What fails more often than it answers needs a person.
pub(super) const MOST_CALLS: Rule = rule(0.5, [0.7, 0.85, 0.97], StreakOf::Calls);
pub(super) const MOST_DEPLOYMENT_CALLS: Rule = Rule { streak: StreakOf::DeploymentCalls, ..MOST_CALLS };
/// The same holds for a worker or a host.
pub(super) const MOST_REQUESTS: Rule = Rule { streak: StreakOf::Requests, ..MOST_CALLS };
/// Slow answers and missed caches come in bursts even on a good day.
pub(super) const UNUSUAL: Rule = rule(0.3, [0.5, 0.75, 0.95], StreakOf::Nothing);

/// The log of the odds that raise a fault. At the tolerated share, chance reaches it for one suspicion in 20,000.
pub(super) const RAISES: f32 = 10.0;
/// The log of the odds that the fault is over. With less, a fault that lasts all day would end by chance.
pub(super) const CLEARS: f32 = 11.0;
/// A suspicion this strong delays a recovery, and keeps its events out of what counts as usual.
pub(super) const SUSPICIOUS: f32 = 4.0;
/// A share is lasting once it has held this long, or for this much of the usual traffic.
pub(super) const LASTING: Micros = MINUTE;
/// The calm that ends a fault: a brief outage, any other fault, and then each relapse. A chronic fault stays one.
pub(super) const CALM: [Micros; 5] = [0, 5 * MINUTE, 20 * MINUTE, 80 * MINUTE, 120 * MINUTE];
/// A fault that comes back within this time is a relapse.
pub(super) const RELAPSE: Micros = DAY;
/// A fault's first events were unusually bad, or they would not have raised it. These imagined good ones offset that.
pub(super) const IMAGINED_GOOD: i64 = 4;
/// Odds are reckoned with no higher share of bad events, so that one good event is never proof.
pub(super) const HIGHEST_SHARE: f32 = 0.95;
/// "Practically all" and "far more" mean this many to one.
pub(super) const OVERWHELMING: i64 = 10;

/// A streak must be so long that chance gives one only this seldom, in days.
pub(super) const STREAK_DAYS: f32 = 11.0;
/// Chance is reckoned with at least this share of failures, which asks three in a row of the quietest route.
pub(super) const STREAK_SHARE: f32 = 0.05;
/// Deployments often fail at this share for a while with no harm done, so their streaks must be longer.
pub(super) const DEPLOYMENT_STREAK_SHARE: f32 = 0.25;
/// Chance is reckoned with at most this share, or no streak would ever be long enough.
pub(super) const HIGHEST_STREAK_SHARE: f32 = 0.9;
/// Two failures in a row happen everywhere.
pub(super) const SHORTEST_STREAK: i64 = 3;
/// A busy route's hiccup is no outage until it has lasted this long, or cost this much of its traffic.
pub(super) const HICCUP: Micros = 3 * SECOND;
/// While older streams still finish, it takes this many failures to tell an outage from a fault of half the requests.
pub(super) const PACE_REQUESTS: i64 = 25;
/// Those failures must also come at this share of the usual pace of all requests.
pub(super) const PACE_SHARE: f32 = 0.8;
/// Late answers are disregarded only on a route that usually loses less than this share.
pub(super) const SUDDEN_SHARE: f32 = 0.1;
/// During an outage, this many failures cancel one answer.
pub(super) const FAILURES_AN_ANSWER: i64 = 4;
/// This many answers end an outage, so that a few late streams do not.
pub(super) const ANSWERS_AGAIN: i64 = 5;
/// Gateways usually try a request this often, so this many errors with no outcome count as one request.
pub(super) const TRIES: i64 = 3;
/// No gateway tries more often, so more errors in a row are surely several requests.
pub(super) const MAX_TRIES: i64 = 10;
/// The usual share of failures is that of about this many events.
pub(super) const RECENT_EVENTS: f32 = 100.0;
/// The usual pace is measured over at least this many minutes, so that one burst does not set it.
pub(super) const PACE_MINUTES: f32 = 3.0;

/// A worker stands out if its share of failures is this many times that of the others.
pub(super) const TIMES_WORSE: f64 = 2.0;
/// Each failure of a worker fades that comparison by this much, so that it covers about its last twenty.
pub(super) const PEER_FADING: f64 = 0.95;
/// A deployment counts as working, beside one that fails, while less than this share of its calls fail.
pub(super) const WORKING_SHARE: f32 = 0.25;
/// A message names a new reason after this many failures at most.
pub(super) const MAX_VOTES: i64 = 8;
/// Rejections are news only after this many answers, since some clients send nothing but bad requests.
pub(super) const ANSWERS_BEFORE_REJECTIONS: i64 = 10;

/// What a gateway has shown of itself holds for this long: which models clients ask for, and what it reports.
pub(super) const LATELY: Micros = DAY;
/// A fault whose subject is not called for this long, and for three of its usual gaps, is no longer observed.
pub(super) const IDLE: Micros = HOUR;
/// A removed route, or a fallback that is no longer needed, is not expected to be called again.
pub(super) const IDLE_WHEN_UNUSED: Micros = 5 * MINUTE;
/// What is not announced is forgotten after this long without a call. A weekly job is still remembered.
pub(super) const FORGOTTEN: Micros = 8 * DAY;
/// A restart, or a warning that rests on one request, leaves no incident if it is over within this time.
pub(super) const MOMENTARY: Micros = 2 * MINUTE;

/// Speed, cache and served model are judged after this many answers.
pub(super) const HISTORY: f32 = 20.0;
/// What is usual fades over this many answers. A minute counts as `HISTORY` at most, so it spans hours.
pub(super) const USUAL_ANSWERS: f32 = 2000.0;
/// The present speed, which a message gives, is that of about this many answers.
pub(super) const PRESENT_ANSWERS: f32 = 10.0;
/// The cache is judged only where it usually misses less than this share.
pub(super) const USUAL_MISSES: f32 = 0.2;
/// A slow answer takes this many times the usual, and longer than nine in ten do.
pub(super) const TIMES_SLOWER: f32 = 2.5;
/// Reading a longer prompt than this takes most of a call, so it may take longer in proportion.
pub(super) const HUGE_PROMPT_TOKENS: f32 = 200_000.0;
/// Nobody notices a shorter wait.
pub(super) const MIN_SLOW_MS: u32 = 250;
/// What has been unusual for this long is the new usual.
pub(super) const NEW_USUAL: Micros = DAY;
/// A stuck call has been silent, or an idle route without a request, this many times as long as is usual at most.
pub(super) const TIMES_LONGER: Micros = 3;

/// This many separate crashes within an hour are a warning, even though each worker was replaced.
pub(super) const CRASH_LOOP: usize = 3;
/// Workers that start or die within this time do so together.
pub(super) const TOGETHER: Micros = 30 * SECOND;
/// An old worker may go on finishing its streams for this long after its replacement has started.
pub(super) const DRAIN: Micros = 15 * MINUTE;
/// Workers with an old and a new config may run side by side for this long.
pub(crate) const ROLLOUT: Micros = 5 * MINUTE;
