//! The rules for joining, at chosen times. `tests/system/otlp` has each gateway's spans, and the wire.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::Encoding;
use super::joiner::Joiner;
use crate::clock::{Micros, SECOND};
use crate::event::{Event, Field, Kind, What};

const INTERNAL: u8 = 1;
const SERVER: u8 = 2;

/// A span of trace 1. Its times are seconds.
fn span(id: u64, parent: u64, (start, end): (u64, u64), attributes: Value) -> Value {
    let nanos = |seconds: u64| ((1_700_000_000 + seconds) * 1_000_000_000).to_string();
    let pairs = attributes.as_object().unwrap().iter();
    let attributes: Vec<_> =
        pairs.map(|(key, value)| json!({ "key": key, "value": { "stringValue": value } })).collect();
    json!({
        "traceId": format!("{:032x}", 1), "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"),
        "kind": if attributes.is_empty() { SERVER } else { INTERNAL }, "attributes": attributes,
        "startTimeUnixNano": nanos(start), "endTimeUnixNano": nanos(end),
    })
}

fn call(id: u64, parent: u64, time: (u64, u64), model: &str, status: u16) -> Value {
    let attributes = json!({ "gen_ai.operation.name": "chat", "gen_ai.request.model": model, "http.response.status_code": status });
    span(id, parent, time, attributes)
}

fn with(mut span: Value, key: &str, text: &str) -> Value {
    span["attributes"].as_array_mut().unwrap().push(json!({ "key": key, "value": { "stringValue": text } }));
    span
}

fn failed(mut span: Value) -> Value {
    span["status"] = json!({ "code": 2 });
    span
}

fn entry(id: u64) -> Value {
    span(id, 99, (0, 9), json!({}))
}

