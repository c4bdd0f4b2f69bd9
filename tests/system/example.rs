//! The example gateway, as the README's first command runs it.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn every_worker_reports_what_the_provider_counted() {
    // `cargo test` builds the examples too.
    let mut gateway =
        Process::spawn(&mut Command::new(Path::new(GWHEALTH).with_file_name("examples/gateway")));
    let mut word_after = |start: &str| loop {
        assert!(gateway.0.try_wait().unwrap().is_none(), "the example ended early");
        if let Some(rest) = gateway.read_line().trim().strip_prefix(start) {
            break rest.split(' ').next().unwrap().to_owned();
        }
    };
    let failures: u64 = word_after("The mock provider counted ").parse().unwrap();
    let db = word_after("sqlite3 -readonly -box ");
    let address = word_after("Serving on http://").parse().unwrap();
    assert_eq!(word_after("| demo: route "), "chat");
    for _ in 0..32 {
        let report = request(address, "GET /health/deep", &["Host: localhost"], "").json();
        let seen = ["recentErrorCount", "recentErrorTrackingWired", "lastRoutingDecisionWired"]
            .map(|key| &report[key]);
        assert_eq!(json!(seen), json!([failures, true, true]));
        assert_eq!(report["lastRoutingDecision"]["fallbackReason"], "rate_limit");
    }
    let db = Path::new(&db);
    let kinds = sql(db, "SELECT failure, reason, stream, count(*) FROM errors GROUP BY 1, 2, 3");
    assert_eq!(kinds, "http|rate_limit|0|10\nhttp|rate_limit|1|10\nstream|server|1|3");
    // The three streams that broke are no answers.
    let requests = "SELECT count(*), count(duration_ms), (SELECT count(*) FROM unanswered) FROM decisions WHERE route = 'chat'";
    assert_eq!(sql(db, requests), "63|63|3");
    let used = "SELECT count(request_ms), count(DISTINCT served_model_id), sum(output_tokens), max(client) FROM decisions;
                SELECT round(sum(cost_usd), 4) FROM decision_counts WHERE fallback_reason NOT NULL;
                SELECT max(retry_after_ms) FROM errors";
    assert_eq!(sql(db, used), "63|2|9900|demo-team\n0.066\n45000");
    let log = std::fs::read_to_string(db.with_file_name("workers.log")).unwrap();
    assert_eq!(
        [log.matches("gateway.started").count(), log.matches("ai-provider-diagnostic").count()],
        [4, 23]
    );

    let pids = sql(db, "SELECT pid FROM workers");
    gateway.signal(Signal::SIGINT);
    assert_eq!((gateway.wait(), pids.lines().count()), (Some(0), 4));
    assert!(pids.lines().all(|pid| !Path::new("/proc").join(pid).exists()));
}
