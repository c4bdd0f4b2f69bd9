//! Whether a provider's fault is put down to a deployment or a model, and how its cause is told.

use super::*;

#[test]
fn one_dead_key_of_three_is_named_and_the_model_is_not() {
    let keys = ["east", "west", "north"];
    for (reason, step) in [("authentication", 3.0), ("server", 3.0), ("server", 0.1), ("billing", 600.0)] {
        let request = |number: usize| match keys[number % 3] {
            "west" if (100..900).contains(&number) => {
                vec![error(MAIN, reason).on("west"), answer(MAIN).on("east")]
            }
            key => vec![answer(MAIN).on(key)],
        };
        let scene = Scene::new().every(step, 0.0, 1000.0 * step, request);
        scene.steady(130.0 * step, 899.0 * step, "deployment_failing acme/large west");
        let all = scene.judge(1000.0 * step + 600.0).incidents;
        let [Incident { codes, deployments, state: IncidentState::Recovered, .. }] = &all[..] else {
            panic!("{all:?}")
        };
        assert_eq!(
            (&codes[..], &deployments[..]),
            (&[WarningCode::DeploymentFailing][..], &["west".to_owned()][..])
        );
    }
}

#[test]
fn a_deployment_in_cooldown_is_named_until_it_is_no_longer_called() {
    let both = |number| vec![answer(MAIN).on(if number % 2 == 0 || number > 1200 { "east" } else { "west" })];
    let scene = Scene::new()
        .every(0.5, -600.0, 2.0 * HOURS, both)
        .every(10.0, 1.2, 1200.0, |_| vec![error(MAIN, "server").on("west")]);
    scene.steady(45.0, HOURS, "deployment_failing acme/large west");
    let later = scene.judge(2.0 * HOURS);
    assert_eq!(
        (spell(&later.warnings), &*spell(&later.notices)),
        (String::new(), "deployment_failing acme/large west")
    );
    assert_eq!(scene.told(2.0 * HOURS), ["errors acme/large 1..1191 unobserved"]);
}

#[test]
fn a_refusal_counts_against_the_model_only_when_no_other_deployment_answers() {
    let (refusal, answer) = (|key| error(MAIN, "billing").on(key), || answer(MAIN));
    for (events, expected) in [
        (vec![answer().on("east"), refusal("west")], "deployment_failing acme/large west"),
        (vec![refusal("west"), answer().on("east")], "deployment_failing acme/large west"),
        (vec![refusal("west"), answer()], "deployment_failing acme/large west"),
        (vec![answer().on("west"), refusal("west")], "model_failing acme/large"),
        (vec![answer().on("east"), refusal("west"), refusal("east")], "model_failing acme/large"),
        (vec![answer().on("east"), refusal("west"), answer().on("west")], ""),
    ] {
        assert_eq!(Scene::new().at(0.5, events).warned(1.0), expected);
    }
}

#[test]
fn deployments_that_all_fail_alike_are_the_models_fault() {
    let mut random = fastrand::Rng::with_seed(2);
    let request = |number| {
        let event = if number > 600 && random.f64() < 0.3 { error(MAIN, "server") } else { answer(MAIN) };
        vec![event.on(["east", "west", "north"][random.usize(..3)])]
    };
    let findings = Scene::new().every(1.0, -600.0, HOURS, request).judge(HOURS);
    assert_eq!(
        (&*spell(&findings.notices), findings.warnings.len(), findings.incidents.len()),
        ("model_degraded acme/large", 0, 0)
    );
}

#[test]
fn a_flaky_region_that_retries_hide_is_only_a_notice() {
    let request = |number| match number % 8 {
        0 => vec![error(MAIN, "server").on("west"), answer(MAIN).on("east")],
        other => vec![answer(MAIN).on(if other % 2 == 0 { "west" } else { "east" })],
    };
    let findings = Scene::new().every(1.0, 0.0, HOURS, request).judge(HOURS);
    assert_eq!(
        (&*spell(&findings.notices), findings.warnings.len(), findings.incidents.len()),
        ("deployment_failing acme/large west", 0, 0)
    );
}

#[test]
fn a_region_whose_fallback_answers_is_the_one_that_fails() {
    let us = event(Kind::Decision, Some(MAIN), Some("server")).on("us");
    let expected = "deployment_failing acme/large eu, routing_drift acme/large";
    for step in [0.01, 0.5, 3.0] {
        let scene = Scene::new().every(step, 0.0, 7.5 * step, |_| {
            [vec![error(MAIN, "server").on("eu"); 3], vec![us.clone()]].concat()
        });
        assert_eq!(scene.warned(30.0), expected, "{step}");
    }
    let at_once = Scene::new().at(0.0, vec![error(MAIN, "server").on("eu"); 24]).at(2.0, vec![us; 8]);
    assert_eq!(at_once.warned(3.0), expected);
}

#[test]
fn regions_that_recover_together_are_not_blamed_afterwards() {
    let well = |number: usize| vec![answer(MAIN).on(["east", "west"][number % 2])];
    let down =
        |_| vec![error(MAIN, "server").on("east"), error(MAIN, "server").on("west"), unanswered("server")];
    for length in [20.0, 600.0] {
        let scene = Scene::new()
            .every(1.0, -600.0, 0.0, well)
            .every(1.0, 0.0, length, down)
            .every(1.0, length, HOURS, well);
        let [incident] = &scene.judge(HOURS).incidents[..] else { panic!("{:?}", scene.told(HOURS)) };
        assert!(!incident.codes.contains(&WarningCode::DeploymentFailing), "{incident:?}");
    }
}

