//! Faults of one worker or of the gateway itself, and how they are told apart from a model's.

use super::*;

fn claude_fails() -> Vec<Event> {
    on_route("claude", [error("c/big", "server"), unanswered("server")])
}

/// One worker's request on the route `claude` or `chat`, which is answered or lost.
fn request_by(worker: usize, is_claude: bool, fails: bool) -> Vec<Event> {
    let (route, model) = if is_claude { ("claude", "c/big") } else { ("chat", MAIN) };
    let events = if fails { vec![error(model, "server"), unanswered("server")] } else { vec![answer(model)] };
    events.into_iter().map(|event| event.route(route).meant(model).by(worker)).collect()
}

#[test]
fn one_failing_worker_is_named_and_no_model_is() {
    for (workers, step, reason) in [(8, 0.1, "transport"), (8, 20.0, "authentication"), (2, 5.0, "transport")]
    {
        let request = |number: usize| match number % workers {
            1 if number > 400 => vec![error(MAIN, reason).by(1), unanswered(reason).by(1)],
            worker => vec![answer(MAIN).by(worker)],
        };
        let end = 2000.0 * step + 0.05;
        let Findings { warnings, incidents, .. } = Scene::new().every(step, 0.0, end, request).judge(end);
        assert_eq!(spell(&warnings), "worker_failing 1, requests_lost", "{workers} {step}");
        let [Incident { model_id: None, causes, counts, .. }] = &incidents[..] else {
            panic!("{incidents:?}")
        };
        let [Cause { worker: Some(worker), .. }] = &causes[..] else { panic!("{causes:?}") };
        assert_eq!((&**worker, counts.unanswered), ("1", 1600 / workers as i64));
    }
}

#[test]
fn a_fallback_that_only_a_failing_worker_calls_is_not_blamed() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let request = |number| {
            let (worker, [route, first, second]) = (
                random.usize(..4),
                random.choice([["claude", "c/big", "c/small"], ["chat", MAIN, SPARE]]).unwrap(),
            );
            let events = match worker {
                2 if number > 600 => vec![
                    error(first, "authentication"),
                    error(second, "authentication"),
                    unanswered("authentication"),
                ],
                _ => vec![answer(first)],
            };
            events.into_iter().map(|event| event.route(route).meant(first).by(worker)).collect()
        };
        let Findings { warnings, incidents, .. } =
            Scene::new().every(1.0, 0.0, 1200.0, request).judge(1200.0);
        assert!(warnings.iter().all(|warning| warning.model_id.is_none()), "{seed} {warnings:?}");
        assert!(
            matches!(&incidents[..], [Incident { model_id: None, routes, .. }] if routes.len() == 2),
            "{seed} {incidents:?}"
        );
    }
}

#[test]
fn a_failing_model_blames_none_of_the_workers_that_happen_to_call_it() {
    let mut random = fastrand::Rng::with_seed(3);
    let request = |number| {
        let worker = random.usize(..16);
        let events = if number > 2000 && random.f64() < 0.4 { claude_fails() } else { vec![answer(MAIN)] };
        events.into_iter().map(|event| event.by(worker)).collect()
    };
    let incidents = Scene::new().every(0.3, 0.0, HOURS, request).judge(HOURS).incidents;
    let [Incident { model_id: Some(model), .. }] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!(model, "c/big");
}

#[test]
fn an_outage_that_all_workers_shared_blames_none_of_them_afterwards() {
    for (step, reason) in [(0.1, "gateway"), (0.1, "server"), (10.0, "server")] {
        let mut random = fastrand::Rng::with_seed(5);
        let request = |number| {
            let fails = (2000..4400).contains(&number) || random.f64() < 0.005;
            vec![if fails { unanswered(reason) } else { answer(MAIN) }.by(random.usize(..4))]
        };
        let end = 9000.0 * step;
        let incidents = Scene::new().every(step, 0.0, end, request).judge(end).incidents;
        let [Incident { codes, .. }] = &incidents[..] else { panic!("{incidents:?}") };
        assert!(!codes.contains(&WarningCode::WorkerFailing), "{step} {reason}");
    }
}

#[test]
fn a_worker_that_does_not_recover_with_the_others_is_named_soon() {
    let request = |number: usize| {
        let fails = number >= 600 && (number < 3600 || number % 4 == 1);
        vec![if fails { unanswered("transport") } else { answer(MAIN) }.by(number % 4)]
    };
    Scene::new().every(1.0, 0.0, 4200.0, request).steady(3720.0, 4199.0, "worker_failing 1, requests_lost");
}

