//! `/metrics`, the alert rules, and a real Prometheus over two stores.

use std::fs;
use std::iter::repeat_n;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::*;

/// The page, once `promtool` has accepted it.
#[track_caller]
fn scrape(served: &Served) -> String {
    let reply = served.get("/metrics");
    assert!(reply.status == 200 && reply.head.contains("text/plain; version=0.0.4"), "{reply:?}");
    run(Command::new("promtool").args(["check", "metrics"]), &reply.body).ok();
    reply.body
}

/// Of the samples that start with `gwhealth_` and `start`; `None` if there are none.
fn sum(page: &str, start: &str) -> Option<u64> {
    let samples = page.lines().filter(|line| line.starts_with(&format!("gwhealth_{start}")));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a: u64, b| a + b)
}

#[test]
fn the_page_has_the_whole_store_under_one_label() {
    let store = Store::new();
    let _worker = store.worker("w1");
    store.record([answer(PRIMARY, now()), json!({ "type": "error" })]);
    store.record(repeat_n(error(PRIMARY, 429, now()), 1200).chain(repeat_n(fallback(now()), 2)));
    let page = scrape(&store.serve(&[]));
    for (start, value) in [
        ("errors_total", 1201),
        (r#"errors_total{provider="acme",model="acme/large",reason="rate_limit","#, 1200),
        (r#"errors_total{provider="backup",model="backup/small",reason="billing","#, 0),
        (r#"errors_total{reason="unrecognized","#, 1),
        ("decisions_total", 3),
        ("fallbacks_total", 2),
        (
            r#"fallbacks_total{provider="backup",model="backup/small",requested_model="acme/large",reason="rate_limit","#,
            2,
        ),
        ("status", 1),
        (r#"status{status="ok""#, 1),
        (r#"warning{code="model_"#, 1),
        (r#"verdict{verdict="warning""#, 1),
        (r#"configured_model_info{provider="acme",model="acme/large""#, 1),
        ("wired", 2),
        (r#"workers{state="live""#, 1),
        (r#"workers{state="lost""#, 0),
        ("recent_errors", 1000),
        ("events_shed_total", 0),
        ("store_readable", 1),
    ] {
        assert_eq!(sum(&page, start), Some(value), "{start} in {page}");
    }
    assert!(sum(&page, "store_size_bytes") > Some(4096));
    let label = format!(r#"store="{}"}}"#, store.sql("SELECT id FROM _store"));
    assert!(page.lines().all(|line| line.starts_with('#') || line.contains(&label)), "{page}");
}

#[test]
fn an_error_counter_starts_at_zero_with_the_labels_that_it_will_have() {
    let store = Store::new();
    let _worker = store.worker("w1");
    store.record([json!({ "type": "decision", "modelId": PRIMARY, "route": "chat", "deployment": "east" })]);
    let start =
        r#"errors_total{provider="acme",model="acme/large",reason="server",route="chat",deployment="east","#;
    assert_eq!(sum(&scrape(&store.serve(&[])), start), Some(0));
}

#[test]
fn steps_are_no_requests_and_their_usage_is_summed() {
    let store = Store::new();
    store.record(crate::listings::agent_turns(now()));
    let page = scrape(&store.serve(&[]));
    for (start, value) in [
        ("decisions_total", 10),
        ("fallbacks_total", 1),
        ("steps_total", 20),
        ("input_tokens_total", 30_000),
        ("cached_tokens_total", 22_500),
        ("output_tokens_total", 3000),
        (r#"served_total{model="acme/large",deployment="plan",served_model="large-2026-03-05""#, 29),
        ("call_duration_seconds_count", 30),
        ("request_duration_seconds_count", 10),
    ] {
        assert_eq!(sum(&page, start), Some(value), "{start} in {page}");
    }
    let costs: Vec<_> = page.lines().filter(|line| line.starts_with("gwhealth_cost_usd_total")).collect();
    assert!(matches!(costs[..], [only] if only.contains("rate_limit") && only.ends_with(" 0.25")), "{page}");
}

#[test]
fn only_the_busiest_series_have_histograms() {
    let store = Store::new();
    let call =
        |number: usize| json!({ "type": "decision", "modelId": format!("lab/m{number}"), "durationMs": 900 });
    store.record((0..600).chain([599]).map(call));
    let page = scrape(&store.serve(&[]));
    let found = ["decisions_total", "call_duration_seconds_count", "histograms_left_out"]
        .map(|start| sum(&page, start));
    assert_eq!(found, [601, 501, 100].map(Some));
}

#[test]
fn names_stay_text() {
    let store = Store::new();
    store.record([error(r#"é"} 9 \n\"#, 500, now())]);
    assert_eq!(
        sum(&scrape(&store.serve(&[])), r#"errors_total{model="é\"} 9 \\n\\",reason="server""#),
        Some(1)
    );
}

#[test]
fn counters_outlast_restarts_and_pruning() {
    let store = Store::new();
    store.record(repeat_n(error(PRIMARY, 500, now() - 3.0 * 86400.0), 3000));
    assert_eq!(sum(&scrape(&store.serve(&[])), "errors_total"), Some(3000));
    store.record([error(PRIMARY, 500, now())]);
    store.run(&["retention", "--details", "1d", "--counts", "1d"]).ok();
    assert_eq!(store.number("SELECT sum(n) FROM error_counts"), 1);
    assert_eq!(sum(&scrape(&store.serve(&[])), "errors_total"), Some(3001));
}

#[test]
fn a_flood_of_names_bounds_the_series_and_keeps_the_total() {
    let store = Store::new();
    store.record((0..9000).map(|number| error(&format!("flood/{number}"), 500, now())));
    let served = store.serve(&[]);
    eventually("a scrape in time", || sum(&served.get("/metrics").body, "errors_total") == Some(9000));
    assert!(served.get("/metrics").body.lines().count() < 8100);
}

#[test]
fn an_unreadable_store_is_said_so_with_no_zeros() {
    let store = Store::new();
    let served = store.serve(&["--config", &store.config()]);
    // The server may be quicker, and make a new store.
    eventually("a folder in the store's place", || {
        fs::remove_file(&store.db).and_then(|()| fs::create_dir(&store.db)).is_ok()
    });
    let page = scrape(&served);
    let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
    let wanted = [
        "gwhealth_store_readable 0",
        r#"gwhealth_status{status="degraded"} 1"#,
        r#"gwhealth_status{status="fail"} 0"#,
        r#"gwhealth_status{status="ok"} 0"#,
        r#"gwhealth_verdict{verdict="critical"} 0"#,
        r#"gwhealth_verdict{verdict="ok"} 0"#,
        r#"gwhealth_verdict{verdict="warning"} 1"#,
        r#"gwhealth_warning{code="store_unavailable"} 1"#,
        r#"gwhealth_configured_model_info{provider="acme",model="acme/large"} 1"#,
    ];
    assert_eq!(samples, wanted);
}

#[test]
fn the_alert_rules_pass_their_tests() {
    run(Command::new("promtool").args(["test", "rules", "deploy/alerts.test.yml"]).current_dir(ROOT), "")
        .ok();
}

pub(crate) struct Prometheus {
    _process: Process,
    _files: Store,
    address: SocketAddr,
}

impl Prometheus {
    /// With the shipped rules, which here fire without their wait.
    pub(crate) fn scraping(targets: &[Served]) -> Self {
        let (files, address) = (Store::new(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let rules = fs::read_to_string(format!("{ROOT}/deploy/alerts.yml")).unwrap();
        let rules: Vec<_> = rules.lines().filter(|line| !line.trim().starts_with("for:")).collect();
        fs::write(files.file("alerts.yml"), rules.join("\n")).unwrap();
        let targets: Vec<_> = targets.iter().map(|served| served.address).collect();
        let job = json!({ "job_name": "gateway", "authorization": { "credentials": "sesame" }, "static_configs": [{ "targets": targets }] });
        let global = json!({ "scrape_interval": "1s", "evaluation_interval": "1s" });
        let config = json!({ "global": global, "rule_files": ["alerts.yml"], "scrape_configs": [job] });
        fs::write(files.file("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&files.folder);
        let _process = Process::spawn(command.arg(format!("--web.listen-address={address}")));
        eventually("Prometheus", || {
            TcpStream::connect(address).is_ok() && request(address, "GET /-/ready", &[], "").status == 200
        });
        Self { _process, _files: files, address }
    }

    #[track_caller]
    pub(crate) fn query(&self, query: &str) -> Value {
        let target = format!("GET /api/v1/query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
        let reply = request(self.address, &target, &[], "");
        assert_eq!(reply.status, 200, "{query}: {reply:?}");
        reply.json()["data"]["result"].take()
    }

    #[track_caller]
    fn comes_to(&self, query: &str, value: &str) {
        eventually(&format!("{query} = {value}"), || self.query(query)[0]["value"][1] == value);
    }
}

#[test]
fn prometheus_adds_up_a_fleet_and_alerts_once_on_a_silent_fallback() {
    let (east, west) = (Store::new(), Store::new());
    let _workers = [east.worker("w1"), west.worker("w1")];
    let targets = [&east, &east, &west].map(|store| {
        Served::start(store.command(&["serve", "--require-token"]).env("GWHEALTH_TOKEN", "sesame"))
    });
    east.record(repeat_n(error(PRIMARY, 500, now()), 7).chain([answer(PRIMARY, now())]));
    east.record([json!({ "type": "decision", "modelId": PRIMARY, "costUsd": 0.5 })]);
    west.record(repeat_n(error("odd/\"na\\me\"", 400, now()), 5).chain([answer(PRIMARY, now())]));
    let prometheus = Prometheus::scraping(&targets);
    let manual = fs::read_to_string(format!("{ROOT}/docs/monitoring.md")).unwrap();
    let queries = manual.split("```promql\n").skip(1).map(|block| block.split("```").next().unwrap());
    let queries: Vec<_> = queries.collect();

    prometheus.comes_to("sum(gwhealth_errors_total)", "19");
    prometheus.comes_to(queries[0], "12");
    prometheus.comes_to(r#"sum(gwhealth_errors_total{model="odd/\"na\\me\""})"#, "5");
    let alerts = r#"ALERTS{alertname="GwhealthSilentFallback", alertstate="firing"}"#;
    assert_eq!(prometheus.query(alerts), json!([]));

    east.record(repeat_n([error(PRIMARY, 402, now()), fallback(now())], 30).flatten());
    prometheus.comes_to(queries[0], "42");
    prometheus.comes_to(r#"count(gwhealth_warning{code="routing_drift"})"#, "2");
    prometheus.comes_to(&format!("count({alerts})"), "1");
    assert_eq!(prometheus.query(alerts)[0]["metric"]["model"], PRIMARY);
    west.record(repeat_n(fallback(now()), 30));
    prometheus.comes_to(r#"count(gwhealth_warning{code="routing_drift"})"#, "3");
    prometheus.comes_to(&format!("count({alerts})"), "1");
    prometheus.comes_to(r#"count(ALERTS{alertname="GwhealthWarning", code="model_failing"})"#, "1");
    for query in queries {
        eventually(query, || prometheus.query(query) != json!([]));
    }
}
