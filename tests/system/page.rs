//! The page's route. What a browser makes of the page is in `tests/browser`.

use std::fs;

use serde_json::{Value, json};

use crate::incidents::{T, every, staged, started, storm};
use crate::support::*;

/// The targets of the links that have this text.
fn links(page: &str, text: &str) -> Vec<String> {
    let ends = page.match_indices(&format!(">{text}</a>")).map(|(end, _)| &page[..end]).collect::<Vec<_>>();
    let href = |start: &&str| {
        start.rsplit("href=\"").next().unwrap().split(['"', '#']).next().unwrap().replace("&amp;", "&")
    };
    ends.iter().map(href).collect()
}

#[test]
fn the_pages_of_errors_hold_each_one_once() {
    // Many share a time, so that pages end in the midst of one.
    let errors = (0..170).map(|n| json!({ "type": "error", "modelId": PRIMARY, "worker": format!("n{n}"), "timestamp": T + f64::from(n / 60 * 90) }));
    let store = staged(errors.chain(every(1, 0..300).map(|at| error(BACKUP, 500, at))).collect());
    let served = store.serve(&[]);
    let (mut next, mut seen) =
        (Some("?since=2026-04-22&until=2026-04-22&model=acme/large".to_owned()), Vec::new());
    while let Some(query) = next {
        let page = served.get(&format!("/health/ui{query}")).body;
        let workers = page.split("data-label=\"worker\"><bdi>n").skip(1);
        seen.extend(workers.map(|rest| rest.split('<').next().unwrap().parse::<i32>().unwrap()));
        next = links(&page, "Older errors").pop();
    }
    assert_eq!(seen, Vec::from_iter((0..170).rev()));
}

#[test]
fn a_zoom_keeps_its_minutes_in_any_zone() {
    let store = staged(storm());
    for zone in ["UTC", "Asia/Kathmandu", "America/St_Johns"] {
        let served = Served::start(store.command(&["serve"]).env("TZ", zone));
        let page = served.get("/health/ui?since=2026-04-21&until=2026-04-23").body;
        let zoomed = served.get(&format!("/health/ui{}", links(&page, "Zoom in").last().unwrap())).body;
        assert!(zoomed.contains("<dt>Failed calls</dt><dd class=\"figure\">196<"), "{zone}: {zoomed}");
    }
}

#[test]
fn the_route_is_guarded_and_honest() {
    let store = staged(storm());
    let served = Served::start(store.command(&["serve"]).env("GWHEALTH_TOKEN", "sesame"));
    let remote = |path: &str, credentials: &str| {
        request(
            served.address,
            &format!("GET {path}"),
            &["Host: example.com", &format!("Authorization: {credentials}")],
            "",
        )
    };
    let (right, wrong) = ("Basic OnNlc2FtZQ==", "Basic Ondyb25n");
    let refused = remote("/health/ui?since=a&since=b", wrong);
    assert!(
        refused.status == 401 && refused.body.is_empty() && refused.head.contains("www-authenticate: basic")
    );
    assert_eq!(
        [remote("/health/ui", "Bearer sesame").status, remote("/health/models", right).status],
        [200, 401]
    );
    let page = remote("/health/ui", right);
    assert!(
        page.head.contains("content-security-policy: default-src 'none'") && page.head.contains("no-store")
    );
    assert!(
        page.body.contains("acme/large fell back (rate_limit)")
            && !page.body.contains(store.folder.path().to_str().unwrap())
    );

    let get = |path: &str| remote(path, "Bearer sesame");
    let bad = get("/health/ui?since=%22%3E%3Cscript%3E");
    assert!(
        bad.status == 400 && bad.body.contains("2h ago") && bad.body.matches("<script").count() == 1,
        "{bad:?}"
    );
    assert_eq!(["ui", "models"].map(|path| get(&format!("/health/{path}?host=pod-a")).status), [400; 2]);
    // However the range is put, there is a page.
    for range in [
        "since=1970-01-01",
        "since=9999-01-01",
        "until=1970-01-01",
        "since=1970-01-01&until=9999-12-31",
        "since=9999-12-31&until=9999-12-31",
        "since=%2B200000-12-31&until=%2B200000-12-31",
        "since=0001-01-01&until=0001-01-01",
        "since=500000y",
        "since=now&until=+",
        "since=00:00&until=23:59",
        "model=nobody&deployment=%00&before=9223372036854775807_-9223372036854775808",
        "route=nobody&before=soon",
        "since=2026-04-22+05:03&until=2026-04-22+05:03",
    ] {
        assert_eq!(get(&format!("/health/ui?{range}")).status, 200, "{range}");
    }

    eventually("a folder in the store's place", || {
        fs::remove_file(&store.db).and_then(|()| fs::create_dir(&store.db)).is_ok()
    });
    let (page, models) = (get("/health/ui"), get("/health/models"));
    assert!(
        page.status == 503
            && page.body.contains("store_unavailable")
            && !page.body.contains("id=\"history\""),
        "{page:?}"
    );
    assert!(models.status == 503 && models.json()["error"].is_string(), "{models:?}");
}

