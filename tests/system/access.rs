//! The access rule on every route: direct, in a gateway's own server, and behind nginx.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};

use axum::body::Body;
use axum::extract::ConnectInfo;
use gwhealth::http::{Handler, Request, Response};
use gwhealth::{Access, Cancel, ConfigFile, Peer};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde_json::json;
use tower_service::Service;

use crate::support::*;

const READS: &[&str] = &["/health/deep", "/health/models", "/health/ui", "/health/metrics", "/metrics"];
const BEARER: &str = "Authorization: Bearer sesame";
const NDJSON: &str = "Content-Type: application/x-ndjson";
const EVENT: &str = r#"{"type":"error"}"#;

fn serve(store: &Store, arguments: &[&str]) -> Served {
    let mut command = store.command(&["serve", "--config", &store.config()]);
    Served::start(command.args(arguments).env("GWHEALTH_TOKEN", "sesame"))
}

/// Checks every route, and that what is open to anyone says no more than it must.
#[track_caller]
fn expect(served: &Served, headers: &[&str], is_admitted: bool) {
    let send = |target: &str, body| request(served.address, target, &[headers, &[NDJSON]].concat(), body);
    let reads = READS.iter().map(|path| send(&format!("GET {path}"), ""));
    for reply in reads.chain([send("POST /v1/events", EVENT)]) {
        let wanted = if is_admitted { (200, false) } else { (401, true) };
        assert_eq!((reply.status, reply.body.is_empty()), wanted, "{headers:?} {reply:?}");
    }
    assert_eq!(send("GET /health", "").json(), json!({ "ok": true }));
    assert_eq!(send("GET /ready", "").json() != json!({ "ready": true }), is_admitted, "{headers:?}");
}

