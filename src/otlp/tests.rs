//! The rules for joining, at chosen times. `tests/system/otlp` has each gateway's spans, and the wire.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::joiner::Joiner;
use super::{Encoding, Receiver};
use crate::clock::{Clock, Micros, SECOND};
use crate::event::name::MAX_NAME_BYTES;
use crate::event::{Event, Field, Kind, What};
use crate::health::Health;
use crate::store::{Origin, Writer};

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

fn finished(span: Value) -> Value {
    with(span, "gen_ai.response.finish_reasons", "stop")
}

fn pydantic(span: Value) -> Value {
    with(with(span, "pydantic_ai.active_capabilities", "instrumentation"), "gen_ai.agent.name", "bot")
}

fn entry(id: u64) -> Value {
    span(id, 99, (0, 9), json!({}))
}

fn agent(id: u64) -> Value {
    span(id, 9999, (0, 9), json!({ "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "bot" }))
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
        Self::since(0)
    }

    fn since(began: Micros) -> Self {
        let mut joiner = Joiner::new(began);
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

    /// The events of one turn of the Vercel AI SDK, whose spans take the ids from `3 * number + 1`.
    fn vercel_turn(&mut self, number: u64, is_finished: bool) -> Vec<String> {
        let [turn, step, id] = [1, 2, 3].map(|id| 3 * number + id);
        let call = call(id, step, (0, 1), "a", 0);
        let step = span(step, turn, (0, 1), json!({ "gen_ai.operation.name": "agent_step" }));
        self.post(&[if is_finished { finished(call) } else { call }, step, agent(turn)]).after(10)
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
fn a_cancelled_call_with_no_error_is_no_answer_unless_content_came() {
    let hung = pydantic(call(2, 1, (0, 9), "a", 0));
    assert_eq!(events(&[agent(1), hung.clone()]), ["error bot a server", "unanswered bot server 9s"]);
    assert_eq!(events(&[agent(1), pydantic(call(2, 1, (0, 1), "a", 0))]), NONE);
    for end in [1, 9] {
        let hung_fallback = pydantic(call(2, 1, (0, end), "fallback:a,b", 0));
        assert_eq!(
            events(&[agent(1), hung_fallback, call(3, 2, (0, 1), "a", 429)]),
            ["error bot a rate_limit", "unanswered bot rate_limit 9s"]
        );
    }
    let flowing = with(hung, "gen_ai.response.time_to_first_chunk", "0.1");
    assert_eq!(events(&[agent(1), flowing.clone()]), ["answer bot a 9s"]);
    assert_eq!(
        events(&[agent(1), with(failed(flowing), "error.type", "CancelledError")]),
        ["answer bot a 9s"]
    );
}

#[test]
fn unfinished_calls_are_failures_only_when_many_come_in_a_row() {
    let mut joined = Joined::new();
    for outage in [0, 100] {
        (outage..outage + 40)
            .for_each(|turn| assert_eq!(joined.vercel_turn(turn, true), ["answer bot a 9s"]));
        (outage + 40..outage + 45).for_each(|turn| assert_eq!(joined.vercel_turn(turn, false), NONE));
        for turn in outage + 45..outage + 100 {
            assert_eq!(joined.vercel_turn(turn, false), ["error bot a server", "unanswered bot server 9s"]);
        }
    }
}

#[test]
fn where_clients_often_leave_a_longer_row_is_no_failure() {
    let mut joined = Joined::new();
    for turn in 0..60 {
        let is_finished = turn < 48 && turn % 4 == 3;
        assert_eq!(joined.vercel_turn(turn, is_finished).len(), usize::from(is_finished), "{turn}");
    }
}

#[test]
fn a_cut_stream_is_no_answer_where_answers_show_their_end() {
    let stream = |id| with(call(id, 0, (0, 1), "a", 0), "gen_ai.is_streaming", "true");
    let cut = |id| {
        let mut span = with(stream(id), "gen_ai.response.model", "a-1");
        span["status"] = json!({ "code": 1 });
        span
    };
    let mut joined = Joined::new();
    (1..10).for_each(|id| assert_eq!(joined.post(&[cut(id)]).after(10), ["answer a a 1s"]));
    assert_eq!(joined.post(&[finished(cut(10))]).after(10), ["answer a a 1s"]);
    (11..16).for_each(|id| assert_eq!(joined.post(&[cut(id)]).after(10), NONE));
    assert_eq!(joined.post(&[cut(16)]).after(10), ["error a a server", "unanswered a server 1s"]);
    // The sender did not follow this stream, and the other span is of a sender that reports its failures.
    for span in [stream(17), with(call(18, 0, (0, 1), "a", 0), "gen_ai.response.model", "a-1")] {
        assert_eq!(joined.post(&[span]).after(10), ["answer a a 1s"]);
    }
}

#[test]
fn a_turn_that_is_cancelled_in_a_tool_is_abandoned() {
    let step = with(pydantic(call(2, 1, (0, 1), "a", 0)), "gen_ai.response.finish_reasons", "tool_call");
    let attributes = json!({ "gen_ai.operation.name": "execute_tool", "error.type": "CancelledError" });
    let (tool, lost) = (failed(span(3, 1, (1, 4), attributes)), "unanswered bot abandoned 9s");
    assert_eq!(events(&[agent(1), step.clone(), tool.clone()]), ["step bot a", lost]);
    let mut joined = Joined::new();
    assert_eq!(joined.post(std::slice::from_ref(&step)).after(30), ["step bot a"]);
    assert_eq!(joined.post(&[agent(1), tool.clone()]).after(10), [lost]);
    let went_on = [agent(1), step.clone(), tool, call(4, 1, (4, 9), "a", 200)];
    assert_eq!(events(&went_on), ["step bot a", "answer bot a 9s"]);
    // A structured answer is a tool call too.
    assert_eq!(events(&[agent(1), step]), ["answer bot a 9s"]);
}

#[test]
fn a_name_is_not_learnt_from_a_call_that_may_have_had_no_reply() {
    let typed = call(2, 1, (0, 1), "typed", 0);
    assert_eq!(Joined::new().post(std::slice::from_ref(&typed)).stop(), ["answer other other 1s"]);
    assert_eq!(events(&[entry(1), typed.clone()]), ["answer typed typed 1s"]);
    for name in ["typed".into(), "x".repeat(MAX_NAME_BYTES)] {
        let copied = with(pydantic(call(2, 1, (0, 1), &name, 0)), "gen_ai.response.model", &name);
        let mut joined = Joined::new();
        let events = joined.post(&[agent(1), with(copied, "gen_ai.provider.name", "lab")]).after(10);
        assert_eq!(events, ["answer bot other 9s"]);
        assert!(!joined.joiner.names.knows(Some(&name)));
    }
}

#[test]
fn a_fallback_from_a_model_that_never_answered_is_not_the_clients_fault() {
    let turn = [agent(1), call(2, 1, (0, 1), "retired", 404), call(3, 1, (1, 2), "b", 200)];
    assert_eq!(events(&turn), ["error bot other invalid_request", "answer bot b model_access 9s"]);
}

#[test]
fn a_request_is_lost_although_its_span_ended_before_its_call() {
    for is_stopped in [false, true] {
        let mut joined = Joined::new();
        assert_eq!(joined.post(&[entry(1)]).after(300), NONE);
        joined.post(&[call(2, 1, (0, 300), "a", 500)]);
        let events = if is_stopped { joined.stop() } else { joined.after(25) };
        assert_eq!(events, ["error a a server", "unanswered a server 300s"]);
    }
}

#[test]
fn a_span_that_names_no_model_is_a_call_only_if_its_operation_is_one() {
    let before_answer = |key: &str, operation: &str| {
        events(&[
            entry(1),
            failed(span(2, 1, (0, 1), json!({ key: operation }))),
            call(3, 1, (1, 2), "a", 200),
        ])
    };
    assert_eq!(before_answer("openinference.span.kind", "RERANKER"), ["answer a a 1s"]);
    assert_eq!(before_answer("gen_ai.operation.name", "search_memory"), ["answer a a 1s"]);
    assert_eq!(before_answer("openinference.span.kind", "LLM")[0], "error unrecognized");
}

#[test]
fn a_late_wrapper_does_not_repeat_its_call() {
    let mut joined = Joined::new();
    assert_eq!(joined.post(&[call(3, 2, (0, 1), "a", 200)]).after(30), ["answer a a 1s"]);
    assert_eq!(joined.post(&[span(2, 1, (0, 30), json!({ "db": "x" }))]).after(30), NONE);
    assert_eq!(joined.post(&[call(1, 0, (0, 60), "a", 200)]).after(30), NONE);
}

#[test]
fn a_last_answer_waits_for_the_agent_that_it_names() {
    let answer = [finished(pydantic(call(2, 1, (0, 1), "a", 0)))];
    let mut joined = Joined::new();
    assert_eq!(joined.post(&answer).after(50), NONE);
    assert_eq!(joined.post(&[failed(agent(1))]).after(10), ["step bot a", "unanswered bot gateway 9s"]);
    assert_eq!(Joined::new().post(&answer).after(70), ["answer bot a 1s"]);
}

#[test]
fn a_turn_whose_call_was_counted_before_a_restart_does_not_blame_the_gateway() {
    let turn = with(failed(agent(1)), "exception.message", "status_code: 500");
    assert_eq!(events(std::slice::from_ref(&turn)), ["unanswered bot gateway 9s"]);
    let after_restart = |spans: &[Value]| Joined::since(1_700_000_005 * SECOND).post(spans).after(10);
    assert_eq!(after_restart(std::slice::from_ref(&turn)), ["unanswered bot server 9s"]);
    assert_eq!(after_restart(&[turn, call(2, 1, (5, 6), "a", 200)])[1], "unanswered bot gateway 9s");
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

#[tokio::test]
async fn a_stop_outlasts_a_lock_for_as_long_as_it_is_awaited() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("health.db");
    Writer::new(path.clone(), Clock::default(), Origin::Remote).read(|_| Ok(())).unwrap();
    let receiver = Receiver::start(&Health::builder().db(&path).build()).unwrap();
    let other = rusqlite::Connection::open(&path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let post = json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": [call(1, 0, (0, 1), "a", 200)] }] }] });
    receiver.receive(Encoding::Json.decode(post.to_string().as_bytes()).unwrap()).await.unwrap();
    let unlock = async {
        // This is longer than one commit keeps trying.
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        other.execute_batch("ROLLBACK").unwrap();
    };
    assert_eq!(tokio::join!(receiver.stop(), unlock).0, Ok(()));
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
