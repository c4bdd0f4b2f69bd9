//! What messages and reports say of staged faults, from the events to the words.

use serde_json::{Value, json};

use crate::incidents::{T, staged};
use crate::listings::rows;
use crate::support::*;

const PERIOD: [&str; 4] = ["--since", "2026-04-22 05:00", "--until", "2026-04-22 07:00"];

/// The route `chat` gets a request every three seconds for two hours. `request` is given its minute and its number.
fn chat(request: impl Fn(i32, i32) -> Vec<Value>) -> Store {
    let events = (0..2400).flat_map(|number| {
        (0..).zip(request(number / 20, number)).map(move |(place, mut event)| {
            event["route"] = "chat".into();
            event["timestamp"] = json!(T + f64::from(3 * number) + 0.1 * f64::from(place));
            event
        })
    });
    staged(events.collect())
}

fn answered(deployment: &str) -> Value {
    json!({ "type": "decision", "modelId": PRIMARY, "requestedModelId": PRIMARY, "deployment": deployment })
}

fn failed(deployment: &str, status: u16) -> Value {
    json!({ "type": "error", "modelId": PRIMARY, "deployment": deployment, "status": status })
}

fn fell_back() -> Value {
    json!({ "type": "decision", "modelId": BACKUP, "requestedModelId": PRIMARY, "fallbackReason": "rate_limit" })
}

fn lost(reason: &str) -> Value {
    json!({ "type": "unanswered", "requestedModelId": PRIMARY, "reason": reason })
}

fn run(store: &Store, command: &[&str]) -> String {
    store.run(&[command, &PERIOD].concat()).ok()
}

/// The first message that has these words.
#[track_caller]
fn message(store: &Store, words: &str) -> String {
    let all = run(store, &["watch", "--replay"]);
    all.split("\n\n").find(|message| message.contains(words)).unwrap_or_else(|| panic!("{all}")).into()
}

#[test]
fn an_old_dead_key_is_not_the_cause_of_a_new_outage() {
    for is_still_tried in [false, true] {
        let store = chat(|minute, number| match minute {
            ..5 => vec![answered(["east", "west"][number as usize % 2])],
            100..103 if is_still_tried => vec![failed("east", 503), failed("west", 401), lost("server")],
            100..103 => vec![failed("east", 503), lost("server")],
            _ if number % 2 == 0 => vec![failed("west", 401), answered("east")],
            _ => vec![answered("east")],
        });
        let page = message(&store, "(critical)");
        assert!(page.contains("Cause: acme/large at east fails with server errors (503)"), "{page}");
        assert_eq!((page.contains("west"), page.contains("Next:")), (is_still_tried, false), "{page}");
        let report = run(&store, &["report"]);
        assert!(report.contains("acme/large on east: 60 failed calls (server, HTTP 503)"), "{report}");
    }
}

#[test]
fn an_outage_after_a_spell_of_rate_limits_names_its_own_cause() {
    let outage = |events: Vec<Value>| {
        chat(|minute, _| match minute {
            10..70 => vec![failed("east", 429), fell_back()],
            70..73 => events.clone(),
            _ => vec![answered("east")],
        })
    };
    let revoked = outage(vec![failed("east", 401), lost("authentication")]);
    let page = message(&revoked, "(critical)");
    assert!(page.ends_with("(401).\nNext: check whether its key has expired or was revoked."), "{page}");
    let own = message(&outage(vec![lost("gateway")]), "(critical)");
    assert!(own.contains("Next: read the gateway's log"), "{own}");
    assert!(!page.contains("rate limited") && !own.contains("rate limited"), "{page}\n{own}");
}

#[test]
fn a_dead_fallback_of_a_busy_route_is_what_is_no_longer_called() {
    let refused = json!({ "type": "error", "modelId": BACKUP, "status": 401 });
    let store = chat(|_, number| match number {
        200 => vec![failed("east", 503), refused.clone(), lost("authentication")],
        _ => vec![answered("east")],
    });
    for text in [message(&store, "no longer called"), run(&store, &["timeline"]), run(&store, &["report"])] {
        assert!(text.contains("backup/small is no longer called"), "{text}");
    }
}

#[test]
fn an_outage_that_eases_to_a_steady_loss_brings_no_all_clear() {
    let store = chat(|minute, number| match minute {
        10.. if number % 4 > 0 && !(300..305).contains(&number) => {
            vec![failed("east", 429), lost("rate_limit")]
        }
        10 => vec![failed("east", 429), lost("rate_limit")],
        _ => vec![answered("east")],
    });
    let eased = message(&store, "gets answers again");
    assert!(eased.contains("But route chat is losing requests"), "{eased}");
}

#[test]
fn the_tool_steps_that_a_fallback_answered_are_told_with_their_cost() {
    let mut step = fell_back();
    (step["final"], step["costUsd"]) = (false.into(), 0.1.into());
    let turn = [failed("east", 429), step].into_iter().cycle().take(8).chain([answered("east")]);
    let store = chat(|minute, _| if minute < 110 { vec![answered("east")] } else { turn.clone().collect() });
    let (report, told) = (run(&store, &["report"]), message(&store, "(warning)"));
    assert!(
        report.contains("0 of them finished by a fallback; 800 tool steps by a fallback ($80.00);"),
        "{report}"
    );
    assert!(report.contains("800 tool steps to backup/small") && !report.contains("no fallback"), "{report}");
    assert!(told.contains(" tool steps went to backup/small ($"), "{told}");
    let report: Value = serde_json::from_str(&run(&store, &["report", "--json"])).unwrap();
    for counts in [&report, &report["incidents"][0], &rows(&store, &[&["routes"], &PERIOD[..]].concat())[0]] {
        assert_eq!([&counts["fallbacks"], &counts["fallbackSteps"]], [0, 800], "{counts}");
    }
}

#[test]
fn availability_is_unknown_after_an_outage_whose_lost_requests_were_not_reported() {
    let figures = |store: &Store, period: &[&str]| {
        let route = &rows(store, &[&["routes"], period].concat())[0];
        json!([route["unanswered"], route["availability"]])
    };
    let store = chat(|minute, number| match minute {
        70..80 => vec![failed("east", 503)],
        _ if number % 10 == 0 => vec![failed("east", 503), answered("east")],
        _ => vec![answered("east")],
    });
    assert_eq!(figures(&store, &PERIOD), json!([null, null]));
    assert!(run(&store, &["report", "--html", "-"]).contains("losses are not reported"));
    let before = ["--since", "2026-04-22 05:00", "--until", "2026-04-22 06:00"];
    assert_eq!(figures(&store, &before), json!([0, 1.0]), "retries hid every error");
}
