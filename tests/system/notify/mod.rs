//! Notifications, from real processes to receivers on loopback.

mod fleet_chaos;
mod mute;
mod words;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gwhealth::{ErrorEvent, ModelChain, Tracks};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const OK: &str = "200 OK";

fn notifying(store: &Store, targets: &str, arguments: &[&str]) -> Command {
    let mut command = store.command(arguments);
    command.env("GWHEALTH_NOTIFY", targets).env("GWHEALTH_NAME", "prod").env("no_proxy", "*");
    command
}

/// Its log goes to `workers.log`.
fn worker(store: &Store, targets: &str) -> Process {
    let log = fs::File::options().create(true).append(true).open(store.file("workers.log")).unwrap();
    let mut worker = Process::spawn_with(notifying(store, targets, &["record"]).stderr(log));
    let name = format!("w{}", worker.pid());
    worker.send([json!({ "type": "started", "worker": name, "modelId": PRIMARY, "fallbacks": [BACKUP], "tracks": ["errors", "routing"] })]);
    worker
}

/// One refusal that retrying cannot mend opens an incident, and the next answer ends it.
fn refusal(model: &str) -> Value {
    json!({ "type": "error", "modelId": model, "status": 402, "reason": "billing" })
}

/// Only the process whose turn it is has a thread to read the store with.
fn is_looking(process: &Process) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
    threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok())
        .any(|name| name == "gwhealth-probe\n")
}

fn warning(store: &Store, code: &str) -> Option<Value> {
    store.deep()["warnings"].as_array().unwrap().iter().find(|warning| warning["code"] == code).cloned()
}

#[test]
fn each_change_arrives_under_one_id_through_kills_and_a_flaky_receiver() {
    let (store, well) = (Store::new(), Receiver::answering(OK));
    let flaky =
        Receiver::start(|number| (number > 0).then(|| if number % 3 == 1 { "503 Busy" } else { OK }.into()));
    let targets = well.target("webhook") + &flaky.target("webhook");
    let mut workers: Vec<_> = (0..16).map(|_| worker(&store, &targets)).collect();
    let mut random = fastrand::Rng::with_seed(15);
    let mut kill_some = || {
        eventually("a worker's turn", || workers.iter().any(is_looking));
        let looking = workers.iter().position(is_looking);
        for victim in looking.into_iter().chain([random.usize(..16), random.usize(..16)]) {
            workers[victim] = worker(&store, &targets);
        }
    };
    let steps = [("opened", "a/one"), ("opened", "b/two"), ("recovered", "a/one")];
    for (kind, model) in steps {
        store.record([if kind == "opened" { refusal(model) } else { answer(model, now()) }]);
        let start = Instant::now();
        kill_some();
        well.wait_for(kind, model);
        println!("{model} was told as {kind} after {:.1?}", start.elapsed());
        // The first time, the sender is killed while the flaky receiver keeps it waiting.
        eventually("an attempt", || !flaky.posts().is_empty());
        kill_some();
    }
    for receiver in [&well, &flaky] {
        steps.iter().for_each(|(kind, model)| drop(receiver.wait_for(kind, model)));
        let (mut bodies, mut ids) = (BTreeMap::new(), BTreeMap::new());
        for Post { body, head, .. } in receiver.posts() {
            let id = body["id"].as_str().unwrap().to_owned();
            assert!(head.contains(&format!("idempotency-key: {id}")) && body["gateway"] == "prod", "{head}");
            assert_eq!(*bodies.entry(id.clone()).or_insert(body.clone()), body);
            for change in body["changes"].as_array().unwrap() {
                let key = json!([change["change"], change["incident"]]).to_string();
                assert_eq!(*ids.entry(key).or_insert(id.clone()), id, "{change}");
            }
        }
    }
    assert_eq!(flaky.posts()[0].body, flaky.posts()[2].body);
    assert_eq!(well.wait_for("opened", "a/one")["incident"], well.wait_for("recovered", "a/one")["incident"]);
}

