//! Reads event lines from a stream.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Serialize;

use super::line;
use super::name::word;
use super::types::Event;
use crate::clock::Clock;
use crate::log;

/// The limit is high because a line's request can hold images.
const MAX_LINE_BYTES: usize = 64 << 20;
/// A buffer that one long line has grown past this is given back.
const KEPT_BUFFER: usize = 1 << 20;
const MAX_NAMED_KEYS: usize = 32;
const MIN_SECRET_BYTES: usize = 16;

/// A line that was skipped. The cause never repeats the line's values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("line {line}: {error}")]
pub struct BadLine {
    /// Its number, from 1.
    pub line: u64,
    /// The cause.
    pub error: String,
}

/// Reads events in their JSON line form, one at a time.
pub struct EventReader<R> {
    input: R,
    buffer: Vec<u8>,
    pub(crate) line: u64,
    pub(crate) ignored: IgnoredKeys,
    clock: Clock,
}

/// The unknown keys that have been named in a warning.
#[derive(Default)]
pub(crate) struct IgnoredKeys(BTreeSet<Box<str>>);

impl IgnoredKeys {
    fn name_once(&mut self, key: &str) {
        let may_be_secret =
            key.len() >= MIN_SECRET_BYTES && key.contains(|letter: char| letter.is_ascii_digit());
        let key = word(if may_be_secret { "" } else { key });
        if self.0.len() < MAX_NAMED_KEYS && !self.0.contains(key) {
            self.0.insert(key.into());
            let key = key.to_owned();
            log::defer(
                move || tracing::warn!(target: "gwhealth", key, "ignoring an unknown key in event lines"),
            );
        }
    }
}

impl<R: BufRead> EventReader<R> {
    /// Reads from `input`, as its lines arrive.
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), line: 0, ignored: IgnoredKeys::default(), clock: Clock::default() }
    }

    /// The next event or bad line; `None` at the end. Blank lines are passed over.
    pub fn next_event(&mut self) -> io::Result<Option<Result<Event<'_>, BadLine>>> {
        loop {
            self.buffer.clear();
            self.buffer.shrink_to(KEPT_BUFFER);
            let limit = MAX_LINE_BYTES + "\r\n".len();
            if (&mut self.input).take(limit as u64).read_until(b'\n', &mut self.buffer)? == 0 {
                return Ok(None);
            }
            self.line += 1;
            if self.buffer.len() == limit && !self.buffer.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                return Ok(Some(Err(BadLine { line: self.line, error: "longer than 64 MiB".into() })));
            }
            if !content(&self.buffer).is_empty() {
                break;
            }
        }
        mend_non_finite(&mut self.buffer);
        let event = match str::from_utf8(content(&self.buffer)) {
            Ok(text) => line::parse(text, &self.clock, |key| self.ignored.name_once(key)),
            Err(_) => Err("not UTF-8 text".into()),
        };
        Ok(Some(event.map_err(|error| BadLine { line: self.line, error })))
    }
}

impl<'a> Event<'a> {
    /// Reads one event line, or says what is wrong with it. Unknown keys are ignored.
    pub fn parse(line: &'a str) -> Result<Self, String> {
        line::parse(line, &Clock::default(), |_| {})
    }
}

/// Python writes `NaN` and `Infinity`, which JSON does not have. Each becomes an empty list of the same length,
/// so that only that value is bad and not its whole line.
fn mend_non_finite(line: &mut [u8]) {
    static FINDERS: LazyLock<[Finder<'_>; 2]> = LazyLock::new(|| ["NaN", "Infinity"].map(Finder::new));
    if FINDERS.iter().all(|word| word.find(line).is_none()) {
        return;
    }
    let (mut at, mut is_in_string) = (0, false);
    while let Some(rest @ [byte, ..]) = line.get(at..) {
        let word = ["NaN", "Infinity", "-Infinity"]
            .into_iter()
            .find(|word| !is_in_string && rest.starts_with(word.as_bytes()));
        is_in_string ^= *byte == b'"';
        let step = if *byte == b'\\' { 2 } else { 1 };
        if let Some(length) = word.map(str::len) {
            line[at..at + length].copy_from_slice(format!("{:length$}", "[]").as_bytes());
        }
        at += step;
    }
}

/// Any line may open with a byte-order mark, since files get joined.
pub(crate) fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end()
}
