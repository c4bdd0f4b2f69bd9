//! Expands `${NAME}` in string values. Only values that are used get expanded, so no other can fail a load.

use std::collections::HashMap;

use super::node::Node;

/// No model reference is this long. Expansion stops here, so it cannot multiply a file's size.
const MAX_VALUE_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Variables(HashMap<String, String>);

/// A string value after substitution, trimmed.
pub(super) struct Expanded {
    pub text: String,
    /// Whether an unset variable was left in it.
    pub incomplete: bool,
}

impl Variables {
    /// The process environment wins over `.env`, which wins over the config's `env` section.
    pub fn new(root: &Node, dotenv: &str) -> Self {
        let section = root.at("env.vars").entries().chain(root.at("env").entries());
        let section = section
            .filter_map(|(name, value)| Some((name.to_owned(), value.text()?.to_owned())))
            .filter(|(_, value)| !Self::default().expand(value).incomplete);
        // Each line is parsed alone, so that a stray quote spoils only that line and values cannot build on each other.
        let lines = dotenv.lines().map(str::trim).filter(|line| (1..=MAX_VALUE_BYTES).contains(&line.len()));
        let dotenv = lines.flat_map(|line| dotenvy::from_read_iter(line.as_bytes())).flatten();
        let process = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let set = section.chain(dotenv).chain(process).filter(|(_, value)| !value.trim().is_empty());
        Self(set.map(|(name, value)| (name, clip(&value).into())).collect())
    }

    /// The expanded text of a string value, unless it is blank.
    pub fn text(&self, node: &Node) -> Option<String> {
        Some(self.expand(node.text()?).text).filter(|text| !text.is_empty())
    }

    pub fn expand(&self, value: &str) -> Expanded {
        let (mut text, mut incomplete) = (String::new(), false);
        let mut rest = value.trim();
        while let Some(first) = rest.chars().next().filter(|_| text.len() < MAX_VALUE_BYTES) {
            let (piece, used) = if let Some(escaped) = rest.strip_prefix('$').and_then(placeholder) {
                (escaped, escaped.len() + 1)
            } else if let Some(written) = placeholder(rest) {
                let value = self.0.get(&written[2..written.len() - 1]);
                incomplete |= value.is_none();
                (value.map_or(written, String::as_str), written.len())
            } else {
                (&rest[..first.len_utf8()], first.len_utf8())
            };
            text.push_str(piece);
            rest = &rest[used..];
        }
        Expanded { text: text.trim().into(), incomplete }
    }
}

/// Bounds a text that is copied once for each use. What is cut was too long for a name anyway.
pub(super) fn clip(value: &str) -> &str {
    &value[..value.floor_char_boundary(MAX_VALUE_BYTES)]
}

/// The `${NAME}` that `text` starts with.
fn placeholder(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${")?;
    let length = name.find(|c| !matches!(c, 'A'..='Z' | '0'..='9' | '_'))?;
    let valid = name[length..].starts_with('}') && name.starts_with(|c| matches!(c, 'A'..='Z' | '_'));
    valid.then(|| &text[..length + 3])
}
