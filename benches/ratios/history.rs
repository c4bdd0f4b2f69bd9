//! What history costs: reading stores of different sizes, and the footprint.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::events::{MODELS, samples_over};
use crate::serving::wrk;
use crate::support::{Postgres, Receiver, Store, TIMEOUT, memory, now, time};
use crate::writing::rows;
use crate::{compare, medians, row, workers};

/// A little under the week for which details are kept.
const WEEK: f64 = 7.0 * DAY - 3600.0;
const DAY: f64 = 86_400.0;

fn week_of(events: usize) -> Store {
    history(WEEK, 50, events)
}

fn history(seconds: f64, models: usize, events: usize) -> Store {
    let (store, start) = (Store::new(), now() - seconds);
    store.record([json!({ "type": "started", "modelId": MODELS[0], "timestamp": start })]);
    let recorder = store.recorder().model(gwhealth::ModelChain::new(MODELS[0])).start();
    for (index, sample) in samples_over(models).take(events).enumerate() {
        recorder
            .record_waiting(sample.event(Some(time(start + seconds * index as f64 / events as f64))))
            .unwrap();
    }
    recorder.close(TIMEOUT).unwrap();
    // Finishes the upkeep that a running gateway would have done along the way.
    store.run(&["retention", "--details", "7d"]).ok();
    store.config_with(MODELS[0], &MODELS[1..3]);
    store
}

fn milliseconds(work: impl Fn()) -> f64 {
    let [median] = medians(7, || {
        let start = Instant::now();
        work();
        [start.elapsed().as_secs_f64() * 1e3]
    });
    median
}

pub fn scale() {
    let stores = [1000, 300_000, 3_000_000].map(week_of);
    let servers = stores.each_ref().map(|store| store.serve(&["--config", "gateway.json"]));
    let targets = [(2, "/health"), (2, "/health/deep"), (0, "/health/deep")];
    let [plain, large, small] =
        medians(3, || targets.map(|(store, path)| wrk(&servers[store].url(path), 2, &[])));
    compare("/health/deep, idle, 3M events", large, ("/health", plain), "0.5x");
    compare("/health/deep, idle, 3M events", large, ("at 1,000 events", small), "0.8x");

    let at_both_sizes = |path: &str, target: &str, work: &dyn Fn(usize)| {
        let [small, large] = [1, 2].map(|store| milliseconds(|| work(store)));
        row(
            &format!("{path}, 3M events"),
            format!("{large:.1} ms"),
            format!("{small:.1} ms, at 300k events"),
            None,
            target,
        );
    };
    for (command, target) in [
        ("report", "under 300 ms"),
        ("report --since 7d", "under 300 ms"),
        ("report --since 7d --html /dev/stdout", "under 300 ms"),
        ("errors --since 1h --model openai/gpt-5.1", "under 50 ms"),
        ("decisions --since 1h --model openai/gpt-5.1 --json", "under 50 ms"),
        ("timeline --since 1h", "under 50 ms"),
        ("models", "flat"),
        ("probe --config gateway.json", "flat"),
    ] {
        let arguments: Vec<_> = command.split(' ').collect();
        let name = command
            .trim_end_matches(" /dev/stdout")
            .replace(" openai/gpt-5.1", "")
            .replace(" --config gateway.json", "");
        at_both_sizes(&name, target, &|store| {
            assert!(!stores[store].run(&arguments).stdout.is_empty(), "{command}")
        });
    }
    for (path, target) in [("/health/ui", "under 300 ms"), ("/metrics", "flat")] {
        at_both_sizes(path, target, &|store| assert_eq!(servers[store].get(path).status, 200));
    }
    let peak = || format!("{:.1} MiB", servers[2].process.memory("VmHWM") as f64 / 1024.0);
    row("serve's peak memory, after all that", peak(), String::new(), None, "under 64 MiB");
    assert_eq!(servers[2].get("/health/ui?since=7d").status, 200);
    row("serve's peak memory, after a page of 7 days", peak(), String::new(), None, "under 64 MiB");
}

/// 90 days of a gateway with many models.
pub fn models() {
    let figure = |path: &str, figure, target| row(path, figure, String::new(), None, target);
    for models in [300, 1500, 3000] {
        let store = history(90.0 * DAY - 3600.0, models, 1_000_000);
        let served = store.serve(&["--config", "gateway.json"]);
        for (since, target) in [("1d", "100 ms"), ("7d", "250 ms"), ("90d", "2 s")] {
            let took =
                milliseconds(|| assert_eq!(served.get(&format!("/health/ui?since={since}")).status, 200));
            figure(
                &format!("The page, {models} models, {since}"),
                format!("{took:.0} ms"),
                if models == 300 { target } else { "" },
            );
        }
        let peak = format!("{:.1} MiB", served.process.memory("VmHWM") as f64 / 1024.0);
        figure(&format!("serve's peak memory, {models} models"), peak, "under 64 MiB");
        for (command, target) in [("probe --config gateway.json", "under 50 ms"), ("timeline --limit 20", "")]
        {
            let arguments: Vec<_> = command.split(' ').collect();
            let took = milliseconds(|| assert!(!store.run(&arguments).stdout.is_empty()));
            figure(&format!("{}, {models} models, 90 days", arguments[0]), format!("{took:.0} ms"), target);
        }
    }
}

/// Whether the default size holds the default retention of a large gateway.
pub fn retention() {
    let store = history(DAY, 50, 1_040_000);
    // One day's tables, times the days for which each is kept.
    let size = "SELECT sum(pgsize * CASE WHEN name = '_hours' THEN 90
                  WHEN name IN ('_answers', '_fallbacks', '_errors', '_minutes') THEN 7 ELSE 1 END) >> 20 FROM dbstat";
    let figure = format!("{} MiB", store.number(size));
    row("A million requests a day for 90 days", figure, String::new(), None, "under 512 MiB");
}

pub fn footprint() {
    let figure = |path, figure, target| row(path, figure, String::new(), None, target);
    let store = Store::new();
    let mut team = workers::start(4, "recorder-paced", store.db.to_str().unwrap(), 10_000);
    workers::go(&mut team);
    team.into_iter().for_each(|member| assert_eq!(member.finish(), Some(0)));
    let bytes = fs::metadata(&store.db).unwrap().len() as f64 / rows(&store) as f64;
    figure("An event on disk", format!("{bytes:.1} bytes"), "under 48 bytes");

    let (postgres, receiver) = (Postgres::start(), Receiver::answering("200 OK"));
    let (url, target) = (postgres.url(), receiver.target("webhook"));
    let variables = [("GWHEALTH_NOTIFY", &*target), ("GWHEALTH_FLEET", &*url)];
    for (count, with) in
        ["", " with notifications", " with notifications and a fleet"].into_iter().enumerate()
    {
        let store = Store::new();
        let worker =
            workers::start_with(&variables[..count], 1, "recorder-paced", store.db.to_str().unwrap(), 0);
        let (share, heap) = idle(worker[0].pid());
        let figures = format!("{share:.3}% of a core, {heap:.1} MiB of heap and stacks");
        row(&format!("An idle worker{with}"), figures, String::new(), None, "0.1%, 8 MiB");
    }
}

/// A process's percent of a core, and its MiB.
fn idle(pid: u32) -> (f64, f64) {
    let busy_nanoseconds = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let stats = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("schedstat")));
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    std::thread::sleep(Duration::from_secs(8));
    let before = busy_nanoseconds();
    std::thread::sleep(Duration::from_secs(20));
    ((busy_nanoseconds() - before) / 20e7, memory(pid, "RssAnon") as f64 / 1024.0)
}
