//! What clients get: outages, lost requests and rejections.

use super::*;

/// Lines that are piped in at once, after one answer: `.` an answer, `f` a fallback, `u` an unanswered request,
/// `e` a server error, `a` a refusal, `i` an invalid request, `n` an error with no model, `b` a refusal by the fallback.
fn piped(lines: &str) -> Scene {
    let events = lines.chars().map(|line| match line {
        '.' => answer(MAIN),
        'f' => fallback("server"),
        'u' => unanswered("server"),
        'e' => error(MAIN, "server"),
        'a' => error(MAIN, "authentication"),
        'i' => error(MAIN, "invalid_request"),
        'b' => error(SPARE, "billing"),
        _ => event(Kind::Error, None, Some("unrecognized")),
    });
    Scene::new().at(0.5, [answer(MAIN)].into_iter().chain(events))
}

#[test]
fn a_handful_of_events_is_judged_at_once() {
    let (failing, outage) = ("model_failing acme/large", "outage acme/large, model_failing acme/large");
    for (lines, expected) in [
        ("eee", ""),
        ("eeeeeeee", outage),
        ("eeeeeeee.", ""),
        ("eeeeeeeef", ""),
        ("eeefeeef", ""),
        ("efefef", FALLING_BACK),
        ("efefef.....", ""),
        ("fff", "routing_drift acme/large"),
        ("a", failing),
        ("a.", ""),
        ("eea.ee", ""),
        ("iii", ""),
        ("iiiee", ""),
        ("eueu", ""),
        ("eueueu", outage),
        ("eeeeeu", failing),
        ("uuu", "outage acme/large"),
        ("ab", "outage acme/large, model_failing acme/large, model_failing backup/small"),
        ("abf", failing),
        ("nnnnnnnn", "outage acme/large"),
        ("eueueueueueu.....", ""),
        (&"..e".repeat(30), ""),
        (&"..eu".repeat(30), "requests_lost acme/large, model_degraded acme/large"),
    ] {
        assert_eq!(piped(lines).warned(1.0), expected, "{lines}");
    }
}

#[test]
fn one_event_is_enough_only_for_a_refusal() {
    let alone = || Scene::new().announce(-1.0, HOURS, chain(&[MAIN]));
    assert_eq!(alone().at(0.0, [error(MAIN, "rate_limit")]).warned(1.0), "");
    assert_eq!(
        alone().at(0.0, [error(MAIN, "billing")]).warned(1.0),
        "outage acme/large, model_failing acme/large"
    );
    assert_eq!(
        alone().at(0.0, [error(MAIN, "billing").on("one of two keys")]).warned(1.0),
        "model_failing acme/large"
    );
    let findings = Scene::new().at(0.0, falls_back(1)).judge(1.0);
    assert_eq!(
        (spell(&findings.warnings), &*spell(&findings.notices)),
        (String::new(), "routing_drift acme/large")
    );
}

#[test]
fn errors_stand_for_lost_requests_unless_that_route_has_lately_told_of_one() {
    let errors = || on_route("claude", vec![error("c/big", "server"); 8]);
    for (route, at, is_outage) in
        [("other", -600.0, true), ("claude", -720.0 * HOURS, true), ("claude", -600.0, false)]
    {
        let scene = Scene::new().at(at, on_route(route, [unanswered("server")]));
        let scene = scene.at(-300.0, on_route("claude", [answer("c/big")])).at(0.0, errors());
        assert_eq!(scene.warned(1.0).starts_with("outage c/big claude"), is_outage, "{route} {at}");
    }
}

#[test]
fn an_outage_of_a_busy_route_shows_within_five_seconds() {
    for step in [0.02, 0.2, 1.0] {
        let scene =
            Scene::new().healthy(step, -600.0, 0.3).every(step, 0.3, 60.0, |_| vec![unanswered("server")]);
        assert_eq!(scene.warned(5.3), "outage acme/large", "{step}");
    }
}

#[test]
fn streams_in_flight_do_not_hide_an_outage() {
    for (step, seconds) in [(0.1, 10), (0.1, 30), (0.15, 20)] {
        let scene =
            Scene::new().every(step, -HOURS, seconds.into(), |_| vec![answer(MAIN).took(seconds * 1000)]);
        scene.every(step, 0.03, 120.0, |_| vec![unanswered("server")]).steady(
            5.0,
            119.0,
            "outage acme/large",
        );
    }
}

