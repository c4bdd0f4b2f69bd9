//! What the environment and the host say about notifications.

use std::env;

use super::change::{Change, ChangeKind, Fault, Message, Words};
use super::notification::Notification;
use super::target::{Target, web_address};
use crate::clock::{Micros, SECOND, utc};
use crate::config::{DEFAULT_GATEWAY, gateway_name};
use crate::store::DeliveryError;
use crate::verdict::Verdict;

const MAX_TARGETS: usize = 16;
/// It must leave room for the text in the shortest message, which is Discord's.
const MAX_PAGE_URL: usize = 500;

#[derive(Clone, Default)]
pub(crate) struct NotifySettings {
    pub targets: Vec<Target>,
    pub gateway: String,
    page_url: Option<String>,
    /// Whether the deep reports that this process sees are made with a config file.
    pub has_config: bool,
    /// The first thing that is wrong with the variables. The targets that are in order are kept.
    pub error: Option<(DeliveryError, String)>,
}

impl NotifySettings {
    pub(crate) fn from_env(callbacks: &[Target], has_config: bool) -> Self {
        let variable = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let gateway = gateway_name().unwrap_or_else(|| DEFAULT_GATEWAY.into());
        let mut settings = Self { gateway, has_config, ..Self::default() };
        settings.read_targets(&variable("GWHEALTH_NOTIFY"));
        callbacks.iter().for_each(|callback| settings.add(callback.clone()));
        if !settings.targets.is_empty() {
            settings.read_page_url(variable("GWHEALTH_PAGE_URL").trim());
        }
        settings
    }

    pub(super) fn read_targets(&mut self, text: &str) {
        for (number, word) in (1..).zip(text.split_whitespace()) {
            if !cfg!(feature = "notify") {
                let cause = "GWHEALTH_NOTIFY is set, but gwhealth was built without its notify feature";
                self.error = Some((DeliveryError::NotBuilt, cause.into()));
                return;
            }
            if number > MAX_TARGETS {
                return self.refuse(format!("GWHEALTH_NOTIFY has more than {MAX_TARGETS} targets"));
            }
            match Target::parse(word) {
                Ok(target) => self.add(target),
                Err(cause) => self.refuse(format!("target {number} of GWHEALTH_NOTIFY {cause}")),
            }
        }
    }

    fn read_page_url(&mut self, text: &str) {
        self.page_url = web_address(text).filter(|_| text.len() <= MAX_PAGE_URL).map(|_| text.into());
        if self.page_url.is_none() && !text.is_empty() {
            self.refuse("GWHEALTH_PAGE_URL needs a whole URL that starts with https:// or http://, of 500 characters at most".into());
        }
    }

    fn add(&mut self, target: Target) {
        if self.targets.iter().all(|known| known.key("") != target.key("")) {
            self.targets.push(target);
        }
    }

    fn refuse(&mut self, cause: String) {
        self.error.get_or_insert((DeliveryError::Malformed, cause));
    }

    /// The lease is the same for processes that would do the same work. It has too few bits to give away a target.
    pub(super) fn lease(&self) -> u32 {
        let keys =
            self.targets.iter().filter_map(|target| u32::from_str_radix(&target.key("lease")[..6], 16).ok());
        keys.fold(0, |lease, key| lease ^ key) << 1 | u32::from(self.has_config)
    }

    pub(crate) fn notification(&self, message: Message) -> Notification {
        Notification::new(message, &self.gateway, self.page_url.as_deref())
    }

    pub(crate) fn sample(&self, now: Micros) -> Notification {
        let (id, since) = (format!("test-{:016x}", fastrand::u64(..)), utc(now - now % SECOND));
        let fault = Fault { incident: id.clone(), code: "test".into(), since, ..Fault::default() };
        let headline = "this is a test of gwhealth's notifications".into();
        let words = Words { headline, details: vec!["Nothing is wrong.".into()] };
        let change = Change { subject: id.clone(), kind: ChangeKind::Opened, fault, words };
        self.notification(Message::new(id, Verdict::Ok, vec![change], now))
    }
}
