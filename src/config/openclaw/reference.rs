//! The grammar of a model reference: `provider/model@profile`.

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Reference {
    /// The provider is in lower case. A bare model name has none.
    pub provider: Option<String>,
    pub model: String,
}

impl Reference {
    pub fn new(provider: &str, model: &str) -> Self {
        let provider = fold(provider);
        let doubled =
            model.split_once('/').filter(|(prefix, rest)| fold(prefix) == provider && !rest.is_empty());
        Self { model: doubled.map_or(model, |(_, rest)| rest).trim().into(), provider: Some(provider) }
    }

    /// Parses a reference that has no profile. Neither half may be blank.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        match text.split_once('/') {
            Some(("", _) | (_, "")) => None,
            Some((provider, model)) => Some(Self::new(provider, model)),
            None if text.eq_ignore_ascii_case("openrouter:auto") => Some(Self::new("openrouter", "auto")),
            None => (!text.is_empty()).then(|| Self { provider: None, model: text.into() }),
        }
    }
}

/// A provider, alias or agent name as it is compared.
pub(super) fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Cuts off `@profile`. A date and then a quantisation tag, each after an `@`, belong to the model.
pub(super) fn without_profile(text: &str) -> &str {
    let name_start = text.rfind('/').map_or(0, |slash| slash + 1);
    let mut parts = text[name_start..].split('@').peekable();
    let name = parts.next().unwrap_or_default();
    let tags =
        [parts.next_if(|part| is_date(part)), parts.next_if(|part| is_quantisation(&part.to_lowercase()))];
    let end = name_start + name.len() + tags.iter().flatten().map(|tag| tag.len() + 1).sum::<usize>();
    if name.is_empty() && name_start == 0 || &text[end..] == "@" { text } else { text[..end].trim_end() }
}

fn is_date(tag: &str) -> bool {
    tag.len() == 8 && is_number(tag)
}

/// Recognises tags such as `8bit`, `q4_k_m` and `iq3_xxs`.
fn is_quantisation(tag: &str) -> bool {
    let mut words = tag.split('_');
    let level = words.next().and_then(|word| word.strip_prefix('q').or(word.strip_prefix("iq")));
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    tag.strip_suffix("bit").is_some_and(is_number) || level.is_some_and(is_number) && words.all(is_word)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
