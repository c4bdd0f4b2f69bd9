//! Checks the store against the workers' ledgers.

use std::collections::BTreeMap;
use std::fs;

use crate::support::Store;
use crate::worker::{model, output_tokens};

#[derive(Default)]
struct Ledger {
    /// 1 for a run that was sent as event lines.
    lines: u64,
    origin: u64,
    offered: u64,
    acknowledged: u64,
}

/// What the store has of one run: its rows, the distinct ones, and the first and last times.
type Found = [u64; 4];

/// Panics unless everything adds up. Returns a summary.
pub fn audit(store: &Store, runs: u64, prunes: bool) -> String {
    assert_eq!(store.sql("PRAGMA integrity_check"), "ok");
    assert_eq!(store.sql("SELECT reset_us FROM _store"), "", "the store was replaced");
    let found: BTreeMap<_, Found> = table(
        store,
        "SELECT worker, count(*), count(DISTINCT at_us), min(at_us), max(at_us)
         FROM (SELECT worker, at_us FROM errors UNION ALL SELECT worker, at_us FROM decisions
               UNION ALL SELECT worker, at_us FROM unanswered)
         GROUP BY 1",
    );
    let shed_by_run = table::<1>(store, "SELECT name, shed FROM workers");
    let mut bounds = BTreeMap::<String, (u64, u64)>::new();
    let (mut least_tokens, mut most_tokens) = (0, 0);
    for run in 0..runs {
        let (name, ledger) = (format!("run-{run}"), read_ledger(store, run));
        let [rows, distinct, first, last] = found.get(&name).copied().unwrap_or_default();
        let shed = shed_by_run.get(&name).map_or(0, |[shed]| *shed);
        assert_eq!(rows, distinct, "{name} has an event twice");
        let start = ledger.origin * 1_000_000;
        assert!(
            rows == 0 || first >= start && last < start + ledger.offered,
            "{name} has an event it never offered"
        );
        let committed = if rows == 0 { 0 } else { last + 1 - start };
        if !prunes {
            assert_eq!(rows + shed, committed, "{name} has a gap");
            assert!(committed >= ledger.acknowledged, "{name} lost an acknowledged event");
        }
        let (least, most) = bounds.entry(model(run)).or_default();
        let events = [committed.max(ledger.acknowledged), if prunes { ledger.offered } else { committed }];
        (*least, *most) = (*least + events[0], *most + events[1]);
        least_tokens += output_tokens(events[0], ledger.lines == 1);
        most_tokens += output_tokens(events[1], ledger.lines == 1);
    }
    let counted = table::<1>(
        store,
        "SELECT model_id, sum(n) FROM (SELECT model_id, n FROM error_counts UNION ALL SELECT model_id, n FROM decision_counts
                                       UNION ALL SELECT requested_model_id, n FROM unanswered_counts) GROUP BY 1",
    );
    for (model, (least, most)) in &bounds {
        let [count] = counted.get(model).copied().unwrap_or_default();
        assert!((*least..=*most).contains(&count), "{model} counts {count}, not {least} to {most}");
    }
    let tokens = store.number("SELECT sum(output_tokens) FROM decision_counts") as u64;
    assert!(
        (least_tokens..=most_tokens).contains(&tokens),
        "{tokens} tokens, not {least_tokens} to {most_tokens}"
    );
    audit_details(store);
    let events: u64 = counted.values().map(|[count]| count).sum();
    let rows: u64 = found.values().map(|found| found[0]).sum();
    let totals = "sum(total) + (SELECT coalesce(sum(n), 0) FROM _minutes, _store WHERE minute >= totaled_minute) FROM _series";
    let [shed, pruned, totals] = ["shed FROM _store", "pruned FROM _store", totals]
        .map(|what| store.number(&format!("SELECT {what}")) as u64);
    assert_eq!((events, totals), (rows + shed + pruned, events), "counts differ from rows, shed and pruned");
    assert!(events > 0 && (prunes || pruned == 0));
    format!("{events} events = {rows} rows + {shed} shed + {pruned} pruned")
}

/// Each row has the details of its own number, and each answer is in one latency bucket.
fn audit_details(store: &Store) {
    for view in ["errors", "decisions"] {
        let wrong = "(route, deployment, duration_ms) IS NOT ('chat', iif(at_us % 2, 'odd', 'even'), at_us % 1000 + 1)";
        assert_eq!(store.number(&format!("SELECT count(*) FROM {view} WHERE {wrong}")), 0, "{view}");
    }
    let wrong_usage = "(input_tokens, cached_tokens, round(cost_usd * 1e9), served_model_id)
                       IS NOT (9 * output_tokens, 7 * output_tokens, 3 * output_tokens, deployment)";
    for wrong in [
        format!(
            "decisions WHERE {wrong_usage} OR (output_tokens, request_ms) IS NOT (duration_ms, duration_ms)"
        ),
        format!("decision_counts WHERE {wrong_usage} OR cost_usd_n <> n"),
        "decisions WHERE fallback_reason NOT NULL AND client IS NOT deployment".into(),
        "errors WHERE client IS NOT deployment".into(),
    ] {
        assert_eq!(store.number(&format!("SELECT count(*) FROM {wrong}")), 0, "{wrong}");
    }
    let by_deployment = |rows: &str| {
        table::<1>(store, &format!("SELECT model_id || deployment, sum(n) FROM {rows} GROUP BY 1"))
    };
    assert_eq!(by_deployment("latency_counts WHERE metric = 'duration'"), by_deployment("decision_counts"));
}

fn table<const N: usize>(store: &Store, query: &str) -> BTreeMap<String, [u64; N]> {
    let row = |line: &str| {
        let mut cells = line.split('|');
        (cells.next().unwrap().into(), std::array::from_fn(|_| cells.next().unwrap().parse().unwrap()))
    };
    store.sql(query).lines().map(row).collect()
}

fn read_ledger(store: &Store, run: u64) -> Ledger {
    let mut ledger = Ledger::default();
    for line in fs::read_to_string(store.file(&format!("ledger-{run}"))).unwrap_or_default().lines() {
        let (word, value) = line.split_once(' ').unwrap();
        *match word {
            "lines" => &mut ledger.lines,
            "origin" => &mut ledger.origin,
            "offered" => &mut ledger.offered,
            _ => &mut ledger.acknowledged,
        } = value.parse().unwrap();
    }
    ledger
}