#[test]
fn the_routes_answer_while_reads_hang() {
    let store = staged(storm());
    // The probe asks the clock in the midst of its read, so a clock that stands still hangs it as a dead disk would.
    let clock = gwhealth::Clock::new(|| {
        while std::thread::current().name() == Some("gwhealth-probe") {
            std::thread::park();
        }
        time(T)
    });
    let routes = gwhealth::http::router(store.health().clock(clock).build(), gwhealth::Access::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(
            axum::serve(listener, routes.into_make_service_with_connect_info::<std::net::SocketAddr>())
                .into_future(),
        );
        for target in ["GET /health/ui", "GET /health/models"] {
            let reply =
                tokio::task::spawn_blocking(move || request(address, target, &["Host: localhost"], ""))
                    .await
                    .unwrap();
            assert!(reply.status == 503 && reply.body.contains("did not answer in time"), "{reply:?}");
        }
    });
}

#[test]
fn a_month_is_told_worst_first_with_its_downtime() {
    let (day, end) = (86_400.0, now() - 60.0);
    let seconds = |from: f64, count: i32| (0..count).map(move |step| from + f64::from(step * 10));
    let (stop, restart) = (end - 20.0 * day, end - 20.0 * day + 95.0 * 60.0);
    let mut events = vec![
        started("w0", PRIMARY, end - 29.0 * day),
        json!({ "type": "stopped", "worker": "w0", "timestamp": stop }),
        started("w1", PRIMARY, restart),
        json!({ "type": "heartbeat", "worker": "w1" }),
    ];
    for (days_ago, fallbacks) in [(28.0, 40), (10.0, 120), (1.0, 80)] {
        let start = end - days_ago * day;
        events.extend(
            seconds(start - 600.0, 60).chain(seconds(start + 1200.0, 90)).map(|at| answer(PRIMARY, at)),
        );
        let fault = seconds(start + 1200.0 - f64::from(fallbacks * 10), fallbacks);
        events.extend(fault.flat_map(|at| [error(PRIMARY, 429, at), fallback(at + 1.0)]));
    }
    let store = staged(events);
    store.run(&["retention", "--details", "7d"]).ok();
    let text = store.run(&["report", "--since", "30d", "--until", "1h"]).ok();
    let told =
        ["no worker for 1h 35m", "1. No worker was running", "120 requests", "80 requests", "40 requests"];
    let places = told.map(|part| text.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{text}");
    let json = store.run(&["report", "--since", "30d", "--until", "1h", "--json"]).ok();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["downtimeSeconds"], 95 * 60);
}

#[test]
fn traffic_that_has_ceased_is_not_green_where_no_worker_announces_itself() {
    let store = staged(vec![answer(PRIMARY, now() - 600.0)]);
    let served = store.serve(&["--config", &store.config()]);
    eventually("a grey page", || served.get("/health/ui").body.contains("<h1>No answer for 1"));
}

/// The tests with real gateways follow the manual.
#[test]
fn the_empty_page_gives_the_lines_of_the_manual() {
    let store = Store::new();
    let page = store.serve(&[]).get("/health/ui").body;
    for (manual, start) in [("litellm", "callbacks: ["), ("openclaw", "openclaw plugins install")] {
        let text = fs::read_to_string(format!("{ROOT}/docs/{manual}.md")).unwrap();
        let line = text.lines().map(str::trim).find(|line| line.starts_with(start)).unwrap();
        assert!(page.contains(&line.replace("target/dist/", "")), "{line} is not in {page}");
    }
}
