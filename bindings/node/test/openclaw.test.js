"use strict";

// Orders of events that the test against a real gateway does not bring about.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Recorder } = require("gwhealth");
const { store } = require("./support.js");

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
const FIRST = "v/long-1";

function model(id) {
  const [provider, ...rest] = id.split("/");
  return { provider, model: rest.join("/") };
}

// Each step is a function of the turns, and of a host whose clock and current run it may change.
const set = (values) => (_, host) => Object.assign(host, values);
const wait = (ms) => (turns, host) => {
  host.time += ms;
  turns.flush();
};
const agent = (stream, data) => (turns, host) => turns.onAgentEvent({ stream, data, ...host.run });
const life = (phase, data) => agent("lifecycle", { phase, ...data });
const log = (attributes) => (turns, host) =>
  turns.onDiagnostic({ type: "log.record", ts: host.time, attributes: { runId: host.run.runId, ...attributes } });
const run = (runId, sessionKey = `agent:main:${runId}`) => set({ run: { runId, sessionKey } });

const called = (id) => (turns, host) => turns.onCallStarted({ runId: host.run.runId, ...model(id) });
const begin = (id) => [life("start"), called(id)];
const opened = life("model", { provider: "v" });
const text = agent("assistant", { delta: "pong" });
const ended = (outcome, more) => (turns, host) => turns.onCallEnded({ runId: host.run.runId, outcome, ...more });
const answers = (id) => [begin(id), opened, text, ended("completed"), life("finishing")];
const isEmpty = (id) => [begin(id), opened, ended("completed"), life("finishing")];
const fails = (id, failoverReason) => [
  begin(id),
  ended("error"),
  life("finishing", { errorObservation: { failoverReason } }),
];
const end = life("end", { executionSettled: true });
const error = (data) => life("error", { executionSettled: true, ...data });
const abort = (stopReason = "aborted") => error({ aborted: true, stopReason });
const failover = (from, to, reason) => (turns, host) => {
  const [{ provider: fromProvider, model: fromModel }, { provider: toProvider, model: toModel }] = [from, to].map(
    model,
  );
  const { sessionKey } = host.run;
  turns.onDiagnostic({ type: "model.failover", sessionKey, fromProvider, fromModel, toProvider, toModel, reason });
};
const left = (id, decision, reason) =>
  log({
    event: "model_fallback_decision",
    decision,
    reason,
    candidateProvider: model(id).provider,
    candidateModel: model(id).model,
  });
const profiles = (...all) =>
  set({
    list: all.map((profile, index) => {
      const name = `p${index}`;
      return { id: name, hash: name, name, rank: 0, succeededAt: 0, ...profile };
    }),
  });
const ANSWERED = { succeededAt: 2_000_000 };
const tool = [ended("completed"), agent("tool", { phase: "start" })];
const askedAgain = (...content) => [life("start"), opened, content, life("finishing")];
const usage = (usage) => (turns, host) =>
  turns.onDiagnostic({ type: "model.call.completed", runId: host.run.runId, durationMs: 0, usage });
const job = (action, given, more) => (turns) =>
  turns.onJobChanged({ action, jobId: "0123456789", agentId: "main", job: given, ...more });
const NIGHTLY = { name: "nightly", payload: { kind: "agentTurn", message: "Write the nightly news" } };
const jobRun = (given) => [job("started", given), run("r", "agent:main:cron:0123456789:run:1")];

/** Plays the steps, and gives a line for each event, unless a step sets another recorder. */
async function recorded(steps, written = CONFIG, live = written) {
  const [{ Models }, { Turns }] = [await import("../openclaw/models.js"), await import("../openclaw/turns.js")];
  const models = new Models(written, live, (id) => model(REWRITES[id] ?? id));
  const lines = [];
  const add = (...words) => lines.push(words.filter(Boolean).join(" "));
  const on = (route) => (route === "main" ? undefined : `on ${route}`);
  let open = 0;
  const host = {
    time: 1_000_000,
    run: { runId: "r", sessionKey: "agent:main:main" },
    list: [],
    now: () => host.time,
    models: () => models,
    profiles: { list: () => host.list, inlineCooldown: () => undefined },
    sessions: { pinnedBy: () => host.pinnedBy, profilePin: () => host.profilePin, model: () => host.session },
    recorder: {
      call() {
        open += 1;
        return { token() {}, cancel: () => open-- };
      },
      recordGatewayError: ({ modelId, deployment, reason, errorCode }) =>
        add("error", modelId, deployment, reason, errorCode),
      recordRoutingDecision: ({ final, route, modelId, deployment, requestedModelId, fallbackReason, inputTokens }) =>
        add(
          final === false && "step",
          modelId,
          deployment,
          "for",
          requestedModelId,
          fallbackReason,
          on(route),
          inputTokens,
        ),
      recordUnanswered: ({ route, requestedModelId, reason }) => add("unanswered", requestedModelId, reason, on(route)),
    },
  };
  const turns = new Turns(host);
  for (const step of [steps, wait(60_000)].flat(Number.POSITIVE_INFINITY)) step(turns, host);
  assert.equal(open, 0, "a call is left waiting");
  return lines;
}

