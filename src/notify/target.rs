//! Where notifications go. A target's address is a secret, so a target has no `Debug` and no `Display`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use super::change::digest;
use super::notification::Notification;
use super::outbox::Failure;
use super::services;
use crate::store::DeliveryError;

const POST_TIMEOUT: Duration = Duration::from_secs(10);
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(30);
/// This margin lets an attempt report its own timeout.
const GRACE: Duration = Duration::from_secs(1);

type Callback = dyn Fn(&Notification) -> Result<(), String> + Send + Sync;

#[derive(Clone, Copy, PartialEq, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Service {
    Slack,
    Discord,
    Teams,
    Telegram,
    PagerDuty,
    Webhook,
    Heartbeat,
}

#[derive(Clone)]
pub(crate) enum Target {
    Web(Service, Uri),
    Callback(Arc<str>, Arc<Callback>),
}

impl Target {
    /// Parses one word of `GWHEALTH_NOTIFY`. The error completes a sentence about it, and never repeats it.
    pub(super) fn parse(word: &str) -> Result<Self, &'static str> {
        let (service, url) = word.split_once('=').and_then(|(kind, url)| Some((kind.parse().ok()?, url))).ok_or(
            "must be KIND=URL, where KIND is slack, discord, teams, telegram, pagerduty, webhook or heartbeat",
        )?;
        let mut joints =
            Service::iter().flat_map(|next| [',', ';'].map(|mark| format!("{mark}{}=", <&str>::from(next))));
        if joints.any(|joint| url.contains(&joint)) {
            return Err("runs into the next; separate targets with spaces");
        }
        let url = web_address(url).ok_or("needs a whole URL that starts with https:// or http://")?;
        services::check(service, &url).map(|()| Self::Web(service, url))
    }

    pub(super) fn service(&self) -> Option<Service> {
        match self {
            Self::Web(service, _) => Some(*service),
            Self::Callback(..) => None,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.service().map_or("callback", Into::into)
    }

    /// What the saved state knows it by.
    pub(super) fn key(&self, salt: &str) -> String {
        match self {
            Self::Web(_, url) => digest(&format!("{salt} {} {url}", self.kind())),
            Self::Callback(name, _) => digest(&format!("{salt} {} {name}", self.kind())),
        }
    }

    /// The longest that an attempt goes unreported.
    pub(super) fn timeout(&self) -> Duration {
        GRACE + if self.service().is_some() { POST_TIMEOUT } else { CALLBACK_TIMEOUT }
    }

    /// Makes one attempt. Returns the HTTP status, if there is one.
    pub(crate) fn deliver(&self, notification: &Notification) -> Result<Option<u16>, Failure> {
        let (service, url) = match self {
            Self::Web(service, url) => (*service, url),
            Self::Callback(_, callback) => return call(&**callback, notification).map(|()| None),
        };
        services::requests(service, url, notification).iter().try_fold(None, |_, request| {
            cfg_select! {
                feature = "notify" => super::client::send(service, request, notification.id(), POST_TIMEOUT).map(Some),
                _ => {
                    let _ = request;
                    Err(DeliveryError::NotBuilt.into())
                }
            }
        })
    }
}

fn call(callback: &Callback, notification: &Notification) -> Result<(), Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(|| callback(notification)));
    outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(|error| {
        crate::log::defer(
            move || tracing::warn!(target: "gwhealth", error, "a notification callback failed"),
        );
        DeliveryError::Callback.into()
    })
}

pub(super) fn web_address(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let (host, authority) = (url.host()?, url.authority()?);
    // `Uri` takes a port that is no number for none at all.
    let has_fit_port = authority.port().is_some() || authority.as_str().ends_with(host);
    (matches!(url.scheme_str()?, "http" | "https") && !host.is_empty() && has_fit_port).then_some(url)
}
