//! Phrases of providers' messages. To teach a new one, add it to its row.
//!
//! A phrase matches whole words in any ASCII case, outside quotes. ` … ` stands for a short gap.
//! The first row that matches wins, so narrow rows come before the wide ones that they overlap.

use super::verdict::*;

/// Phrases that mean the same under any status.
#[rustfmt::skip]
pub(super) const CLEAR: &[(Verdict, &[&str])] = &[
    (TOOL_SCHEMA, &[
        "[invalid_client_tool_schema]", "tool parameter root must be an object type",
        "invalid schema for function", "invalid schema for tool", "invalid tool schema",
        "invalid function schema", "invalid tool definition", "invalid json schema for tool",
        "invalid tool parameters schema", "invalid function name", "at 'tools[", "at 'request.tools[",
        "invalid 'tools[", "invalid 'functions[", "for 'tools[", "at 'tools.", "required parameter: 'tools[",
        "at 'toolconfig.tools.", "toolconfig.tools … toolspec", "- 'tools.", "tools.function.parameters",
        "function_declarations[", "functiondeclaration … schema", "custom.input_schema",
        "input_schema … invalid", "tool names must be unique", "duplicate function declaration",
        "duplicate tool name", "function name was … but must be", "target type: tools[",
        "json schema conversion failed", "not defined in the schema properties",
        "invalid function parameters", "function parameters … must be", "tool … schema is invalid",
        "function … schema is invalid", "function name … must start with", "function name is invalid",
        "function name or parameters is empty",
    ]),
    (TOOL_OUTPUT, &[
        "missing tool output", "no tool output found for", "ids were found without",
        "must be followed by tool messages", "insufficient tool messages", "did not have response messages",
        "number of function response parts", "not the same number of function calls and responses",
        "expected toolresult blocks", "did not find … block(s) at the beginning of this message",
        "tool call and result not match", "missing tool result", "tool result is missing",
        "tool results are missing", "tool calls … must be followed by",
        "must have a corresponding `tool_result`",
    ]),
    (SOME_REQUEST, &["error parsing tool call", "failed to parse tool call", "tool call validation failed"]),
    (UNSUPPORTED, &[
        "unsupported parameter", "unsupported parameters", "unrecognized parameter", "unknown parameter",
        "unrecognized request argument", "unrecognized request arguments", "unsupported value",
        "argument not supported", "does not support parameter", "does not support parameters",
        "extra inputs are not permitted", "extra fields not permitted", "extra parameters … are not allowed",
        "extraneous key", "unknown field", "unexpected keyword argument", "property … is unsupported",
        "does not support tools", "does not support thinking", "does not support … parameter",
        "does not support function calling", "doesn't support tool use", "doesn't support the … field",
        "tool choice requires", "param requires --jinja", "is deprecated for this model",
        "is not enabled for models/", "is not enabled for this model", "no endpoints found that support",
        "no endpoints found that can handle", "does not support image", "does not support vision",
        "unsupported tool type", "does not support tool types", "does not support tool calling",
        "tool use is not supported", "function calling is not supported", "tool calling is not supported",
        "tools are not supported", "unknown request parameter", "unrecognized request parameter",
    ]),
    (POLICY, &[
        "content management policy", "content filtering policy", "content policy", "usage policy",
        "usage policies", "safety system", "content exists risk", "inappropriate content",
        "unsafe or sensitive content", "considered high risk", "was flagged", "flagged as", "flagged for",
        "flagged by", "violates usage guidelines", "blocked by … safety", "blocked due to … safety",
        "for safety reasons", "prohibited_content", "new_sensitive", "content moderation", "nsfw content",
        "violated guardrail policy", "contentpolicyviolationerror", "敏感内容",
    ]),
    // A quota of zero, or one counted in hours or days, does not come back with a retry.
    (QUOTA, &[
        "quota exceeded for metric … limit: 0,", "per day", "free-models-per-day", "daily limit",
        "daily quota", "daily free allocation", "daily usage limit", "weekly limit", "weekly usage limit",
        "monthly limit", "api calls / month",
    ]),
    // These often go on to advertise a paid plan, or to ask for a shorter prompt.
    (RATE, &[
        "per minute", "per min", "per second", "tpm", "rpm", "quota exceeded for metric",
        "quota exceeded for aiplatform", "for more information on this error, head to",
        "too many tokens, please wait", "allocated quota exceeded", "api calls / minute",
        "free-models-per-min",
    ]),
    (QUOTA, &[
        "exceeded your current quota", "exceeded current quota", "credit balance", "insufficient balance",
        "insufficient account balance", "insufficient credit", "insufficient credits", "insufficient funds",
        "insufficient quota", "insufficient_quota", "balance is insufficient", "balance is too low",
        "not enough balance", "not enough credits", "more credits", "out of credits", "any credits",
        "no credits", "available credits", "credits are depleted", "credits exhausted", "included credits",
        "credit limit", "spending limit", "spend limit", "spending cap", "spend cap", "billing hard limit",
        "billing limit", "usage limit", "usage limits", "extra usage", "budget has been exceeded",
        "exceeded budget", "budget exceeded", "exceededbudget", "crossed budget", "key limit exceeded",
        "payment required", "payment method", "payment instrument", "requires billing", "enable billing",
        "billing account", "billing is not enabled", "in good standing", "please recharge", "quota exhausted",
        "quota has been exhausted", "quota is exhausted", "exhausted your capacity", "credits are required",
        "negative balance", "positive balance", "past invoices", "balance is not enough",
        "balance not enough", "plan has expired", "subscription has expired", "billing is disabled",
        "subscription quota", "no resource package", "top up", "account balance", "余额不足", "额度不足", "额度已用尽",
        "欠费",
    ]),
    (CONTEXT, &[
        "context length exceeded", "maximum context length", "context window exceeded",
        "context limit exceeded", "context size … exceeded", "context window exceeds",
        "exceed … context limit", "exceeds … context limit", "exceed … context window",
        "exceeds … context window", "exceeded … context window", "exceeds … context size",
        "exceed … context length", "exceeds … context length", "exceeded … context length",
        "max context length", "longer than … context length", "greater than … context length",
        "context overflow", "maximum prompt length", "maximum model length", "prompt is too long",
        "prompt too long", "input is too long", "input too long", "input token count … exceeds",
        "prompt token count … exceeds", "input tokens exceed", "input length … exceeds",
        "prompt length … exceeds", "prompt exceeds max length", "range of input length", "too many tokens:",
        "too many input tokens", "too many total text bytes", "exceeded model token limit",
        "tokens + … must be <=", "reduce the length of the messages", "too large for model with",
        "input token count is … only supports up to", "contextwindowexceedederror", "max_seq_len",
        "maximum sequence length", "context_overflow", "context_length_exceeded",
        "exceeds … input token limit", "total tokens exceeds", "maximum number of input tokens",
        "exceeds … maximum allowed input length", "prompt was too long", "input was too long", "prompt 超长",
        "total message token length", "max_tokens must be at least 1, got -",
    ]),
    (CREDENTIALS, &[
        "invalid api key", "invalid api-key", "invalid x-api-key", "invalid api token", "invalid apikey",
        "incorrect api key", "wrong api key", "missing api key", "no api key", "api key not valid",
        "api key expired", "api key not found", "api key … is invalid", "api key … is missing",
        "api key … has expired", "api key … revoked", "api key … reported as leaked", "provide an api key",
        "make sure your api key is valid", "invalid subscription key", "invalid credentials",
        "invalid authentication", "invalid bearer token", "invalid access token",
        "invalid proxy server token", "no auth credentials", "no cookie auth credentials",
        "missing authentication", "missing bearer", "x-api-key header is required", "token has been revoked",
        "token has expired", "token is expired", "token expired", "expired key", "bad credentials",
        "security token included in the request is", "signature we calculated does not match",
        "unable to locate credentials", "unregistered callers", "authentication fails", "login fail",
        "api key … is disabled", "api key … is blocked", "api key is required", "invalid_api_key", "无效的令牌",
        "令牌已过期",
    ]),
    (SOME_AUTH, &[
        "organization has been disabled", "account has been deactivated", "credential is only authorized for",
        "insufficient authentication scopes", "missing scopes",
    ]),
    // These name a model, but the fault lies in what was asked of it.
    (SOME_REQUEST, &["api is not supported for model"]),
    // One request named something of its own that is gone, which providers answer like a missing model.
    (SOME_REQUEST, &[
        "cachedcontent not found", "file not found:", "permission to access the file", "no such file object",
        "previous response with id … not found", "item with id … not found", "vector store … not found",
        "container … not found", "no thread found",
    ]),
    (SOME_SERVER, &["unknown model architecture", "error loading model"]),
    (MODEL, &[
        "model … not found", "models/ … is not found", "model … does not exist", "model not exist",
        "does not exist or you do not have access", "not have access to … model",
        "don't have access to … model", "access to … model … denied", "model access is denied",
        "not allowed to access … model", "no such model", "unknown model", "invalid model",
        "unsupported model", "not a valid model", "model identifier is invalid", "model name is invalid",
        "model … decommissioned", "model … has been deprecated", "model … was removed", "model … retired",
        "model … no longer available", "end of its life", "model … is not available",
        "requested model is not supported", "model is not supported when", "no endpoints found for",
        "no endpoints available", "no endpoints found matching", "no allowed providers",
        "non-serverless model", "with on-demand throughput", "must be verified to use the model",
        "model use case details", "deployment for this resource does not exist",
        "not authorized to perform: bedrock:invokemodel",
        "not authorized to perform: bedrock:invokemodelwithresponsestream", "location is not supported",
        "not available in your region", "territory not supported", "unsupported countries",
        "marked by provider as legacy", "no healthy deployments for this model", "llm provider not provided",
        "has been sunset", "no available channel", "model … is not supported by any provider",
        "model … is not allowed", "模型不存在", "无可用渠道",
    ]),
    (UNSUPPORTED, &[
        "not supported with this model", "not supported for this model", "not supported on this model",
        "not supported by this model", "parameter … is not supported",
        "invalid json payload received. unknown name",
    ]),
    (OVERLOADED, &[
        "is overloaded", "are overloaded", "currently overloaded", "temporarily overloaded", "no capacity",
        "at capacity", "over capacity", "out of capacity", "insufficient capacity", "capacity exceeded",
        "capacity temporarily exceeded", "high demand", "high traffic", "heavy load", "high load",
        "server busy", "server is busy", "service is busy", "too busy", "maximum pending requests exceeded",
        "负载已饱和",
    ]),
    (RATE, &[
        "rate limit exceeded", "rate limit reached", "exceeded … rate limit", "exceed … rate limit",
        "rate-limited", "rate limited", "too many requests", "too many concurrent",
        "resource has been exhausted", "requests too quickly", "请求过于频繁",
    ]),
];