#[test]
fn a_direct_local_caller_is_admitted_and_any_other_needs_the_token() {
    let store = Store::new();
    // Other tests make this process listen, so it would be taken for a relay.
    let served = serve(&store, &["--trust-local"]);
    let hosts = ["localhost", "LOCALHOST:8787", "127.0.0.1", "127.9.9.9:1", "[::1]:80", "[::ffff:127.0.0.1]"];
    for host in hosts {
        expect(&served, &[&format!("Host: {host}"), &format!("Origin: http://{host}")], true);
    }
    let foreign_hosts =
        ["example.com", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", "0.0.0.0", ""];
    let signs = [
        "Host: example.com",
        "Origin: https://example.com",
        "Origin: http://localhost.example.com",
        "Origin: null",
        "Forwarded: for=127.0.0.1",
        "X-Forwarded-For: 127.0.0.1",
        "x-forwarded-for:",
        "X-FORWARDED-HOST: localhost",
        "X-Forwarded-Proto: https",
        "X-Real-IP: 127.0.0.1",
        "Via: 1.1 proxy",
        "CF-Connecting-IP: 192.0.2.1",
        "True-Client-IP: 192.0.2.1",
        "X-Envoy-External-Address: 192.0.2.1",
        "Tailscale-User-Login: someone",
    ];
    let hosts_named = foreign_hosts.map(|host| format!("Host: {host}"));
    let mut cases = vec![vec![]];
    cases.extend(hosts_named.iter().map(|host| vec![host.as_str()]));
    cases.extend(signs.map(|sign| vec!["Host: localhost", sign]));
    for headers in &cases {
        expect(&served, headers, false);
        expect(&served, &[&headers[..], &[BEARER]].concat(), true);
    }
    assert_eq!(store.number("SELECT count(*) FROM errors") as usize, hosts.len() + cases.len());
}

#[test]
fn require_token_admits_the_exact_token_alone() {
    let store = Store::new();
    let served = serve(&store, &["--require-token"]);
    expect(&served, &["Host: localhost"], false);
    for wrong in [
        "Bearer",
        "Bearer sesam",
        "Bearer sesame2",
        "Bearer SESAME",
        "sesame",
        "Bearersesame",
        "Basic sesame",
    ] {
        expect(&served, &["Host: localhost", &format!("Authorization: {wrong}")], false);
    }
    expect(&served, &["authorization: bearer sesame"], true);
    assert!(!served.log.lock().unwrap().contains("sesam"));
}

#[test]
fn with_no_token_set_no_token_admits() {
    let store = Store::new();
    let served =
        Served::start(store.command(&["serve", "--config", &store.config()]).env("GWHEALTH_TOKEN", " "));
    expect(&served, &["Host: example.com", "Authorization: Bearer  "], false);
    expect(&served, &["Host: localhost", BEARER], true);
    let refused = store.run(&["serve", "--require-token"]);
    assert!(refused.code == 1 && refused.stderr.contains("needs a token"), "{refused:?}");
}

#[test]
fn a_token_file_wins_and_is_read_as_people_save_it() {
    let store = Store::new();
    fs::write(store.file("token"), "\u{feff}filed\r\n\r\n").unwrap();
    let served = serve(&store, &["--token-file", "token"]);
    expect(&served, &["Authorization: Bearer filed"], true);
    expect(&served, &[BEARER], false);
    for text in ["\n", "one\ntwo"] {
        fs::write(store.file("token"), text).unwrap();
        assert!(store.run(&["serve", "--token-file", "token"]).stderr.contains("must hold one line"));
    }
}

#[tokio::test]
async fn the_router_goes_by_the_peer_and_a_refusal_touches_no_file() {
    let store = Store::new();
    store.record([error(PRIMARY, 500, now())]);
    let health = store.health().config(ConfigFile::new(store.config())).build();
    let mut router = gwhealth::http::router::<()>(health, Access::default().with_token("sesame"));
    let mut status = async |path: &str, peer: Option<&str>, token: &str| {
        let mut request = http::Request::get(path).header("host", "localhost").header("authorization", token);
        if let Some(peer) = peer {
            request = request.extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        }
        router.call(request.body(Body::empty()).unwrap()).await.unwrap().status()
    };
    let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    watcher.add_watch(store.folder.path(), AddWatchFlags::IN_OPEN).unwrap();
    for path in READS {
        for peer in [
            None,
            Some("192.0.2.1:1"),
            Some("[::ffff:192.0.2.1]:1"),
            Some("[::127.0.0.1]:1"),
            Some("127.0.0.1:1"),
        ] {
            assert_eq!(status(path, peer, "Bearer wrong").await, 401, "{path} {peer:?}");
        }
    }
    assert_eq!(status("/health", None, "").await, 200);
    assert!(watcher.read_events().is_err());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    for path in READS {
        assert_eq!(status(path, None, "Bearer sesame").await, 200);
        assert_eq!(status(path, Some(&client.local_addr().unwrap().to_string()), "").await, 200, "{path}");
    }
    assert!(watcher.read_events().unwrap().iter().any(|opened| opened.name == Some("gateway.json".into())));
}

#[test]
fn behind_nginx_only_the_token_admits_even_if_the_flag_is_forgotten() {
    for arguments in [&["--require-token"][..], &[]] {
        let store = Store::new();
        let served = serve(&store, arguments);
        let nginx = Nginx::in_front_of(&served);
        let post = |header, body: &str| {
            nginx.curl("/v1/events", &["-H", header, "-H", NDJSON, "--data-binary", "@-"], body)
        };
        for header in
            ["Host: localhost", "X-Forwarded-For;", "Connection: X-Forwarded-For", "Authorization: Bearer no"]
        {
            for path in READS {
                assert_eq!(nginx.curl(path, &["-H", header], ""), (401, String::new()), "{path} {header}");
            }
            assert_eq!(post(header, EVENT), (401, String::new()));
            assert_eq!(nginx.curl("/ready", &["-H", header], ""), (200, r#"{"ready":true}"#.into()));
        }
        for path in READS {
            assert_eq!(nginx.curl(path, &["-H", BEARER], "").0, 200);
        }
        let past_the_default_limit = json!({ "type": "error", "request": { "input": "x".repeat(2 << 20) } });
        assert_eq!(post(BEARER, &past_the_default_limit.to_string()).0, 200);
        assert_eq!(store.number("SELECT count(*) FROM errors"), 1);
    }
}

#[test]
fn the_handler_serves_every_route_without_a_framework() {
    let store = Store::new();
    store.record([error(PRIMARY, 500, now())]);
    let handler = Handler::new(store.health().config(ConfigFile::new(store.config())).build());
    let access = Access::default().with_token("sesame");
    let status = |method, path, query, token, cancel: &Cancel| {
        let request = Request::new(method, path, query, [("authorization", token)], Peer::default());
        request
            .admit(&access)
            .map_or_else(Response::from, |request| handler.respond(request, cancel))
            .status()
    };
    let cancel = Cancel::default();
    for path in Handler::PATHS {
        let served = if path.ends_with('/') { 307 } else { 200 };
        assert_eq!(status("GET", path, "", "Bearer sesame", &cancel), served, "{path}");
        assert_eq!(status("POST", path, "", "Bearer sesame", &cancel), 405, "{path}");
        for token in ["Bearer wrong", "Bearer sesame\n"] {
            assert_eq!(status("GET", path, "", token, &cancel) == 401, READS.contains(&path), "{path}");
        }
    }
    assert_eq!(status("GET", "/health/other", "", "Bearer sesame", &cancel), 404);
    assert_eq!(status("GET", "/health/models", "since=never", "Bearer sesame", &cancel), 400);
    cancel.cancel();
    assert_eq!(status("GET", "/health/ui", "", "Bearer sesame", &cancel), 503);
}

#[test]
fn the_root_of_serve_leads_to_the_page() {
    let store = Store::new();
    let served = store.serve(&[]);
    let reply = served.get("/health/ui/?since=2h");
    assert!(reply.status == 307 && reply.head.contains("location: ../ui?since=2h"), "{reply:?}");
    let reply = served.get("/");
    assert!(reply.status == 307 && reply.head.contains("location: health/ui"), "{reply:?}");
}
