//! The handler's routes in axum.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request as HttpRequest};
use axum::routing::{any, get};
use axum::serve::IncomingStream;
use tokio::net::TcpListener;
use tokio::task;

use super::handler::Handler;
use super::request::{ROUTES, Request};
use super::service::Service;
use crate::health::{Access, Health, Peer};
use crate::sync::lock;

const KEEP_PEERS_FOR: Duration = Duration::from_secs(1);

/// `/health`, `/ready`, `/metrics` and everything under `/health/`.
///
/// [`Server::router`](super::Server::router) also has the routes that take posts.
///
/// Serve it with `into_make_service_with_connect_info::<Peer>()`. `SocketAddr` works too, but it takes longer
/// to find a local caller's user from that. With neither, only the token admits.
/// If the gateway has one of these paths already, add the router with `fallback_service` instead of `merge`.
pub fn router<S: Clone + Send + Sync + 'static>(health: Health, access: Access) -> Router<S> {
    let (handler, peers) = (Handler::new(health), Peers::default());
    ROUTES.into_iter().fold(Router::new(), |router, (path, route)| {
        let (handler, access, peers) = (handler.clone(), access.clone(), peers.clone());
        let respond = async move |request: HttpRequest| {
            let peer = peers.of(&request);
            handler
                .admit_and_respond(Request::from_parts(Some(route), request.into_parts().0, peer), &access)
                .await
        };
        router.route(path, get(respond))
    })
}

/// Every route of a [`Server`](super::Server).
pub(super) fn with_posts<S: Clone + Send + Sync + 'static>(service: Arc<Service>) -> Router<S> {
    let peers = Peers::default();
    let respond = async move |request: HttpRequest| {
        let peer = peers.of(&request);
        service.respond(request, &peer).await
    };
    Service::paths().fold(Router::new(), |router, path| router.route(path, any(respond.clone())))
}

#[derive(Clone, Default)]
struct Peers(Arc<Mutex<RecentPeers>>);

impl Peers {
    fn of(&self, request: &HttpRequest) -> Peer {
        let extensions = request.extensions();
        extensions.get::<ConnectInfo<Peer>>().map(|peer| peer.0.clone()).unwrap_or_else(|| {
            let address = extensions.get::<ConnectInfo<SocketAddr>>();
            address.map(|address| lock(&self.0).get(address.0)).unwrap_or_default()
        })
    }
}

/// An address alone may be another connection's a moment later. But a server runs each connection in a task
/// of its own, so the two together name one.
#[derive(Default)]
struct RecentPeers {
    peers: HashMap<(task::Id, SocketAddr), Peer>,
    cleared: Option<Instant>,
}

impl RecentPeers {
    fn get(&mut self, address: SocketAddr) -> Peer {
        if self.cleared.is_none_or(|cleared| cleared.elapsed() > KEEP_PEERS_FOR) {
            *self = Self { peers: HashMap::new(), cleared: Some(Instant::now()) };
        }
        let new = || Peer::new(Some(address), None);
        task::try_id().map_or_else(new, |task| self.peers.entry((task, address)).or_insert_with(new).clone())
    }
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        Self::new(Some(*stream.remote_addr()), stream.io().local_addr().ok())
    }
}
