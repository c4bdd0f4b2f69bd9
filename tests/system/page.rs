//! The page's route. What a browser makes of the page is in `tests/browser`.

use std::fs;

use serde_json::json;

use crate::incidents::{T, every, staged, storm};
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
