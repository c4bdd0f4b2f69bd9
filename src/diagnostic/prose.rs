//! Finds the known phrases in a message, leaving out the text that it only quotes.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::phrases::{CLEAR, ECHOES, VAGUE};
use super::verdict::Verdict;

/// The most bytes that a gap in a phrase stands for. A cloud model's full path fits.
const MAX_GAP: usize = 160;

/// What a message says.
#[derive(Clone, Copy)]
pub(super) enum Said {
    Clearly(Verdict),
    Vaguely(Verdict),
}

/// One phrase. The automaton finds its last piece, which is the rare one; the rest is then sought before it.
struct Phrase {
    /// `None` for the start of an echo.
    said: Option<Said>,
    earlier_pieces: Vec<&'static str>,
}

struct Matcher {
    automaton: AhoCorasick,
    phrases: Vec<Phrase>,
}

static MATCHER: LazyLock<Matcher> = LazyLock::new(|| {
    let clear = CLEAR.iter().map(|(verdict, phrases)| (Some(Said::Clearly(*verdict)), *phrases));
    let vague = VAGUE.iter().map(|(verdict, phrases)| (Some(Said::Vaguely(*verdict)), *phrases));
    let (mut last_pieces, mut phrases) = (Vec::new(), Vec::new());
    for (said, row) in clear.chain(vague).chain([(None, ECHOES)]) {
        for phrase in row {
            let mut pieces = phrase.rsplit(" … ");
            last_pieces.extend(pieces.next());
            phrases.push(Phrase { said, earlier_pieces: pieces.collect() });
        }
    }
    let automaton = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        // A full DFA would take 5 MiB in every worker.
        .kind(Some(AhoCorasickKind::ContiguousNFA))
        .dense_depth(4)
        .build(last_pieces)
        .expect("the phrase tables are far below the automaton's limits");
    Matcher { automaton, phrases }
});

pub(super) fn warm_up() {
    LazyLock::force(&MATCHER);
}

/// The verdict of the first row with a phrase in `message`.
pub(super) fn read(message: &str) -> Option<Said> {
    let Matcher { automaton, phrases } = &*MATCHER;
    let mut prose = None;
    let mut best = phrases.len();
    for found in automaton.find_overlapping_iter(message) {
        let index = found.pattern().as_usize();
        let phrase = &phrases[index];
        if phrase.said.is_none() {
            break;
        }
        let prose = prose.get_or_insert_with(|| Prose::new(message));
        if index < best && prose.has(phrase, found.range()) {
            best = index;
        }
    }
    phrases.get(best)?.said
}

/// The upstream's JSON inside a gateway's message, as in `Provider error: {"error":…}`.
///
/// JSON after any other kind of opening may be the user's own, echoed back.
pub(super) fn wrapped_json(message: &str) -> Option<&str> {
    let brace = memchr::memchr(b'{', message.as_bytes())?;
    let opening =
        message[..brace].trim_end_matches([' ', '\n', '[']).trim_end_matches("b'").to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| opening.contains(word));
    let is_status = opening.trim_end_matches([':', '-', ' ']).parse::<u16>().is_ok();
    let relays =
        has(&["error", "exception", "upstream", "status"]) && !has(&["'", "\"", "`", "pars", "invalid "]);
    (opening.is_empty() || is_status || relays).then(|| &message[brace..])
}

struct Prose<'a> {
    text: &'a [u8],
    quoted: Vec<Range<usize>>,
}

impl<'a> Prose<'a> {
    fn new(message: &'a str) -> Self {
        let text = message.as_bytes();
        let is_alphanumeric = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
        let mut quoted = Vec::new();
        let mut marks = memchr::memchr3_iter(b'\'', b'"', b'`', text);
        while let Some(open) = marks.next() {
            // An apostrophe, a closing mark, or the start of a relayed message.
            let before = text[..open].trim_ascii_end();
            let is_relayed = [&b"message':"[..], b"message\":", b"'error':", b"\"error\":"]
                .iter()
                .any(|key| before.ends_with(key));
            let closes = matches!(text.get(open + 1), Some(b',' | b'}')) && !quoted.is_empty();
            if is_alphanumeric(open.wrapping_sub(1)) || is_relayed || closes {
                continue;
            }
            let close =
                marks.find(|&at| text[at] == text[open] && text[at - 1] != b'\\' && !is_alphanumeric(at + 1));
            quoted.push(open + 1..close.unwrap_or(text.len()));
        }
        Self { text, quoted }
    }

    fn has(&self, phrase: &Phrase, last_piece: Range<usize>) -> bool {
        self.stands_alone(&last_piece)
            && phrase
                .earlier_pieces
                .iter()
                .try_fold(last_piece.start, |end, piece| self.before(piece, end))
                .is_some()
    }

    /// Where `piece` starts, if it lies shortly before `end` in the same sentence.
    fn before(&self, piece: &str, end: usize) -> Option<usize> {
        (end.saturating_sub(MAX_GAP + piece.len())..=end.checked_sub(piece.len())?)
            .rev()
            .take_while(|&start| !self.text[start..].starts_with(b". "))
            .map(|start| start..start + piece.len())
            .find(|at| self.text[at.clone()].eq_ignore_ascii_case(piece.as_bytes()) && self.stands_alone(at))
            .map(|at| at.start)
    }

    /// Whether these bytes are the provider's own words, not part of a name, a URL or a quotation.
    fn stands_alone(&self, at: &Range<usize>) -> bool {
        let joins = |edge: usize, neighbour: usize| {
            self.text[edge].is_ascii_alphanumeric()
                && self
                    .text
                    .get(neighbour)
                    .is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_-/=".contains(byte))
        };
        !joins(at.start, at.start.wrapping_sub(1))
            && !joins(at.end - 1, at.end)
            && !self.quoted.iter().any(|quoted| quoted.contains(&at.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_phrase_gives_the_verdict_of_its_row() {
        for (verdict, phrases) in CLEAR.iter().chain(VAGUE) {
            for phrase in *phrases {
                let said = read(&phrase.replace('…', "x").to_uppercase());
                let found = said.map(|(Said::Clearly(found) | Said::Vaguely(found))| found);
                assert_eq!(found, Some(*verdict), "{phrase}");
            }
        }
    }
}
