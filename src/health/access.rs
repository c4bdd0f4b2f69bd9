//! Who may see the details: the bearer of the token, or a direct local caller.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use subtle::ConstantTimeEq;

/// The access rule. By default only direct local callers are admitted.
#[derive(Clone, Default)]
pub struct Access {
    token: Option<Arc<str>>,
    token_required: bool,
}

impl Access {
    /// The rule with the token in `$GWHEALTH_TOKEN`, if that is set.
    pub fn from_env() -> Self {
        Self::default().with_token(&std::env::var("GWHEALTH_TOKEN").unwrap_or_default())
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

    /// Whether a request with these headers, from this socket peer, is authorised. It does no I/O.
    pub fn admits(&self, peer: Option<IpAddr>, headers: &HeaderMap) -> bool {
        let is_local = || peer.is_some_and(is_loopback) && is_direct(headers);
        credentials(headers, "bearer").is_some_and(|token| self.is_token(token))
            || !self.token_required && is_local()
    }

    /// As [`admits`](Self::admits), for headers that are not in a map. A malformed header refuses the request.
    pub fn admits_raw<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        peer: Option<IpAddr>,
        headers: impl IntoIterator<Item = (N, V)>,
    ) -> bool {
        let mut map = HeaderMap::new();
        let all_fit = headers.into_iter().all(|(name, value)| {
            let (name, value) =
                (HeaderName::from_bytes(name.as_ref()), HeaderValue::from_bytes(value.as_ref()));
            name.ok().zip(value.ok()).is_some_and(|(name, value)| map.try_append(name, value).is_ok())
        });
        all_fit && self.admits(peer, &map)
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
        formatter.debug_struct("Access").field("token_required", &self.token_required).finish_non_exhaustive()
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    Some(rest.strip_prefix(b" ")?.trim_ascii()).filter(|_| given.eq_ignore_ascii_case(scheme.as_bytes()))
}

/// Whether the request shows no sign of a proxy, of DNS rebinding, or of a foreign page in a local browser.
fn is_direct(headers: &HeaderMap) -> bool {
    let is_from_proxy = |name: &str| {
        matches!(name, "forwarded" | "x-real-ip")
            || name.starts_with("x-forwarded-")
            || name.starts_with("tailscale-")
    };
    let is_local_host =
        |host: &HeaderValue| Authority::try_from(host.as_bytes()).is_ok_and(|host| is_local(&host));
    let is_local_origin = |origin: &HeaderValue| {
        Uri::try_from(origin.as_bytes())
            .is_ok_and(|uri| uri.scheme().is_some() && uri.authority().is_some_and(is_local))
    };
    headers.contains_key(HOST)
        && headers.get_all(HOST).iter().all(is_local_host)
        && headers.get_all(ORIGIN).iter().all(is_local_origin)
        && !headers.keys().any(|name| is_from_proxy(name.as_str()))
}

fn is_local(authority: &Authority) -> bool {
    let host = authority.host();
    let is_loopback_name = host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(is_loopback);
    is_loopback_name && !authority.as_str().contains('@')
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}
