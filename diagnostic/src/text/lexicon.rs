//! Looks up words, and runs of words, in the groups of `terms.rs`.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::terms::*;
use super::tokens::{Token, Tokens};

/// One word of a message, or a run of words that the lexicon lists.
#[derive(Clone, Copy, Default)]
pub(super) struct Word {
    pub terms: Terms,
    /// A hash of its spelling. Two that collide would only be read as synonyms.
    key: u64,
    pub is_filler: bool,
    /// Whether a colon or a stated status ends here, so that what came before may be a gateway's preamble.
    pub ends_label: bool,
    /// Whether a longer entry begins with it.
    continues: bool,
}

impl Word {
    /// A word that is known only by its shape, such as a number.
    pub fn of(terms: Terms) -> Self {
        Self { terms, ..Self::default() }
    }
}

pub(super) struct Lexicon(HashMap<u64, Word>);

pub(super) static LEXICON: LazyLock<Lexicon> = LazyLock::new(|| {
    let mut words = HashMap::with_capacity_and_hasher(7000, Default::default());
    for filler in FILLERS.split(", ") {
        words.insert(key(filler), Word { is_filler: true, ..Word::default() });
    }
    let mut plurals = Vec::new();
    let mut keys = Vec::new();
    for (terms, entry) in WORDS.iter().flat_map(|(terms, all)| all.split(", ").map(|entry| (*terms, entry))) {
        let is_filler = |key: &u64| words.get(key).is_some_and(|word: &Word| word.is_filler);
        let tokens = Tokens::new(entry).filter_map(|token| match token {
            Token::Word(word) | Token::Joined(word) => Some(key(word)),
            _ => None,
        });
        keys.clear();
        keys.extend(tokens.filter(|key| !is_filler(key)));
        let Some(run) = insert(&mut words, &keys) else { continue };
        words.entry(run).or_default().terms |= terms;
        if let Some(last) = keys.last_mut().filter(|_| entry.is_ascii() && !entry.ends_with('s')) {
            *last = add(*last, b's');
            plurals.extend(insert(&mut words, &keys).map(|run| (run, terms)));
        }
    }
    // A plural that is listed keeps its own meaning: a token may be a key, and tokens are not.
    plurals.retain(|(run, _)| words[run].terms == 0);
    for (run, terms) in plurals {
        words.entry(run).or_default().terms |= terms;
    }
    for (traditional, simplified) in TRADITIONAL.split(' ').filter_map(|pair| pair.split_at_checked(3)) {
        if let Some(&word) = words.get(&key(simplified)) {
            words.insert(key(traditional), word);
        }
    }
    Lexicon(words)
});

/// Makes each of `keys` known, and each run that begins them. Returns the key of the whole run.
fn insert(words: &mut HashMap<u64, Word>, keys: &[u64]) -> Option<u64> {
    keys.iter().fold(None, |run, &key| {
        words.entry(key).or_insert(Word { key, ..Word::default() });
        let Some(run) = run else { return Some(key) };
        words.entry(run).or_default().continues = true;
        let key = extend(run, key);
        words.entry(key).or_insert(Word { key, ..Word::default() });
        Some(key)
    })
}

impl Lexicon {
    #[inline]
    pub fn get(&self, word: &str) -> Option<Word> {
        self.0.get(&key(word)).copied()
    }

    /// The terms of `words`, which hold no fillers, with the longest entries and the compounds joined.
    pub fn terms(&self, words: &[Word]) -> Vec<Terms> {
        let mut all = Vec::<Terms>::with_capacity(words.len());
        let mut rest = words;
        while !rest.is_empty() {
            let (terms, length) = self.longest_entry(rest);
            let ends_label = rest[length - 1].ends_label;
            rest = &rest[length..];
            if terms == GUESS {
                rest = &rest[rest.iter().position(|word| word.terms == STOP).unwrap_or(rest.len())..];
            }
            let last = all.last().copied().unwrap_or_default();
            let compounds = if terms == 0 || last & OPENS_COMPOUND == 0 { &[] } else { COMPOUNDS };
            match compounds.iter().find(|(first, second, _)| last & first != 0 && terms & second != 0) {
                Some(compound) => {
                    all.pop();
                    all.push(compound.2);
                }
                None => all.push(if terms == 0 { OTHER } else { terms }),
            }
            if ends_label && is_preamble(&all) && rest.iter().any(|word| word.terms & (STOP | COMMA) == 0) {
                all.clear();
            }
        }
        // With no object, "model not support" says that the model is unsupported.
        if let Some(last @ &mut LACKS) = all.last_mut() {
            *last = UNSUPPORTED;
        }
        all
    }

    fn longest_entry(&self, words: &[Word]) -> (Terms, usize) {
        let mut run = words[0];
        let mut longest = (run.terms, 1);
        for (index, word) in words.iter().enumerate().skip(1) {
            let Some(longer) = run.continues.then(|| self.0.get(&extend(run.key, word.key))).flatten() else {
                break;
            };
            run = *longer;
            if run.terms != 0 {
                longest = (run.terms, index + 1);
            }
        }
        longest
    }
}

/// Whether the words say only that a call failed, as in "Upstream request failed:" or "API Error: 400".
fn is_preamble(words: &[Terms]) -> bool {
    let all = words.iter().fold(0, |all, terms| all | terms);
    let allowed = if all & STATUS == 0 { PREAMBLE } else { PREAMBLE | BEFORE_STATUS };
    all & (FAILED | STATUS) != 0 && words.iter().all(|terms| terms & allowed != 0)
}

/// A hash that is blind to ASCII case and to apostrophes.
#[inline]
fn key(word: &str) -> u64 {
    const SEED: u64 = 0xcbf2_9ce4_8422_2325;
    if word.starts_with(|c: char| !c.is_ascii()) {
        return word.bytes().fold(SEED, add);
    }
    // In a Latin word, only a curly apostrophe is not ASCII.
    word.bytes().filter(|byte| matches!(byte, b'('..=b'z')).map(|byte| byte | 0x20).fold(SEED, add)
}

#[inline]
fn add(key: u64, byte: u8) -> u64 {
    (key ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
}

fn extend(run: u64, word: u64) -> u64 {
    run.rotate_left(23).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_entry_is_made_of_fillers_or_punctuation() {
        for (terms, entries) in WORDS.iter().filter(|group| !group.1.is_empty()) {
            for entry in entries.split(", ") {
                let words = Tokens::new(entry).map(|token| match token {
                    Token::Word(word) | Token::Joined(word) => LEXICON.get(word).unwrap(),
                    _ => panic!("{entry}"),
                });
                let words: Vec<_> = words.filter(|word| !word.is_filler).chain([Word::of(STOP)]).collect();
                assert!(matches!(LEXICON.terms(&words)[..], [found, STOP] if found & terms != 0), "{entry}");
            }
        }
    }
}
