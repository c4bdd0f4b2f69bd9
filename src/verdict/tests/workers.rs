use super::*;

/// Each run as its start, its last sign, and whether it stopped cleanly.
fn faults(runs: &[(f64, f64, bool)], last_event: f64, now: f64) -> Vec<WorkerFault> {
    let runs = runs.iter().filter(|run| run.0 <= now).map(|&(started, seen, has_stopped)| Run {
        started: micros(started),
        seen: micros(seen),
        gone: micros(if has_stopped { seen } else { seen + 15.0 }),
        has_stopped,
        model_id: None,
        host: None,
    });
    let event_after = |at| Ok::<_, ()>(Some(micros(last_event)).filter(|&event| event > at));
    WorkerHistory::new(runs.collect(), micros(now)).faults(event_after).unwrap()
}

#[test]
fn workers_warn_exactly_while_their_incident_is_open() {
    let always = (0.0, 1e6, false);
    let crash_loop =
        [always, (0.0, 100.0, false), (101.0, 200.0, false), (201.0, 300.0, false), (301.0, 1e6, false)];
    let cases: [(&[_], f64, f64, &str, &str); 15] = [
        // An old pod is killed after its replacement has started.
        (&[(0.0, 1000.0, false), (970.0, 1e6, false)], 0.0, 1100.0, "", ""),
        // Three workers die in one crash, and are restarted.
        (
            &[(0.0, 100.0, false), (0.0, 101.0, false), (0.0, 102.0, false), (104.0, 1e6, false)],
            0.0,
            200.0,
            "",
            "",
        ),
        // The restart of one worker does not replace another that dies later.
        (
            &[(0.0, 100.0, false), (0.0, 200.0, false), (101.0, 1e6, false)],
            0.0,
            300.0,
            "worker_lost",
            "workers_lost open",
        ),
        (&[(0.0, 100.0, false)], 0.0, 110.0, "", ""),
        (&[(0.0, 100.0, false)], 103.0, 120.0, "gateway_down, worker_lost", "workers_lost open"),
        (&[(0.0, 100.0, false)], 0.0, 1e6, "gateway_down", "workers_lost open"),
        (&[(0.0, 100.0, true)], 0.0, 101.0, "gateway_down", "gateway_down open"),
        (&[(0.0, 100.0, true)], 500.0, 501.0, "", "gateway_down recovered"),
        (&[(0.0, 100.0, true), (105.0, 1e6, false)], 0.0, 200.0, "", ""),
        (&[(0.0, 100.0, true), (905.0, 1e6, false)], 0.0, 999.0, "", "gateway_down recovered"),
        (&[(0.0, 100.0, false), (102.0, 1e6, false)], 0.0, 200.0, "", ""),
        (&[always, (0.0, 100.0, false)], 0.0, 200.0, "worker_lost", "workers_lost open"),
        (&[always, (0.0, 100.0, false)], 0.0, 4000.0, "", "workers_lost unobserved"),
        (&crash_loop, 0.0, 400.0, "worker_lost", "crash_loop open"),
        (&crash_loop, 0.0, 4000.0, "", "crash_loop recovered"),
    ];
    for (runs, last_event, now, warned, told) in cases {
        let faults = faults(runs, last_event, now);
        let warnings: Vec<_> = faults.iter().flat_map(|fault| fault.warnings.clone()).collect();
        let line = |WorkerFault { incident, .. }: &WorkerFault| {
            [<&str>::from(incident.kind), incident.state.into()].join(" ")
        };
        let lines: Vec<_> = faults.iter().map(line).collect();
        assert_eq!((&*spell(&warnings), &*lines.join(", ")), (warned, told), "{runs:?} at {now}");
    }
    assert_eq!(
        faults(&crash_loop, 0.0, 400.0)[0].incident.id,
        faults(&crash_loop, 0.0, 4000.0)[0].incident.id
    );
}
