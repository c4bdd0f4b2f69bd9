//! A fleet tells what one host would, had it seen all the traffic.

use std::ops::Range;

use gwhealth::{Clock, Event, Fleet};

use super::*;

/// Two days of a route with two deployments. One has been dead throughout, and the whole route was down for a while.
fn traffic(end: f64) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(17);
    let mut events = Vec::new();
    for age in (300..2 * 86_400).rev().filter(|age| age % if *age < 3 * 3600 { 7 } else { 170 } == 0) {
        let (at, is_down) = (end - f64::from(age), (4000..5000).contains(&age));
        let call = |kind: &str, deployment: &str, more: Value| {
            let mut event = json!({ "type": kind, "route": "chat", "modelId": PRIMARY, "deployment": deployment, "timestamp": at });
            event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            event
        };
        if random.u8(..3) == 0 {
            events.push(call(
                "error",
                "west",
                json!({ "status": 401, "stream": true, "itemTypes": ["message", "x_search"] }),
            ));
        }
        if is_down {
            events.push(call(
                "error",
                "east",
                json!({ "status": 503, "durationMs": 80, "retryAfterMs": 9000, "client": "search" }),
            ));
            events.push(json!({ "type": "unanswered", "route": "chat", "requestedModelId": PRIMARY, "reason": "server", "requestMs": 95, "client": "ads", "timestamp": at }));
        } else if random.u8(..100) == 0 {
            events.push(call(
                "decision",
                "main",
                json!({ "modelId": BACKUP, "requestedModelId": PRIMARY, "fallbackReason": "rate_limit", "final": random.bool(),
                        "servedModelId": "small-2026", "inputTokens": 5000, "cachedTokens": 0, "outputTokens": 7, "costUsd": 0.125,
                        "requestMs": 4000, "client": "search" }),
            ));
        } else {
            events.push(call(
                "decision",
                "east",
                json!({ "durationMs": random.u32(800..3000), "firstTokenMs": random.u32(..500),
                        "inputTokens": random.bool().then(|| random.u32(..900)), "costUsd": 0.0625 }),
            ));
        }
    }
    events
}

fn started(at: f64) -> Value {
    let routes = json!({ "chat": { "modelId": PRIMARY, "fallbacks": [BACKUP] } });
    json!({ "type": "started", "worker": "pid-1", "modelId": PRIMARY, "routes": routes, "timestamp": at })
}

/// These fields of each row that a command prints, without the hosts of incidents, which only a fleet has.
fn rows(mut command: std::process::Command, fields: &[&str]) -> Vec<Vec<Value>> {
    let output = run(command.arg("--json"), "").stdout;
    let rows = output.lines().map(|line| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        row["incidents"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|incident| incident["hosts"] = Value::Null);
        row
    });
    rows.map(|row| fields.iter().map(|field| row[field].clone()).collect()).collect()
}

