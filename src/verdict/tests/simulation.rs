//! Random traffic with a known truth. `GWHEALTH_SEEDS` runs more seeds than one.

use fastrand::Rng;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// This share of requests fails, and then ends in this way.
    Failing(f64, Then),
    DeadKey,
    Drift,
    Slower(f64),
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Then {
    FallBack,
    Retry,
    GiveUp,
}

#[derive(Clone, Copy, Debug)]
struct Traffic {
    per_minute: f64,
    models: usize,
    fault: Fault,
    tries: usize,
    /// Seconds from one try to the next.
    backoff: f64,
    background: f64,
}

/// Counts of (right, all).
#[derive(Debug, Default)]
struct Score(BTreeMap<&'static str, (u32, u32)>);

impl Score {
    fn mark(&mut self, what: &'static str, is_right: bool, detail: impl Fn() -> String) {
        let (right, all) = self.0.entry(what).or_default();
        (*right, *all) = (*right + u32::from(is_right), *all + 1);
        if !is_right {
            println!("not {what}: {}", detail());
        }
    }

    fn expect(&self, what: &str, share: f64) {
        assert!(f64::from(self.0[what].0) >= share * f64::from(self.0[what].1), "{what}: {self:?}");
    }
}

pub(super) fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("GWHEALTH_SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

fn name(model: usize) -> String {
    if model == 0 { MAIN.into() } else { format!("acme/m{model}") }
}

impl Traffic {
    /// A request's events, in order.
    fn request(&self, model: &str, fault: Fault, random: &mut Rng) -> Vec<Event> {
        let key = ["east", "west", "north"][random.usize(..3)];
        let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        let pace = if let Fault::Slower(factor) = fault { factor } else { 1.0 };
        let good = answer(model).on(key).took(((7.5 + 0.6 * normal).exp() * pace) as u32);
        let (share, then) = match (fault, self.fault) {
            (Fault::Drift, _) => return vec![answer(SPARE)],
            (Fault::Rejected, _) => {
                return vec![error(model, "invalid_request"), unanswered("invalid_request")];
            }
            (Fault::DeadKey, _) if key == "west" => {
                return vec![error(model, "server").on(key), good.on("east")];
            }
            (Fault::Failing(share, then), _) => (share, then),
            (_, Fault::Failing(_, Then::Retry)) => (self.background, Then::Retry),
            _ => (self.background, Then::FallBack),
        };
        if random.f64() >= share {
            return vec![good];
        }
        let last = match then {
            Then::FallBack => fallback("server"),
            Then::Retry => good,
            Then::GiveUp => unanswered("server"),
        };
        std::iter::repeat_n(error(model, "server").on(key), self.tries).chain([last]).collect()
    }

    /// The last model is hit for the middle third of the time.
    fn scene(&self, seconds: f64, random: &mut Rng) -> Scene {
        let (mut scene, mut now) = (Scene::new().at(-1.0, [answer(MAIN)]), 0.0);
        while now < seconds {
            let index = random.usize(..self.models);
            let is_hit = index + 1 == self.models && (1.0..2.0).contains(&(3.0 * now / seconds));
            let events = self.request(&name(index), if is_hit { self.fault } else { Fault::None }, random);
            for (place, event) in events.into_iter().enumerate() {
                scene = scene
                    .at(now + self.backoff * place as f64, [event.route(&name(index)).meant(&name(index))]);
            }
            now -= (1.0 - random.f64()).ln() * 60.0 / self.per_minute;
        }
        scene
    }
}

#[test]
fn healthy_traffic_raises_nothing() {
    let mut score = Score::default();
    for seed in seeds() {
        for (per_minute, models, tries, backoff, background) in [
            (0.01, 1, 1, 0.0, 0.02),
            (1.0, 1, 3, 0.0, 0.02),
            (20.0, 1, 3, 2.0, 0.02),
            (60.0, 1, 1, 1.0, 0.03),
            (120.0, 50, 3, 1.0, 0.015),
            (1200.0, 1, 3, 1.0, 0.02),
        ] {
            let traffic = Traffic { per_minute, models, fault: Fault::None, tries, backoff, background };
            let seconds = 60.0 * (8000.0 / per_minute).min(20_000.0);
            let times: Vec<_> = (1..=100).map(|step| micros(seconds * f64::from(step) / 100.0)).collect();
            let all = traffic.scene(seconds, &mut Rng::with_seed(seed)).watch(&times);
            for Findings { warnings, .. } in &all {
                score.mark("quiet", warnings.is_empty(), || format!("{traffic:?} {}", warnings[0].message));
            }
            let incidents = &all[all.len() - 1].incidents;
            score.mark("without incident", incidents.is_empty(), || format!("{traffic:?} {incidents:?}"));
        }
    }
    score.expect("quiet", 0.995);
    score.expect("without incident", 0.8);
}

#[test]
fn a_sudden_flood_of_healthy_traffic_raises_nothing() {
    let reasons = ["server", "rate_limit", "transport", "unrecognized"];
    for seed in seeds().flat_map(|seed| 6 * seed..6 * seed + 6) {
        let mut random = Rng::with_seed(seed);
        for (per_second, deployments) in [(50.0, 3), (500.0, 3), (5000.0, 3), (100.0, 60), (500.0, 300)] {
            // It begins anywhere in a second, and often runs over the edge of a minute.
            let start = 56.0 + 4.0 * random.f64();
            let request = |_| {
                let (key, reason) =
                    (&random.usize(..deployments).to_string(), random.choice(reasons).unwrap());
                let events = match random.u8(..100) {
                    0..2 => vec![error(MAIN, reason).on(key), fallback(reason).on(key)],
                    2..4 => vec![error(MAIN, reason).on(key), answer(MAIN).on(key)],
                    _ => vec![answer(MAIN).on(key)],
                };
                let worker = random.usize(..4);
                events.into_iter().map(|event| event.by(worker)).collect()
            };
            let scene = Scene::new().every(1.0 / per_second, start, start + 3.0, request);
            let times = [0.4, 1.0, 1.7, 2.5, 3.1, 600.0].map(|after| micros(start + after));
            for Findings { warnings, incidents, .. } in scene.watch(&times) {
                assert_eq!((&*spell(&warnings), incidents.len()), ("", 0), "seed {seed} at {per_second}");
            }
        }
    }
}

#[test]
fn faults_are_caught_at_any_pace_and_told_once() {
    let mut score = Score::default();
    let failing = [(1.0, Then::GiveUp), (1.0, Then::FallBack), (0.7, Then::GiveUp), (0.33, Then::GiveUp)];
    let failing = failing.into_iter().chain([(0.08, Then::GiveUp), (0.2, Then::FallBack)]);
    let faults: Vec<_> = failing.map(|(share, then)| Fault::Failing(share, then)).collect();
    for (seed, fault) in seeds().flat_map(|seed| {
        let others = [Fault::DeadKey, Fault::Drift, Fault::Slower(5.0), Fault::Rejected];
        faults.iter().copied().chain(others).map(move |fault| (seed, fault))
    }) {
        for (per_minute, models, tries, backoff) in [(0.5, 1, 1, 0.0), (12.0, 2, 3, 1.0), (60.0, 1, 1, 0.5)] {
            let traffic = Traffic { per_minute, models, fault, tries, backoff, background: 0.015 };
            let third = (60.0 * 700.0 * models as f64 / per_minute).clamp(1200.0, 80_000.0);
            let scene = traffic.scene(3.0 * third, &mut Rng::with_seed(seed));
            let times: Vec<_> = (1..=30).map(|step| micros(third * f64::from(step) / 10.0)).collect();
            for (step, Findings { warnings, incidents, .. }) in (1..).zip(scene.watch(&times)) {
                let detail = || format!("seed {seed} step {step} {traffic:?}: {}", spell(&warnings));
                let verdict = warnings.iter().map(|warning| warning.code.verdict()).max().unwrap_or_default();
                let is_named = |warning: &Warning| match fault {
                    Fault::DeadKey => warning.deployment.as_deref() == Some("west"),
                    _ => warning.model_id == Some(name(models - 1)) && warning.deployment.is_none(),
                };
                let is_outage = fault == Fault::Failing(1.0, Then::GiveUp);
                match step {
                    ..10 => score.mark("quiet", warnings.is_empty(), detail),
                    15..20 => {
                        score.mark("caught", !warnings.is_empty() && warnings.iter().all(is_named), detail);
                        score.mark("as grave as it is", (verdict == Verdict::Critical) == is_outage, detail);
                    }
                    28..30 => score.mark("cleared", warnings.is_empty(), detail),
                    30 => score.mark("told once", incidents.len() == 1, || {
                        format!("{} {:?}", detail(), scene.told(3.0 * third))
                    }),
                    _ => {}
                }
                assert_eq!(
                    incidents.iter().any(|incident| incident.state == IncidentState::Open),
                    !warnings.is_empty()
                );
            }
        }
    }
    println!("{score:?}");
    for (what, share) in [
        ("quiet", 0.995),
        ("caught", 0.98),
        ("as grave as it is", 0.98),
        ("cleared", 0.98),
        ("told once", 0.9),
    ] {
        score.expect(what, share);
    }
}

#[test]
fn what_retries_hide_is_a_notice_and_no_incident() {
    for seed in seeds() {
        let fault = Fault::Failing(0.35, Then::Retry);
        let traffic =
            Traffic { per_minute: 30.0, models: 2, fault, tries: 1, backoff: 0.0, background: 0.015 };
        let findings = traffic.scene(3.0 * HOURS, &mut Rng::with_seed(seed)).judge(1.9 * HOURS);
        assert_eq!(
            (&*spell(&findings.notices), findings.incidents.len()),
            ("model_degraded acme/m1 acme/m1", 0)
        );
    }
}
