use gwhealth_diagnostic::*;
use serde_json::{Value, json};

fn shape(request: Value) -> Diagnostic {
    assert_eq!(RequestShape::from_bytes(request.to_string().as_bytes()), RequestShape::from_json(&request));
    Evidence::new().request_json(&request).diagnose()
}

#[test]
fn chat_completions() {
    let found = shape(json!({"stream": true, "tools": [{}, {}], "tool_choice": "required", "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": null, "tool_calls": [{}]},
        {"role": "tool", "content": "4"},
    ]}));
    assert_eq!((found.endpoint, found.stream), (Endpoint::ChatCompletions, true));
    assert_eq!((found.tool_count, found.item_count, found.tool_choice), (2, 3, ToolChoice::Required));
    assert_eq!(json!(found.item_types), json!(["message", "function_call", "function_call_output"]));
}

#[test]
fn responses() {
    let found = shape(json!({"input": [
        {"type": "reasoning", "encrypted_content": "abc"}, {"type": "web_search_call"}, {"type": "x_search_call"}, 7,
    ]}));
    assert_eq!((found.endpoint, found.item_count, found.opaque_state), (Endpoint::Responses, 4, true));
    assert_eq!(json!(found.item_types), json!(["unrecognized", "reasoning", "web_search", "x_search"]));

    let found = shape(json!({"input": "Hi"}));
    assert_eq!((found.item_count, json!(found.item_types)), (1, json!(["message"])));
}

#[test]
fn messages() {
    let found = shape(json!({"tool_choice": {"type": "any"}, "messages": [
        {"role": "assistant", "content": [{"type": "thinking"}, {"type": "tool_use", "input": {"type": "tool_result"}}]},
    ]}));
    assert_eq!((found.endpoint, found.tool_choice), (Endpoint::Messages, ToolChoice::Required));
    assert_eq!(json!(found.item_types), json!(["message", "reasoning", "function_call"]));
}

#[test]
fn only_a_nonempty_string_is_opaque_state() {
    for content in [json!(""), json!(null), json!(1), json!(["abc"])] {
        assert!(!shape(json!({"input": [{"encrypted_content": content}]})).opaque_state);
    }
}

#[test]
fn counts_saturate_and_later_items_are_not_looked_at() {
    let mut input = vec![json!({"role": "user"}); 256];
    input.push(json!({"type": "reasoning", "encrypted_content": "abc"}));
    let found = shape(json!({"input": input, "tools": vec![0; 300]}));
    assert_eq!((found.tool_count, found.item_count, found.opaque_state), (64, 256, false));
    assert_eq!(json!(found.item_types), json!(["message"]));
}

#[test]
fn odd_requests_are_unrecognized() {
    for choice in [json!("some"), json!(true), json!(1), json!([]), json!({"type": "function"})] {
        assert_eq!(shape(json!({"tool_choice": choice})).tool_choice, ToolChoice::Unrecognized);
    }
    assert_eq!(shape(json!({"tool_choice": null, "tools": 3, "messages": {}})), Diagnostic::default());
    assert_eq!(Evidence::new().request("{\"input\":").diagnose().tool_choice, ToolChoice::Unrecognized);
}

#[test]
fn what_the_host_says_beats_the_request() {
    let told = Evidence::new().endpoint(Endpoint::Messages).stream(false);
    let found = told.request(r#"{"stream":true,"messages":[]}"#).diagnose();
    assert_eq!((found.endpoint, found.stream), (Endpoint::Messages, false));
}
