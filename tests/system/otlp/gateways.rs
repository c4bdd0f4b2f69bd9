//! The gateways that the tests cannot install. Their spans are written after their source and manuals, not captured.

use super::*;

/// Posts each span alone, with parents first in one encoding and last in the other. Both must give these events.
#[track_caller]
fn expect(spans: &[Span], wanted: &[&str]) {
    const EVENTS: &str = "
        SELECT 'answer', route, model_id, deployment, requested_model_id, fallback_reason, served_model_id,
               input_tokens || '+' || output_tokens, cached_tokens, cost_usd, first_token_ms FROM decisions ORDER BY 3, 2;
        SELECT 'error', route, model_id, deployment, reason, status, client FROM errors ORDER BY 6, 3;
        SELECT 'unanswered', route, requested_model_id, reason FROM unanswered ORDER BY 4";
    for (kind, export) in [(JSON, json_export as fn(&[Span]) -> _), (PROTOBUF, protobuf_export)] {
        let (store, mut spans) = (Store::new(), spans.to_vec());
        let served = store.serve(&[]);
        if kind == PROTOBUF {
            spans.reverse();
        }
        spans.chunks(1).for_each(|span| assert_eq!(post(served.address, &[kind], &export(span)).0, 200));
        stop(served);
        let found = store.sql(EVENTS);
        let words =
            |line: &str| line.split('|').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        assert_eq!(found.lines().map(words).collect::<Vec<_>>(), wanted, "{kind}");
    }
}

fn reply(model: &str) -> Value {
    json!({ "gen_ai.response.model": model, "gen_ai.usage.input_tokens": 90, "gen_ai.usage.output_tokens": 10 })
}

#[test]
fn bifrost() {
    let attempt = |model, key| {
        with(
            chat(model),
            json!({ "bifrost.request.id": "r1", "bifrost.selected_key.name": key, "bifrost.team.name": "search" }),
        )
    };
    let throttled = with(
        attempt("large", "plan"),
        json!({ "gen_ai.error.code": "rate_limit_exceeded", "gen_ai.error": "Wait." }),
    );
    let answered = with(
        reply("small-1"),
        json!({ "gen_ai.usage.cost": 0.25, "gen_ai.response.time_to_first_token": 120_000_000 }),
    );
    // The root repeats what its last attempt says.
    let root = Span::root("/v1/chat/completions", with(chat("small"), answered.clone())).kind(Span::SERVER);
    let fallback =
        root.child("fallback.acme.small", json!({ "bifrost.fallback_index": 1 })).during(400, 1000);
    expect(
        &[
            Span::root("llm.call", with(attempt("large", "plan"), reply("large-1"))),
            root.child("plugin.governance.prehook", json!({})),
            root.child("chat large", throttled.clone()).during(0, 100).failed("Wait."),
            root.child("retry.attempt.1", throttled).during(200, 300).failed("Wait."),
            fallback.child("chat small", with(attempt("small", "paid"), answered)),
            fallback,
            root,
        ],
        &[
            "answer large acme/large plan acme/large large-1 90+10",
            "answer large acme/small paid acme/large rate_limit small-1 90+10 0.25 120",
            "error large acme/large plan rate_limit search",
            "error large acme/large plan rate_limit search",
        ],
    );
}

#[test]
fn openrouter() {
    let attempt = |root: &Span, index: u64, provider: &str, status: u16| {
        let attributes = json!({
            "span.metadata.attempt_index": index, "span.metadata.status_code": status,
            "trace.metadata.openrouter.provider_name": provider,
        });
        root.child(&format!("provider attempt {}: {provider}", index + 1), attributes)
            .during(index * 100, index * 100 + 90)
    };
    let usage = json!({ "gen_ai.usage.total_cost": 0.5, "gen_ai.usage.input_tokens.cached": 40 });
    let answered = Span::root("LLM Generation", with(with(chat("lab/big"), reply("lab/big-1")), usage));
    let lost = Span::root("LLM Generation", chat("lab/big")).failed("Provider returned error");
    expect(
        &[
            attempt(&answered, 0, "East", 429),
            attempt(&answered, 1, "West", 200),
            attempt(&lost, 0, "East", 502),
            answered,
            lost,
        ],
        &[
            "answer lab/big lab/big West lab/big lab/big-1 90+10 40 0.5",
            "error lab/big lab/big East rate_limit 429",
            "error lab/big lab/big East server 502",
            "unanswered lab/big lab/big server",
        ],
    );
}

#[test]
fn agentgateway() {
    let request = |status: u16| with(chat("large"), json!({ "route": "default/llm", "http.status": status }));
    let upstream = |root: &Span, at: u64, status: u16| {
        root.child("POST", json!({ "http.status": status })).kind(Span::CLIENT).during(at, at + 50)
    };
    let timing =
        json!({ "retry.attempt": 1, "agw.ai.time_to_first_token": 0.3, "agw.ai.usage.cost.total": "0.125" });
    let retried =
        Span::root("POST /v1/*", with(with(request(200), reply("large-1")), timing)).kind(Span::SERVER);
    let lost = Span::root("POST /v1/*", request(500)).kind(Span::SERVER);
    expect(
        &[upstream(&retried, 0, 503), upstream(&retried, 100, 200), upstream(&lost, 0, 500), retried, lost],
        &[
            "answer default/llm acme/large acme/large large-1 90+10 0.125 300",
            "error default/llm acme/large server 500",
            "error default/llm acme/large server 503",
            "unanswered default/llm acme/large server",
        ],
    );
}

#[test]
fn envoy_ai_gateway_in_either_convention() {
    let request = json!({ "openinference.span.kind": "LLM", "llm.system": "acme", "llm.invocation_parameters": r#"{"model":"large"}"# });
    let usage = json!({ "llm.model_name": "large-1", "llm.token_count.prompt": 90, "llm.token_count.completion": 10 });
    let message = r#"Error code: 400 - {"error":{"message":"Your credit balance is too low."}}"#;
    let exception = json!({ "exception.type": "BadRequestError", "exception.message": message });
    expect(
        &[
            Span::root("ChatCompletion", with(request.clone(), usage)),
            Span::root("ChatCompletion", request).failed(message).event("exception", exception),
            Span::root("chat large", with(chat("large"), json!({ "error.type": "429" }))).failed(""),
        ],
        &[
            "answer large acme/large acme/large large-1 90+10",
            "error large acme/large billing 400",
            "error large acme/large rate_limit 429",
            "unanswered large acme/large billing",
            "unanswered large acme/large rate_limit",
        ],
    );
}

#[test]
fn kong_whose_root_alone_shows_a_failure() {
    let root = |status: u16| Span::root("kong", json!({ "http.status_code": status })).kind(Span::SERVER);
    let (answered, lost) = (root(200), root(502));
    expect(
        &[
            answered.child("kong.gen_ai", with(chat("large"), reply("large-1"))),
            lost.child("kong.gen_ai", chat("large")),
            answered,
            lost,
            root(404),
        ],
        &[
            "answer large acme/large acme/large large-1 90+10",
            "error large acme/large server 502",
            "unanswered large acme/large server",
        ],
    );
}
