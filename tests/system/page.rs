//! The page, in a real browser.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::incidents::{T, every, staged, started, storm};
use crate::support::*;

const MARKUP: &str = r#"</title></svg><script>document.title=1</script><img src=x onerror=alert(1)>"'&amp;"#;

/// Shows the page in a frame as wide as a phone, and reports on it.
const INSPECTOR: &str = r#"<iframe src="page.html" width="360" height="700"></iframe><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = 'FOUND' + encodeURIComponent(JSON.stringify({
    text: page.body.innerText,
    foreign: all('script, img, link, iframe, [style], [onerror]').length,
    background: frames[0].getComputedStyle(page.body).backgroundColor,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    drawn: all('path').filter(path => path.getBoundingClientRect().width > 1).map(path => path.getAttribute('class')),
  })) + 'FOUND';
};
</script>"#;

/// Runs a script, in which `browse` prints a page's DOM, with no network but its own loopback.
fn with_browser(store: &Store, script: &str) -> String {
    let script = format!(
        "ip link set lo up
         browse() {{ timeout 120 chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                     --no-proxy-server --enable-logging=stderr --user-data-dir=profile --dump-dom \"$@\"; }}
         {script}"
    );
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--net", "bash", "-c", &script, GWHEALTH]).current_dir(&store.folder);
    shell
        .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
        .env("HOME", store.folder.path());
    let ran = run(shell.env("GWHEALTH_DB", &store.db), "");
    assert!(!ran.stderr.contains("Content Security Policy"), "{ran:?}");
    ran.ok()
}

fn inspect(store: &Store, flags: &str) -> Value {
    store.run(&["report", "--html", "page.html"]).ok();
    fs::write(store.file("inspector.html"), INSPECTOR).unwrap();
    let dom = with_browser(
        store,
        &format!("browse --allow-file-access-from-files {flags} \"file://$PWD/inspector.html\""),
    );
    let found = percent_encoding::percent_decode_str(dom.split("FOUND").nth(1).expect(&dom));
    serde_json::from_slice(&found.collect::<Vec<_>>()).unwrap()
}

#[test]
fn an_outage_is_drawn_and_names_stay_text() {
    let long = format!("{}\u{202e}", "w".repeat(190));
    let hostile = every(5, 0..600).flat_map(|at| {
        let stray =
            json!({ "type": "decision", "modelId": long, "requestedModelId": MARKUP, "timestamp": at });
        [error(MARKUP, 402, at), stray]
    });
    let store =
        staged(storm().into_iter().chain(hostile).chain([started(MARKUP, MARKUP, T + 3590.0)]).collect());
    let page = inspect(&store, "");
    let text = page["text"].as_str().unwrap();
    for expected in [
        "2 incidents, 1 not recovered",
        &format!("{MARKUP} fell back (billing)"),
        "196 rate_limit",
        r"w\u{202e}",
    ] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    assert_eq!(
        page["drawn"],
        json!(["reason-rate_limit", "reason-billing", "model-0", "model-1", "model-2"])
    );
    assert_eq!(
        json!([page["foreign"], page["overflows"], page["background"]]),
        json!([0, false, "rgb(245, 246, 248)"])
    );
}

#[test]
fn an_empty_store_says_so_in_the_dark() {
    let page = inspect(&staged(Vec::new()), "--blink-settings=preferredColorScheme=0");
    assert!(page["text"].as_str().unwrap().contains("holds no errors or decisions"), "{page}");
    assert_eq!(page["background"], "rgb(15, 18, 24)");
}

#[test]
fn a_browser_gets_the_live_page_with_the_token_as_its_password() {
    let store = staged(storm());
    let script = format!(
        "GWHEALTH_TOKEN=sesame $0 serve --require-token --config '{}' &>/dev/null &
         trap \"kill $!\" EXIT
         while ! ss -Hltn | grep -q 8787 && kill -0 $!; do sleep 0.05; done
         browse 'http://anyone:sesame@127.0.0.1:8787/health/ui?since=2026-04-22&until='",
        store.config()
    );
    let dom = with_browser(&store, &script);
    for expected in ["Needs attention", "not_wired", "acme/large fell back (rate_limit)", "?since=7d"] {
        assert!(dom.contains(expected), "{expected} in {dom}");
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
        page.body.contains("1 incident, recovered")
            && !page.body.contains(store.folder.path().to_str().unwrap())
    );

    let bad = served.get("/health/ui?since=%22%3E%3Cscript%3E");
    assert!(bad.status == 400 && bad.body.contains("2h ago") && !bad.body.contains("<script"), "{bad:?}");
    // However the range is put, there is a page.
    for range in [
        "since=1970-01-01",
        "since=9999-01-01",
        "until=1970-01-01",
        "since=2026-04-22+05:03&until=2026-04-22+05:03",
    ] {
        assert_eq!(served.get(&format!("/health/ui?{range}")).status, 200, "{range}");
    }

    fs::write(store.file("other"), "not a store").unwrap();
    fs::rename(store.file("other"), &store.db).unwrap();
    let (page, models) = (served.get("/health/ui"), served.get("/health/models"));
    assert!(
        page.status == 503 && page.body.contains("store_unavailable") && !page.body.contains("No incidents"),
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