#[test]
fn targets_that_fail_hold_up_no_other_and_are_warned_of_without_their_urls() {
    let (store, well, elsewhere) = (Store::new(), Receiver::answering(OK), Receiver::answering(OK));
    let hanging = Receiver::start(|_| None);
    let limited =
        Receiver::start(|number| Some(if number == 0 { "429 Wait\r\nRetry-After: 6" } else { OK }.into()));
    let moved = Receiver::answering(&format!("307 Moved\r\nLocation: http://{}/", elsewhere.address));
    let targets =
        [hanging.target("slack"), limited.target("slack"), moved.target("slack"), well.target("webhook")];
    let mut worker = worker(&store, &targets.concat());
    worker.send([refusal("<!channel>/one")]);
    well.wait_for("opened", "<!channel>/one");
    assert_eq!(well.wait_for("opened", "notify_failing")["severity"], "warning");
    assert!(warning(&store, "notify_failing").is_some());

    eventually("the retry", || limited.posts().len() > 1);
    let posts = limited.posts();
    assert!(posts[1].at - posts[0].at >= Duration::from_secs(6) && posts[0].body == posts[1].body);
    let text = posts[1].body["text"].as_str().unwrap();
    assert!(text.starts_with("prod: &lt;!channel&gt;/one is failing (warning)\n"), "{text}");
    assert!(moved.posts().len() > 1 && !hanging.posts().is_empty() && elsewhere.posts().is_empty());

    let report = store.deep().to_string();
    assert_eq!(worker.finish(), Some(0));
    assert_eq!(warning(&store, "notify_failing"), None, "it ends with the last process that has the target");
    assert!(fs::read_to_string(store.file("workers.log")).unwrap().contains("redirects are not followed"));
    for text in
        store.file_names().iter().map(|name| fs::read(store.file(name)).unwrap()).chain([report.into()])
    {
        let text = String::from_utf8_lossy(&text);
        assert!(!text.contains("hunter2") && !text.contains("127.0.0.1"));
    }
}

#[test]
fn a_malformed_variable_stops_a_command_and_is_warned_of_by_a_worker() {
    let (store, well) = (Store::new(), Receiver::answering(OK));
    let targets = well.target("webhook") + "slack=hunter2";
    for arguments in [&["serve", "--listen", "127.0.0.1:0"][..], &["watch"], &["watch", "--test"]] {
        let Ran { code, stderr, .. } = run(&mut notifying(&store, &targets, arguments), "");
        assert!(code == 1 && stderr.contains("target 2 of GWHEALTH_NOTIFY needs a whole URL"), "{stderr}");
        assert!(!stderr.contains("hunter2"));
    }
    let mut worker = worker(&store, &targets);
    worker.send([answer(PRIMARY, now())]);
    assert!(well.wait_for("opened", "notify_failing")["message"].as_str().unwrap().contains("malformed"));
    assert_eq!((worker.finish(), store.number("SELECT count(*) FROM decisions")), (Some(0), 1));
    assert!(fs::read_to_string(store.file("workers.log")).unwrap().contains("target 2 of GWHEALTH_NOTIFY"));
}

#[test]
fn watch_starts_with_what_is_open_and_tells_of_a_gateway_that_is_down() {
    let (store, well) = (Store::new(), Receiver::answering(OK));
    let gateway = store.worker("w1");
    let earlier = now() - 7200.0;
    store.record((0..60).map(|second| error("old/fault", 500, earlier + f64::from(second))));
    store.record((6..700).map(|tenth| answer("old/fault", earlier + 10.0 * f64::from(tenth))));
    store.record([refusal("open/fault")]);
    let watch = |arguments| Process::spawn(&mut notifying(&store, &well.target("webhook"), arguments));

    let mut first = watch(&["watch"]);
    let line = first.read_line();
    assert!(line.contains(" UTC  Opened (") && line.contains("open/fault"), "{line}");
    let told = well.wait_for("opened", "open/fault");
    assert_eq!(told["incident"], store.deep()["warnings"][0]["incident"]);
    first.signal(Signal::SIGTERM);
    assert_eq!(first.wait(), Some(0));

    let mut second = watch(&["watch", "--json"]);
    let line: Value = serde_json::from_str(&second.read_line()).unwrap();
    assert_eq!(
        json!([line["change"], line["modelId"], line["gateway"]]),
        json!(["opened", "open/fault", "prod"])
    );
    drop(gateway);
    assert_eq!(well.wait_for("opened", "gateway_down")["severity"], "critical");
    assert_eq!(well.changes().iter().filter(|change| change["change"] == "opened").count(), 2);
    assert!(well.changes().iter().all(|change| change["modelId"] != "old/fault"));
}

#[test]
fn a_blocked_store_and_a_config_that_only_serve_reads_are_told_once() {
    let (store, well) = (Store::new(), Receiver::answering(OK));
    let targets = well.target("webhook");
    let _workers = [worker(&store, &targets), worker(&store, &targets)];
    let config = store.config_with("acme/newer", &[BACKUP]);
    let _serve = Served::start(&mut notifying(&store, &targets, &["serve", "--config", &config]));
    eventually("the drift", || store.db.exists() && warning(&store, "config_drift").is_some());
    let shell = Shell::holding_write_lock(&store.db);
    well.wait_for("opened", "store_stalled");
    drop(shell);
    well.wait_for("recovered", "store_stalled");
    let told: Vec<_> =
        well.changes().iter().map(|change| json!([change["change"], change["code"]])).collect();
    let expected = [["opened", "config_drift"], ["opened", "store_stalled"], ["recovered", "store_stalled"]];
    assert_eq!(json!(told), json!(expected));
}

