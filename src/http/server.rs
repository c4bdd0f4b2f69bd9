//! A server for the routes, with limits on what a client can hold.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::handler::Handler;
use super::intake::Intake;
use super::response::{json_error, retry_after};
use super::router;
use super::service::Service;
use super::upload::Budget;
use crate::fleet::Shipper;
use crate::health::{Access, Health, Peer};
use crate::store::StoreError;

const MAX_CONNECTIONS: u32 = 4096;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// A connection's buffer grows to this only while a large body arrives.
const MAX_READ_BYTES: usize = 256 << 10;
/// For a request's head, and so also for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// After this a connection gets time to finish its request and is closed, however slowly the client reads.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
/// A client that has shut down its sending side may have gone, or may still wait. A read goes on for this long.
const HALF_CLOSED_GRACE: Duration = Duration::from_secs(3);
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// What `gwhealth serve` runs: the [`Handler`]'s routes, `POST /v1/events`, `POST /v1/traces` with the feature `otlp`,
/// and `/`, which leads to the page.
pub struct Server {
    service: Arc<Service>,
    intake: JoinHandle<()>,
    shipper: Option<Shipper>,
}

impl Server {
    /// Creates the store if there is none. It fails only for a path that must be left alone;
    /// after any other fault it keeps trying, and the deep report says so.
    pub fn new(health: Health, access: Access) -> Result<Self, StoreError> {
        let (intake, thread) = Intake::start(health.path().into(), health.host().clock().clone())?;
        let shipper = health.fleet().map(|fleet| Shipper::start(fleet, health.path(), health.host().clock()));
        let service = Service {
            #[cfg(feature = "otlp")]
            traces: super::traces::Traces::start(&health)?,
            handler: Handler::new(health),
            budget: Budget::default(),
            access,
            intake,
        };
        Ok(Self { service: Arc::new(service), intake: thread, shipper })
    }

    /// All its routes, for an axum app that serves them as it would [`router`](fn@super::router)'s.
    /// Call [`close`](Self::close) once the app has stopped.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        router::with_posts(self.service.clone())
    }

    /// Serves until `stop` is ready, then gives requests under way three seconds to finish.
    /// It fails as [`close`](Self::close) does.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), StoreError> {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let (stopping, stopped) = watch::channel(());
        let accept = async {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                // Accepting fails when descriptors run out, which passes as connections end.
                let Ok((stream, peer)) = listener.accept().await else {
                    sleep(Duration::from_millis(20)).await;
                    continue;
                };
                let connection = serve_connection(stream, peer, self.service.clone(), stopped.clone());
                tokio::spawn(async move { (connection.await, drop(permit)) });
            }
        };
        tokio::select! {
            () = accept => {}
            () = stop => {}
        }
        drop((listener, stopping));
        let _ = timeout(SHUTDOWN_TIMEOUT, permits.acquire_many(MAX_CONNECTIONS)).await;
        self.close().await
    }

    /// Counts the spans that still wait, and ships what the fleet lacks. Each may take a few seconds.
    /// It fails if the store has not taken those spans by then.
    pub async fn close(self) -> Result<(), StoreError> {
        #[cfg(feature = "otlp")]
        let counted = timeout(2 * SHUTDOWN_TIMEOUT, self.service.traces.stop())
            .await
            .unwrap_or(Err(StoreError::Timeout));
        #[cfg(not(feature = "otlp"))]
        let counted = Ok(());
        // The intake's thread ends with the service, unless a stuck client or a router still holds that.
        if Arc::into_inner(self.service).is_some() {
            let finished = async {
                while !self.intake.is_finished() {
                    sleep(Duration::from_millis(2)).await;
                }
            };
            let _ = timeout(SHUTDOWN_TIMEOUT, finished).await;
        }
        if let Some(shipper) = self.shipper {
            let _ = tokio::task::spawn_blocking(move || shipper.close(SHUTDOWN_TIMEOUT)).await;
        }
        counted
    }
}

async fn serve_connection(
    mut stream: TcpStream,
    peer: SocketAddr,
    service: Arc<Service>,
    mut stopped: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    serve_requests(&mut stream, peer, service, &mut stopped).await;
    // Closing on unread bytes resets the connection, and a client that is still sending would miss its refusal.
    let _ = stream.shutdown().await;
    let mut nowhere = sink();
    tokio::select! {
        _ = copy(&mut stream, &mut nowhere) => {}
        _ = timeout(LINGER_TIMEOUT, stopped.changed()) => {}
    }
}

async fn serve_requests(
    stream: &mut TcpStream,
    peer: SocketAddr,
    service: Arc<Service>,
    stopped: &mut watch::Receiver<()>,
) {
    let peer = Peer::new(Some(peer), stream.local_addr().ok());
    // A second handle, since hyper keeps the first.
    let socket = stream.as_fd().try_clone_to_owned().ok().map(std::net::TcpStream::from);
    let service = service_fn(|request: http::Request<Incoming>| async {
        let is_read = request.method() != Method::POST;
        tokio::select! {
            biased;
            response = service.respond(request.map(Body::new), &peer) => Ok::<_, Infallible>(response),
            () = stopped_sending(socket.as_ref()), if is_read => {
                Ok(retry_after(5, json_error(StatusCode::SERVICE_UNAVAILABLE, StoreError::Timeout)).map(Body::from))
            }
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(MAX_HEAD_BYTES);
    http.max_buf_size(MAX_READ_BYTES).half_close(true);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(MAX_CONNECTION_AGE, stopped.changed()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LAST_REQUEST_TIMEOUT, connection).await;
}

/// Ends some time after the client has shut down its side, so that a long read for nobody can stop.
async fn stopped_sending(socket: Option<&std::net::TcpStream>) {
    loop {
        sleep(HALF_CLOSED_GRACE).await;
        if socket.is_some_and(|socket| matches!(socket.peek(&mut [0]), Ok(0))) {
            return;
        }
    }
}
