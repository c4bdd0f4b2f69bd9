//! Follows a stream's events to learn whether it carried an answer and whether it finished.
//!
//! Every chunk of every answer passes through here, so the events are searched and not parsed.

use super::ErrorCode;

/// Keys under which chat completions, Responses, Anthropic, Gemini and Ollama put an answer.
#[rustfmt::skip]
const CONTENT_KEYS: &[&[u8]] = &[
    b"content", b"text", b"delta", b"response", b"reasoning", b"reasoning_content", b"thinking", b"refusal",
    b"arguments", b"partial_json", b"name", b"data", b"url", b"transcript", b"code",
];

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    has_events: bool,
    /// Only a stream in a known format can be seen to stop short, or to finish with nothing in it.
    is_known_format: bool,
    content_events: u64,
    is_finished: bool,
    /// Whether it gave a cause for stopping, such as a token limit or a filter, that explains an empty answer.
    is_explained: bool,
    /// The last event was too long to search, and may have held the end.
    is_unsure: bool,
}

impl Progress {
    /// Takes one event's data, or the start of it.
    pub fn read(&mut self, data: &[u8], is_whole: bool) {
        if data.trim_ascii() == b"[DONE]" {
            self.is_finished = true;
            return;
        }
        let (mut has_content, mut is_preamble) = (false, false);
        for (key, value) in fields(data) {
            let text = string(value);
            match (key, text) {
                (b"choices" | b"candidates", _) | (b"type", b"message_start") => self.is_known_format = true,
                (b"type", b"response.created" | b"response.queued" | b"response.in_progress") => {
                    (self.is_known_format, is_preamble) = (true, true);
                }
                (b"type", b"message_stop" | b"response.completed" | b"response.done") => {
                    self.is_finished = true
                }
                (b"type", b"response.incomplete") => (self.is_finished, self.is_explained) = (true, true),
                (b"type", b"response.output_item.done") => self.is_explained = true,
                (b"type", b"ping" | b"keepalive") => is_preamble = true,
                (b"done", _) => {
                    self.is_known_format = true;
                    self.is_finished |= value.starts_with(b"true");
                }
                (
                    b"finish_reason" | b"finishReason" | b"stop_reason" | b"done_reason" | b"blockReason",
                    [_, ..],
                ) => {
                    self.is_finished = true;
                    self.is_explained |= !matches!(text, b"stop" | b"STOP" | b"end_turn");
                }
                (_, [_, ..]) => has_content = has_content || CONTENT_KEYS.contains(&key),
                _ => {}
            }
        }
        // In an unknown format any event may be the answer, and must not be taken for silence.
        self.content_events += u64::from((has_content || !self.is_known_format) && !is_preamble);
        self.has_events |= !is_preamble || self.is_known_format;
        self.is_unsure = !is_whole;
    }

    /// Notes bytes that are not an event of any kind, such as a binary stream's.
    pub fn read_unknown(&mut self) {
        self.content_events += u64::from(!self.is_known_format);
        self.has_events = true;
    }

    pub fn content_events(self) -> u64 {
        self.content_events
    }

    pub fn is_finished(self) -> bool {
        self.is_finished
    }

    /// What is wrong with the stream, if it ends here.
    pub fn fault(self) -> Option<ErrorCode> {
        match self {
            Self { has_events: false, .. } => Some(ErrorCode::EmptyResponse),
            Self { is_known_format: false, .. } | Self { is_unsure: true, .. } => None,
            Self { is_finished: false, .. } => Some(ErrorCode::Truncated),
            Self { content_events: 0, is_explained: false, .. } => Some(ErrorCode::EmptyResponse),
            _ => None,
        }
    }
}

/// Each key in JSON text, at any depth, with the text from its value on. Quotes inside strings are escaped.
fn fields(json: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    memchr::memchr_iter(b':', json).filter_map(|colon| {
        let before = json[..colon].strip_suffix(b"\"").filter(|before| !before.ends_with(b"\\"))?;
        Some((&before[memchr::memrchr(b'"', before)? + 1..], json[colon + 1..].trim_ascii_start()))
    })
}

/// The start of the string that opens `value`. It is empty for any other type.
fn string(value: &[u8]) -> &[u8] {
    let text = value.strip_prefix(b"\"").unwrap_or_default();
    &text[..memchr::memchr(b'"', text).unwrap_or(text.len())]
}
