//! A notifying fleet that has outages while its real PostgreSQL is killed, frozen, locked or read-only.
//!
//! It runs one round, or goes on for `CHAOS_SECONDS` with the schedule of `CHAOS_SEED`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::*;

const HOSTS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    Frozen,
    Locked,
    ReadOnly,
}

/// The server and its backends, stopped until this is dropped.
struct Frozen(Vec<Pid>);

impl Frozen {
    fn new(postgres: &Postgres) -> Self {
        let stop = |pid: &str| {
            Some(Pid::from_raw(pid.parse().unwrap())).filter(|&pid| kill(pid, Signal::SIGSTOP).is_ok())
        };
        let server = postgres.pid().to_string();
        let stopped = stop(&server);
        let children = run(std::process::Command::new("pgrep").args(["-P", &server]), "").ok();
        Self(stopped.into_iter().chain(children.lines().filter_map(stop)).collect())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.iter().for_each(|&pid| _ = kill(pid, Signal::SIGCONT));
    }
}

struct Fleet {
    workers: Vec<Process>,
    stores: Vec<Store>,
    postgres: Postgres,
    webhook: Receiver,
    pager: Receiver,
    errors_sent: i64,
}

impl Fleet {
    fn command(&self, host: usize, arguments: &[&str]) -> std::process::Command {
        let mut command = self.stores[host].command(arguments);
        command.env("GWHEALTH_FLEET", self.postgres.url()).env("GWHEALTH_HOST", format!("h{host}"));
        command.env("GWHEALTH_NAME", "prod").env("no_proxy", "*");
        command
    }

    fn worker(&self, host: usize) -> Process {
        let targets = self.webhook.target("webhook") + &self.pager.target("pagerduty");
        let mut worker = Process::spawn(self.command(host, &["record"]).env("GWHEALTH_NOTIFY", targets));
        worker.send([
            json!({ "type": "started", "worker": "w", "modelId": PRIMARY, "tracks": ["errors", "routing"] }),
        ]);
        worker
    }

    /// Gives each host about ten requests a second for `model`, until something holds.
    #[track_caller]
    fn serve_until(
        &mut self,
        model: &str,
        is_failing: bool,
        what: &str,
        mut holds: impl FnMut(&Self) -> bool,
    ) {
        let failure = [
            json!({ "type": "error", "route": model, "modelId": model, "status": 503 }),
            json!({ "type": "unanswered", "route": model, "requestedModelId": model, "reason": "server" }),
        ];
        let answer =
            [json!({ "type": "decision", "route": model, "modelId": model, "requestedModelId": model })];
        let start = Instant::now();
        while !holds(self) {
            assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}: {:#?}", self.webhook.changes());
            let events = if is_failing { &failure[..] } else { &answer };
            self.workers.iter_mut().for_each(|worker| worker.send(events.to_vec()));
            self.errors_sent += i64::from(is_failing) * HOSTS as i64;
            std::thread::sleep(Duration::from_millis(100));
        }
        println!("  {what} after {:.0?}", start.elapsed());
    }

    /// What the webhook took about a model's outage, or about a code, in order.
    fn told(&self, name: &str) -> Vec<Value> {
        let is_it = |change: &Value| {
            change["code"] == name || change["code"] == "outage" && change["modelId"] == name
        };
        self.webhook.changes().into_iter().filter(is_it).map(|change| change["change"].clone()).collect()
    }

    fn is_over(&self, name: &str) -> bool {
        self.told(name).last().is_none_or(|last| last == "recovered")
    }

    fn open_pages(&self) -> usize {
        let actions = self
            .pager
            .posts()
            .into_iter()
            .map(|post| (post.body["dedup_key"].to_string(), post.body["event_action"].clone()));
        BTreeMap::from_iter(actions).into_values().filter(|action| action == "trigger").count()
    }

    fn has_all_errors(&self, sent: i64) -> bool {
        self.postgres.number("SELECT coalesce(sum(n), 0) FROM gwhealth.error_counts") >= sent
    }