#[test]
fn six_hosts_whose_clocks_disagree_tell_what_one_would() {
    let (postgres, end) = (Postgres::start(), now().floor());
    let (events, start) = (traffic(end), started(end - 3.0 * 86_400.0));
    let whole = Store::new();
    whole.record([start.clone()].into_iter().chain(events.clone()));
    let reader = Host::new(&postgres.url(), "reader");
    for (number, skew) in [0.0, 30.0, -30.0, 0.0, 17.0, -95.0].into_iter().enumerate() {
        let (store, fleet) =
            (Store::new(), Fleet::new(&postgres.url()).name("default").host(&format!("host-{number}")));
        let recorder =
            store.recorder().fleet(fleet).clock(Clock::new(move || time(now() + skew))).start_relay();
        let requests = events.chunk_by(|one, other| one["timestamp"] == other["timestamp"]);
        for mut event in [&start].into_iter().chain(requests.skip(number).step_by(6).flatten()).cloned() {
            event["timestamp"] = json!(event["timestamp"].as_f64().unwrap() + skew);
            recorder.record_waiting(Event::parse(&event.to_string()).unwrap()).unwrap();
        }
        recorder.close(TIMEOUT).unwrap();
        // The reader follows shipments at first, and then finds that those it lacks were merged.
        match number {
            0 | 1 => drop(reader.json(&["report", "--since", "3h"])),
            3 => merge(&reader),
            _ => {}
        }
    }

    let assert_same = |arguments: &[&str], fields: &[&str]| {
        let cold = Host::new(&postgres.url(), "cold");
        // Events leave the last hour as time passes, so only reads between two equal ones can be compared.
        eventually("a moment in which nothing changes", || {
            let commands = [
                whole.command(arguments),
                reader.command(arguments),
                cold.command(arguments),
                whole.command(arguments),
            ];
            let [local, warm, cold, local_again] = commands.map(|command| rows(command, fields));
            assert!(!local.is_empty() && !local[0][0].is_null(), "{arguments:?}");
            if local == local_again {
                assert_eq!((&warm, &cold), (&local, &local), "{arguments:?}");
            }
            local == local_again
        });
    };
    let until = chrono::DateTime::from_timestamp(end as i64 / 60 * 60 - 120, 0).unwrap().to_rfc3339();
    for _ in 0..2 {
        assert_same(
            &PATIENT_PROBE,
            &["recentErrorCount", "recentFallbackCount", "lastError", "lastRoutingDecision"],
        );
        assert_same(&["report", "--until", &until], &["incidents"]);
        assert_same(
            &["models", "--since", "3d"],
            &["modelId", "answers", "errors", "fallbacks", "durationMs", "firstTokenMs"],
        );
        assert_same(
            &["errors", "--status", "503", "--limit", "40"],
            &["timestamp", "deployment", "durationMs"],
        );
        assert_same(&["decisions", "--fallbacks"], &["timestamp", "modelId", "fallbackReason"]);
        merge(&reader);
    }
    let of_west = |report: Value| -> Vec<_> {
        let warnings = report["warnings"].as_array().unwrap().iter();
        let warnings = warnings.filter(|warning| warning["deployment"] == "west");
        warnings.map(|warning| [warning["since"].clone(), warning["incident"].clone()]).collect()
    };
    let (local, cold) = (of_west(whole.deep()), Host::new(&postgres.url(), "cold"));
    assert_eq!(local.len(), 1);
    eventually("the start of an incident of two days", || of_west(cold.json(&PATIENT_PROBE)) == local);
    assert_eq!(reader.run(&["workers", "--csv"]).ok().matches("/pid-1,host-").count(), 6);
}

#[test]
fn readers_start_from_the_judges_that_hosts_saved() {
    let (postgres, end) = (Postgres::start(), now().floor());
    // Enough counts for several judges.
    let others = (10..720).flat_map(|age| {
        (0..100).map(move |model| {
            let (model, at) = (format!("acme/m{model}"), end - f64::from(60 * age));
            json!({ "type": "decision", "modelId": model, "requestedModelId": model, "durationMs": 900, "timestamp": at })
        })
    });
    let outage = |age: u32| {
        (0..50).map(move |second| error("acme/m1", 402, end - f64::from(age * 3600) + f64::from(second)))
    };
    let (whole, host, warm) =
        (Store::new(), Host::new(&postgres.url(), "a"), Host::new(&postgres.url(), "warm"));
    let record = |events: Vec<Value>| {
        whole.record(events.clone());
        host.record(events);
        merge(&host);
    };
    // When the oldest of the last hours' judges was claimed.
    let judged = || {
        let recent = "state IS NOT NULL AND minute > now() - interval '5 hours'";
        postgres.number(&format!("SELECT coalesce(min(claimed_us), 0) FROM gwhealth._judges WHERE {recent}"))
    };
    let judge = || {
        eventually("the hosts' judges", || {
            postgres.sql("UPDATE gwhealth._gateways SET merge_due = now()");
            host.record(answers(1));
            judged() > 0
        });
    };
    let until = chrono::DateTime::from_timestamp(end as i64 / 60 * 60 - 120, 0).unwrap().to_rfc3339();
    // Returns how many hours of counts a new reader needed.
    let assert_same = |hours: i64, incidents: usize| {
        let cold = Host::new(&postgres.url(), "cold");
        let since = chrono::DateTime::from_timestamp(end as i64 - 3600 * hours, 0).unwrap();
        let report = ["report", "--since", &since.to_rfc3339(), "--until", &until];
        let [local, warm, new] = [whole.command(&report), warm.command(&report), cold.command(&report)]
            .map(|command| rows(command, &["errors", "incidents"]));
        assert_eq!(local[0][1].as_array().unwrap().len(), incidents);
        assert_eq!((&warm, &new), (&local, &local));
        (end - sql(&mirror_of(&cold), "SELECT from_us / 1e6 FROM _mirror").parse::<f64>().unwrap()) / 3600.0
    };

    let refusals = |ages: Range<u32>| ages.map(|age| error("acme/gone", 404, end - f64::from(60 * age)));
    let start = [started(end - 3.0 * 86_400.0)].into_iter();
    record(start.chain(traffic(end)).chain(others).chain(outage(9)).chain(refusals(10..30)).collect());
    judge();
    assert!(assert_same(2, 2) < 8.0, "an incident of two days needs no counts from its start");
    assert_same(10, 3);

    // Late events undo the judges after them, also for a reader that holds only the last hours.
    let recent = Host::new(&postgres.url(), "recent");
    let since = |report: Value| {
        let mut warnings = report["warnings"].as_array().unwrap().iter();
        warnings.find(|warning| warning["modelId"] == "acme/gone").map(|warning| warning["since"].clone())
    };
    let (first_known, first_judged) = (since(recent.json(&PATIENT_PROBE)).unwrap(), judged());
    record(outage(6).chain(refusals(30..400)).collect());
    assert_ne!(judged(), first_judged);
    assert_ne!(since(whole.deep()).unwrap(), first_known);
    eventually("the earlier start", || since(recent.json(&PATIENT_PROBE)) == since(whole.deep()));
    assert_same(10, 4);
    judge();
    assert_same(7, 3);
}