#[test]
fn an_outage_with_a_rare_answer_does_not_flap() {
    let request = |number| vec![if number % 20 == 19 { answer(MAIN) } else { unanswered("server") }];
    Scene::new().healthy(30.0, -HOURS, 0.0).every(30.0, 0.0, HOURS, request).steady(
        200.0,
        HOURS - 100.0,
        "outage acme/large",
    );
}

#[test]
fn a_busy_route_that_loses_one_request_in_25_is_a_warning() {
    let request = |number| {
        if number % 25 == 0 { vec![error(MAIN, "server"), unanswered("server")] } else { vec![answer(MAIN)] }
    };
    let scene = Scene::new().healthy(0.5, -600.0, 0.0).every(0.5, 0.0, HOURS, request).healthy(
        0.5,
        HOURS,
        2.0 * HOURS,
    );
    scene.steady(300.0, HOURS, "requests_lost acme/large");
    assert_eq!(scene.told(2.0 * HOURS), ["errors acme/large 0..3587 recovered"]);
    assert_eq!(scene.judge(2.0 * HOURS).incidents[0].counts.unanswered, 288);
}

#[test]
fn tool_steps_do_not_hide_turns_that_fail() {
    let turn = |_| {
        [vec![answer(MAIN).step(); 6], vec![error(MAIN, "rate_limit"), unanswered("rate_limit")]].concat()
    };
    assert_eq!(Scene::new().every(60.0, 0.0, 300.0, turn).warned(300.0), "outage acme/large");
}

#[test]
fn a_nightly_job_is_told_by_its_third_run_and_stays_told() {
    let run = |_| on_route("job", [error(MAIN, "server"), unanswered("server").meant(MAIN)]);
    let scene = Scene::new().healthy(600.0, 1.0, 200.0 * HOURS).every(24.0 * HOURS, 0.0, 200.0 * HOURS, run);
    scene.steady(48.0 * HOURS, 200.0 * HOURS, "outage acme/large job");
}

#[test]
fn each_relapse_needs_a_longer_calm() {
    let mut scene = Scene::new().healthy(2.0, -600.0, 0.0);
    for start in [0.0, 3.0, 6.0, 9.0, 12.0].map(|hours| hours * HOURS) {
        scene = scene.every(2.0, start, start + 120.0, |_| vec![unanswered("server")]).healthy(
            2.0,
            start + 120.0,
            start + 3.0 * HOURS,
        );
    }
    let incidents = scene.judge(15.0 * HOURS).incidents;
    let calms = incidents.iter().map(|incident| (incident.closed_at.unwrap() - incident.end) / MINUTE);
    assert_eq!(Vec::from_iter(calms), [5, 20, 80, 120, 120]);

    let [soon, later] = [400.0, HOURS].map(|seconds| scene.messages(6.0 * HOURS + seconds).remove(0));
    assert!(!soon.contains("over"), "{soon}");
    assert!(
        later.ends_with("It seems to be over, but stays until 07:21 UTC because it keeps coming back."),
        "{later}"
    );
}

#[test]
fn errors_alone_raise_nothing_until_decisions_are_reported() {
    let mut scene = Scene::new().every(1.0, 0.0, 100.0, |_| vec![error(MAIN, "billing")]);
    scene.defaults.wired = Some(micros(500.0));
    assert_eq!(
        [400.0, 501.0].map(|at| scene.warned(at)),
        ["", "outage acme/large, model_failing acme/large"]
    );
}

#[test]
fn a_quiet_gateway_needs_three_requests_and_keeps_its_warning() {
    let scene =
        Scene::new()
            .healthy(5.0 * HOURS, -50.0 * HOURS, 0.0)
            .every(5.0 * HOURS, 0.0, 21.0 * HOURS, |_| falls_back(3));
    scene.steady(0.0, 9.9 * HOURS, "");
    scene.steady(10.0 * HOURS, 99.0 * HOURS, FALLING_BACK);
    let scene = scene.at(100.0 * HOURS, [answer(MAIN)]);
    assert_eq!(scene.told(100.0 * HOURS + 1.0), ["fallback acme/large 0..72000 recovered"]);
}