#[test]
fn a_test_reports_each_answer_and_goes_through_the_proxy() {
    let (store, well, gone) =
        (Store::new(), Receiver::answering("204 Done"), Receiver::answering("404 Gone"));
    let mut test = notifying(&store, &(well.target("webhook") + &gone.target("slack")), &["watch", "--test"]);
    let ran = run(test.env("GWHEALTH_PAGE_URL", "https://gateway.example/health/ui"), "");
    let report = "Target 1 (webhook): delivered; the target answered 204\n\
                  Target 2 (slack): failed; the target answered 404\n";
    assert_eq!((ran.code, &*ran.stdout), (1, report));
    let sample = &well.posts()[0].body;
    assert_eq!(json!([sample["verdict"], sample["changes"][0]["code"]]), json!(["ok", "test"]));
    assert!(gone.posts()[0].body["text"].as_str().unwrap().ends_with("\nhttps://gateway.example/health/ui"));
    assert_eq!((store.file_names().len(), store.run(&["watch", "--test"]).code), (0, 1));

    let proxy = Receiver::answering(OK);
    let through = |proxy: String, exempt: &str| {
        let mut test = notifying(&store, &gone.target("slack"), &["watch", "--test"]);
        for name in ["no_proxy", "http_proxy", "HTTP_PROXY", "all_proxy"] {
            test.env(name, "");
        }
        run(test.env("NO_PROXY", exempt).env("ALL_PROXY", proxy), "").stdout
    };
    assert!(through(format!("http://{}", proxy.address), "").contains("delivered"));
    assert!(proxy.posts()[0].head.starts_with(&format!("post http://{}/hunter2", gone.address)));
    assert!(through(format!("http://{}", proxy.address), "127.0.0.0/8").contains("answered 404"));
    assert!(through(format!("ftp://{}", proxy.address), "").contains("failed; the proxy"));

    // A SOCKS 5 proxy that grants the connection, and then answers for the target.
    let socks = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socks.local_addr().unwrap();
    let asked = std::thread::spawn(move || {
        let (mut stream, mut buffer) = (socks.accept().unwrap().0, [0; 10]);
        stream.read_exact(&mut buffer[..3]).and_then(|()| stream.write_all(&[5, 0])).unwrap();
        stream
            .read_exact(&mut buffer)
            .and_then(|()| stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]))
            .unwrap();
        stream.read_exact(&mut [0]).and_then(|()| stream.write_all(b"HTTP/1.1 204 Done\r\n\r\n")).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
        u16::from_be_bytes([buffer[8], buffer[9]])
    });
    assert!(through(format!("socks5://{address}"), "").contains("answered 204"));
    assert_eq!((asked.join().unwrap(), gone.posts().len()), (gone.address.port(), 2));
}

#[test]
fn every_service_hears_of_an_outage_and_its_end_and_the_heartbeat_is_fetched() {
    let kinds = ["discord", "teams", "telegram", "pagerduty", "heartbeat"];
    let (store, receivers) = (Store::new(), kinds.map(|_| Receiver::answering(OK)));
    let targets: String =
        kinds.iter().zip(&receivers).map(|(kind, receiver)| receiver.target(kind)).collect();
    let [discord, teams, telegram, pager, heartbeat] = &receivers;
    let mut worker = worker(&store, &targets);
    eventually("a beat", || !heartbeat.posts().is_empty());
    assert!(heartbeat.posts()[0].head.starts_with("get /hunter2 "));
    let lost =
        json!({ "type": "unanswered", "route": "chat", "requestedModelId": PRIMARY, "reason": "server" });
    worker.send(std::iter::repeat_n(lost, 30));
    eventually("the openings", || receivers.iter().all(|receiver| !receiver.posts().is_empty()));
    let card = "/attachments/0/content/body/0/inlines/0/text";
    for (receiver, text) in
        [(discord, "/content"), (teams, card), (telegram, "/text"), (pager, "/payload/summary")]
    {
        let body = &receiver.posts()[0].body;
        assert!(
            body.pointer(text).unwrap().as_str().unwrap().starts_with("prod: route chat gets no answers"),
            "{body}"
        );
    }
    eventually("the alert's end", || {
        worker.send([json!({ "type": "decision", "route": "chat", "modelId": PRIMARY })]);
        pager.posts().len() > 1 && [discord, teams, telegram].iter().all(|chat| chat.posts().len() > 1)
    });
    let [trigger, resolve] = [0, 1].map(|number| pager.posts().remove(number).body);
    assert_eq!((&resolve["event_action"], &resolve["dedup_key"]), (&json!("resolve"), &trigger["dedup_key"]));
}