const OWN = "v/short for v/short";
const STEP = `step ${OWN}`;
const EMPTY = "error v/short server empty_response";
for (const [name, steps, expected] of [
  ["a vendor's rewrite is no drift", [answers(FIRST), end], [OWN]],
  [
    "a doubled provider is no drift",
    [run("r", "agent:router:main"), answers("openrouter/openrouter/auto"), end],
    ["openrouter/auto for openrouter/auto on router"],
  ],
  ["a model that nobody chose is drift", [answers("a/two"), end], ["a/two for v/short"]],
  ["the heartbeat's model is no drift", [answers("a/cheap"), end], ["a/cheap for a/cheap"]],
  ["a subagent's model is no drift", [run("r", "agent:main:subagent:1"), answers("a/two"), end], ["a/two for a/two"]],
  [
    "a job on a CLI backend keeps its model when its session is deleted",
    [run("r", "agent:main:cron:1"), set({ session: model("a/two") }), life("model"), end, set({ session: undefined })],
    ["a/two for a/two on main/job"],
  ],
  [
    "a fallback's pin is drift in an API request too",
    [run("chatcmpl_1"), set({ pinnedBy: "fallback" }), answers("a/two"), end],
    ["a/two for v/short pinned"],
  ],
  [
    "a retry that succeeds is no fallback",
    [fails(FIRST, "rate_limit"), answers(FIRST), end],
    ["error v/short rate_limit", OWN],
  ],
  [
    "repeated ends count once",
    [fails(FIRST, "auth"), error(), left(FIRST, "candidate_failed", "auth"), wait(2000), error()],
    ["error v/short authentication", "unanswered v/short authentication"],
  ],
  [
    "an end that is not final may be followed by a retry",
    [begin(FIRST), ended("error"), life("error", { errorObservation: {} }), wait(5000), answers(FIRST), life("end")],
    ["error v/short", OWN],
  ],
  ["a silent reply that OpenClaw accepts is an answer", [isEmpty(FIRST), end], [OWN]],
  [
    "a fallback after empty responses is not the request's fault",
    [isEmpty(FIRST), failover(FIRST, "a/two", "format"), answers("a/two"), end],
    ["error v/short server empty_response", "a/two for v/short server"],
  ],
  [
    "a stream that is cut is truncated",
    [
      begin(FIRST),
      opened,
      text,
      ended("error", { failureKind: "terminated" }),
      error({ errorObservation: { failoverReason: "timeout" } }),
    ],
    ["error v/short transport truncated", "unanswered v/short transport"],
  ],
  [
    "a client that leaves while tokens flow is no error",
    [begin(FIRST), wait(9000), opened, text, ended("error"), abort()],
    [],
  ],
  [
    "a client that leaves while tool arguments flow is no error",
    [begin(FIRST), opened, wait(9000), ended("error", { responseStreamBytes: 5000 }), abort()],
    [],
  ],
  [
    "a client that leaves a frozen stream is one",
    [begin(FIRST), opened, text, wait(9000), ended("error", { responseStreamBytes: 60 }), abort()],
    ["error v/short transport timeout", "unanswered v/short transport"],
  ],
  [
    "a client that leaves between retries went unanswered",
    [fails(FIRST, "overloaded"), wait(9000), abort()],
    ["error v/short server", "unanswered v/short server"],
  ],
  [
    "a deadline that passes in a tool is not the model's fault",
    [begin(FIRST), text, tool, wait(9000), abort("timeout")],
    [STEP, "unanswered v/short abandoned"],
  ],
  ["a user who stops a tool has lost nothing", [begin(FIRST), tool, wait(9000), abort()], [STEP]],
  ["a turn can end with a tool", [begin(FIRST), tool, wait(9000), called(FIRST), tool, wait(9000), end], [STEP, OWN]],
  [
    "a failure after a tool is the gateway's",
    [begin(FIRST), text, tool, error()],
    [STEP, "unanswered v/short gateway"],
  ],
  [
    "a turn whose models are all cooling down is unavailable",
    [left(FIRST, "skip_candidate", "billing"), error()],
    ["unanswered v/short unavailable"],
  ],
  [
    "also when OpenClaw does not say so",
    [profiles({ cooldown: { cause: "auth", until: 2_000_000 } }), error()],
    ["unanswered v/short unavailable"],
  ],
  [
    "a client that leaves before its turn starts has abandoned it",
    [
      (turns, { run, time }) => turns.onDiagnostic({ type: "message.received", sessionKey: run.sessionKey, ts: time }),
      [wait(9000), abort(), run("changed its mind"), abort()],
    ],
    ["unanswered v/short abandoned"],
  ],
  [
    "an empty reply that is answered when asked again is a step",
    [isEmpty(FIRST), usage({ input: 1, cacheRead: 20, cacheWrite: 300, output: 9 }), wait(9000), askedAgain(text), end],
    [`${STEP} 321`, OWN],
  ],
  [
    "but not one with no output at all",
    [isEmpty(FIRST), usage({ input: 5, output: 0 }), answers(FIRST), end],
    [EMPTY, OWN],
  ],
  ["tokens that are all 0 were not reported", [answers(FIRST), usage({ input: 0, output: 0 }), end], [OWN]],
  [
    "OpenClaw's own words after empty replies are no answer",
    [isEmpty(FIRST), askedAgain(), askedAgain(), text, end],
    [EMPTY, EMPTY, EMPTY, "unanswered v/short server"],
  ],
  ["a model may choose silence when it is asked again", [isEmpty(FIRST), askedAgain(), end], [STEP, OWN]],
  [
    "a failure when it is asked again leaves the turn unanswered",
    [
      isEmpty(FIRST),
      life("start"),
      opened,
      life("finishing", { errorObservation: { failoverReason: "billing" } }),
      end,
    ],
    [EMPTY, "error v/short billing", "unanswered v/short billing"],
  ],
  ["a failure after the answer leaves it answered", [answers(FIRST), error()], [OWN]],
  [
    "a conversation that is too long is the request's fault",
    [error({ error: "Context overflow: prompt is too long for the model" })],
    ["unanswered v/short invalid_request"],
  ],
  [
    "an outside agent's turns are not counted",
    [life("start"), life("error"), run("r2"), life("start"), life("end")],
    [],
  ],
  ["a call outside any turn is not counted", [called(FIRST), ended("completed")], []],
  [
    "a last candidate that fails before its request is an error",
    [
      fails(FIRST, "overloaded"),
      failover(FIRST, "a/two", "overloaded"),
      error(),
      left("a/two", "candidate_failed", "model_not_found"),
    ],
    ["error v/short server", "error a/two model_access", "unanswered v/short model_access"],
  ],
  [
    "a cooldown gives the reason, but no error",
    [left(FIRST, "skip_candidate", "billing"), answers("a/two"), end],
    ["a/two for v/short billing"],
  ],
  [
    "a fallback that nothing explains still counts",
    [answers("a/two"), life("end", { terminalReceipt: { requested: model(FIRST), effective: model("a/two") } })],
    ["a/two for v/short unknown"],
  ],
  [
    "a client's model is never named",
    [run("chatcmpl_1"), fails("x/typed", "model_not_found"), error()],
    ["error other model_access", "unanswered other model_access"],
  ],
  [
    "sessions that overlap keep their own reasons",
    [
      run("1"),
      fails(FIRST, "billing"),
      run("2"),
      fails(FIRST, "timeout"),
      answers("a/two"),
      end,
      run("1"),
      answers("a/three"),
      end,
    ],
    ["error v/short billing", "a/three for v/short billing", "error v/short transport", "a/two for v/short transport"],
  ],
  [
    "retries belong to the profile that is given up after them",
    [
      [profiles({}, {}), fails(FIRST, "rate_limit"), wait(9000), fails(FIRST, "rate_limit")],
      [log({ event: "embedded_run_failover_decision", provider: "v", profileId: "p0" }), wait(100)],
      [answers(FIRST), end, profiles({}, ANSWERED)],
    ],
    ["error v/short p0 rate_limit", "error v/short p0 rate_limit", "v/short p1 for v/short"],
  ],
  [
    "of two profiles that both just answered, neither is named",
    [profiles(ANSWERED, ANSWERED), answers(FIRST), end],
    [OWN],
  ],
  [
    "a job that is skipped for its provider went unanswered",
    [job("started", NIGHTLY), job("finished", NIGHTLY, { status: "skipped", ...model(FIRST) })],
    ["unanswered v/short unavailable on main/job/nightly"],
  ],
  [
    "a job that fails counts once, before its turn or in it",
    [
      jobRun(NIGHTLY),
      job("finished", NIGHTLY, { status: "error" }),
      jobRun(NIGHTLY),
      error(),
      job("finished", NIGHTLY, { status: "error" }),
    ],
    Array(2).fill("unanswered v/short gateway on main/job/nightly"),
  ],
  [
    "or when its turn ends after it",
    [jobRun(NIGHTLY), job("finished", NIGHTLY, { status: "error" }), abort("timeout")],
    ["unanswered v/short gateway on main/job/nightly"],
  ],
  [
    "a job that starts on a fallback did not choose it",
    [jobRun(NIGHTLY), answers("a/three"), end],
    ["a/three for v/short on main/job/nightly"],
  ],
  [
    "a job in a named session is told from a chat",
    [job("started", { ...NIGHTLY, sessionTarget: "session:news" }), run("news"), answers(FIRST), end],
    [`${OWN} on main/job/nightly`],
  ],
  ...["Write the nightly news", "Write the…", "for me@example.com"].map((name) => [
    `a job named "${name}" goes by its id`,
    [jobRun({ ...NIGHTLY, name }), answers(FIRST), end],
    [`${OWN} on main/job/01234567`],
  ]),
  [
    "jobs that run once share a route",
    [jobRun({ ...NIGHTLY, schedule: { kind: "at" } }), answers(FIRST), end],
    [`${OWN} on main/job`],
  ],
  [
    "a profile that is passed over in its cooldown makes a fallback",
    [profiles({ cooldown: { cause: "rate_limit" } }, { rank: 1, ...ANSWERED }), answers(FIRST), end],
    ["v/short p1 for v/short rate_limit"],
  ],
  ...[
    [false, "v/short p1 for v/short pinned"],
    [true, "v/short p1 for v/short"],
  ].map(([isByUser, line]) => [
    `a conversation that ${isByUser ? "its user" : "OpenClaw"} keeps on the paid key`,
    [
      profiles({ hasBeenUsed: true }, { rank: 1, ...ANSWERED }),
      set({ profilePin: { id: "p1", isByUser } }),
      answers(FIRST),
      end,
    ],
    [line],
  ]),
  [
    "a harness with no hooks shows its change of profile",
    [
      [profiles({}, { rank: 1, ...ANSWERED }), life("start"), life("model")],
      log({
        event: "embedded_run_failover_decision",
        decision: "rotate_profile",
        ...model(FIRST),
        profileId: "p0",
        failoverReason: "rate_limit",
      }),
      life("end", { terminalReceipt: { requested: model(FIRST), effective: model(FIRST) } }),
    ],
    ["error v/short p0 rate_limit", "v/short p1 for v/short rate_limit"],
  ],
]) {
  test(name, async () => assert.deepEqual(await recorded(steps), expected));
}