#[test]
fn retries_that_take_a_while_leave_no_incident() {
    for (tries, last) in
        [(3, fallback("server")), (3, answer(MAIN)), (10, fallback("server")), (10, answer(MAIN))]
    {
        let mut scene = Scene::new().healthy(300.0, -HOURS, HOURS);
        for start in [10.0, 1555.0] {
            let end = start + 4.0 * f64::from(tries);
            scene = scene
                .every(4.0, start, end, |_| vec![error(MAIN, "rate_limit")])
                .at(end + 5.0, [last.clone()]);
        }
        assert_eq!(scene.told(HOURS), NONE, "{tries}");
    }
}

#[test]
fn a_storm_is_one_incident_with_exact_times_and_counts() {
    let scene = Scene::new()
        .healthy(5.0, -HOURS, 200.0)
        .every(5.0, 200.0, 1180.0, |_| falls_back(2))
        .healthy(5.0, 1180.0, HOURS);
    scene.steady(225.0, 1179.0, FALLING_BACK);
    let (during, after) = (scene.judge(600.5), scene.judge(HOURS));
    let [incident] = &after.incidents[..] else { panic!("{after:?}") };
    assert_eq!(scene.told(HOURS), ["fallback acme/large 200..1175 recovered"]);
    let IncidentCounts { errors, fallbacks, answers, .. } = incident.counts;
    assert_eq!((errors, fallbacks, answers, incident.recovered_at), (392, 196, 8, Some(micros(1180.0))));
    assert_eq!((incident.top_reason(), incident.fell_back_to()), ("server", vec![SPARE]));
    assert!(during.warnings.iter().all(|warning| warning.incident.as_ref() == Some(&incident.id)));
    let messages: Vec<_> = during.warnings.iter().map(|warning| &*warning.message).collect();
    assert_eq!(
        messages,
        [
            "acme/large is falling back: 100% of 81 requests since 00:03 UTC went to backup/small (server), the last at 00:10 UTC.",
            "acme/large is failing: 100% of 162 calls since 00:03 UTC failed (server), the last at 00:10 UTC.",
        ]
    );
}

#[test]
fn a_third_failing_all_day_is_one_open_incident() {
    let mut random = fastrand::Rng::with_seed(1);
    let request = |_| {
        if random.f64() < 0.33 {
            vec![error(MAIN, "server"), unanswered("server")]
        } else {
            vec![answer(MAIN)]
        }
    };
    let scene = Scene::new().healthy(10.0, -HOURS, 0.0).every(10.0, 0.0, 24.0 * HOURS, request);
    scene.steady(HOURS, 24.0 * HOURS, "requests_lost acme/large, model_degraded acme/large");
    assert!(matches!(&scene.told(24.0 * HOURS)[..], [only] if only.ends_with("open")));
}

#[test]
fn a_fault_that_comes_and_goes_is_one_incident() {
    let request = |number| if number / 60 % 2 == 0 { falls_back(1) } else { vec![answer(MAIN)] };
    let scene = Scene::new().healthy(2.0, -HOURS, 0.0).every(2.0, 0.0, HOURS, request).healthy(
        2.0,
        HOURS,
        2.0 * HOURS,
    );
    assert_eq!(scene.told(2.0 * HOURS), ["fallback acme/large 0..3478 recovered"]);
}

#[test]
fn a_fault_that_eases_is_not_over() {
    let request = |number| if number < 600 || number % 6 == 0 { falls_back(1) } else { vec![answer(MAIN)] };
    let scene = Scene::new().healthy(1.0, -600.0, 0.0).every(1.0, 0.0, HOURS, request);
    scene.steady(660.0, HOURS, "model_degraded acme/large, routing_drift acme/large");
    assert_eq!(scene.told(HOURS).len(), 1);
}

#[test]
fn a_busy_gateways_hiccup_is_no_fault() {
    let request =
        |number| if (18_000..18_020).contains(&number) { falls_back(1) } else { vec![answer(MAIN)] };
    assert_eq!(Scene::new().every(0.05, 0.0, 1200.0, request).told(1200.0), NONE);
}

fn claude_is_down(_: usize) -> Vec<Event> {
    [error("c/big", "server"), error("c/small", "server"), unanswered("server")]
        .map(|event| event.route("claude"))
        .into()
}

const CLAUDE_DOWN: &str = "outage c/big claude, model_failing c/big claude, model_failing c/small claude";