/// Judging it takes longer than a mirror spends on that between two pulls.
#[test]
fn a_busy_history_is_read_to_its_end() {
    let (postgres, minute) = (Postgres::start(), (now() / 60.0).floor() * 60.0 - 120.0);
    let host = Host::new(&postgres.url(), "a");
    host.record((0..60).flat_map(|second| {
        let at = minute + f64::from(second);
        (0..200).map(move |model| error(&format!("acme/m{model}"), 400, at))
    }));
    merge(&host);
    postgres.sql(
        "INSERT INTO gwhealth._minutes SELECT gateway, minute - age * interval '1 minute', version, counts, latency, times
         FROM gwhealth._minutes, generate_series(1, 99) AS age",
    );
    let mut report = Process::spawn(&mut Host::new(&postgres.url(), "cold").command(&["report", "--json"]));
    assert_eq!(report.wait(), Some(0));
    assert_eq!(serde_json::from_str::<Value>(&report.read_line()).unwrap()["errors"], 100 * 60 * 200);
}

#[test]
fn a_verdict_that_lacks_earlier_history_says_so_until_hosts_have_judged_it() {
    let (postgres, minute) = (Postgres::start(), (now() / 60.0).floor() * 60.0 - 8.0 * 3600.0);
    let host = Host::new(&postgres.url(), "a");
    host.record([answer(PRIMARY, minute), answer(PRIMARY, now())]);
    merge(&host);
    // Padding that readers pass over makes three old minutes too much to read at once.
    postgres.sql(
        "INSERT INTO gwhealth._minutes SELECT gateway, minute - age * interval '1 minute', version, counts,
           decode(repeat('00', 1000000), 'hex'), times
         FROM gwhealth._minutes, generate_series(1, 3) AS age WHERE minute < now() - interval '7 hours';
         DELETE FROM gwhealth._judges",
    );
    let reader = Host::new(&postgres.url(), "reader");
    let is_incomplete = || codes(&reader.json(&PATIENT_PROBE)).contains(&"history_incomplete");
    assert!(is_incomplete());
    eventually("the hosts' judges", || {
        postgres.sql("UPDATE gwhealth._gateways SET merge_due = now()");
        host.record(answers(1));
        !is_incomplete()
    });
}

