//! Reads a provider's message: splits it into words, looks up what each means, and finds the rule they match.

mod lexicon;
mod pattern;
mod rules;
mod terms;
mod tokens;

use std::sync::LazyLock;

use self::lexicon::{LEXICON, Word};
use self::pattern::Rules;
use self::terms::*;
use self::tokens::{Token, Tokens};
use super::Reason;
use super::cause::{Cause, RATE_LIMITED};
use super::codes::{self, Meaning};
use super::parameter::Field;

static CLEAR: LazyLock<Rules> = LazyLock::new(|| Rules::new(rules::CLEAR));
static HEDGED: LazyLock<Rules> = LazyLock::new(|| Rules::new(rules::HEDGED));
static PLAIN_REFUSALS: LazyLock<Rules> = LazyLock::new(|| Rules::new(rules::PLAIN_REFUSALS));

// The index has one bit for each rule.
const _: () = assert!(rules::CLEAR.len() <= 128 && rules::HEDGED.len() <= 128);

pub(super) fn warm_up() {
    LazyLock::force(&CLEAR);
    LazyLock::force(&HEDGED);
    LazyLock::force(&PLAIN_REFUSALS);
    LazyLock::force(&LEXICON);
}

/// What is left of a message once its words have been looked up.
#[derive(Default)]
pub(super) struct Message {
    terms: Vec<Terms>,
    /// What the types and codes that it names mean, as in `(ThrottlingException)`.
    pub named: Meaning,
    /// The last status that it states, which is the innermost.
    pub status: Option<u16>,
    /// The first field whose path it gives before a colon.
    pub field: Option<Field>,
}

impl Message {
    pub fn new(text: &str) -> Self {
        let lexicon = &*LEXICON;
        let mut message = Self::default();
        let mut words = Vec::with_capacity(24);
        let mut tokens = Tokens::new(text);
        while let Some(token) = tokens.next() {
            match token {
                Token::Word(word) => match lexicon.get(word) {
                    Some(known) if known.is_filler => {}
                    // A label, as in `code: 403, message: …`.
                    Some(known)
                        if known.terms & (INPUT | ATTACHMENT) != 0 && is_label(word, tokens.rest()) => {}
                    Some(known) => words.push(known),
                    None => words.push(message.unknown_word(word, text, &mut tokens)),
                },
                Token::Joined(name) => match lexicon.get(name) {
                    Some(word) => words.push(word),
                    None => message.read_name(name, tokens.rest(), &mut words),
                },
                Token::Quoted(quoted) => words.push(Word::of(quoted_terms(quoted))),
                Token::Colon => words.last_mut().into_iter().for_each(|word| word.ends_label = true),
                Token::Comma => words.push(Word::of(COMMA)),
                Token::Stop => words.push(Word::of(STOP)),
            }
        }
        Self { terms: lexicon.terms(&words), ..message }
    }

    /// Reads a code such as `AccountOverdueError` as a sentence. A dotted part counts if all its words are known.
    pub fn of_code(code: &str) -> Option<Self> {
        let known = |part| split_code(part).map(|word| LEXICON.get(word)).collect::<Option<Vec<_>>>();
        let parts = code.split(['.', ':']).filter_map(known);
        let words: Vec<_> = parts.flatten().filter(|word| !word.is_filler).collect();
        (words.len() > 1).then(|| Self { terms: LEXICON.terms(&words), ..Self::default() })
    }

    /// What the message means when it is read as a code.
    pub fn meaning(&self) -> Meaning {
        match self.clear_cause() {
            // These words are often only the name of status 429, which providers also give when they are overloaded.
            broad @ Some(RATE_LIMITED) => Meaning { broad, ..Meaning::default() },
            specific => Meaning { specific, ..Meaning::default() },
        }
    }

    /// The cause that it shows under any status.
    pub fn clear_cause(&self) -> Option<Cause> {
        CLEAR.cause(&self.terms, Reason::Unrecognized)
    }

    /// The cause that it suggests, given the `reason` of the status and type.
    pub fn hedged_cause(&self, reason: Reason) -> Option<Cause> {
        HEDGED.cause(&self.terms, reason)
    }

    /// Whether `cause` blames a key or an account that the message only mentions, and finds no plain fault with.
    pub fn only_hints_at(&self, cause: Cause) -> bool {
        matches!(cause.reason, Reason::Authentication | Reason::Billing)
            && PLAIN_REFUSALS.cause(&self.terms, Reason::Unrecognized).is_none()
    }

    pub fn names_model(&self) -> bool {
        self.terms.iter().any(|terms| terms & MODEL != 0)
    }

    fn unknown_word(&mut self, word: &str, text: &str, tokens: &mut Tokens) -> Word {
        if word.as_bytes()[0].is_ascii_digit() {
            let (lead, rest) = text.split_at(word.as_ptr().addr() - text.as_ptr().addr());
            if lead.ends_with("id: ") {
                return Word::default();
            }
            let status = word.parse().ok().filter(|status| (400..600).contains(status));
            let Some(status) = status.filter(|_| introduces_status(lead, &rest[word.len()..])) else {
                return Word::of(NUMBER);
            };
            self.status = Some(status);
            // The words of "403 Forbidden:" say no more than the number does.
            let phrase = http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
            if phrase.is_some_and(|phrase| tokens.skip_label(phrase)) {
                self.named.broad =
                    Cause::of_status(status).filter(|cause| cause.has_code()).or(self.named.broad);
            }
            let mut word = Word::of(STATUS);
            word.ends_label = true;
            return word;
        }
        if hump(word).is_some() {
            self.read_code(word, tokens.rest());
        }
        Word::default()
    }

