//! Makes a request, and says what went wrong without repeating it.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use http::Uri;
use http::header::RETRY_AFTER;
use hyper_util::client::proxy::matcher::Matcher;
use ureq::Proxy;
use ureq::config::{Config, ConfigBuilder};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use super::outbox::Failure;
use super::services::{self, Request};
use super::target::Service;
use crate::clock::{Clock, Micros, SECOND};
use crate::store::DeliveryError;

const MAX_ANSWER_BYTES: u64 = 4096;

/// The client trusts the system's certificates. It follows no redirect, which would take a secret to another host.
pub(crate) fn client_config(timeout: Duration) -> ConfigBuilder<AgentScope> {
    #[allow(deprecated, reason = "the other provider adds minutes to every build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crypto);
    let config = Config::builder().max_redirects(0).http_status_as_error(false);
    config.tls_config(tls.build()).timeout_global(Some(timeout))
}

/// Returns the status of success.
pub(super) fn send(service: Service, request: &Request, id: &str, timeout: Duration) -> Result<u16, Failure> {
    let proxy = proxy_for(&request.url, |name| std::env::var(name).ok())?;
    let config =
        client_config(timeout).proxy(proxy).user_agent(concat!("gwhealth/", env!("CARGO_PKG_VERSION")));
    let (agent, url) = (config.build().new_agent(), &request.url);
    let mut response = match &request.body {
        Some(json) => agent
            .post(url)
            .content_type("application/json")
            .header("Idempotency-Key", id)
            .send(json.to_string()),
        None => agent.get(url).call(),
    }
    .map_err(classify)?;
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let asked = header.and_then(|value| retry_after(value, Clock::default().now()));
    let mut body = Vec::new();
    if services::answers_in_body(service) {
        // What was read before an error is still worth a look.
        let _ = response.body_mut().as_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut body);
    }
    let (status, asked_in_body) = services::read_answer(response.status().as_u16(), &body);
    match status {
        200..300 => Ok(status),
        _ => Err(Failure { error: DeliveryError::Status(status), retry_after: asked.or(asked_in_body) }),
    }
}

/// Chooses the proxy by curl's rules. A proxy that cannot be used is an error, since going around it may be forbidden.
fn proxy_for(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>, DeliveryError> {
    let set = |name: &str| {
        let values = [name.to_owned(), name.to_uppercase()].map(|name| variable(&name));
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let own = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    let Some(proxy) = set(&own).or_else(|| set("all_proxy")) else { return Ok(None) };
    // The matcher only says whether the URL is exempt, so any proxy will do for it.
    let exempt = Matcher::builder().all("http://proxy").no(set("no_proxy").unwrap_or_default()).build_lossy();
    exempt.intercept(url).map(|_| Proxy::new(&proxy).map_err(|_| DeliveryError::Proxy)).transpose()
}

fn classify(error: ureq::Error) -> DeliveryError {
    use ureq::Error;
    match error {
        Error::Timeout(_) => DeliveryError::Timeout,
        Error::ConnectProxyFailed(_) => DeliveryError::Proxy,
        Error::HostNotFound => DeliveryError::UnknownHost,
        Error::Tls(_) | Error::Rustls(_) => DeliveryError::Tls,
        Error::Io(error) if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
            DeliveryError::Tls
        }
        _ => DeliveryError::Connection,
    }
}

/// The header gives seconds or a date.
fn retry_after(value: &str, now: Micros) -> Option<Micros> {
    match value.parse::<u32>() {
        Ok(seconds) => Some(Micros::from(seconds) * SECOND),
        Err(_) => Some(DateTime::parse_from_rfc2822(value).ok()?.timestamp_micros() - now),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |value| retry_after(value, 1_776_834_180 * SECOND);
        let values = ["30", "Wed, 22 Apr 2026 05:05:00 GMT", "soon", "-1"];
        assert_eq!(values.map(read), [Some(30 * SECOND), Some(120 * SECOND), None, None]);
    }

    #[test]
    fn the_proxy_is_chosen_as_curl_does() {
        let choose = |url: &str, variables: &str| {
            let variable = |name: &str| {
                variables
                    .split(' ')
                    .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            proxy_for(&url.parse().unwrap(), variable).map(|proxy| proxy.map(|proxy| proxy.host().to_owned()))
        };
        for (url, variables, expected) in [
            ("https://hooks.corp.example/", "HTTPS_PROXY=p NO_PROXY=corp.example", None),
            ("https://CORP.example/", "HTTPS_PROXY=p NO_PROXY=a,.corp.example", None),
            ("https://notcorp.example/", "HTTPS_PROXY=p NO_PROXY=corp.example", Some("p")),
            ("https://corp.example/", "HTTPS_PROXY=p NO_PROXY= no_proxy=corp.example", None),
            ("https://corp.example/", "HTTPS_PROXY=p no_proxy= NO_PROXY=corp.example", None),
            ("http://10.1.2.3/", "ALL_PROXY=p no_proxy=10.0.0.0/8", None),
            ("http://[::1]:81/", "ALL_PROXY=p no_proxy=::1", None),
            ("http://10.1.2.3/", "ALL_PROXY=ftp://p no_proxy=*", None),
            ("https://a.example/", "ALL_PROXY=all HTTPS_PROXY=upper https_proxy=lower", Some("lower")),
            ("https://a.example/", "HTTP_PROXY=p", None),
            ("https://a.example/", "https_proxy= ALL_PROXY=socks5h://u:pw@socks:1080", Some("socks")),
        ] {
            assert_eq!(choose(url, variables), Ok(expected.map(Into::into)), "{url} with {variables}");
        }
        assert_eq!(choose("https://a.example/", "ALL_PROXY=ftp://p"), Err(DeliveryError::Proxy));
    }
}
