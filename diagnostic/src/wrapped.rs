//! Finds an upstream's error inside a gateway's or an SDK's message, as JSON or as Python prints it.

use std::fmt::Write;

/// The text from the brace on, in a message such as `Error code: 400 - {'error': …}`.
///
/// A brace after any other kind of opening may be the user's own, echoed back.
pub(super) fn find(message: &str) -> Option<&str> {
    let brace = memchr::memchr(b'{', message.as_bytes())?;
    let opening = message[..brace].trim_end_matches([' ', '\n', '[', '\'', '"']);
    let opening = opening.trim_end_matches(" b").to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| opening.contains(word));
    let is_status = |number: &str| number.parse().is_ok_and(|status: u16| (400..600).contains(&status));
    let has_status = opening.split(|c: char| !c.is_ascii_alphanumeric()).any(is_status);
    let relays = has(&["error", "exception", "upstream", "status", "failed"]) && !has(&["'", "\"", "`"]);
    let echoes = has(&["pars", "invalid ", "got", "received", "value"]);
    (opening.is_empty() || (has_status || relays) && !echoes).then(|| &message[brace..])
}

/// Rewrites the Python literal that opens `text` as JSON, and closes it if the SDK cut it short.
pub(super) fn python_to_json(text: &str) -> String {
    // JSON that was printed as a Python or JSON string has one level of escapes too many.
    let unescaped = text.starts_with("{\\").then(|| unescape(text));
    let mut chars = unescaped.as_deref().unwrap_or(text).chars().peekable();
    let (mut json, mut closers) = (String::with_capacity(text.len()), Vec::new());
    while let Some(character) = chars.next() {
        match character {
            '\'' | '"' => copy_string(&mut chars, character, &mut json),
            '{' | '[' => {
                closers.push(if character == '{' { '}' } else { ']' });
                json.push(character);
            }
            '}' | ']' => {
                close(&mut json, closers.pop().unwrap_or(character));
                if closers.is_empty() {
                    break;
                }
            }
            // `None`, `True` and the like say nothing that is read.
            'a'..='z' | 'A'..='Z' => {
                while chars.next_if(char::is_ascii_alphanumeric).is_some() {}
                json.push_str("null");
            }
            '0'..='9' | '-' | '.' | ':' | ',' => json.push(character),
            _ => {}
        }
    }
    closers.into_iter().rev().for_each(|closer| close(&mut json, closer));
    json
}

fn close(json: &mut String, closer: char) {
    json.truncate(json.trim_end_matches([',', '.']).len());
    json.push(closer);
}

fn copy_string(chars: &mut impl Iterator<Item = char>, mark: char, json: &mut String) {
    json.push('"');
    while let Some(character) = chars.next().filter(|&character| character != mark) {
        let escaped = if character == '\\' { chars.next() } else { None };
        match (escaped, character) {
            (Some('n' | 'r' | 't'), _) => json.push_str("\\n"),
            (Some('u'), _) => json.push_str("\\u"),
            (Some(special @ ('"' | '\\' | ..' ')), _) | (None, special @ ('"' | '\\' | ..' ')) => {
                _ = write!(json, "\\u{:04x}", u32::from(special));
            }
            (Some(plain), _) | (None, plain) => json.push(plain),
        }
    }
    json.push('"');
}

fn unescape(text: &str) -> String {
    let mut chars = text.chars();
    let next = || match chars.next()? {
        '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}
