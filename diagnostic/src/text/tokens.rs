//! Splits a message into the provider's own words, apart from what it quotes, links to or echoes.

use super::terms::ECHOES;

/// What comes before a quotation that is an upstream's message, and not a name or the user's text.
const RELAYS: [&str; 6] = ["message", "msg", "error", "exception", "detail", "details"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// Letters and digits, or one Chinese character.
    Word(&'a str),
    /// Words joined into a name or a path, such as `rate-limited` or `tools[0].name`.
    Joined(&'a str),
    Quoted(&'a str),
    Colon,
    Comma,
    Stop,
}

pub(super) struct Tokens<'a> {
    text: &'a str,
    at: usize,
    /// The mark that will close the upstream's message that is being read.
    relay_mark: Option<u8>,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, relay_mark: None }
    }

    /// What follows the last token.
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Passes over `label` if it comes next, between a space and a colon.
    pub fn skip_label(&mut self, label: &str) -> bool {
        let after =
            self.rest().strip_prefix(' ').and_then(|rest| rest.strip_prefix(label)?.strip_prefix(':'));
        after.inspect(|after| self.at = self.text.len() - after.len()).is_some()
    }

    #[inline(always)]
    fn word(&mut self, start: usize) -> Option<Token<'a>> {
        let mut is_joined = false;
        loop {
            let bytes = &self.text.as_bytes()[self.at..];
            let letters = bytes.iter().position(|byte| !byte.is_ascii_alphanumeric()).unwrap_or(bytes.len());
            self.at += letters;
            self.at += match bytes[letters..] {
                [b' ', ..] => break,
                [b':', b'/', b'/', ..] => {
                    let ends_link = |c: char| !c.is_ascii_graphic() || "'\")".contains(c);
                    let link = self.rest().split(ends_link).next().unwrap_or_default();
                    self.at += link.trim_end_matches(['.', ',']).len();
                    return None;
                }
                [b'\'', b'a'..=b'z' | b'A'..=b'Z', ..] => 1,
                [0xe2, 0x80, 0x99, b'a'..=b'z', ..] => '’'.len_utf8(),
                [b',', b'0'..=b'9', ..] if self.text.as_bytes()[start].is_ascii_digit() => 1,
                [
                    b'_' | b'-' | b'/' | b'.' | b'[' | b'@',
                    b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'_',
                    ..,
                ] => {
                    is_joined = true;
                    1
                }
                [b']', ..] if self.text[start..self.at].contains('[') => 1,
                _ => break,
            };
        }
        let word = &self.text[start..self.at];
        Some(if is_joined { Token::Joined(word) } else { Token::Word(word) })
    }

    fn quotation(&mut self, open: usize, mark: u8) -> Option<Token<'a>> {
        let bytes = self.text.as_bytes();
        let closes =
            |at: usize| bytes[at - 1] != b'\\' && !bytes.get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
        if self.relay_mark == Some(mark) && closes(open) {
            self.relay_mark = None;
            return Some(Token::Stop);
        }
        // A plural's apostrophe, or a stray closing mark.
        if bytes[..open].last().is_some_and(u8::is_ascii_alphanumeric) {
            return None;
        }
        let mut marks = memchr::memchr_iter(mark, &bytes[self.at..]).map(|at| self.at + at);
        let close = marks.find(|&at| closes(at)).unwrap_or(bytes.len());
        let quoted = &self.text[self.at..close];
        let lead = self.text[..open].trim_end_matches([' ', ':', '=', '-', '\'', '"']);
        let follows_status =
            matches!(lead.trim_end_matches(',').as_bytes(), [.., b'4' | b'5', b'0'..=b'2', b'0'..=b'9']);
        let follows_label = !matches!(&self.text[lead.len()..open], "" | " ")
            && RELAYS.iter().any(|relay| ends_with(lead, relay));
        // As in "Error: 'top_k' must be positive".
        let is_subject =
            !quoted.contains(' ') && matches!(bytes.get(close + 1..), Some([b' ', b'a'..=b'z', ..]));
        let is_relayed =
            (open == 0 || follows_status) && close + 1 >= bytes.len() || follows_label && !is_subject;
        if is_relayed && self.relay_mark.is_none() {
            self.relay_mark = Some(mark);
            return None;
        }
        self.at = bytes.len().min(close + 1);
        Some(Token::Quoted(quoted.trim_end_matches('\\')))
    }

    fn opens_echo(&self, colon: usize) -> bool {
        let lead = self.text[..colon].trim_end_matches(|c: char| c.is_ascii_digit() || " '\"".contains(c));
        // What follows "invalid request body:" is the fault, not the body.
        ECHOES.iter().any(|echo| ends_with(lead, echo)) && !ends_with(lead, "invalid request body")
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            self.at += usize::from(self.text.as_bytes().get(self.at) == Some(&b' '));
            let start = self.at;
            if self.text.as_bytes().get(start)?.is_ascii_alphanumeric() {
                match self.word(start) {
                    None => continue,
                    word => return word,
                }
            }
            let character = self.rest().chars().next()?;
            self.at += character.len_utf8();
            let token = match character {
                '\'' | '"' | '`' => self.quotation(start, character as u8),
                // A page's markup and boilerplate say nothing of the cause.
                '<' if self.rest().starts_with('!') || self.rest().starts_with("html") => {
                    self.at = self.text.len();
                    None
                }
                ':' | '=' if self.opens_echo(start) => {
                    self.at = self.text.len();
                    None
                }
                ':' | '：' => Some(Token::Colon),
                ',' | '，' => Some(Token::Comma),
                '.' | '!' | '?' | ';' | '\n' | '。' | '！' | '；' => Some(Token::Stop),
                '\u{4e00}'..='\u{9fff}' => Some(Token::Word(&self.text[start..self.at])),
                _ => None,
            };
            if token.is_some() {
                return token;
            }
        }
    }
}

fn ends_with(text: &str, end: &str) -> bool {
    let start = text.len().checked_sub(end.len());
    start.is_some_and(|start| text.as_bytes()[start..].eq_ignore_ascii_case(end.as_bytes()))
}