#[test]
fn any_route_can_have_an_outage_and_it_is_one_incident() {
    let well = |_| vec![answer("c/big").route("claude")];
    let scene = Scene::new().healthy(1.0, -600.0, HOURS).every(2.0, -600.0, 0.0, well).every(
        2.0,
        0.0,
        600.0,
        claude_is_down,
    );
    let scene = scene.every(2.0, 600.0, HOURS, well);
    scene.steady(25.0, 599.0, CLAUDE_DOWN);
    assert_eq!(scene.told(1200.0), ["errors c/big 0..598 recovered"]);
    let Findings { incidents, notices, .. } = scene.judge(1200.0);
    assert_eq!((incidents[0].counts.unanswered, &*incidents[0].routes[0]), (300, "claude"));
    assert_eq!(spell(&notices), "model_failing c/small claude");
}

#[test]
fn a_stray_failure_of_the_fallback_does_not_date_a_later_outage() {
    let scene = Scene::new().every(2.0, -5.0 * HOURS, 0.0, |_| on_route("claude", [answer("c/big")]));
    let scene = scene.at(-4.0 * HOURS, claude_is_down(0)).every(2.0, 0.0, 600.0, claude_is_down);
    let [incident] = &scene.judge(600.0).incidents[..] else { panic!() };
    assert!((T - MINUTE..=T).contains(&incident.start), "{incident:?}");
}

#[test]
fn old_streams_that_finish_neither_hide_nor_end_an_outage() {
    for (step, is_timed) in [(0.05, false), (0.5, false), (1.0, false), (1.0, true), (2.0, true)] {
        let well = |_| vec![answer("c/big").route("claude").took(3000)];
        let mut scene = Scene::new().every(step, -600.0, 0.0, well).every(step, 0.0, 120.0, claude_is_down);
        for at in [9.0, 19.0, 19.5, 19.7, 29.0] {
            let stream = answer("c/big").route("claude");
            scene = scene.at(at, [if is_timed { stream.took(40_000) } else { stream }]);
        }
        for at in [30.0, 40.0, 119.0] {
            assert!(scene.warned(at).starts_with("outage c/big claude"), "{step} {at}");
        }
        assert_eq!(scene.told(120.0).len(), 1, "{step}");
    }
}

#[test]
fn an_outage_after_a_change_of_model_belongs_to_the_new_one() {
    for route in ["claude", "unannounced"] {
        let routing = Routing::from(chain(&[MAIN])).with_route("claude", chain(&["c/new"]));
        let scene =
            Scene::new().every(1.0, -600.0, 30.0, |_| vec![answer("c/big").route(route).meant("c/big")]);
        let lost = |_| {
            [error("c/new", "server"), unanswered("server")]
                .map(|event| event.route(route).meant("c/new"))
                .into()
        };
        let scene = scene.announce(30.0, HOURS, routing).every(1.0, 30.0, 300.0, lost);
        assert_eq!(scene.warned(300.0), format!("outage c/new {route}, model_failing c/new {route}"));
        assert_eq!(scene.told(300.0), ["errors c/new 30..299 open"]);
    }
}

#[test]
fn a_second_outage_shows_as_quickly_as_the_first() {
    let request =
        |number| if (120..140).contains(&number) { vec![answer(MAIN)] } else { vec![unanswered("server")] };
    let scene = Scene::new().healthy(1.0, -600.0, 0.0).every(1.0, 0.0, 200.0, request);
    assert_eq!([20.0, 139.0, 160.0].map(|at| scene.warned(at).starts_with("outage")), [true, false, true]);
}

#[test]
fn a_route_that_is_no_longer_announced_stops_mattering() {
    let scene = Scene::new().every(2.0, 0.0, 60.0, claude_is_down).announce(9.0 * HOURS, 0.0, chain(&[MAIN]));
    assert_eq!([9.0 * HOURS - 1.0, 9.0 * HOURS].map(|at| scene.warned(at)), [CLAUDE_DOWN, ""]);
    assert_eq!(scene.told(10.0 * HOURS), ["errors c/big 0..58 unobserved"]);
}

#[test]
fn a_requests_own_fault_counts_against_no_model() {
    let request = |number| match number % 4 {
        0 => vec![error(MAIN, "invalid_request"), fallback("invalid_request")],
        1 => vec![fallback("context_overflow")],
        _ => vec![answer(MAIN)],
    };
    assert_eq!(Scene::new().every(1.0, 0.0, HOURS, request).told(HOURS), NONE);
}

