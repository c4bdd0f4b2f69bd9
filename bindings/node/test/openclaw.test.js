"use strict";

// Orders of events that the test against a real gateway does not bring about.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const CONFIG = {
  agents: {
    defaults: {
      model: { primary: "v/short", fallbacks: ["a/two", "a/three"] },
      heartbeat: { model: "a/cheap" },
      subagents: { model: "a/two" },
    },
    list: [
      { id: "main", default: true },
      { id: "Router", model: "openrouter/auto" },
    ],
  },
};
const REWRITES = { "v/short": "v/long-1", "openrouter/auto": "openrouter/openrouter/auto" };

function model(id) {
  const [provider, ...rest] = id.split("/");
  return { provider, model: rest.join("/") };
}

const life = (data, more) => (turns) =>
  turns.onAgentEvent({ stream: "lifecycle", runId: "r", sessionId: "s", agentId: "main", data, ...more });
const observed = (id, failoverReason) => id && { ...model(id), failoverReason };
const start = (more) => life({ phase: "start" }, more);
const attempt = (id, reason, more) => life({ phase: "finishing", errorObservation: observed(id, reason) }, more);
const failure = (id, reason, data) =>
  life({ phase: "error", executionSettled: true, errorObservation: observed(id, reason), ...data });
const answer = (requested, effective, more) =>
  life({ phase: "end", terminalReceipt: { requested: model(requested), effective: model(effective) } }, more);
const failover = (from, to, reason) => (turns) => {
  const [source, target] = [model(from), to && model(to)];
  turns.onFailover({
    sessionId: "s",
    fromProvider: source.provider,
    fromModel: source.model,
    toProvider: target?.provider,
    toModel: target?.model,
    reason,
  });
};

async function recorded(events, written = CONFIG, live = written) {
  const [{ Models }, { Turns }] = [await import("../openclaw/models.js"), await import("../openclaw/turns.js")];
  const models = new Models(written, live, (id) => model(REWRITES[id] ?? id));
  const lines = [];
  const recorder = {
    recordGatewayError: ({ modelId, reason }) => lines.push(`error ${modelId} ${reason}`),
    recordRoutingDecision: ({ modelId, requestedModelId, fallbackReason = "-" }) =>
      lines.push(`${modelId} for ${requestedModelId} ${fallbackReason}`),
  };
  const turns = new Turns(recorder, () => models);
  for (const event of events) event(turns);
  return lines;
}

const other = { runId: "r2", sessionId: "s2" };
for (const [name, events, expected] of [
  ["a vendor's rewrite is no drift", [answer("v/long-1", "v/long-1")], ["v/short for v/short -"]],
  [
    "a doubled provider is no drift",
    [answer("openrouter/openrouter/auto", "openrouter/openrouter/auto", { agentId: "router" })],
    ["openrouter/auto for openrouter/auto -"],
  ],
  ["a session stuck on a fallback is drift", [answer("a/two", "a/two")], ["a/two for v/short -"]],
  ["the heartbeat's model is no drift", [answer("a/cheap", "a/cheap")], ["a/cheap for a/cheap -"]],
  [
    "a subagent's model is no drift",
    [answer("a/two", "a/two", { sessionKey: "agent:main:subagent:1" })],
    ["a/two for a/two -"],
  ],
  [
    "a retry that succeeds is no error",
    [attempt("v/long-1", "rate_limit"), start(), answer("v/long-1", "v/long-1")],
    ["v/short for v/short -"],
  ],
  [
    "retries and repeated ends count once",
    [attempt("a/two", "auth"), attempt("a/two", "auth"), failure("a/two", "auth"), failure()],
    ["error a/two authentication"],
  ],
  ["an abort is no error", [start(), failure("a/two", "timeout", { aborted: true })], []],
  ["a turn that fails on no model is an error", [failure()], ["error undefined undefined"]],
  [
    "a last candidate that fails before its request is counted, and not the one before it again",
    [attempt("v/long-1", "overloaded"), failover("v/long-1", "a/two", "overloaded"), failure("v/long-1", "overloaded")],
    ["error v/short server", "error a/two undefined"],
  ],
  [
    "a candidate that is passed over is no error",
    [failover("v/long-1", "a/two", "billing"), attempt("a/three", "format"), failure("a/three", "format")],
    ["error v/short billing", "error a/three invalid_request"],
  ],
  [
    "a cooldown gives the reason, but no error",
    [failover("v/long-1", undefined, "billing"), answer("v/long-1", "a/two")],
    ["a/two for v/short billing"],
  ],
  ["a fallback that nothing explains still counts", [answer("v/long-1", "a/two")], ["a/two for v/short unknown"]],
  [
    "a client's model is never named",
    [attempt("x/typed", "model_not_found"), answer("x/typed", "a/two")],
    ["error other model_access", "a/two for v/short model_access"],
  ],
  [
    "sessions that overlap keep their own reasons",
    [
      attempt("v/long-1", "billing"),
      attempt("v/long-1", "timeout", other),
      answer("v/long-1", "a/two", other),
      answer("v/long-1", "a/three"),
    ],
    ["error v/short transport", "a/two for v/short transport", "error v/short billing", "a/three for v/short billing"],
  ],
  [
    "a session's next turn starts afresh",
    [attempt("a/two", "auth"), start({ runId: "r2" }), answer("v/long-1", "v/long-1", { runId: "r2" })],
    ["v/short for v/short -"],
  ],
]) {
  test(name, async () => assert.deepEqual(await recorded(events), expected));
}

test("a stock alias is no drift", async () => {
  const written = { agents: { defaults: { model: "v/best", models: { "v/big-5": {} } } } };
  const live = { agents: { defaults: { model: "v/best", models: { "v/big-5": { alias: "best" } } } } };
  assert.deepEqual(await recorded([answer("v/big-5", "v/big-5")], written, live), ["v/best for v/best -"]);
});

test("with no default model, a turn is held against what it asked for", async () => {
  const config = { models: { providers: { a: { models: [{ id: "one" }] } } } };
  assert.deepEqual(await recorded([answer("a/one", "a/one")], config), ["a/one for a/one -"]);
});
