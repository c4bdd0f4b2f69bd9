//! A local caller must be the server's own user, or root.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use gwhealth::{Access, Peer};
use http::header::HOST;
use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use crate::support::*;

const OTHER: u32 = 61_003;
const EVENT: &str = r#"{"type":"error"}"#;

fn status_as(uid: u32, url: &str, options: &[&str]) -> u16 {
    let mut curl = Command::new("curl");
    curl.args(["-qsS", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", url]).args(options);
    run(as_user(&mut curl, uid), "").ok().parse().unwrap()
}

#[test]
#[ignore = "needs root"]
fn another_user_and_a_bare_proxy_need_the_token_and_the_log_says_why_once() {
    let store = Store::new();
    let served =
        Served::start(store.command(&["serve", "--config", &store.config()]).env("GWHEALTH_TOKEN", "sesame"));
    let nginx = Nginx::bare(&served, OTHER);
    for (uid, base) in [(OTHER, served.url("")), (0, format!("http://127.0.0.1:{}", nginx.port))] {
        for path in ["/health/deep", "/health/models", "/health/ui", "/metrics"] {
            assert_eq!(status_as(uid, &format!("{base}{path}"), &[]), 401, "{base}{path}");
        }
        assert_eq!(status_as(uid, &format!("{base}/v1/events"), &["--json", EVENT]), 401);
        assert_eq!(status_as(uid, &format!("{base}/health/deep"), &["--oauth2-bearer", "sesame"]), 200);
    }
    assert_eq!(store.number("SELECT count(*) FROM errors"), 0);
    let refusals = || served.log.lock().unwrap().matches(&format!("another user (uid {OTHER})")).count();
    eventually("the log entry", || refusals() > 0);
    assert_eq!(refusals(), 1);
}

#[test]
#[ignore = "needs root"]
fn trust_local_admits_every_user_but_no_proxy_that_shows_itself() {
    let store = Store::new();
    let by_variable = Served::start(store.command(&["serve"]).env("GWHEALTH_TRUST_LOCAL", "1"));
    for served in [store.serve(&["--trust-local"]), by_variable] {
        assert_eq!(status_as(OTHER, &served.url("/metrics"), &[]), 200);
        assert_eq!(status_as(OTHER, &served.url("/metrics"), &["-H", "Via: 1.1 proxy"]), 401);
    }
}

#[test]
fn the_variable_that_requires_the_token_holds_for_serve_too() {
    let store = Store::new();
    let served = Served::start(store.command(&["serve"]).env("GWHEALTH_REQUIRE_TOKEN", "1"));
    assert_eq!((served.get("/health/deep").status, served.get("/health").status), (401, 200));
}

/// The kernel reports root as the owner of a socket that has been closed.
#[test]
fn a_peer_that_has_already_closed_is_not_taken_for_root() {
    let store = Store::new();
    let served = store.serve(&[]);
    let headers =
        format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", EVENT.len());
    served.process.signal(Signal::SIGSTOP);
    let mut stream = TcpStream::connect(served.address).unwrap();
    write!(stream, "POST /v1/events HTTP/1.1\r\n{headers}\r\n\r\n{EVENT}").unwrap();
    let (peer, host) =
        (stream.local_addr().ok(), [(HOST, "localhost".parse().unwrap())].into_iter().collect());
    let is_admitted = || Access::default().admits_peer(&Peer::new(peer, Some(served.address)), &host);
    assert!(is_admitted());
    drop(stream);
    // A child that another test is spawning holds the socket until its `exec`.
    eventually("the socket to close", || !is_admitted());
    served.process.signal(Signal::SIGCONT);
    eventually("the refusal", || served.log.lock().unwrap().contains("cannot be learned"));
    assert_eq!(served.post_events(r#"{"type":"decision","modelId":"a/b"}"#).status, 200);
    assert_eq!(store.number("SELECT count(*) FROM errors"), 0);
}

#[test]
#[ignore = "needs root"]
fn the_router_finds_the_user_with_either_kind_of_connect_info() {
    let store = Store::new();
    let router = gwhealth::http::router(store.health().build(), Access::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let bind = async || tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (first, second) = (bind().await, bind().await);
        let urls =
            [&first, &second].map(|listener| format!("http://{}/metrics", listener.local_addr().unwrap()));
        let by_address = router.clone().into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(first, by_address).into_future());
        tokio::spawn(axum::serve(second, router.into_make_service_with_connect_info::<Peer>()).into_future());
        let ask = || urls.map(|url| [0, OTHER, 0].map(|uid| status_as(uid, &url, &[])));
        assert_eq!(tokio::task::spawn_blocking(ask).await.unwrap(), [[200, 401, 200]; 2]);
    });
}

#[test]
fn once_there_is_a_token_a_relay_of_the_servers_own_user_needs_it() {
    let (store, me) = (Store::new(), geteuid().as_raw());
    let served =
        Served::start(store.command(&["serve", "--config", &store.config()]).env("GWHEALTH_TOKEN", "sesame"));
    let (nginx, port) = (Nginx::bare(&served, me), free_port());
    // Each connection gets a child, which does not listen.
    let ends = [format!("TCP-LISTEN:{port},bind=127.0.0.1,fork"), format!("TCP:{}", served.address)];
    let _socat = Process::spawn(Command::new("socat").args(ends));
    eventually("socat to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    for port in [nginx.port, port] {
        let url = |path| format!("http://127.0.0.1:{port}{path}");
        assert_eq!(status_as(me, &url("/health/deep"), &[]), 401);
        assert_eq!(status_as(me, &url("/v1/events"), &["--json", EVENT]), 401);
        assert_eq!(status_as(me, &url("/health/deep"), &["--oauth2-bearer", "sesame"]), 200);
    }
    eventually("the log entry", || served.log.lock().unwrap().contains("as a relay does"));
    assert_eq!(status_as(me, &served.url("/v1/events"), &["--json", EVENT]), 200);
    assert_eq!(store.number("SELECT count(*) FROM errors"), 1);
}

#[test]
#[ignore = "needs root"]
fn a_server_that_is_nobody_in_a_user_namespace_does_not_take_unmapped_users_for_itself() {
    let store = Store::new();
    let mut command = Command::new("unshare");
    command.args(["--map-user=65534", "--map-group=65534", GWHEALTH, "serve", "--db"]).arg(&store.db);
    let served = Served::start(&mut command);
    assert_eq!(status_as(OTHER, &served.url("/metrics"), &[]), 401);
    assert_eq!(status_as(OTHER, &served.url("/health"), &[]), 200);
}
