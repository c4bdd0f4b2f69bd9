//! What each service expects of a request, and how it says that one failed.

use http::Uri;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::change::{Change, digest};
use super::notification::Notification;
use super::target::Service;
use crate::clock::{Micros, SECOND};
use crate::verdict::Verdict;

const DISCORD_LIMIT: usize = 2000;
const DISCORD_NO_PREVIEWS: u32 = 1 << 2;
const TELEGRAM_LIMIT: usize = 4096;
/// Teams takes 28 KB in all, and a character may take three bytes.
const TEAMS_LIMIT: usize = 4000;
const PAGERDUTY_SUMMARY_LIMIT: usize = 1024;
/// The older connectors of Teams answer 200 and give the real status after these words.
const TEAMS_ERROR: &str = "Microsoft Teams endpoint returned HTTP error ";

pub(super) struct Request {
    pub url: Uri,
    /// A request with no body is a `GET`.
    pub body: Option<Value>,
}

/// Refuses an address at the service itself that lacks a part. A relay may add that part on its own.
pub(super) fn check(service: Service, url: &Uri) -> Result<(), &'static str> {
    let is_at = |domain| url.host().is_some_and(|host| host.ends_with(domain));
    match service {
        Service::Telegram if is_at(".telegram.org") && parameter(url, "chat_id").is_none() => {
            Err("must be https://api.telegram.org/botTOKEN/sendMessage?chat_id=CHAT")
        }
        Service::PagerDuty if is_at(".pagerduty.com") && routing_key(url).is_none() => {
            Err("must be https://events.pagerduty.com/v2/enqueue?routing_key=KEY")
        }
        _ => Ok(()),
    }
}

pub(super) fn requests(service: Service, url: &Uri, notification: &Notification) -> Vec<Request> {
    let post = |body| Request { url: url.clone(), body: Some(body) };
    match service {
        Service::Slack => vec![post(slack(notification))],
        Service::Discord => vec![Request { url: confirmed(url), ..post(discord(notification)) }],
        Service::Teams => vec![post(teams(notification))],
        Service::Telegram => vec![post(telegram(url, notification))],
        Service::PagerDuty => notification
            .message
            .changes
            .iter()
            .flat_map(|change| pagerduty(url, notification, change))
            .map(post)
            .collect(),
        Service::Webhook => vec![post(json!(notification))],
        Service::Heartbeat => vec![Request { url: url.clone(), body: None }],
    }
}

/// Slack's three control characters are escaped, and no others, since it decodes no others.
fn slack(notification: &Notification) -> Value {
    json!({ "text": notification.text().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;") })
}

fn discord(notification: &Notification) -> Value {
    let escape = |text: String| -> String {
        let escaped =
            text.chars().map(|character| ("\\*_~`|<>[".contains(character).then_some('\\'), character));
        escaped.flat_map(|(escape, character)| escape.into_iter().chain([character])).collect()
    };
    // Escapes count towards the limit, and at worst they double the text.
    let texts = [DISCORD_LIMIT, DISCORD_LIMIT * 9 / 10, DISCORD_LIMIT / 2]
        .map(|room| notification.with_link(escape(notification.chat_text(room))));
    let content = texts.iter().find(|text| text.encode_utf16().count() <= DISCORD_LIMIT);
    json!({ "content": content, "allowed_mentions": { "parse": [] }, "flags": DISCORD_NO_PREVIEWS })
}

/// Without `wait`, Discord answers before it has saved the message, and reports no failure.
fn confirmed(url: &Uri) -> Uri {
    let joint = if url.query().is_some() { '&' } else { '?' };
    let waiting = format!("{url}{joint}wait=true").parse().ok();
    waiting.filter(|_| parameter(url, "wait").is_none()).unwrap_or_else(|| url.clone())
}

/// Makes an Adaptive Card. Its text runs, unlike its text blocks, are not read as Markdown.
fn teams(notification: &Notification) -> Value {
    let text = notification.chat_text(TEAMS_LIMIT);
    let body = text.lines().filter(|line| !line.is_empty()).enumerate().map(|(number, line)| {
        let weight = if number == 0 { "bolder" } else { "default" };
        json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": line, "weight": weight }] })
    });
    let link = |url| json!({ "type": "Action.OpenUrl", "title": "Open the page", "url": url });
    let card = json!({
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": body.collect::<Vec<_>>(),
        "actions": notification.page_url.iter().map(link).collect::<Vec<_>>(),
    });
    let attachment = json!({ "contentType": "application/vnd.microsoft.card.adaptive", "content": card });
    json!({ "type": "message", "attachments": [attachment] })
}

/// With no `parse_mode`, Telegram takes the text as it is.
fn telegram(url: &Uri, notification: &Notification) -> Value {
    let text = notification.with_link(notification.chat_text(TELEGRAM_LIMIT));
    let mut body = json!({ "text": text, "link_preview_options": { "is_disabled": true } });
    for name in ["chat_id", "message_thread_id"] {
        if let Some(value) = parameter(url, name) {
            body[name] = value.into();
        }
    }
    body
}

/// Makes the events for PagerDuty's API v2. Their key comes from the subject, so every host raises and resolves the same alert.
fn pagerduty(url: &Uri, notification: &Notification, change: &Change) -> Vec<Value> {
    let key = format!("gwhealth-{}", digest(&format!("{} {}", notification.gateway, change.subject)));
    let event = |action| json!({ "routing_key": routing_key(url), "dedup_key": key, "event_action": action });
    if change.kind.is_end() {
        return vec![event("resolve")];
    }
    let (is_test, mut trigger) = (change.fault.severity == Verdict::Ok, event("trigger"));
    let summary = format!("{}: {}", notification.label(), change.sentences());
    trigger["payload"] = json!({
        "summary": summary[..summary.floor_char_boundary(PAGERDUTY_SUMMARY_LIMIT)],
        "source": notification.label(),
        "severity": if is_test { "info" } else { "critical" },
        "timestamp": change.fault.since,
        "class": change.fault.code,
        "custom_details": change.json(),
    });
    trigger["links"] =
        notification.page_url.iter().map(|url| json!({ "href": url, "text": "gwhealth" })).collect();
    [trigger].into_iter().chain(is_test.then(|| event("resolve"))).collect()
}

/// PagerDuty's settings also show an address that has the key in its path.
fn routing_key(url: &Uri) -> Option<String> {
    let in_path = || Some(url.path().strip_prefix("/integration/")?.strip_suffix("/enqueue")?.into());
    parameter(url, "routing_key").or_else(in_path)
}

fn parameter(url: &Uri, name: &str) -> Option<String> {
    let value = url.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode_str(value).decode_utf8_lossy().into()).filter(|_| !value.is_empty())
}

/// Whether the body of an answer can say more than its status and headers.
pub(super) fn answers_in_body(service: Service) -> bool {
    matches!(service, Service::Discord | Service::Teams | Service::Telegram)
}

/// The real status of an answer, and how long its body asks to wait.
pub(super) fn read_answer(status: u16, body: &[u8]) -> (u16, Option<Micros>) {
    let text = String::from_utf8_lossy(body);
    let hidden = text.split_once(TEAMS_ERROR).and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let seconds = json["retry_after"].as_f64().or(json["parameters"]["retry_after"].as_f64());
    let is_error = |status: &u16| (400..600).contains(status);
    (hidden.filter(is_error).unwrap_or(status), seconds.map(|seconds| (seconds * SECOND as f64) as Micros))
}
