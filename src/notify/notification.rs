//! A message as a target gets it: as JSON, as plain text, or as Slack's text.

use serde::Serialize;

use super::change::{Change, ChangeKind, Fault, Message};
use crate::clock::{Micros, SECOND, utc};
use crate::config::DEFAULT_GATEWAY;
use crate::text::words::{counted, listed, visible};
use crate::verdict::Verdict;

/// A message fits a phone's screen or two, and stays below the limits of the chat services.
const MAX_LINES: usize = 5;
const MAX_LINES_BYTES: usize = 1500;
/// Shows as nothing, and ends whatever pattern it is put in.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// One message about a gateway. It serializes to the JSON that a webhook gets.
#[derive(Clone, Debug, Serialize)]
pub struct Notification {
    gateway: String,
    #[serde(flatten)]
    message: Message,
    #[serde(rename = "url", skip_serializing_if = "Option::is_none")]
    page_url: Option<String>,
}

impl Notification {
    pub(super) fn new(message: Message, gateway: &str, page_url: Option<&str>) -> Self {
        Self { gateway: gateway.into(), message, page_url: page_url.map(Into::into) }
    }

    pub(super) fn sample_message(now: Micros) -> Message {
        let (id, since) = (format!("test-{:016x}", fastrand::u64(..)), utc(now - now % SECOND));
        let message = "This is a test of gwhealth's notifications. Nothing is wrong.".into();
        let fault = Fault { incident: id.clone(), code: "test".into(), since, message, ..Fault::default() };
        let changes = vec![Change { kind: ChangeKind::Opened, fault }];
        Message { id, verdict: Verdict::Ok, timestamp: since, changes, omitted: 0 }
    }

    /// A message that says it is a test, for a host that lets its operator try a target of its own.
    pub fn sample() -> Self {
        super::Settings::from_env(&[], false).sample(crate::Clock::default().now())
    }

    /// The same for every attempt to deliver this message.
    pub fn id(&self) -> &str {
        &self.message.id
    }

    /// The gateway's verdict when the message was made.
    pub fn verdict(&self) -> Verdict {
        self.message.verdict
    }

    /// A few lines for a chat. Nothing in them becomes a mention or a link, except the address of the page.
    pub fn text(&self) -> String {
        let Message { verdict, timestamp, changes, omitted, .. } = &self.message;
        let gateway =
            if self.gateway == DEFAULT_GATEWAY { "The gateway".into() } else { visible(&self.gateway) };
        let (verdict, time) = (verdict.to_string().to_uppercase(), timestamp.format("%R"));
        let mut text = format!("{gateway} is {verdict} at {time} UTC");
        let shown = changes.iter().take(MAX_LINES).take_while(|change| {
            let has_room = text.len() < MAX_LINES_BYTES;
            if has_room {
                text += &format!("\n• {change}");
            }
            has_room
        });
        let rest = &changes[shown.count()..];
        use ChangeKind::*;
        for kind in [Opened, Escalated, Reminder, Recovered, Unobserved] {
            let of_kind = rest.iter().filter(|change| change.kind == kind);
            let names: Vec<_> = of_kind.map(|change| visible(change.fault.name())).collect();
            if !names.is_empty() {
                text += &format!("\n• {kind} too: {}.", listed(names.into_iter()));
            }
        }
        if *omitted > 0 {
            text += &format!("\n• Left out: {}.", counted(*omitted as i64, "more change"));
        }
        let text = defuse(&text);
        self.page_url.iter().fold(text, |text, url| format!("{text}\n{url}"))
    }

    /// Slack's three control characters are escaped, and no others, since it decodes no others.
    pub(super) fn slack_json(&self) -> serde_json::Value {
        let text = self.text().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        serde_json::json!({ "text": text })
    }
}

/// Chat services turn `@name`, `#channel`, `scheme://`, `example.com` and `[words](address)` into mentions and links
/// by themselves, and have no escape for that. A version such as `gpt-4.1` is left as it is.
fn defuse(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        safe.push(character);
        let rest = &text[at + character.len_utf8()..];
        let is_live = match character {
            '@' | '#' => true,
            '.' => rest.chars().take(2).filter(|next| next.is_alphabetic()).count() == 2,
            ':' => rest.starts_with("//"),
            ']' => rest.starts_with('('),
            _ => false,
        };
        if is_live {
            safe.push(ZERO_WIDTH_SPACE);
        }
    }
    safe
}