#[test]
fn a_dead_endpoint_that_is_seldom_tried_is_one_incident() {
    let mut scene = Scene::new()
        .every(120.0, -HOURS, 100.0 * HOURS, |_| vec![answer(MAIN).on("east")])
        .at(-60.0, [answer(MAIN).on("west")]);
    for start in (0..10).map(|burst| f64::from(burst) * 9.0 * HOURS) {
        scene = scene.every(10.0, start, start + 300.0, |_| {
            vec![error(MAIN, "server").on("west"), answer(MAIN).on("east")]
        });
    }
    assert_eq!(scene.told(100.0 * HOURS), ["errors acme/large 0..291890 unobserved"]);
}

#[test]
fn routes_that_fall_back_on_each_other_count_each_request_once_and_name_both_models() {
    let routing =
        Routing::default().with_route("chat", chain(&["a", "b"])).with_route("code", chain(&["b", "a"]));
    let mut scene = Scene::new().announce(-700.0, HOURS, routing);
    for (route, first, second, step) in [("chat", "a", "b", 2.0), ("code", "b", "a", 3.0)] {
        let down = |_| {
            on_route(route, [error(first, "server"), error(second, "rate_limit"), unanswered("rate_limit")])
        };
        let well = |_| on_route(route, [answer(first)]);
        scene = scene
            .every(step, -600.0, 0.0, well)
            .every(step, 0.0, 600.0, down)
            .every(step, 600.0, HOURS, well);
    }
    let incidents = scene.judge(HOURS).incidents;
    assert_eq!(
        BTreeSet::from_iter(incidents.iter().map(|incident| incident.counts.unanswered)),
        [200, 300].into()
    );
    for Incident { causes, counts, .. } in &incidents {
        let named = causes.iter().map(|cause| (cause.model_id.as_deref().unwrap(), cause.errors));
        assert_eq!(BTreeMap::from_iter(named), [("a", counts.unanswered), ("b", counts.unanswered)].into());
    }
}

#[test]
fn an_earlier_limit_is_not_told_of_a_later_outage() {
    let limited = error(MAIN, "rate_limit").with(Field::RetryAfterMs, 10_000_000);
    let scene = Scene::new().healthy(5.0, -HOURS, 0.0).at(-2700.5, [limited]);
    let scene = scene.every(5.0, 0.0, 60.0, |_| vec![error(MAIN, "server"), unanswered("server")]);
    assert_eq!(
        Vec::from_iter(scene.judge(60.0).warnings.iter().map(|warning| warning.resets_at)),
        [None, None]
    );
}

#[test]
fn a_message_names_the_telling_word_and_when_a_limit_resets() {
    let timeout = error(MAIN, "transport").coded(ErrorCode::Timeout);
    let scene = Scene::new()
        .healthy(600.0, -HOURS, 0.0)
        .every(20.0, 0.0, 100.0, |_| vec![timeout.clone()])
        .at(100.0, [unanswered("transport")]);
    assert_eq!(
        scene.messages(101.0),
        ["acme/large is failing: 100% of 5 calls since 00:00 UTC failed (timeout), the last at 00:01 UTC."]
    );
    let cooling = unanswered("unavailable").with(Field::RetryAfterMs, 600_000);
    assert_eq!(
        Scene::new().every(1.0, 0.0, 20.0, |_| vec![cooling.clone()]).messages(20.0),
        ["acme/large gets no answers: 100% of 20 requests since 00:00 UTC failed (unavailable). \
          No deployment was available, so no call was made. The limit resets at 00:10 UTC."]
    );
}

#[test]
fn many_failing_deployments_are_one_warning() {
    let mut random = fastrand::Rng::with_seed(4);
    let request = |number| {
        let name = random.usize(..900).to_string();
        if number < 6000 {
            vec![answer(MAIN).on(&name)]
        } else {
            vec![error(MAIN, "server").on(&name), unanswered("server")]
        }
    };
    assert_eq!(
        Scene::new().every(0.02, 0.0, 300.0, request).warned(300.0),
        "outage acme/large, model_failing acme/large"
    );
}

#[test]
fn a_cause_dates_from_the_losses_that_it_brought_and_not_from_its_later_outage() {
    let request = |number: usize| match number {
        600..9000 if number.is_multiple_of(28) => vec![error(MAIN, "server"), unanswered("server")],
        9000..9060 => vec![error(MAIN, "server"), unanswered("server")],
        _ => vec![answer(MAIN)],
    };
    let incidents = Scene::new().every(1.0, 0.0, 3.0 * HOURS, request).judge(3.0 * HOURS).incidents;
    let [Incident { start, causes, codes, .. }] = &incidents[..] else { panic!("{incidents:?}") };
    assert!(codes.contains(&WarningCode::Outage) && *start < T + 60 * MINUTE, "{incidents:?}");
    assert_eq!(Vec::from_iter(causes.iter().map(|cause| (cause.start - start).abs() / MINUTE)), [0]);
}
