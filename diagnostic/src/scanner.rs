//! Spots the failure of a stream that began well.

use std::{fmt, mem};

use super::envelope::{is_error_event, is_error_name};
use super::json::Json;
use super::progress::Progress;
use super::{ErrorCode, MAX_BODY_BYTES};

/// Room for a field's name beside data that is one byte too long.
const MAX_LINE_BYTES: usize = MAX_BODY_BYTES + "data: ".len() + 1;

/// Finds the first error event in server-sent events or JSON lines, in bounded memory.
///
/// It also tells when the answer begins, and whether the stream was cut or empty.
///
/// ```
/// use gwhealth_diagnostic::{ErrorCode, Evidence, StreamScanner};
///
/// let mut scanner = StreamScanner::new();
/// assert!(scanner.feed(b"data: {\"delta\":\"Hello\"}\n\nevent: error\nda").is_none());
/// let data = scanner.feed(b"ta: {\"error\":{\"type\":\"overloaded_error\"}}\n\n").unwrap();
/// assert_eq!(Evidence::new().stream_event(data).diagnose().error_code, ErrorCode::Overloaded);
/// ```
#[derive(Default)]
pub struct StreamScanner {
    line: Vec<u8>,
    data: Vec<u8>,
    named_error: bool,
    after_return: bool,
    found: bool,
    progress: Progress,
}

impl StreamScanner {
    /// A scanner at the start of a stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next bytes, cut anywhere. Gives the data of the first error event, once.
    pub fn feed(&mut self, mut chunk: &[u8]) -> Option<&[u8]> {
        while !self.found && !chunk.is_empty() {
            if mem::take(&mut self.after_return) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            append(&mut self.line, &chunk[..end.unwrap_or(chunk.len())], MAX_LINE_BYTES);
            let end = end?;
            self.after_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
            self.end_line();
            if self.found {
                return Some(&self.data);
            }
        }
        None
    }

    /// Ends the stream. Gives the data of an error event that lacked only its closing blank line.
    pub fn finish(&mut self) -> Option<&[u8]> {
        self.feed(b"\r\r")
    }

    /// How many events have held part of the answer. A keep-alive, a role or an opening event holds none.
    ///
    /// A chunk held content if this grew while it was fed.
    pub fn content_events(&self) -> u64 {
        self.progress.content_events()
    }

    /// After [`Self::finish`] found no error event: whether the stream stopped short or held no answer.
    ///
    /// The scanner knows chat completions, Responses, Anthropic's messages, Gemini and Ollama. A stream in another
    /// format has a fault only when it has no event at all.
    pub fn fault(&self) -> Option<ErrorCode> {
        self.progress.fault().filter(|_| !self.found)
    }

    /// Whether the stream's closing event has arrived, after which a lost connection loses nothing.
    pub fn is_finished(&self) -> bool {
        self.progress.is_finished()
    }

    fn end_line(&mut self) {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        let is_json_line = line.starts_with(b"{");
        if let Some(name) = line.strip_prefix(b"event:") {
            self.named_error = is_error_name(name.trim_ascii());
        } else if let Some(data) = line.strip_prefix(b"data:").or(is_json_line.then_some(line)) {
            if !self.data.is_empty() {
                append(&mut self.data, b"\n", MAX_BODY_BYTES + 1);
            }
            append(&mut self.data, data.strip_prefix(b" ").unwrap_or(data), MAX_BODY_BYTES + 1);
        } else if !line.is_empty()
            && ![&b":"[..], b"id:", b"retry:"].iter().any(|field| line.starts_with(field))
        {
            self.progress.read_unknown();
        }
        if line.is_empty() || is_json_line {
            self.found = self.named_error || is_error(&self.data);
            if !self.found && !self.data.is_empty() {
                self.progress.read(&self.data, self.data.len() <= MAX_BODY_BYTES);
                self.data.clear();
            }
        }
        self.line.clear();
    }
}

impl fmt::Debug for StreamScanner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("StreamScanner").field("found", &self.found).finish_non_exhaustive()
    }
}

fn is_error(data: &[u8]) -> bool {
    // Nearly every event is content, and is passed over without being parsed.
    let mentions = |word: &[u8]| memchr::memmem::find(data, word).is_some();
    (mentions(b"error\"") || mentions(b"failed\"")) && is_error_event(&Json::encoded(data))
}

/// Appends as much of `bytes` as keeps `buffer` within `limit`.
pub(super) fn append(buffer: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min(limit - buffer.len())]);
}