fn agent(id: u64) -> Value {
    span(id, 99, (0, 9), json!({ "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "bot" }))
}

/// A joiner that knows the names `a`, `b` and `bot`, and the events that it has given.
struct Joined {
    joiner: Joiner,
    now: Micros,
    events: Vec<String>,
}

fn describe(event: &Event<'_>) -> String {
    let What::Counted(key, details) = &event.what else { panic!("spans tell nothing of workers") };
    let kind = match key.kind {
        Kind::Decision if key.is_step => "step",
        Kind::Decision => "answer",
        Kind::Error => "error",
        Kind::Unanswered => "unanswered",
    };
    let waited = details.numbers.get(Field::RequestMs).map(|millis| format!("{}s", millis / 1000));
    let words =
        [Some(kind), key.route.as_deref(), key.model_id.as_deref(), key.reason.as_deref(), waited.as_deref()];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl Joined {
    fn new() -> Self {
        let mut joiner = Joiner::default();
        ["a", "b", "bot"].into_iter().for_each(|name| joiner.names.learn(name));
        Self { joiner, now: 0, events: Vec::new() }
    }

    fn post(&mut self, spans: &[Value]) -> &mut Self {
        let body = json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] }).to_string();
        for span in Encoding::Json.decode(body.as_bytes()).unwrap().spans {
            self.joiner.add(span, self.now);
        }
        self.joiner.make_room(self.now, &mut |event| self.events.push(describe(&event)));
        self
    }

    /// The events that come within this many seconds.
    fn after(&mut self, seconds: i64) -> Vec<String> {
        for _ in 0..seconds {
            self.now += SECOND;
            self.joiner.settle(self.now, &mut |event| self.events.push(describe(&event)));
        }
        std::mem::take(&mut self.events)
    }

    fn stop(&mut self) -> Vec<String> {
        self.joiner.finish(self.now, &mut |event| self.events.push(describe(&event)));
        self.after(0)
    }
}

fn events(spans: &[Value]) -> Vec<String> {
    Joined::new().post(spans).after(10)
}

const NONE: [&str; 0] = [];

#[test]
fn attempts_in_a_row_are_one_request_and_calls_at_once_are_several() {
    let retry = [entry(1), call(2, 1, (0, 1), "a", 500), call(3, 1, (2, 3), "a", 200)];
    assert_eq!(events(&retry), ["error a a server", "answer a a 3s"]);
    let fallback = [entry(1), call(2, 1, (0, 1), "a", 429), call(3, 1, (1, 3), "b", 200)];
    assert_eq!(events(&fallback), ["error a a rate_limit", "answer a b rate_limit 3s"]);
    let lost = [entry(1), call(2, 1, (0, 1), "a", 429), call(3, 1, (1, 3), "b", 500)];
    assert_eq!(events(&lost), ["error a a rate_limit", "error a b server", "unanswered a server 3s"]);
    let at_once = [entry(1), call(2, 1, (0, 2), "a", 500), call(3, 1, (1, 3), "b", 200)];
    assert_eq!(events(&at_once), ["error a a server", "unanswered a server 2s", "answer b b 2s"]);
    let two_clients = [entry(1), entry(4), call(2, 1, (0, 1), "a", 500), call(3, 4, (1, 3), "b", 200)];
    assert_eq!(events(&two_clients), ["error a a server", "unanswered a server 1s", "answer b b 2s"]);
}

#[test]
fn an_agents_turn_is_one_request_and_a_tools_call_is_another() {
    let tool = span(5, 1, (1, 4), json!({ "gen_ai.operation.name": "execute_tool" }));
    let turn = [
        agent(1),
        call(2, 1, (0, 1), "a", 200),
        tool,
        call(6, 5, (2, 3), "b", 200),
        call(3, 1, (4, 8), "a", 200),
    ];
    assert_eq!(events(&turn), ["step bot a", "answer bot a 9s", "answer b b 1s"]);
    let crashed = [failed(agent(1)), call(2, 1, (0, 1), "a", 200)];
    assert_eq!(events(&crashed), ["step bot a", "unanswered bot gateway 9s"]);
    assert_eq!(
        events(&[failed(agent(1)), call(2, 1, (0, 1), "a", 500)]),
        ["error bot a server", "unanswered bot server 9s"]
    );
    assert_eq!(events(&[agent(1)]), NONE);
}

#[test]
fn a_long_turns_steps_are_counted_before_it_ends() {
    let mut joined = Joined::new();
    let step = with(call(2, 1, (0, 1), "a", 200), "gen_ai.response.finish_reasons", "tool_calls");
    assert_eq!(joined.post(&[with(step, "gen_ai.agent.name", "bot")]).after(100), ["step bot a"]);
    assert_eq!(joined.post(&[call(3, 1, (4, 8), "a", 200), agent(1)]).after(10), ["answer bot a 9s"]);
}

#[test]
fn a_failure_is_counted_soon_but_waits_for_a_fallback_that_streams_for_minutes() {
    let mut joined = Joined::new();
    assert_eq!(joined.post(&[call(2, 1, (0, 1), "a", 500)]).after(30), ["error a a server"]);
    assert_eq!(joined.after(270), NONE);
    assert_eq!(
        joined.post(&[call(3, 1, (1, 300), "b", 200), entry(1)]).after(10),
        ["answer a b server 300s"]
    );
    assert_eq!(joined.stop(), NONE);
}

#[test]
fn a_failure_whose_owner_never_comes_is_lost_in_the_end_but_not_at_a_stop() {
    let failure = [call(2, 1, (0, 1), "a", 500)];
    assert_eq!(Joined::new().post(&failure).after(610), ["error a a server", "unanswered a server 1s"]);
    assert_eq!(Joined::new().post(&failure).stop(), ["error a a server"]);
}

#[test]
fn a_name_is_kept_only_once_it_has_been_answered_under() {
    let mut joined = Joined::new();
    let typo = joined.post(&[call(1, 0, (0, 1), "new", 404)]).after(10);
    assert_eq!(typo, ["error other other invalid_request", "unanswered other invalid_request 1s"]);
    assert_eq!(joined.post(&[call(2, 0, (0, 1), "new", 200)]).after(10), ["answer new new 1s"]);
    assert_eq!(joined.post(&[call(3, 0, (0, 1), "new", 404)]).after(10)[0], "error new new model_access");
}

#[test]
fn a_caller_that_gives_up_blames_no_model() {
    let cancelled =
        with(failed(call(1, 0, (0, 1), "a", 0)), "error.type", "asyncio.exceptions.CancelledError");
    assert_eq!(events(&[cancelled]), ["unanswered a abandoned 1s"]);
}

#[test]
fn a_gateways_own_refusal_is_no_call_and_a_strangers_wrong_key_is_nothing() {
    let refusal = |status| with(call(1, 0, (0, 1), "a", status), "litellm.call_id", "1");
    assert_eq!(events(&[refusal(401)]), NONE);
    assert_eq!(events(&[refusal(403)]), ["unanswered a refused 1s"]);
    assert_eq!(events(&[refusal(429)]), ["unanswered a unavailable 1s"]);
    assert_eq!(events(&[refusal(500)]), ["unanswered a gateway 1s"]);
    assert_eq!(events(&[with(refusal(401), "server.address", "x")])[0], "error a a authentication");
}

#[test]
fn parents_in_a_circle_end() {
    let mut joined = Joined::new();
    joined.post(&[call(1, 2, (0, 1), "a", 200), call(2, 1, (0, 1), "a", 500), call(3, 3, (0, 1), "b", 200)]);
    assert!(joined.after(700).contains(&"answer b b 1s".into()));
    assert_eq!(joined.stop(), NONE);
}

#[test]
fn when_too_many_spans_wait_the_oldest_are_counted_and_none_is_lost() {
    let mut joined = Joined::new();
    let template =
        json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": [call(1, 0, (0, 1), "a", 200)] }] }] });
    let one = Encoding::Json.decode(template.to_string().as_bytes()).unwrap().spans.remove(0);
    for trace_id in 1..=101_000 {
        joined.joiner.add(super::span::Span { trace_id, call: one.call.clone(), ..one }, 0);
    }
    assert_eq!(joined.post(&[]).after(0).len(), 26_000);
    assert_eq!(joined.stop().len(), 75_000);
}

#[test]
fn text_that_is_cut_within_a_character_loses_no_span() {
    let attributes = json!({ "gen_ai.operation.name": "chat", "gen_ai.input.messages": "CUT", "gen_ai.request.model": "CUT" });
    let post =
        json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": [span(1, 0, (0, 1), attributes)] }] }] })
            .to_string();
    for (cut, model) in [(&b"caf\xc3"[..], Some("caf\u{fffd}")), (br"smile \ud83d", None)] {
        let body = post.split("CUT").map(str::as_bytes).collect::<Vec<_>>().join(cut);
        let spans = Encoding::Json.decode(&body).unwrap().spans;
        assert_eq!(spans[0].call.as_ref().unwrap().model.as_deref(), model);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Each span arrives once or twice, at any time within one exporter's interval.
    #[test]
    fn order_and_repeats_change_nothing(
        statuses in prop::collection::vec(prop::sample::select(&[200_u16, 429, 500][..]), 1..6),
        is_wrapped: bool,
        arrivals in prop::collection::vec((0..6, 0..40), 7),
    ) {
        let wrapper = call(2, 1, (0, 9), "b", statuses[statuses.len() - 1]);
        let mut spans = vec![agent(1), if is_wrapped { wrapper } else { span(2, 1, (0, 9), json!({ "db": "x" })) }];
        spans.extend((0..).zip(&statuses).map(|(at, &status)| call(3 + at, 2, (at, at + 1), ["a", "b"][at as usize % 2], status)));
        let (mut joined, mut found) = (Joined::new(), Vec::new());
        for second in 0..60 {
            let due = spans.iter().zip(&arrivals).filter(|(_, (first, again))| [*first, first + again].contains(&second));
            found.extend(joined.post(&due.map(|(span, _)| span.clone()).collect::<Vec<_>>()).after(1));
        }
        found.extend(joined.stop());
        prop_assert_eq!(&found, &events(&spans));
        prop_assert_eq!(found.iter().filter(|event| !event.starts_with("unanswered")).count(), statuses.len());
        prop_assert_eq!(found.iter().filter(|event| event.ends_with("9s")).count(), 1);
    }

    #[test]
    fn noise_gives_no_span_and_no_panic(bytes in prop::collection::vec(prop::sample::select(&b"\x00\x01\x02\x0a\x12\x4a\x0b\xff{}[]\":,"[..]), 0..40)) {
        for encoding in [Encoding::Protobuf, Encoding::Json] {
            prop_assert!(encoding.decode(&bytes).unwrap_or_default().spans.is_empty());
        }
    }
}
