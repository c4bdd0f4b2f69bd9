//! Times every interface beside the best alternative, in one run. Arguments pick the groups to run.
//!
//! Each row is tab-separated: the path, our figure, the alternative's, the ratio and the target.

mod events;
mod fleet;
mod history;
mod redis_server;
mod rivals;
mod serving;
#[path = "../../tests/system/support/mod.rs"]
mod support;
mod traces;
mod workers;
mod writing;

use std::env;
use std::process::Command;

use support::Process;

const GROUPS: &[(&str, fn())] = &[
    ("recorder", writing::recorder),
    ("latency", writing::latency),
    ("lines", writing::lines),
    ("ingest", serving::ingest),
    ("traces", traces::traces),
    ("deep", serving::deep_under_load),
    ("gateway", serving::gateway),
    ("history", history::scale),
    ("models", history::models),
    ("retention", history::retention),
    ("fleet", fleet::hundred_hosts),
    ("restarts", fleet::after_worker_starts),
    ("footprint", history::footprint),
];

fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["role", "serve", rival, target, port] => rivals::serve(rival, target, port.parse().unwrap()),
        ["role", "traces", path, port] => traces::serve_rival(path, port.parse().unwrap()),
        ["role", role, target, number] => workers::run(role, target, number.parse().unwrap()),
        picked => GROUPS
            .iter()
            .filter(|group| picked.is_empty() || picked.contains(&group.0))
            .for_each(|group| group.1()),
    }
}

/// This program again, as another process.
fn role(arguments: &[&str], variables: &[(&str, &str)]) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    Process::spawn(command.arg("role").args(arguments).envs(variables.iter().copied()))
}

fn row(path: &str, ours: String, alternative: String, ratio: Option<f64>, target: &str) {
    let ratio =
        ratio.map(|ratio| format!("{ratio:.*}x", if ratio < 10.0 { 2 } else { 0 })).unwrap_or_default();
    println!("{path}\t{ours}\t{alternative}\t{ratio}\t{target}");
}

/// A row for two rates a second.
fn compare(path: &str, ours: f64, (name, theirs): (&str, f64), target: &str) {
    let spell = |rate: f64| format!("{:.0}k/s", rate / 1e3);
    row(path, spell(ours), format!("{}, {name}", spell(theirs)), Some(ours / theirs), target);
}

/// The medians of several rounds. Each round measures every side, so that a slow spell hits them alike.
fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|side| percentile(rounds.iter().map(|round| round[side]).collect(), 0.5))
}

fn percentile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