#[test]
fn rejections_count_only_where_there_were_few() {
    let rejected = |_| vec![error(MAIN, "invalid_request")];
    let scene =
        Scene::new().healthy(5.0, -600.0, 0.0).every(5.0, 0.0, 600.0, rejected).healthy(5.0, 600.0, HOURS);
    scene.steady(120.0, 599.0, "requests_rejected acme/large");
    assert!(
        matches!(&scene.told(HOURS)[..], [only] if only.starts_with("rejected") && only.ends_with("recovered"))
    );
    let always = |number| if number % 4 == 3 { vec![answer(MAIN)] } else { rejected(0) };
    assert_eq!(Scene::new().every(5.0, 0.0, HOURS, always).told(HOURS), NONE);
    let typo = |_| vec![unanswered("invalid_request").route("gpt4").meant("gpt4")];
    assert_eq!(Scene::new().every(5.0, 0.0, HOURS, typo).told(HOURS), NONE);
}

#[test]
fn a_route_that_is_removed_while_clients_ask_for_it_stays_an_outage() {
    let gone = |_| on_route("claude", [unanswered("unknown_route")]);
    let scene = Scene::new()
        .every(2.0, 0.0, 60.0, claude_is_down)
        .announce(60.0, 0.0, chain(&[MAIN]))
        .every(20.0, 60.0, HOURS, gone);
    scene.steady(600.0, HOURS, "outage claude");
    assert!(scene.messages(HOURS)[0].contains("The route was removed, but clients still ask for it."));
    assert_eq!(scene.told(HOURS).len(), 1);
}

#[test]
fn a_route_that_is_seldom_idle_gets_a_notice_when_it_is() {
    let scene = Scene::new().healthy(20.0, -2.0 * HOURS, 0.0);
    assert_eq!([600.0, HOURS].map(|at| spell(&scene.judge(at).notices)), ["", "no_traffic acme/large"]);
    assert!(Scene::new().healthy(HOURS, -200.0 * HOURS, 0.0).judge(HOURS).notices.is_empty());
}

#[test]
fn a_steady_partial_loss_is_not_taken_for_an_outage_again_and_again() {
    for (share, seed) in [0.5, 0.75].into_iter().flat_map(|share| (0..10).map(move |seed| (share, seed))) {
        let mut random = fastrand::Rng::with_seed(seed);
        let request = |_| vec![if random.f64() < share { unanswered("server") } else { answer(MAIN) }];
        let scene = Scene::new().healthy(3.0, -HOURS, 0.0).every(3.0, 0.0, HOURS, request);
        let times = Vec::from_iter((0..1200).map(|request| micros(3.0 * f64::from(request) + 1.0)));
        let is_outage =
            Vec::from_iter(scene.watch(&times).iter().map(|now| spell(&now.warnings).contains("outage")));
        assert!(is_outage.windows(2).filter(|pair| *pair == [false, true]).count() <= 1, "{share} {seed}");
    }
}

#[test]
fn a_model_that_fails_just_after_it_replaced_a_dead_one_has_the_route_in_its_incident() {
    let request =
        |model, reason| move |_| on_route("claude", [error(model, reason), unanswered(reason).meant(model)]);
    let well = |model| move |_| on_route("claude", [answer(model).meant(model)]);
    let scene = Scene::new()
        .announce(600.0, HOURS, Routing::from(chain(&[MAIN])).with_route("claude", chain(&["c/new"])))
        .every(3.0, -600.0, 0.0, well("c/big"))
        .every(3.0, 0.0, 600.0, request("c/big", "billing"))
        .every(3.0, 600.0, 840.0, well("c/new"))
        .every(3.0, 840.0, 1200.0, request("c/new", "server"))
        .every(3.0, 1200.0, HOURS, well("c/new"));
    let incidents = scene.judge(HOURS).incidents;
    assert_eq!(scene.told(HOURS), ["errors c/big 0..597 unobserved", "errors c/new 840..1197 recovered"]);
    let counts = incidents.iter().map(|incident| (incident.counts.unanswered, incident.counts.errors));
    assert_eq!(Vec::from_iter(counts), [(200, 200), (120, 120)]);
}
