//! A message as a target gets it: as JSON, or as text.

use serde::{Serialize, Serializer};
use serde_json::json;

use super::change::{Change, Message};
use crate::clock::Clock;
use crate::config::DEFAULT_GATEWAY;
use crate::text::words::{counted, visible};
use crate::verdict::Verdict;

/// A message fits a phone's screen or two. The faults after these get only their headlines.
const MAX_DETAILED: usize = 3;
const MAX_HEADLINES: usize = 8;
/// This shows as nothing, and ends whatever pattern it is put in.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// One message about a gateway. It serializes to the JSON that a webhook gets.
#[derive(Clone, Debug)]
pub struct Notification {
    pub(super) gateway: String,
    pub(super) message: Message,
    pub(super) page_url: Option<String>,
}

impl Notification {
    pub(super) fn new(message: Message, gateway: &str, page_url: Option<&str>) -> Self {
        Self { gateway: gateway.into(), message, page_url: page_url.map(Into::into) }
    }

    /// A message that says it is a test, for a host that lets its operator try a target of its own.
    pub fn sample() -> Self {
        super::NotifySettings::from_env(&[], false).sample(Clock::default().now())
    }

    /// The id is the same for every attempt to deliver this message.
    pub fn id(&self) -> &str {
        &self.message.id
    }

    /// The gateway's verdict when the message was made.
    pub fn verdict(&self) -> Verdict {
        self.message.verdict
    }

    /// A few lines for a chat. Nothing in them becomes a mention or a link, except the address of the page.
    pub fn text(&self) -> String {
        self.with_link(self.chat_text(4000))
    }

    /// The text with no link, cut to so many UTF-16 units, by which the services count.
    pub(super) fn chat_text(&self, room: usize) -> String {
        shortened(
            &defuse(&self.plain_text()),
            room.saturating_sub(self.page_url.as_ref().map_or(0, |url| url.len() + 1)),
        )
    }

    pub(super) fn with_link(&self, text: String) -> String {
        self.page_url.iter().fold(text, |text, url| format!("{text}\n{url}"))
    }

    /// What comes before a headline.
    pub(super) fn label(&self) -> &str {
        if self.gateway == DEFAULT_GATEWAY { "gwhealth" } else { &self.gateway }
    }

    pub(crate) fn plain_text(&self) -> String {
        let Message { changes, still_critical, omitted, .. } = &self.message;
        let mut changes: Vec<_> = changes.iter().collect();
        // A fault that was told under two ids ends under both.
        changes.dedup_by(|one, other| one.words == other.words);
        let (detailed, rest) = changes.split_at(changes.len().min(MAX_DETAILED));
        let mut lines = Vec::new();
        for (place, change) in detailed.iter().enumerate() {
            if place == 0 {
                lines.push(format!("{}: {}", self.label(), change.title()));
            } else if detailed[place - 1].subject == change.subject {
                lines.push(format!("But {}.", change.title()));
            } else {
                lines.extend([String::new(), format!("Also: {}", change.title())]);
            }
            lines.extend(change.words.details.iter().cloned());
        }
        let mut more: Vec<_> =
            rest.iter().take(MAX_HEADLINES).map(|change| format!("Also: {}", change.title())).collect();
        if rest.len() > MAX_HEADLINES {
            more.push(format!("And {}.", counted((rest.len() - MAX_HEADLINES) as i64, "more change")));
        }
        match &still_critical[..] {
            [] => {}
            [only] => more.push(format!("Unchanged: {only}.")),
            [first, others @ ..] => more.push(format!("Unchanged: {first}, and {} more.", others.len())),
        }
        if *omitted > 0 {
            more.push(format!("Not delivered before this: {}.", counted(*omitted as i64, "change")));
        }
        lines.extend(more.first().map(|_| String::new()).into_iter().chain(more));
        lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n")
    }
}

impl Serialize for Notification {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Message { id, verdict, timestamp, changes, omitted, .. } = &self.message;
        let changes: Vec<_> = changes.iter().map(Change::json).collect();
        let mut json = json!({ "gateway": self.gateway, "id": id, "verdict": verdict, "timestamp": timestamp, "changes": changes });
        if *omitted > 0 {
            json["omitted"] = json!(omitted);
        }
        if let Some(url) = &self.page_url {
            json["url"] = json!(url);
        }
        json.serialize(serializer)
    }
}

fn shortened(text: &str, room: usize) -> String {
    if text.encode_utf16().count() <= room {
        return text.into();
    }
    let mut used = 0;
    let fitting = text.chars().take_while(|character| {
        used += character.len_utf16();
        used < room
    });
    fitting.chain(['…']).collect()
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
