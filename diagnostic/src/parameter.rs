//! Reduces the path of a request field to its family.

use super::Parameter;

#[rustfmt::skip]
const FAMILIES: &[(Parameter, &[&str])] = &[
    (Parameter::Tools, &["tools", "functions", "toolConfig"]),
    (Parameter::Messages, &["messages", "contents"]),
    (Parameter::Input, &["input", "prompt"]),
    (Parameter::Model, &["model", "modelId"]),
    (Parameter::ToolChoice, &["tool_choice", "function_call", "tool_config"]),
    (Parameter::TokenLimit, &["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"]),
    (Parameter::Other, &[
        "temperature", "top_p", "top_k", "min_p", "n", "seed", "stop", "stop_sequences", "logit_bias",
        "logprobs", "top_logprobs", "frequency_penalty", "presence_penalty", "repetition_penalty", "stream",
        "stream_options", "store", "include", "max_turns", "max_tool_calls", "parallel_tool_calls",
        "response_format", "text", "verbosity", "reasoning", "reasoning_effort", "reasoning_format",
        "thinking", "enable_thinking", "system", "instructions", "metadata", "user", "safety_identifier",
        "service_tier", "truncation", "modalities", "audio", "prediction", "previous_response_id",
        "conversation", "background", "prompt_cache_key", "prompt_cache_retention", "cache_control",
        "context_management", "output_config", "output_format", "anthropic_version", "anthropic_beta",
        "betas", "mcp_servers", "web_search_options", "search_parameters", "generation_config",
        "generationConfig", "safety_settings", "system_instruction", "inferenceConfig",
        "chat_template_kwargs", "extra_body", "encoding_format", "dimensions",
    ]),
];

/// What providers put before the path itself.
const PREFIXES: [&str; 6] =
    ["The model returned the following errors: ", "* ", "'", "GenerateContentRequest.", "request.", "body."];

/// A field of the request that an error points at.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub family: Parameter,
    /// Whether the path goes on below the top-level field.
    pub nested: bool,
}

impl Field {
    /// Reads a path such as `tools[2].function.name`.
    pub fn at(path: &str) -> Option<Self> {
        let (root, rest) = split(path);
        Self::new(root, rest)
    }

    /// Reads the path that opens a message such as `messages.4.content: …`. A plain word is no path.
    pub fn opening(message: &str) -> Option<Self> {
        let (root, rest) = split(message);
        (rest.starts_with(':') || descends(rest)).then(|| Self::new(root, rest))?
    }

    fn new(root: &str, rest: &str) -> Option<Self> {
        if !root.starts_with(|c: char| c.is_ascii_lowercase()) {
            return None;
        }
        let root = if rest.starts_with(".toolChoice") { "tool_choice" } else { root };
        let family = FAMILIES.iter().find(|family| family.1.contains(&root))?.0;
        Some(Self { family, nested: descends(rest) })
    }

    /// Whether it is an option, and not the model or a part of the conversation.
    pub fn is_setting(self) -> bool {
        !matches!(
            self.family,
            Parameter::Messages | Parameter::Input | Parameter::Model | Parameter::TokenLimit
        )
    }

    pub fn is_tool_definition(self) -> bool {
        self.family == Parameter::Tools && self.nested
    }
}

fn split(mut path: &str) -> (&str, &str) {
    // The first byte rules out nearly every prefix without a comparison of the rest.
    for prefix in PREFIXES {
        if path.as_bytes().first() == prefix.as_bytes().first() {
            path = path.strip_prefix(prefix).unwrap_or(path);
        }
    }
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | 0x80..);
    path.split_at(path.bytes().position(|byte| !is_name(byte)).unwrap_or(path.len()))
}

fn descends(rest: &str) -> bool {
    matches!(rest.as_bytes(), [b'[', ..] | [b'.', b'0'..=b'9' | b'a'..=b'z', ..])
}