#[test]
fn a_replay_prints_a_past_days_messages_in_the_hosts_zone_and_sends_nothing() {
    let (store, well, start) =
        (Store::new(), Receiver::answering(OK), (now() / 86_400.0).floor() * 86_400.0 - 86_400.0);
    let started = json!({ "type": "started", "worker": "w", "modelId": PRIMARY, "fallbacks": [BACKUP], "tracks": ["errors", "routing"], "timestamp": start });
    // From 01:00 to 01:10 UTC nothing is answered, and from 04:00 to 04:30 the fallback answers.
    let traffic = (0..7 * 3600).step_by(5).flat_map(|second| {
        let at = start + f64::from(second);
        let lost =
            json!({ "type": "unanswered", "requestedModelId": PRIMARY, "reason": "server", "timestamp": at });
        match second / 60 {
            60..70 => vec![error(PRIMARY, 503, at), lost],
            240..270 => vec![error(PRIMARY, 429, at), fallback(at)],
            _ => vec![answer(PRIMARY, at)],
        }
    });
    let mut gateway = store.worker_with(started);
    gateway.send(traffic.chain([json!({ "type": "heartbeat", "worker": "w" })]));
    eventually("every answer", || store.number("SELECT coalesce(sum(n), 0) FROM decision_counts") == 4920);
    let replay = |more: &[&str]| {
        let arguments = [&["watch", "--replay", "--since", "3d"], more].concat();
        run(notifying(&store, &well.target("slack"), &arguments).env("TZ", "JST-9"), "")
    };
    let Ran { stdout, stderr, .. } = replay(&[]);
    assert!(stdout.contains("prod: acme/large gets no answers (critical)\nSince 10:00, "), "{stdout}");
    assert!(stdout.contains("360 requests went to backup/small, and none was lost"), "{stdout}");
    assert!(stderr.contains("4 messages from "), "{stdout}{stderr}");
    let kinds = replay(&["--json"]).ok();
    let kinds = kinds.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["change"].take());
    assert_eq!(kinds.collect::<Vec<_>>(), ["opened", "recovered", "opened", "recovered"]);
    store.run(&["mute", "--model", PRIMARY, "--forever"]).ok();
    assert_eq!((replay(&[]).ok(), well.posts().len()), (String::new(), 0));
    assert!(!store.file("health.db-notify").exists());
}

#[test]
fn a_gateway_that_was_killed_says_afterwards_how_long_it_was_down() {
    let (store, well) = (Store::new(), Receiver::answering(OK));
    let first = worker(&store, &well.target("webhook"));
    eventually("its first look", || {
        store.file("health.db-notify").exists() && store.deep()["workers"]["live"] == 1
    });
    drop(first);
    eventually("the loss", || warning(&store, "gateway_down").is_some());
    let _second = worker(&store, &well.target("webhook"));
    let told = well.wait_for("recovered", "gateway_down");
    assert!(told["message"].as_str().unwrap().contains("running again. It was down for "), "{told}");
    assert_eq!(well.changes().len(), 1);
}

#[test]
fn a_hosts_callback_is_a_target_even_after_it_panicked() {
    let (store, (sent, received)) = (Store::new(), mpsc::sync_channel(4));
    let has_panicked = std::sync::atomic::AtomicBool::new(false);
    let builder = store.recorder().model(ModelChain::new(PRIMARY)).tracks(Tracks::ALL);
    let builder = builder.notify_with("chat", move |notification| {
        sent.send((notification.id().to_owned(), notification.text())).unwrap();
        assert!(has_panicked.swap(true, std::sync::atomic::Ordering::SeqCst), "the first time, on purpose");
        Ok(())
    });
    let recorder = builder.start();
    recorder
        .record_error(ErrorEvent::new(PRIMARY, gwhealth::diagnostic::Evidence::new().status(401).diagnose()));
    let [first, second] = [(); 2].map(|()| received.recv_timeout(TIMEOUT).unwrap());
    assert!(first == second && first.1.contains(PRIMARY) && first.1.contains("authentication"), "{first:?}");
}
