//! The rules for the only text that is ever stored: names that the host owns.

use std::borrow::Cow;

use super::secret::{is_hex_key, looks_secret, without_aws_account};

/// Stands for a name that is unfit to store, or one too many.
pub(crate) const OTHER: &str = "other";
pub(crate) const MAX_NAME_BYTES: usize = 200;
const MAX_SERVED_BYTES: usize = 100;
const MAX_WORD_BYTES: usize = 40;

/// A model, provider, route or deployment name as it is stored.
pub(crate) fn name(text: &str) -> Cow<'_, str> {
    if text.len() > MAX_NAME_BYTES || is_hex_key(text) { OTHER.into() } else { worker_name(text) }
}

/// A served model as it is stored. It is the provider's text, so it must look like a model's id, and like no path.
pub(crate) fn served_name(text: &str) -> Cow<'_, str> {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/@+".contains(&byte);
    let is_id = text.len() <= MAX_SERVED_BYTES && text.bytes().all(fits);
    let is_path = text.starts_with(['/', '.']) || text.contains(":/");
    if is_id && !is_path { name(text) } else { OTHER.into() }
}

/// A worker's or host's name as it is stored. It may be a long hex id, as containers have.
pub(crate) fn worker_name(text: &str) -> Cow<'_, str> {
    let fits = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    if fits && !looks_secret(text) { without_aws_account(text) } else { OTHER.into() }
}

/// A fallback reason or auth mode as it is stored: one word, so that an error's text is never kept.
pub(crate) fn word(text: &str) -> &str {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    let is_word = (1..=MAX_WORD_BYTES).contains(&text.len()) && text.bytes().all(fits);
    if is_word && !looks_secret(text) && !is_hex_key(text) { text } else { "unrecognized" }
}

/// The provider that a model id implies.
pub(crate) fn provider_of(model_id: &str) -> Option<&str> {
    model_id.split_once('/').map(|(provider, _)| provider).filter(|provider| !provider.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_names_stay() {
        for text in [
            "vertex_ai/claude-sonnet-4@20250514",
            "claude-3-5-sonnet-v2@latest",
            "cloudflare/@cf/meta/llama-3.1-8b-instruct",
            "@cf/qwen/qwen1.5-14b-chat-awq",
            "ft:gpt-4o-mini-2024-07-18:acme:support-bot:9AbC1dEf",
            "azure/gpt-4o-mini-2024-07-18.ft-b044a9d3cf9c4228b5d393567f693b83",
            "replicate/meta/llama-2-70b-chat:02e509c789964a7ea8736978a43525956ef40397be9033abf9fd2badfe68c9e3",
            "bedrock/us.anthropic.claude-3-7-sonnet-20250219-v1:0",
            "arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-v2:1",
            "xai-grok-4-fast-reasoning",
            "pplx-70b-online",
            "sk-telecom/kobert",
            "hf.co/bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M",
            "TheBloke/CapybaraHermesMistralInstructLarge-GPTQ",
            "https://west.example.com:8443/v1",
            "5f0c2c1e-8a54-4c3b-9d0e-2f6a7b8c9d10",
            "key-0",
            "通义千问/qwen-max",
        ] {
            assert_eq!(name(text), text);
        }
    }

    #[test]
    fn secrets_and_people_become_other() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut letters = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
        let shapes =
            [("sk-", 48), ("sk-ant-api03-", 90), ("sk-proj-", 120), ("gsk_", 52), ("xai-", 80), ("hf_", 34)];
        let keys =
            (shapes.into_iter().chain([("AIza", 35), ("AKIA", 16), ("r8_", 37), ("eyJ", 60), ("", 40)]))
                .map(|(prefix, length)| format!("{prefix}{}", letters(length)));
        for key in keys.chain(["sk-1234".into(), "0123456789abcdef".repeat(2), "0123456789abcdef".repeat(4)])
        {
            for text in
                [key.clone(), format!("openai/{key}"), format!("Bearer {key}"), format!("api_key={key}")]
            {
                assert_eq!((&*name(&text), word(&text)), (OTHER, "unrecognized"), "{text}");
            }
        }
        for text in [
            "https://admin:hunter2@llm.internal/v1",
            "postgres://token@db",
            "admin:hunter2@10.0.0.7:8000",
            "https://llm.example.com/v1?token",
            "llm.example.com/v1?key=abc",
            "someone@example.com",
            "openai:first.last+tag@mail.example.org",
            "west (someone@example.com)",
        ] {
            assert_eq!([name(text), worker_name(text)], [OTHER; 2], "{text}");
        }
        assert_eq!(worker_name(&"0123456789abcdef".repeat(4)).len(), 64);
    }

    #[test]
    fn an_arn_loses_its_account() {
        for (given, stored) in [
            (
                "bedrock/arn:aws:bedrock:eu-west-1:123456789012:profile/a",
                "bedrock/arn:aws:bedrock:eu-west-1::profile/a",
            ),
            ("arn:aws-us-gov:iam::123456789012:role/b", "arn:aws-us-gov:iam:::role/b"),
            ("arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Ac", "arn%3Aaws%3Abedrock%3Aus-east-1%3A%3Ac"),
        ] {
            assert_eq!([name(given), name(stored)], [stored; 2]);
        }
    }
}