#[test]
fn a_new_reader_needs_few_of_many_past_workers() {
    let (postgres, start, runs) = (Postgres::start(), now() - 5.0 * 86_400.0, 12_000);
    let host = Host::new(&postgres.url(), "a");
    host.record(answers(1));
    // They wait in the outbox, and are more than one piece takes.
    host.store.record((0..runs).flat_map(|run| {
        let at = start + f64::from(30 * run);
        [started(at), json!({ "type": "stopped", "worker": "pid-1", "timestamp": at + 29.0 })]
    }));
    eventually("the hosts' judges", || {
        postgres.sql("UPDATE gwhealth._gateways SET merge_due = now()");
        host.record(answers(1));
        postgres.number("SELECT count(state) FROM gwhealth._judges") >= 3
    });
    let shipped = "SELECT count(*), (SELECT count(*) FROM gwhealth.announcements) FROM gwhealth.workers";
    assert_eq!(postgres.sql(shipped), format!("{runs}|{runs}"));
    let cold = Host::new(&postgres.url(), "cold");
    assert_eq!(codes(&cold.json(&PATIENT_PROBE)), codes(&host.store.deep()));
    let held: i32 = sql(&mirror_of(&cold), "SELECT count(*) FROM workers").parse().unwrap();
    assert!((1..runs / 3).contains(&held), "{held}");
}

#[test]
fn the_views_are_those_of_a_store() {
    let (postgres, end) = (Postgres::start(), now().floor());
    let host = Host::new(&postgres.url(), "a");
    let waiting = json!([{ "route": "chat", "modelId": PRIMARY, "calls": 2, "longestMs": 190_000 }]);
    let codes = ["timeout", "truncated", "empty_response", "context_limit"];
    let errors = codes.map(|code| json!({ "type": "error", "worker": "pid-1", "errorCode": code, "stage": "follow_up", "toolCount": 3 }));
    let events = traffic(end).into_iter().filter(|event| event["timestamp"].as_f64() > Some(end - 5000.0));
    host.record(
        [started(end - 5000.0), json!({ "type": "heartbeat", "worker": "pid-1", "waiting": waiting })]
            .into_iter()
            .chain(errors)
            .chain(events),
    );

    for _ in 0..2 {
        for view in host
            .store
            .sql(r"SELECT name FROM sqlite_schema WHERE type = 'view' AND name NOT GLOB '_*'")
            .lines()
        {
            let columns = host.store.sql(&format!("SELECT name FROM pragma_table_info('{view}')"));
            let in_postgres = postgres.sql(&format!(
                "SELECT column_name FROM information_schema.columns
                 WHERE (table_schema, table_name) = ('gwhealth', '{view}') ORDER BY ordinal_position"
            ));
            let is_added = |name: &&str| *name == "gateway" || *name == "host" && view != "workers";
            assert!(in_postgres.lines().filter(|name| !is_added(name)).eq(columns.lines()), "{in_postgres}");
            assert!(in_postgres.contains("gateway") && in_postgres.contains("host"), "{in_postgres}");
            let select = |time: &str, number: &str| {
                let column = |name: &str| match name {
                    "host" => "1".into(),
                    "up_to_ms" => number.replace('?', name),
                    "cost_usd" => format!("CAST({name} * 10000 AS INTEGER)"),
                    _ if name == "at" || name == "minute" || name.ends_with("_at") => time.replace('?', name),
                    _ => name.into(),
                };
                let filter = if view == "decisions" { " WHERE fallback_reason IS NOT NULL" } else { "" };
                (columns.lines().map(column).collect::<Vec<_>>().join(", "), filter)
            };
            let sorted = |rows: String| {
                let mut rows: Vec<_> = rows.lines().map(String::from).collect();
                rows.sort();
                rows
            };
            let (ours, filter) = select("?", "printf('%.3f', ?)");
            let (theirs, _) = select("to_char(?, 'YYYY-MM-DD HH24:MI:SS.MS')", "?::numeric(20, 3)");
            let expected = sorted(host.store.sql(&format!("SELECT {ours} FROM {view}{filter}")));
            assert!(!expected.is_empty(), "{view}");
            assert_eq!(
                sorted(postgres.sql(&format!("SELECT {theirs} FROM gwhealth.{view}"))),
                expected,
                "{view}"
            );
        }
        merge(&host);
    }
}
