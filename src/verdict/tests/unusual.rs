//! Answers that are slow, stuck, uncached or from another model.

use super::*;

#[test]
fn a_model_is_slow_against_its_own_usual() {
    for (factor, expected) in [(10, "model_slow acme/large"), (2, "")] {
        let request = |number: usize| {
            let is_slow = (720..1080).contains(&number);
            vec![answer(MAIN).took((900 + number as u32 % 7 * 40) * if is_slow { factor } else { 1 })]
        };
        let scene = Scene::new().every(5.0, -HOURS, HOURS, request);
        scene.steady(130.0, 1790.0, expected);
        assert_eq!(scene.warned(2400.0), "");
    }
}

#[test]
fn calls_are_stuck_when_silent_for_long_and_far_longer_than_usual() {
    for (usual_ms, silent_ms, is_stuck) in
        [(2000, 440_000, true), (2000, 110_000, false), (200_000, 440_000, false)]
    {
        let scene = Scene::new().every(10.0, -HOURS, 0.0, |_| vec![answer(MAIN).took(usual_ms)]);
        let scene = scene.waiting(500.0, Some(silent_ms)).waiting(505.0, None).at(505.5, [answer(MAIN)]);
        assert_eq!(scene.warned(501.0), if is_stuck { "calls_stuck acme/large east" } else { "" });
        assert_eq!(scene.told(506.0), ["stuck acme/large 60..500 recovered"][..usize::from(is_stuck)]);
    }
}

#[test]
fn a_hang_lasts_while_the_gateway_retries_into_it() {
    let mut scene = Scene::new().every(10.0, -HOURS, HOURS, |_| vec![answer(MAIN).on("west").took(2000)]);
    for start in [0.0, 300.0, 600.0] {
        for silent in (120..300).step_by(30) {
            scene = scene.waiting(start + f64::from(silent), Some(silent * 1000));
        }
        scene = scene.at(start + 300.0, [error(MAIN, "transport")]).waiting(start + 301.0, None);
    }
    assert!((120..900).step_by(13).all(|at| scene.warned(at.into()).contains("calls_stuck")));
    assert_eq!(scene.told(2.0 * HOURS), ["stuck acme/large 0..870 unobserved"]);
}

#[test]
fn slow_generation_in_one_region_names_that_region_and_its_speed() {
    let request = |number: usize| {
        let (region, tokens) = (["east", "west", "north"][number % 3], 100 + number as u32 * 37 % 900);
        let ms_a_token = if number > 900 && region == "west" { 100 } else { 20 };
        let timed = answer(MAIN).on(region).took(4000 + tokens * ms_a_token).with(Field::FirstTokenMs, 500);
        vec![timed.with(Field::OutputTokens, tokens.into())]
    };
    let scene = Scene::new().every(4.0, -HOURS, HOURS, request);
    scene.steady(400.0, HOURS, "model_slow acme/large west");
    assert!(
        scene.messages(HOURS)[0].contains("an answer of 800 tokens now takes 82s, where 20s is usual"),
        "{:?}",
        scene.messages(HOURS)
    );
}

#[test]
fn a_huge_prompt_may_take_longer() {
    let timed =
        |tokens, ms| vec![answer(MAIN).with(Field::InputTokens, tokens).with(Field::FirstTokenMs, ms)];
    for (tokens, expected) in [(800_000, ""), (100_000, "model_slow acme/large")] {
        let scene = Scene::new().every(30.0, -HOURS, 0.0, |_| timed(100_000, 2000));
        assert_eq!(scene.every(30.0, 0.0, HOURS, |_| timed(tokens, 12_000)).warned(HOURS), expected);
    }
}

#[test]
fn a_cache_is_missed_only_where_it_usually_hits() {
    for (usual_misses, expected) in [(30, "cache_missed acme/large"), (2, "")] {
        let request = |number: usize| {
            let cached = if number > 360 || number.is_multiple_of(usual_misses) { 0 } else { 40_000 };
            vec![answer(MAIN).with(Field::InputTokens, 50_000).with(Field::CachedTokens, cached)]
        };
        let scene = Scene::new().every(10.0, -HOURS, HOURS, request);
        scene.steady(-HOURS, 0.0, "");
        scene.steady(300.0, HOURS, expected);
    }
}

#[test]
fn a_fault_may_begin_in_the_midst_of_a_minute() {
    let prompt =
        |cached| vec![answer(MAIN).with(Field::InputTokens, 50_000).with(Field::CachedTokens, cached)];
    let scene =
        Scene::new()
            .every(60.0, 28.0 - HOURS, 30.0, |_| prompt(40_000))
            .every(0.2, 31.0, 39.0, |_| prompt(0));
    scene.steady(40.0, 900.0, "cache_missed acme/large");
}

#[test]
fn another_served_model_is_a_warning_and_a_new_build_a_notice() {
    for (served, warned, noticed) in [
        ("mini-2026-01-01", "model_substituted acme/large", ""),
        ("large-2026-09-09", "", "model_substituted acme/large"),
    ] {
        let request =
            |number| vec![answer(MAIN).served(if number < 360 { "large-2026-01-01" } else { served })];
        let Findings { warnings, notices, .. } =
            Scene::new().every(10.0, -HOURS, 600.0, request).judge(600.0);
        assert_eq!((&*spell(&warnings), &*spell(&notices)), (warned, noticed));
        let message = &warnings.iter().chain(&notices).next().unwrap().message;
        assert!(message.contains(served) && message.contains("large-2026-01-01"), "{message}");
    }
}

#[test]
fn each_route_is_compared_with_its_own_usual() {
    let call = |route: &str, first_token_ms, cached| {
        let timed = answer(MAIN).route(route).with(Field::FirstTokenMs, first_token_ms);
        vec![timed.with(Field::InputTokens, 20_000).with(Field::CachedTokens, cached)]
    };
    let mut scene = Scene::new().every(60.0, -HOURS, 50.0 * HOURS, |_| call("chat", 500, 19_000));
    for night in [0.0, 24.0, 48.0].map(|hours| hours * HOURS) {
        scene = scene.every(10.0, night, night + 1200.0, |_| call("digest", 4000, 0));
    }
    assert_eq!(scene.told(50.0 * HOURS), NONE);

    let scene = scene.every(10.0, 50.0 * HOURS, 51.0 * HOURS, |_| call("chat", 4000, 19_000));
    let [message] = &scene.messages(51.0 * HOURS)[..] else { panic!("{}", scene.warned(51.0 * HOURS)) };
    assert!(message.contains("now takes 4.3s, where 538ms is usual"), "{message}");
}