    fn round(&mut self, model: &str, fault: Fault, victims: &[usize]) {
        println!("{model}: PostgreSQL is {fault:?}, and the workers of hosts {victims:?} are killed");
        let set_read_only = |postgres: &Postgres, value| {
            let setting = "default_transaction_read_only";
            postgres.sql(&format!(
                "SET {setting} = off; ALTER SYSTEM SET {setting} = {value}; SELECT pg_reload_conf()"
            ))
        };
        let (mut frozen, mut locker) = (None, None);
        match fault {
            Fault::Killed => self.postgres.stop(),
            Fault::Frozen => frozen = Some(Frozen::new(&self.postgres)),
            Fault::ReadOnly => drop(set_read_only(&self.postgres, "on")),
            Fault::Locked => {
                let psql = locker.insert(Process::spawn(&mut self.postgres.psql(self.postgres.port)));
                psql.write("BEGIN; LOCK gwhealth._notify_leases; SELECT 'locked';\n");
                assert_eq!(psql.read_line(), "locked");
            }
        }
        victims.iter().for_each(|&host| self.workers[host] = self.worker(host));
        self.serve_until(model, true, "the outage was told", |fleet| {
            !fleet.is_over(model) && fleet.open_pages() > 0
        });
        if locker.is_some() {
            let connections =
                self.postgres.number("SELECT count(*) FROM pg_stat_activity WHERE usename = 'gw'");
            assert!(connections <= 2 * HOSTS as i64, "{connections} connections");
        }
        drop((frozen, locker));
        match fault {
            Fault::Killed => self.postgres.resume(),
            Fault::ReadOnly => drop(set_read_only(&self.postgres, "off")),
            Fault::Frozen | Fault::Locked => {}
        }
        // Every host has rejoined by then, and any false word of recovery is out.
        let back = Instant::now();
        self.serve_until(model, true, "the fleet was back", |fleet| {
            back.elapsed().as_secs() >= 25 && fleet.is_over("fleet_unreachable")
        });
        let told = self.told(model);
        assert!(
            told.len() <= HOSTS && told.iter().all(|change| change == "opened"),
            "{:#?}",
            self.webhook.changes()
        );
        self.serve_until(model, false, "its end was told", |fleet| {
            fleet.is_over(model) && fleet.open_pages() == 0
        });
        eventually("every error to be shipped", || self.has_all_errors(self.errors_sent));
        assert!(!self.has_all_errors(self.errors_sent + 1), "an error was shipped twice");
    }
}

#[test]
fn each_outage_is_told_whatever_becomes_of_postgres_and_the_last_word_is_true() {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse::<u64>().unwrap());
    let (mut random, start) = (fastrand::Rng::with_seed(number("CHAOS_SEED")), Instant::now());
    let [webhook, pager] = ["200 OK", "202 Accepted"].map(Receiver::answering);
    let stores = (0..HOSTS).map(|_| Store::new()).collect();
    let mut fleet =
        Fleet { workers: Vec::new(), stores, postgres: Postgres::start(), webhook, pager, errors_sent: 0 };
    fleet.workers = (0..HOSTS).map(|host| fleet.worker(host)).collect();
    fleet.serve_until(PRIMARY, false, "the fleet was whole", |fleet| {
        run(&mut fleet.command(0, &["probe", "--json"]), "")
            .stdout
            .contains(&format!(r#""hosts":{{"live":{HOSTS}"#))
    });
    for (round, fault) in
        [Fault::Killed, Fault::Frozen, Fault::Locked, Fault::ReadOnly].into_iter().cycle().enumerate()
    {
        // The first round kills every worker, and so the sender too.
        let victims: Vec<_> = (0..HOSTS).filter(|_| round == 0 || random.u8(..4) == 0).collect();
        fleet.round(&format!("chaos/m{round}"), fault, &victims);
        if start.elapsed().as_secs() >= number("CHAOS_SECONDS") {
            break;
        }
    }
    println!("{} messages in all", fleet.webhook.posts().len());
}
