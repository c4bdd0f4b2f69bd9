//! The deep report and notifications, while hosts and PostgreSQL come and go.

use std::time::Instant;

use super::*;

fn warning<'a>(report: &'a Value, code: &str) -> Option<&'a Value> {
    report["warnings"].as_array().unwrap().iter().find(|warning| warning["code"] == code)
}

#[test]
fn any_host_answers_for_all_and_for_itself_when_postgres_hangs() {
    let postgres = Postgres::start();
    let proxy = Proxy::to(postgres.port);
    let hosts = ["a", "b", "c"].map(|name| Host::new(&proxy.url(), name));
    let [mut a, mut b, mut c] = hosts.each_ref().map(Host::worker);
    let _second_of_a = hosts[0].worker();
    let served = Served::start(&mut hosts[0].command(&["serve"]));
    [&mut a, &mut b, &mut c].into_iter().for_each(|worker| worker.send(answers(20)));
    eventually("four workers", || served.deep()["workers"]["live"] == 4);
    let report = served.deep();
    assert_eq!(
        (&report["scope"], &report["hosts"], codes(&report)),
        (&json!("fleet"), &json!({ "live": 3, "lost": 0 }), vec![])
    );
    let own = served.get("/health/deep?scope=host").json();
    assert_eq!((&own["scope"], &own["workers"]["live"]), (&json!("host"), &json!(2)));
    let connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'gwhealth'";
    eventually("one connection a host", || {
        served.deep()["scope"] == "fleet" && postgres.number(connections) == 3
    });

    let refused = json!({ "type": "error", "modelId": PRIMARY, "deployment": "west", "status": 401 });
    let lost = json!({ "type": "unanswered", "requestedModelId": PRIMARY, "reason": "authentication" });
    b.send([refused, lost].iter().cycle().take(120).cloned());
    eventually("the host with the dead key", || {
        [&mut a, &mut c].into_iter().for_each(|worker| worker.send(answers(5)));
        warning(&served.deep(), "worker_failing").is_some_and(|failing| failing["host"] == "b")
    });
    eventually("all its errors", || served.get("/health/models").json()["models"][0]["errors"] == 60);
    assert_eq!(served.get("/health/models?scope=host").json()["models"][0]["errors"], 0);
    let url = served.url("/health/deep");
    assert_eq!(hosts[1].json(&["--scope", "host", "probe", "--url", &url])["scope"], "host");
    assert!(served.get("/health/ui").body.contains("b/pid-1"));
    assert!(served.get("/health/ui?scope=host").body.contains("scope=host"));
    assert!(!served.get("/metrics").body.contains("west"));

    // A host whose key for one deployment is dead is named too, though it answers.
    let retried = [
        json!({ "type": "error", "route": "other", "modelId": BACKUP, "deployment": "north", "status": 401 }),
        json!({ "type": "decision", "route": "other", "modelId": BACKUP, "requestedModelId": BACKUP, "deployment": "south" }),
    ];
    c.send(retried.iter().cycle().take(60).cloned());
    eventually("the host that still answers", || {
        served.deep()["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .any(|warning| warning["deployment"] == "north" && warning["host"] == "c")
    });

    drop(c);
    eventually("the lost host", || served.deep()["hosts"] == json!({ "live": 2, "lost": 1 }));
    eventually("its name", || warning(&served.deep(), "worker_lost").is_some_and(|lost| lost["host"] == "c"));

    proxy.set(Proxy::HANG);
    eventually("the warning", || warning(&served.deep(), "fleet_unreachable").is_some());
    a.send([error(PRIMARY, 500, now())]);
    eventually("this host's own report", || {
        let report = served.deep();
        report["scope"] == "host" && report["recentErrorCount"] == 1 && report["verdict"] == "warning"
    });
    a.send([json!({ "type": "error", "modelId": PRIMARY, "status": 401 })]);
    eventually("a fault that names this host, since the others cannot be seen", || {
        warning(&served.deep(), "model_failing").is_some_and(|failing| failing["host"] == "a")
    });
    assert_eq!(served.get("/ready").json()["ready"], true);
    proxy.set(Proxy::PASS);
    eventually("the fleet again", || served.deep()["recentErrorCount"] == 92);
}

#[test]
fn one_outage_on_three_hosts_is_one_message() {
    let (mut postgres, receiver) = (Postgres::start(), Receiver::answering("200 OK"));
    let hosts = ["a", "b", "c"].map(|name| Host::new(&postgres.url(), name));
    let notifying = |host: &Host| {
        start_worker(host.command(&["record"]).env("GWHEALTH_NOTIFY", receiver.target("webhook")))
    };
    let mut workers = hosts.each_ref().map(notifying);
    let failed = [
        json!({ "type": "error", "modelId": PRIMARY, "status": 503 }),
        json!({ "type": "unanswered", "requestedModelId": PRIMARY, "reason": "server" }),
    ];
    workers.iter_mut().for_each(|worker| worker.send(failed.iter().cycle().take(40).cloned()));
    receiver.wait_for("opened", PRIMARY);

    // A reader with no store knows nothing now, and must not take that for an outage.
    postgres.stop();
    let blind = Host::new(&postgres.url(), "laptop").json(&["probe"]);
    assert!(codes(&blind) == ["fleet_unreachable"] && blind["verdict"] == "warning", "{blind}");
    postgres.resume();
    let start = Instant::now();
    eventually("every notifier to have looked again", || start.elapsed().as_secs() >= 10);
    let opened = receiver.changes().into_iter().filter(|change| change["code"] != "fleet_unreachable");
    assert_eq!(opened.map(|change| change["change"].clone()).collect::<Vec<_>>(), ["opened"]);
}
