//! What must hold on any traffic: days with a cycle, bursts, and faults that overlap.

use fastrand::Rng;
use sha2::{Digest, Sha256};

use super::simulation::seeds;
use super::*;

const ROUTES: [[&str; 3]; 4] =
    [["chat", "a", "b"], ["code", "b", "a"], ["rare", "a", "c"], ["side", "d", "b"]];
const LENGTH: f64 = 30.0 * HOURS;

/// For a time, a share of the calls to one model, deployment or worker fail, or of the requests at the gateway.
struct Fault {
    time: std::ops::Range<f64>,
    victim: &'static str,
    share: f64,
}

fn troubled_day(seed: u64) -> Scene {
    let mut random = Rng::with_seed(seed);
    let faults = Vec::from_iter((0..14).map(|_| {
        let (start, victim) = (
            random.f64() * (LENGTH - 6.0 * HOURS),
            random.choice(["a", "b", "d", "east", "w1", "gateway"]).unwrap(),
        );
        Fault {
            time: start..start + 30.0 * 200_f64.powf(random.f64()),
            victim,
            share: random.choice([1.0, 1.0, 0.6, 0.2]).unwrap(),
        }
    }));
    let routing = ROUTES
        .iter()
        .fold(Routing::default(), |routing, route| routing.with_route(route[0], chain(&route[1..])));
    let mut scene = Scene::new().announce(-1.0, LENGTH, routing);
    for ([route, first, second], usual_gap) in ROUTES.into_iter().zip([8.0, 20.0, 600.0, 60.0]) {
        let mut now = 0.0;
        while now < LENGTH {
            let (worker, deployment) =
                (["w0", "w1", "w2"][random.usize(..3)], ["east", "west"][random.usize(..2)]);
            let mut fails = |names: &[&str]| {
                faults.iter().any(|fault| {
                    fault.time.contains(&now) && names.contains(&fault.victim) && random.f64() < fault.share
                })
            };
            let events =
                match [fails(&["gateway"]), fails(&[first, deployment, worker]), fails(&[second, worker])] {
                    [true, ..] => vec![unanswered("gateway")],
                    [_, false, _] => vec![answer(first).on(deployment).took(900 + now as u32 % 300)],
                    [_, true, false] => vec![
                        error(first, "server").on(deployment),
                        event(Kind::Decision, Some(second), Some("server")).on("west"),
                    ],
                    [_, true, true] => vec![
                        error(first, "server").on(deployment),
                        error(second, "server").on("west"),
                        unanswered("server"),
                    ],
                };
            scene = scene.at(now, events.into_iter().map(|event| event.route(route).meant(first).by(worker)));
            let (load, burst) = (
                1.0 + 0.7 * (now / HOURS * std::f64::consts::TAU / 24.0).sin(),
                if random.u8(..5) == 0 { 0.02 } else { 1.0 },
            );
            now -= (1.0 - random.f64()).ln() * usual_gap * burst / load;
        }
    }
    scene
}

#[test]
fn incidents_hold_each_request_of_a_faulty_route_once_and_recover_only_on_an_answer() {
    // On these days a route changes incidents, or the blame shifts after an incident has closed.
    for seed in seeds().flat_map(|seed| 4 * seed..4 * seed + 4).chain([21, 46, 115]) {
        let scene = troubled_day(seed);
        let times = Vec::from_iter((1..=200).map(|step| micros(LENGTH * f64::from(step) / 200.0)));
        let all = scene.watch(&times);
        for Findings { warnings, incidents, .. } in &all {
            let open = incidents
                .iter()
                .filter(|incident| incident.state == IncidentState::Open)
                .map(|incident| Some(&incident.id));
            let warned = warnings.iter().map(|warning| warning.incident.as_ref());
            assert_eq!(BTreeSet::from_iter(open), BTreeSet::from_iter(warned), "seed {seed}");
        }
        let incidents = &all[all.len() - 1].incidents;
        assert_eq!(BTreeSet::from_iter(incidents.iter().map(|incident| &incident.id)).len(), incidents.len());

        let lost =
            Vec::from_iter(scene.events.iter().filter(|(_, event)| event.key.kind == Kind::Unanswered));
        let (mut during_faults, mut least) = (0, 0);
        for (at, event) in &lost {
            let begun = incidents.iter().filter(|incident| {
                incident.start <= *at
                    && incident.routes.iter().any(|route| Some(route) == event.key.route.as_ref())
            });
            let covers =
                |incident: &Incident| incident.codes[0] <= WarningCode::RequestsLost && *at <= incident.end;
            during_faults += usize::from(begun.clone().any(covers));
            // An incident still lists a route that a later one has taken over.
            least += usize::from(begun.max_by_key(|incident| incident.start).is_some_and(covers));
        }
        let counted = incidents.iter().map(|incident| incident.counts.unanswered as usize).sum();
        let all_lost = lost.len();
        assert!((least..=all_lost).contains(&counted), "seed {seed}: {least} <= {counted} <= {all_lost}");
        for held in [during_faults, counted] {
            assert!(all_lost - held <= 30 + all_lost / 20, "seed {seed}: only {held} of {all_lost}");
        }

        for (place, incident) in incidents.iter().enumerate() {
            let answers = scene.events.iter().filter(|(_, event)| event.key.kind == Kind::Decision);
            let is_answered =
                |recovery: Micros| answers.clone().any(|(at, _)| (at - recovery).abs() < SECOND);
            assert!(
                incident.state != IncidentState::Recovered
                    || incident.recovered_at.is_some_and(|at| at > incident.end - SECOND && is_answered(at)),
                "seed {seed}: {incident:?}"
            );
            let mut earlier = incidents[..place].iter().filter(|other| {
                other.model_id == incident.model_id
                    && !other.routes.is_empty()
                    && other.routes == incident.routes
            });
            assert!(earlier.all(|other| other.end <= incident.start), "seed {seed}: {incident:?}");
        }
    }
}

#[test]
fn a_change_to_the_rules_or_the_saved_state_needs_a_new_version() {
    let judges = troubled_day(0).judges(&[6.0, 12.0, 18.0].map(|hours| micros(hours * HOURS)));
    // Rounded, since the last bit of a logarithm may differ between systems.
    let digest = Sha256::digest(format!(
        "{judges:.1?}{}",
        include_str!("../thresholds.rs").replace(|c: char| !c.is_ascii_digit(), "")
    ));
    assert_eq!(
        (RULES_VERSION, u32::from_be_bytes(*digest.first_chunk().unwrap())),
        (2, 2812714164),
        "change both numbers together"
    );
}

#[test]
fn any_flipped_bit_of_a_saved_judge_is_detected() {
    let (judge, _) = troubled_day(1).judges(&[micros(HOURS)]).remove(0);
    let mut bytes = judge.to_bytes();
    assert_eq!(Judge::from_bytes(&bytes), Some(judge));
    for place in 0..bytes.len() {
        bytes[place] ^= 1 << (place % 8);
        assert_eq!(Judge::from_bytes(&bytes), None);
        bytes[place] ^= 1 << (place % 8);
    }
}
