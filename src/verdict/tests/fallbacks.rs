//! Requests that go to a fallback, or to another model than the one announced.

use super::*;

#[test]
fn a_pinned_conversation_is_drift_whatever_its_share() {
    for pinned in [[3, 7, 11], [0, 1, 2], [5, 6, 13]] {
        let turn = |number| vec![if pinned.contains(&number) { fallback("pinned") } else { answer(MAIN) }];
        let scene = Scene::new().every(3.0, 0.0, 42.0, turn);
        assert_eq!(scene.warned(42.0), "routing_drift acme/large");
        assert!(scene.messages(42.0)[0].contains("until /new is sent"));
    }
}

#[test]
fn a_fallback_that_failed_once_becomes_a_notice() {
    let scene =
        Scene::new().healthy(600.0, -HOURS, 0.0).at(0.0, [error(MAIN, "server"), error(SPARE, "billing")]);
    let scene = scene.healthy(600.0, 200.0, 14.0 * 24.0 * HOURS);
    assert_eq!(scene.warned(1.0), "model_failing backup/small");
    let later = scene.judge(14.0 * 24.0 * HOURS);
    assert_eq!(
        (spell(&later.warnings), &*spell(&later.notices)),
        (String::new(), "model_failing backup/small")
    );
}

#[test]
fn a_rolling_change_of_model_is_no_drift_but_a_change_that_never_takes_is() {
    let both = |_| vec![answer(MAIN), answer("acme/next")];
    let scene =
        Scene::new().announce(-600.0, 1800.0, chain(&[MAIN])).announce(0.0, HOURS, chain(&["acme/next"]));
    let scene = scene.healthy(5.0, -600.0, 0.0).every(5.0, 0.0, HOURS, both);
    assert_eq!(scene.told(1800.0), NONE);
    assert_eq!(scene.warned(HOURS), "routing_drift acme/next");
}

#[test]
fn with_no_announcement_fallbacks_are_put_down_to_the_usual_model() {
    let mut scene = Scene::new().healthy(5.0, -600.0, 0.0).every(5.0, 0.0, 600.0, |_| falls_back(3));
    scene.defaults = Defaults::default();
    assert_eq!(scene.warned(600.0), FALLING_BACK);
}

#[test]
fn a_fallback_to_another_region_is_drift_that_names_it_and_no_outage() {
    let routing = Routing::default().with_route("eu", chain(&[MAIN, MAIN]));
    for reason in ["server", "authentication"] {
        let us = event(Kind::Decision, Some(MAIN), Some(reason)).on("us").with(Field::CostUsd, 1000);
        let scene = Scene::new().announce(-700.0, HOURS, routing.clone());
        let scene = scene.every(1.0, -600.0, 0.0, |_| on_route("eu", [answer(MAIN).on("eu")]));
        let scene = scene.every(1.0, 0.0, 120.0, |_| on_route("eu", [error(MAIN, reason).on("eu")]));
        let scene = scene.every(1.0, 5.0, 125.0, |_| on_route("eu", [us.clone()]));
        assert!((0..20).all(|at| !scene.warned(at.into()).contains("outage")), "{reason}");
        assert!(scene.messages(125.0)[0].contains("went to deployment us of acme/large"));
        assert_eq!(scene.judge(125.0).incidents[0].counts.fallback_cost, Some(120_000));
    }
}

#[test]
fn a_slow_fallback_that_answers_every_request_leaves_no_outage_and_no_loss() {
    for seed in 0..10 {
        let (mut random, mut at) = (fastrand::Rng::with_seed(seed), 0.0);
        let mut scene = Scene::new().healthy(3.0, -HOURS, 0.0);
        while at < 600.0 {
            scene =
                scene.at(at, vec![error(MAIN, "server"); 3]).at(at + 25.0, [fallback("server").took(22_000)]);
            at -= 3.0 * random.f64().ln();
        }
        scene.steady(60.0, 600.0, FALLING_BACK);
    }
}

#[test]
fn errors_stand_for_lost_requests_again_once_the_fallback_fails_too() {
    let both_fail = |_| vec![error(MAIN, "server"), error(SPARE, "server")];
    let scene = Scene::new().every(5.0, -600.0, 0.0, |_| falls_back(1)).every(5.0, 0.0, 60.0, both_fail);
    assert!(scene.warned(45.0).starts_with("outage acme/large"), "{}", scene.warned(45.0));
}