for (const [code, night] of [
  ["outage", [fails(FIRST, "overloaded"), error()]],
  ["routing_drift", [fails(FIRST, "overloaded"), answers("a/two"), end]],
]) {
  test(`a job's third bad night raises ${code} by name, whatever the days' chats do`, async () => {
    const HOUR = 3_600_000;
    const { db, health } = store();
    const chain = { modelId: "v/short", fallbacks: ["a/two"] };
    const recorder = new Recorder({ db, ...chain, routes: { main: chain } });
    const days = [0, 1, 2].map((day) => [
      [job("started", NIGHTLY), run(`night-${day}`, "agent:main:cron:0123456789"), night, wait(8 * HOUR)],
      Array.from({ length: 15 }, (_, chat) => [run(`chat-${day}-${chat}`), answers(FIRST), end, wait(HOUR)]),
      wait(HOUR),
    ]);
    await recorded([set({ recorder, time: Date.now() - 72 * HOUR - 60_000 }), days]);
    await recorder.flush();
    const { warnings } = await health.deep();
    await recorder.close();
    assert.deepEqual(
      warnings.filter(({ route }) => route).map(({ code, route }) => [code, route]),
      [[code, "main/job/nightly"]],
    );
    assert.match(warnings[0].message, /main\/job\/nightly/);
  });
}

test("a stock alias is no drift", async () => {
  const written = { agents: { defaults: { model: "v/best", models: { "v/big-5": {} } } } };
  const live = { agents: { defaults: { model: "v/best", models: { "v/big-5": { alias: "best" } } } } };
  assert.deepEqual(await recorded([answers("v/big-5"), end], written, live), ["v/best for v/best"]);
});

test("with no default model, a turn is held against what it asked for", async () => {
  const config = { models: { providers: { a: { models: [{ id: "one" }] } } } };
  assert.deepEqual(await recorded([answers("a/one"), end], config), ["a/one for a/one"]);
});

test("agents are announced though none is the default", async () => {
  const { Models } = await import("../openclaw/models.js");
  const config = { agents: { entries: { idle: {}, One: { model: "a/one" } } } };
  assert.deepEqual(new Models(config, config, () => null).routing, {
    routes: { one: { modelId: "a/one", provider: "a", fallbacks: [] } },
  });
});