#[test]
fn the_gateways_own_failure_is_one_incident_that_blames_no_model() {
    let down = |number: usize| {
        on_route(["claude", "chat"][number % 2], [unanswered("gateway").meant(["c/big", MAIN][number % 2])])
    };
    let scene = Scene::new().healthy(1.0, -600.0, 0.0).every(1.0, 0.0, 60.0, down);
    assert_eq!(
        (&*scene.warned(60.0), scene.told(60.0)),
        ("outage chat, outage claude", vec!["errors - 0..59 open".into()])
    );
    assert_eq!(scene.judge(60.0).incidents[0].causes[0].word, "gateway");
}

#[test]
fn the_gateways_own_failure_shows_across_many_quiet_routes() {
    let request = |number: usize| {
        on_route(
            &format!("r{}", number * 37 % 100),
            [if (900..1050).contains(&number) { unanswered("gateway") } else { answer(MAIN) }],
        )
    };
    let scene = Scene::new().every(2.0, -1800.0, HOURS, request);
    scene.steady(15.0, 298.0, "outage");
    let [incident] = &scene.judge(HOURS).incidents[..] else { panic!("{:?}", scene.told(HOURS)) };
    assert_eq!(
        (incident.state, incident.counts.unanswered, incident.routes.len()),
        (IncidentState::Recovered, 150, 100)
    );
}

#[test]
fn a_model_that_goes_down_while_a_worker_fails_has_an_incident_of_its_own() {
    let request = |number: usize| {
        let (worker, is_claude) = (number % 5, number.is_multiple_of(3));
        let fails = worker == 0 && number > 1200 || is_claude && number > 2400;
        request_by(worker, is_claude, fails)
    };
    let Findings { warnings, notices, incidents } =
        Scene::new().every(0.5, 0.0, 1800.0, request).judge(1800.0);
    assert_eq!(
        spell(&warnings),
        "outage c/big claude, worker_failing 0, requests_lost chat, model_failing c/big claude"
    );
    assert_eq!(spell(&notices), "");
    let [of_worker, of_model] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!((&of_model.routes[..], (of_model.start - T) / MINUTE), (&["claude".to_owned()][..], 20));
    assert_eq!(of_worker.counts.unanswered + of_model.counts.unanswered, 479 + 320);
}

#[test]
fn a_model_has_its_errors_while_its_route_is_in_the_gateways_incident() {
    let request = |number: usize| {
        let events = match number {
            1020..1140 => vec![unanswered("gateway").meant(MAIN)],
            _ if number.is_multiple_of(2) => vec![answer(MAIN).on("east")],
            ..1200 => vec![answer(MAIN).on("west")],
            _ => vec![error(MAIN, "server").on("west"), answer(MAIN).on("east")],
        };
        on_route("chat", events)
    };
    let incidents = Scene::new().every(1.0, 0.0, 1400.0, request).judge(1400.0).incidents;
    let [of_gateway, of_model] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!((of_gateway.counts.unanswered, of_model.counts.errors), (120, 100));
    let [cause] = &of_model.causes[..] else { panic!("{of_model:?}") };
    assert_eq!((cause.deployment.as_deref(), cause.errors), (Some("west"), 100));
}

#[test]
fn the_gateways_failure_on_routes_of_other_incidents_leaves_no_empty_one() {
    let request = |number: usize| {
        let (route, model) = [("chat", MAIN), ("claude", "c/big")][number % 2];
        let events = match number {
            0..600 => vec![answer(model)],
            1200..1320 => vec![unanswered("gateway")],
            _ => vec![error(model, "server"), fallback("server")],
        };
        events.into_iter().map(|event| event.route(route).meant(model)).collect()
    };
    let incidents = Scene::new().every(1.0, 0.0, 1500.0, request).judge(1500.0).incidents;
    assert_eq!(Vec::from_iter(incidents.iter().map(|incident| incident.counts.unanswered)), [60, 60]);
}

#[test]
fn a_failing_worker_has_its_lost_requests_though_no_route_shows_them() {
    let request = |number: usize| {
        let (worker, fails) = (number % 4, number % 4 == 1 && (2400..2520).contains(&number));
        let events =
            if fails { vec![error(MAIN, "server"), unanswered("server")] } else { vec![answer(MAIN)] };
        on_route(&format!("r{}", number % 101), events.into_iter().map(|event| event.by(worker)))
    };
    let incidents = Scene::new().every(1.0, 0.0, HOURS, request).judge(HOURS).incidents;
    let [Incident { codes, counts, routes, .. }] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!((&codes[..], counts.unanswered, routes.len()), (&[WarningCode::WorkerFailing][..], 30, 30));
}

