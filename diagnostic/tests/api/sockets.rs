//! A real client against a provider that misbehaves on a loopback socket.

use std::sync::mpsc;
use std::time::Duration;

use gwhealth_diagnostic::*;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const QUOTA: &str = r#"{"error":{"code":"insufficient_quota"}}"#;
const CONTENT: &str = "data: {\"delta\":\"Hello\"}\n\n";

#[derive(Clone, Copy)]
enum Then {
    End,
    Stall,
    /// Sends this many spaces at a time, for ever.
    Repeat(usize),
    HangUp,
}

/// Answers one request. The task ends only once the connection has closed.
async fn provider(status: u16, start: &str, then: Then) -> (http::Response<reqwest::Body>, JoinHandle<()>) {
    let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let opening = format!("HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n\r\n{}", chunk(start));
    let closed = tokio::spawn(async move {
        let mut socket = BufReader::new(listener.accept().await.unwrap().0);
        while socket.read_line(&mut String::new()).await.unwrap() > "\r\n".len() {}
        socket.write_all(opening.as_bytes()).await.unwrap();
        match then {
            Then::End => socket.write_all(chunk("").as_bytes()).await.unwrap(),
            Then::Stall => _ = socket.read_to_end(&mut Vec::new()).await,
            Then::Repeat(size) => {
                while socket.write_all(chunk(&" ".repeat(size)).as_bytes()).await.is_ok() {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            }
            Then::HangUp => {}
        }
    });
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    (client.get(url).send().await.unwrap().into(), closed)
}

async fn soon<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), work).await.expect("it never ended")
}

async fn read(then: Then) -> (ErrorCode, Reason) {
    let (response, closed) = provider(429, QUOTA, then).await;
    let found = soon(Evidence::new().read(response)).await;
    soon(closed).await.unwrap();
    (found.error_code, found.reason)
}

#[tokio::test]
async fn a_whole_body_is_inspected() {
    assert_eq!(read(Then::End).await, (ErrorCode::QuotaExhausted, Reason::Billing));
}

#[tokio::test]
async fn a_body_that_stalls_trickles_floods_or_is_cut_off_leaves_only_the_status() {
    let found =
        tokio::join!(read(Then::Stall), read(Then::Repeat(1)), read(Then::Repeat(8192)), read(Then::HangUp));
    assert_eq!(<[_; 4]>::from(found), [(ErrorCode::Unrecognized, Reason::RateLimit); 4]);
}

/// What the client is given, unless the stream broke, and the failures that were reported.
async fn watch(stream: &str, then: Then) -> (Option<String>, Vec<(Failure, ErrorCode)>) {
    let (response, closed) = provider(200, stream, then).await;
    let (report, reports) = mpsc::sync_channel(2);
    let mut body = Evidence::new().watch(response.into_body(), move |found| report.send(found).unwrap());
    let passed_on = soon((&mut body).collect()).await.ok();
    soon(closed).await.unwrap();
    let passed_on = passed_on.map(|all| String::from_utf8(all.to_bytes().into()).unwrap());
    (passed_on, reports.try_iter().map(|found| (found.failure, found.error_code)).collect())
}

#[tokio::test]
async fn an_error_event_after_content_ends_the_stream_and_closes_the_connection() {
    let stream = format!("{CONTENT}event: error\ndata: {QUOTA}\n\n");
    let reports = vec![(Failure::Stream, ErrorCode::QuotaExhausted)];
    assert_eq!(watch(&stream, Then::Stall).await, (Some(stream), reports));
}

#[tokio::test]
async fn a_stream_that_is_cut_off_is_reported_once() {
    assert_eq!(watch(CONTENT, Then::HangUp).await, (None, vec![(Failure::Stream, ErrorCode::Truncated)]));
}

#[tokio::test]
async fn a_successful_stream_is_unchanged_and_unreported() {
    assert_eq!(watch(CONTENT, Then::End).await, (Some(CONTENT.to_owned()), vec![]));
}

#[tokio::test]
async fn a_stream_that_ends_cleanly_is_still_reported_when_unfinished_or_empty() {
    let unfinished = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
    assert_eq!(watch(unfinished, Then::End).await.1, [(Failure::Stream, ErrorCode::Truncated)]);
    assert_eq!(watch(": ping\n\n", Then::End).await.1, [(Failure::Stream, ErrorCode::EmptyResponse)]);
    assert_eq!(watch(&format!("{unfinished}data: [DONE]\n\n"), Then::HangUp).await.1, []);
}
