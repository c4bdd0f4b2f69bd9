//! Who may see the details: the bearer of the token, or a direct local caller who could read the store anyway.

mod peer;
mod relay;
mod sockets;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fmt};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
pub use peer::Peer;
use subtle::ConstantTimeEq;

use crate::log;

const LOG_REFUSALS_EVERY: Duration = Duration::from_secs(60);

/// The access rule. By default it admits only direct local callers that run as this process's user or as root.
///
/// Once there is a token, a local process that takes connections itself may be a relay, and needs the token too.
#[derive(Clone, Default)]
pub struct Access {
    token: Option<Arc<str>>,
    token_required: bool,
    trusts_local: bool,
}

/// Why a loopback caller was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("it is not on this host")]
    Remote,
    #[error("the token is required")]
    TokenRequired,
    #[error("its headers show a proxy, so it needs the token")]
    Proxied,
    #[error("its Host or Origin is not localhost, so it needs the token")]
    ForeignHost,
    #[error("it runs as another user (uid {0}); give it the token, or set GWHEALTH_TRUST_LOCAL=1")]
    OtherUser(u32),
    #[error("the owner of its socket cannot be learned; give it the token, or set GWHEALTH_TRUST_LOCAL=1")]
    UnknownUser,
    #[error("its process takes connections itself, as a relay does, so it needs the token")]
    Relay,
    #[error("its process cannot be inspected and may be a relay, so it needs the token")]
    UnknownProcess,
}

impl Denial {
    /// Logs it for a loopback caller, at most once a minute in the whole process.
    pub(crate) fn log(self) {
        static LOGGED: Mutex<Option<Instant>> = Mutex::new(None);
        if self != Self::Remote
            && let Ok(mut logged) = LOGGED.try_lock()
            && logged.is_none_or(|logged| logged.elapsed() >= LOG_REFUSALS_EVERY)
        {
            *logged = Some(Instant::now());
            log::defer(move || tracing::warn!(target: "gwhealth", reason = %self, "refused a local caller"));
        }
    }
}

impl Access {
    /// The rule with the token in `$GWHEALTH_TOKEN`, if that is set. `GWHEALTH_TRUST_LOCAL=1` admits every local user,
    /// and `GWHEALTH_REQUIRE_TOKEN=1` none.
    pub fn from_env() -> Self {
        // Each errs on the side of refusing.
        let token_required =
            env::var_os("GWHEALTH_REQUIRE_TOKEN").is_some_and(|value| !value.is_empty() && value != "0");
        let trusts_local = env::var_os("GWHEALTH_TRUST_LOCAL").is_some_and(|value| value == "1");
        Self { token: None, token_required, trusts_local }
            .with_token(&env::var("GWHEALTH_TOKEN").unwrap_or_default())
    }

    /// Also admits whoever bears this token. A blank one is no token.
    #[must_use]
    pub fn with_token(self, token: &str) -> Self {
        Self { token: Some(token.trim()).filter(|token| !token.is_empty()).map(Into::into), ..self }
    }

    /// Turns the local rule off.
    #[must_use]
    pub fn require_token(self) -> Self {
        Self { token_required: true, ..self }
    }

    /// Admits direct local callers of every user. A proxy on this host that adds no header then admits everyone.
    #[must_use]
    pub fn trust_local(self) -> Self {
        Self { trusts_local: true, ..self }
    }

    /// Whether a request with these headers, from this peer, is authorised. It never waits.
    pub fn admits_peer(&self, peer: &Peer, headers: &HeaderMap) -> bool {
        self.check(peer, headers).map_err(Denial::log).is_ok()
    }

    pub(crate) fn check(&self, peer: &Peer, headers: &HeaderMap) -> Result<(), Denial> {
        if credentials(headers, "bearer").is_some_and(|token| self.is_token(token)) {
            return Ok(());
        }
        let require = |holds: bool, denial| if holds { Ok(()) } else { Err(denial) };
        require(peer.is_loopback(), Denial::Remote)?;
        require(!self.token_required, Denial::TokenRequired)?;
        require(!headers.keys().any(is_from_proxy), Denial::Proxied)?;
        require(names_this_host(headers), Denial::ForeignHost)?;
        if self.trusts_local {
            return Ok(());
        }
        peer.check_user()?;
        // With no token, a local scraper that listens too would have no way in.
        if self.token.is_some() { peer.check_process() } else { Ok(()) }
    }

    /// Whether the token is given as a Basic password, which is all that a browser can do.
    pub fn admits_password(&self, headers: &HeaderMap) -> bool {
        let decoded = credentials(headers, "basic").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        decoded.is_some_and(|pair| {
            pair.splitn(2, |&byte| byte == b':').nth(1).is_some_and(|password| self.is_token(password))
        })
    }

    #[cfg(feature = "cli")]
    pub(crate) fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    fn is_token(&self, given: &[u8]) -> bool {
        self.token.as_ref().is_some_and(|token| token.as_bytes().ct_eq(given).into())
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Access")
            .field("token_required", &self.token_required)
            .field("trusts_local", &self.trusts_local)
            .finish_non_exhaustive()
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    Some(rest.strip_prefix(b" ")?.trim_ascii()).filter(|_| given.eq_ignore_ascii_case(scheme.as_bytes()))
}

/// `None` if a header is malformed. HTTP/2's `:authority` counts as `Host`, and its other pseudo-headers are left out.
pub(crate) fn header_map(
    headers: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
) -> Option<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let name = match name.as_ref() {
            b":authority" => HOST,
            [b':', ..] => continue,
            name => HeaderName::from_bytes(name).ok()?,
        };
        map.try_append(name, HeaderValue::from_bytes(value.as_ref()).ok()?).ok()?;
    }
    Some(map)
}

fn is_from_proxy(header: &HeaderName) -> bool {
    let name = header.as_str();
    matches!(name, "forwarded" | "via" | "x-real-ip" | "cf-connecting-ip" | "true-client-ip")
        || ["x-forwarded-", "x-envoy-", "tailscale-"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether the request shows no sign of DNS rebinding, or of a foreign page in a local browser.
fn names_this_host(headers: &HeaderMap) -> bool {
    let is_local_host =
        |host: &HeaderValue| Authority::try_from(host.as_bytes()).is_ok_and(|host| is_local(&host));
    let is_local_origin = |origin: &HeaderValue| {
        Uri::try_from(origin.as_bytes())
            .is_ok_and(|uri| uri.scheme().is_some() && uri.authority().is_some_and(is_local))
    };
    headers.contains_key(HOST)
        && headers.get_all(HOST).iter().all(is_local_host)
        && headers.get_all(ORIGIN).iter().all(is_local_origin)
}

fn is_local(authority: &Authority) -> bool {
    let host = authority.host();
    let is_loopback_name = host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
    is_loopback_name && !authority.as_str().contains('@')
}
