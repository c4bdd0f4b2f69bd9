//! The rules for the only text that is ever stored: names that the host owns.

/// Stands for a name that is unfit to store, or one too many.
pub(crate) const OTHER: &str = "other";
const LONGEST_NAME: usize = 200;
const LONGEST_WORD: usize = 40;

/// A model, provider or worker name as it is stored.
pub(crate) fn name(text: &str) -> &str {
    if text.len() <= LONGEST_NAME && !text.is_empty() && !text.contains(char::is_control) {
        text
    } else {
        OTHER
    }
}

/// A fallback reason or auth mode as it is stored: one word, so that an error's text is never kept.
pub(crate) fn word(text: &str) -> &str {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=LONGEST_WORD).contains(&text.len()) && text.bytes().all(fits) { text } else { "unrecognized" }
}

/// The provider that a model id implies.
pub(crate) fn provider_of(model_id: &str) -> Option<&str> {
    model_id.split_once('/').map(|(provider, _)| provider).filter(|provider| !provider.is_empty())
}