#[test]
fn a_worker_is_not_blamed_for_a_model_that_only_it_calls() {
    for (share, seed) in [1.0, 0.8].into_iter().flat_map(|share| (0..5).map(move |seed| (share, seed))) {
        let mut random = fastrand::Rng::with_seed(seed);
        let chat = |number: usize| {
            let retried = (random.f64() < 0.02).then(|| error(MAIN, "server"));
            retried.into_iter().chain([answer(MAIN)]).map(|event| event.by(number % 2)).collect()
        };
        let scene = Scene::new().every(1.0, -600.0, HOURS, chat);
        let batch = |number| {
            let fails = number >= 200 && random.f64() < share;
            let events = if fails { claude_fails() } else { on_route("claude", [answer("c/big")]) };
            events.into_iter().map(|event| event.by("batch")).collect()
        };
        let incidents = scene.every(3.0, -600.0, HOURS, batch).judge(HOURS).incidents;
        let [Incident { model_id: Some(model), codes, .. }] = &incidents[..] else { panic!("{incidents:?}") };
        assert_eq!(
            (&**model, codes.contains(&WarningCode::WorkerFailing)),
            ("c/big", false),
            "{share} {seed}"
        );
    }
}

#[test]
fn a_worker_that_fails_while_another_model_is_down_is_named() {
    let mut random = fastrand::Rng::with_seed(8);
    let request = |number| {
        let worker = random.usize(..8);
        let events = match worker {
            _ if random.f64() < 0.15 => claude_fails(),
            1 if number > 1200 => vec![error(MAIN, "transport"), unanswered("transport")],
            _ => vec![answer(MAIN)],
        };
        events.into_iter().map(|event| event.by(worker)).collect()
    };
    let warned = Scene::new().every(0.25, 0.0, 420.0, request).warned(420.0);
    assert!(warned.contains("worker_failing 1") && warned.contains("model_failing c/big"), "{warned}");
}

#[test]
fn a_key_that_only_some_workers_lack_is_no_outage() {
    for bad_workers in [1, 2] {
        let request = |number: usize| {
            let refused = || [MAIN, SPARE].map(|model| error(model, "authentication"));
            let events = match number > 600 && number % 3 < bad_workers {
                true => refused().into_iter().chain([unanswered("authentication")]).collect(),
                false => vec![answer(MAIN)],
            };
            events.into_iter().map(|event| event.by(number % 3)).collect()
        };
        let times = Vec::from_iter((604..900).map(|second| micros(f64::from(second) + 0.5)));
        for findings in Scene::new().every(1.0, 0.0, 900.0, request).watch(&times) {
            let warned = spell(&findings.warnings);
            assert!(!warned.contains("outage") && !warned.contains("model_failing acme"), "{warned}");
        }
    }
}

#[test]
fn a_model_that_is_well_again_is_not_blamed_for_a_worker_that_still_fails() {
    let request = |number: usize| {
        let (worker, is_claude) = (number % 5, number.is_multiple_of(3));
        let fails = worker == 0 && number > 1200 || is_claude && (2400..2640).contains(&number);
        request_by(worker, is_claude, fails)
    };
    let scene = Scene::new().every(0.5, 0.0, 2.0 * HOURS, request);
    let [of_worker, of_model] = &scene.judge(2.0 * HOURS).incidents[..] else {
        panic!("{:?}", scene.told(2.0 * HOURS))
    };
    assert_eq!((of_worker.state, of_model.state), (IncidentState::Open, IncidentState::Recovered));
    assert!(of_model.end < micros(1800.0), "{of_model:?}");
    let lost = scene.events.iter().filter(|(_, event)| event.key.kind == Kind::Unanswered).count();
    assert_eq!(of_worker.counts.unanswered + of_model.counts.unanswered, lost as i64);
}

#[test]
fn a_fallback_has_its_errors_while_its_route_is_in_the_gateways_incident() {
    let request = |number: usize| {
        let events = match number {
            1020..1140 => vec![unanswered("gateway").meant(MAIN)],
            1200.. if number.is_multiple_of(40) => {
                vec![error(MAIN, "server"), error(SPARE, "billing"), answer(MAIN)]
            }
            _ => vec![answer(MAIN)],
        };
        on_route("chat", events)
    };
    let incidents = Scene::new().every(1.0, 0.0, 1400.0, request).judge(1400.0).incidents;
    let [_, of_fallback] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!((of_fallback.counts.errors, of_fallback.top_reason()), (5, "billing"), "{of_fallback:?}");
}

#[test]
fn an_outage_of_all_workers_is_not_put_down_to_those_that_failed_first() {
    let request = |number: usize| {
        let (worker, is_claude) = (number % 3, number.is_multiple_of(2));
        let fails = number > [600, 900, 1200][worker];
        request_by(worker, is_claude, fails)
    };
    let warned = Scene::new().every(0.2, 0.0, 300.0, request).warned(299.0);
    assert!(warned.starts_with("outage acme/large chat, outage c/big claude"), "{warned}");
}