    /// Reads a joined word that the lexicon lacks: known words with hyphens, a code, a path or a name.
    fn read_name(&mut self, name: &str, rest: &str, words: &mut Vec<Word>) {
        self.read_code(name.rsplit('.').next().unwrap_or(name), rest);
        let known =
            |part: &str| LEXICON.get(part).or_else(|| part.parse::<u32>().ok().map(|_| Word::of(NUMBER)));
        // A code in capitals is the provider's own, where one in small letters may be the name of a tool.
        let separators: &[char] = if name.contains(char::is_lowercase) { &['-', '/'] } else { &['-', '_'] };
        if let Some(parts) = name.split(separators).map(known).collect::<Option<Vec<_>>>() {
            words.extend(parts.into_iter().filter(|word| !word.is_filler));
            return;
        }
        let field = Field::at(name);
        self.field = self.field.or(field.filter(|field| field.nested && rest.starts_with(':')));
        words.push(Word::of(name_terms(name, field)));
    }

    fn read_code(&mut self, code: &str, rest: &str) {
        // Other names in small letters may be those of tools.
        let is_code =
            code.starts_with(char::is_uppercase) || rest.starts_with([']', ')']) && code.contains('_');
        let is_type = is_code || ["_error", "Exception"].iter().any(|end| code.ends_with(end));
        // A plain word at the end of a path, such as `timeout`, is a field.
        if is_type || code.contains('_') {
            let mut meaning = codes::meaning(code);
            if is_code && meaning.specific.or(meaning.broad).is_none() {
                meaning = Self::of_code(code).map(|words| words.meaning()).unwrap_or_default();
            }
            self.named.specific = self.named.specific.or(meaning.specific);
            // A gateway's own type comes first, and the upstream's after it.
            self.named.broad = meaning.broad.filter(|_| is_type).or(self.named.broad);
        }
    }
}

/// Whether a number after `lead` is a status, as in `Error code: 429`, `OpenAIException - 429` or `[429]`.
fn introduces_status(lead: &str, rest: &str) -> bool {
    let frames = [(" [", "]:"), (": ", ": "), ("<", ">")];
    if frames.iter().any(|(before, after)| lead.ends_with(before) && rest.starts_with(after)) {
        return true;
    }
    let lead = lead.trim_end_matches([' ', ':', ',', '=', '-', '(', '[', '<']);
    let word =
        lead.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default().to_ascii_lowercase();
    let ends = ["error", "exception", "code", "status", "http", "returned", "failed", "responded"];
    lead.is_empty() || ends.iter().any(|end| word.ends_with(end))
}

fn is_label(word: &str, rest: &str) -> bool {
    rest.starts_with([':', '=', '"', '\'']) && word.eq_ignore_ascii_case("message")
        || word == "url" && rest.starts_with(": http")
}

fn quoted_terms(quoted: &str) -> Terms {
    if quoted.as_bytes().contains(&b' ') {
        return period(quoted);
    }
    let listed = LEXICON.get(quoted).map_or(0, |word| word.terms & QUOTABLE);
    let terms = listed | name_terms(quoted, Field::at(quoted));
    if terms == 0 { NAME } else { terms }
}

fn name_terms(name: &str, field: Option<Field>) -> Terms {
    match field {
        Some(field) if field.is_tool_definition() => TOOL_DEFINITION,
        Some(field) if field.is_setting() => FIELD,
        Some(_) => NAME,
        None if name.contains(".function.parameters") => TOOL_DEFINITION,
        None if name.ends_with("_API_KEY") => KEY,
        None if name.as_bytes().contains(&b'_') => NAME | period(name),
        None if is_model_name(name) => MODEL,
        None => period(name),
    }
}

/// Whether a name looks like `gpt-9-mini`, `us.someone.claude-9` or `someone/some-model`.
fn is_model_name(name: &str) -> bool {
    let begins = |name: &str, start: &str| {
        name.as_bytes().get(..start.len()).is_some_and(|name| name.eq_ignore_ascii_case(start.as_bytes()))
    };
    let has = |byte| name.as_bytes().contains(&byte);
    let is_family = |part| MODEL_FAMILIES.iter().any(|family| begins(part, family));
    let is_path = ["/", "file", "http"].iter().any(|start| begins(name, start));
    has(b'-') && has(b'/') && !is_path || name.split('.').any(is_family)
}

/// The period in the name of a quota, such as Google's `requests_per_minute_per_project`.
fn period(name: &str) -> Terms {
    let mut words =
        name.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).skip_while(|word| word != b"per");
    let period = words.find_map(|word| match word {
        b"second" | b"min" | b"minute" => Some(PER_MINUTE),
        b"hour" | b"day" | b"month" => Some(PER_DAY),
        _ => None,
    });
    period.unwrap_or_default()
}

/// The words of `snake_case`, `kebab-case` and `CamelCase`.
fn split_code(code: &str) -> impl Iterator<Item = &str> {
    code.split(['_', '-', ' ']).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let word;
            (word, rest) = rest.split_at(hump(rest).unwrap_or(rest.len()));
            (!word.is_empty()).then_some(word)
        })
    })
}

/// Where the first capital follows a small letter.
fn hump(word: &str) -> Option<usize> {
    let mut pairs = word.as_bytes().windows(2);
    pairs.position(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).map(|at| at + 1)
}