/// Words that could as well be a field's name, so they do not count once a request is called invalid.
#[rustfmt::skip]
pub(super) const VAGUE: &[(Verdict, &[&str])] = &[
    (OVERLOADED, &["overloaded"]),
    (RATE, &[
        "rate limit", "rate limits", "ratelimiterror", "rate exceeded", "throttled", "throttlingexception",
        "concurrency", "resource exhausted", "max parallel request limit",
    ]),
    (TIMEOUT, &[
        "etimedout", "timeout", "time-out", "timed out", "deadline exceeded", "deadline expired",
        "apitimeouterror", "timeouterror", "readtimeout",
    ]),
    (CREDENTIALS, &["unauthorized", "authentication failed", "invalid token", "not authenticated"]),
    // Only where no status came back.
    (NO_CONNECTION, &[
        "econnrefused", "econnreset", "enotfound", "eai_again", "ehostunreach", "enetunreach", "connection refused",
        "connection reset", "connection error", "apiconnectionerror", "connecterror", "fetch failed", "socket hang up",
        "name or service not known", "no such host", "network is unreachable", "certificate verify failed",
    ]),
];

/// What follows one of these is the user's or the model's text, and is not read.
#[rustfmt::skip]
pub(super) const ECHOES: &[&str] = &[
    "input_value=", "'input':", "\"input\":", "failed_generation", "\nmessages:", "received messages",
    "request body:", "original response:", "raw response:", "raw=", "flagged_input", "failed to parse input at pos",
    "value:", "got:", "received:",
];
