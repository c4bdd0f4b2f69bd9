//! What a mirror holds of a fleet and of one of its hosts, and what late events do to the saved verdict.

use super::*;

/// Answers with every field, and `failures` errors and lost requests.
fn traffic(at: f64, failures: usize) -> Vec<Value> {
    let answer = |number: u32| {
        json!({ "type": "decision", "route": "chat", "modelId": PRIMARY, "requestedModelId": PRIMARY, "final": number > 2,
                "servedModelId": format!("large-{}", number % 2), "durationMs": 900 + number, "requestMs": 2000,
                "inputTokens": 5000, "cachedTokens": 400 * number, "outputTokens": (number > 0).then_some(30),
                "costUsd": 0.021, "timestamp": at + f64::from(number) })
    };
    let failed = [
        json!({ "type": "error", "modelId": PRIMARY, "status": 429, "retryAfterMs": 5000, "client": "ads", "timestamp": at }),
        json!({ "type": "error", "modelId": PRIMARY, "status": 400, "timestamp": at }),
        json!({ "type": "unanswered", "route": "chat", "reason": "gateway", "requestMs": 35, "timestamp": at }),
    ];
    (0..10).map(answer).chain(failed.iter().cycle().take(3 * failures).cloned()).collect()
}

#[test]
fn a_mirror_has_every_field_and_each_hosts_share_before_and_after_a_merge() {
    let (postgres, at) = (Postgres::start(), (now() / 60.0).floor() * 60.0 - 300.0);
    let [a, b, warm] = ["a", "b", "warm"].map(|name| Host::new(&postgres.url(), name));
    let whole = Store::new();
    let record = |host: &Host, failures| {
        whole.record(traffic(at, failures));
        host.record(traffic(at, failures));
    };
    let minutes = "SELECT minute, kind, reason, served_model_id, is_step, n, seconds, m.sums, m.duration, m.request, m.pace,
                          m.statuses, m.retry_us FROM _minutes m JOIN _series ON id = series ORDER BY 1, 2, 3, 4, 5";
    let errors = "SELECT status, retry_after_ms, client, count(*) FROM errors GROUP BY 1, 2, 3";
    let shares =
        "SELECT worker, length(answered) / 2, unicode(substr(answered, 2)), unicode(substr(failed, 2)),
                         unicode(substr(lost, 2)) FROM _worker_minutes ORDER BY 1";
    for round in 1..=3 {
        record(&a, 0);
        record(&b, 4);
        for is_merged in [false, true] {
            let cold = Host::new(&postgres.url(), "cold");
            // The warm reader misses a round, and then finds it merged.
            for reader in [&cold, &warm].into_iter().take(if round == 2 && !is_merged { 1 } else { 2 }) {
                reader.run(&["models"]).ok();
                let mirror = mirror_of(reader);
                assert_eq!(
                    [minutes, errors].map(|query| sql(&mirror, query)),
                    [minutes, errors].map(|query| whole.sql(query))
                );
                assert_eq!(sql(&mirror, shares), format!("a|10|{round}||\nb|10|{round}|{0}|{0}", 4 * round));
            }
            let of_host = |host: &str| {
                let model = warm.json(&["models", "--host", host, "--model", PRIMARY]);
                let listed = warm.run(&["errors", "--json", "--host", host]).ok().lines().count();
                json!([model["answers"], model["errors"], listed])
            };
            assert_eq!(
                ["a", "b"].map(of_host),
                [json!([10 * round, 0, 0]), json!([10 * round, 8 * round, 8 * round])]
            );
            merge(&a);
        }
    }

    let refused = |arguments: &[&str], cause: &str| {
        let ran = warm.run(arguments);
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{ran:?}");
    };
    refused(&["report", "--host", "nobody"], "no host of this name");
    refused(&["record", "--host", "a"], "GWHEALTH_HOST");
    refused(&["report", "--host", "a", "--scope", "host"], "--scope host");
    assert!(whole.run(&["report", "--host", "a"]).stderr.contains("GWHEALTH_FLEET"));
}

#[test]
fn an_event_over_a_day_late_undoes_saved_verdicts_only_in_a_new_period() {
    let (postgres, hours_ago) = (Postgres::start(), |hours: f64| now() - hours * 3600.0);
    let host = Host::new(&postgres.url(), "a");
    host.record((0..100).map(|step| answer(PRIMARY, hours_ago(f64::from(step) / 2.0))));
    merge(&host);
    for (hours, is_kept) in [(0.0, true), (5.0, false), (30.0, true), (200.0, false), (200_000.0, true)] {
        postgres.sql(
            "DELETE FROM gwhealth._judges; UPDATE gwhealth._gateways SET merge_due = now() + interval '100 seconds';
             INSERT INTO gwhealth._judges SELECT id, now() - interval '10 minutes', 0, 0, '' FROM gwhealth._gateways",
        );
        host.record([error(PRIMARY, 500, hours_ago(hours))]);
        assert_eq!(postgres.number("SELECT count(*) FROM gwhealth._judges") == 1, is_kept, "{hours}");
    }
    assert_eq!(postgres.number("SELECT sum(n) FROM gwhealth.error_counts"), 5);
}

#[test]
fn names_that_mean_something_in_an_array_survive_a_merge() {
    let postgres = Postgres::start();
    let host = Host::new(&postgres.url(), "a");
    let names = ["NULL", "a,b", "{a}", "say \"a\"", "a\\", " a "];
    host.record(names.map(|name| json!({ "type": "error", "status": 500, "worker": name, "client": name })));
    merge(&host);
    let query = |table: &str| format!("SELECT worker, coalesce(client, '-') FROM {table} ORDER BY 1, 2");
    assert_eq!(postgres.sql(&query("gwhealth.errors")), host.store.sql(&query("errors")));
}
