"use strict";

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { readdirSync, readFileSync, writeFileSync } = require("node:fs");
const { dirname, join } = require("node:path");
const { test } = require("node:test");
const { Recorder, diagnose, setLogger } = require("gwhealth");
const { TIMEOUT_MS, eventually, logOf, node, run, store } = require("./support.js");

const BILLING = { error: { type: "insufficient_quota", message: "MARKER" } };
const thrower = () => {
  throw new Error("MARKER");
};

function assertNoMarker(db, log) {
  assert.doesNotMatch(JSON.stringify(log), /MARKER/);
  return run("grep", ["-r", "MARKER", dirname(db)]).then(({ code }) => assert.equal(code, 1));
}

test("events reach the report, the views and the log, and no provider text does", async (t) => {
  const [{ db, health, column }, log] = [store(), logOf(t)];
  const recorder = new Recorder({ db, worker: 7, modelId: "a/big", fallbacks: ["b/small"], authMode: "token" });
  const request = { messages: [{ role: "user", content: "MARKER" }], tools: [{}, {}] };
  recorder.recordGatewayError({ modelId: "a/big", status: 429, body: BILLING, request });
  recorder.recordRoutingDecision({ modelId: "b/small", requestedModelId: "a/big", fallbackReason: "billing" });
  await recorder.flush();

  const report = await health.deep();
  assert.deepEqual([report.status, report.modelId, report.fallbacks], ["ok", "a/big", ["b/small"]]);
  assert.deepEqual([report.recentErrorCount, report.recentFallbackCount], [1, 1]);
  assert.deepEqual(await health.query("SELECT worker, reason, tool_count FROM errors WHERE status = ?", [429]), [
    { worker: "7", reason: "billing", tool_count: 2 },
  ]);
  assert.deepEqual(log[0], {
    level: "info",
    message: "gateway.started",
    modelId: "a/big",
    provider: "a",
    authMode: "token",
  });
  assert.deepEqual([log.length, log[1].message, log[1].reason], [2, "ai-provider-diagnostic", "billing"]);

  recorder.announce({ modelId: "c/new" });
  await recorder.close();
  recorder.recordGatewayError();
  assert.deepEqual(await column("SELECT model_id FROM announcements ORDER BY at_us"), ["a/big", "c/new"]);
  assert.deepEqual(await column("SELECT state FROM workers"), ["stopped"]);
  assert.deepEqual(await column("SELECT count(*) FROM errors"), [1]);
  await assertNoMarker(db, log);
});

test("a body means the same in every form, whatever else it holds", () => {
  const text = JSON.stringify(BILLING);
  const circular = { ...BILLING };
  circular.self = [circular, circular];
  const bytes = new TextEncoder().encode(`xx${text}`);
  const bodies = [
    text,
    Buffer.from(text),
    bytes.subarray(2),
    bytes.buffer.slice(2),
    circular,
    { ...BILLING, id: 2n ** 70n, [Symbol()]: 1, toJSON: thrower },
    Object.defineProperty({ ...BILLING }, "bad", { get: thrower, enumerable: true }),
    { error: { ...BILLING.error, message: "\ud800" }, "\udc00": 1 },
    Object.assign(new Error("MARKER"), BILLING),
  ];
  for (const body of bodies) assert.equal(diagnose({ status: 429, body }).reason, "billing");
  assert.equal(diagnose({ status: 429, body: text.padEnd(1 << 20) }).reason, "rate_limit");
  for (const status of [503, "503", 503n]) assert.equal(diagnose({ status }).status, 503);

  const pairs = [["x-amzn-errortype", "ThrottlingException"]];
  for (const headers of [pairs, new Map(pairs), new Headers(pairs), Object.fromEntries(pairs)]) {
    assert.equal(diagnose({ headers }).reason, "rate_limit");
  }
  const request = { messages: Array(300).fill({ role: "user", content: "x".repeat(40_000) }), stream: true };
  assert.deepEqual(diagnose({ request }), diagnose({ request: Buffer.from(JSON.stringify(request)) }));
  assert.equal(diagnose({ request }).itemCount, 256);
});

test("any value in any field is counted once, and neither throws nor leaks", async (t) => {
  const [{ db, column }, log] = [store(), logOf(t)];
  const recorder = new Recorder({ db });
  const revoked = Proxy.revocable({}, {});
  revoked.revoke();
  let bomb = ["MARKER"];
  for (let depth = 0; depth < 40; depth++) bomb = Array(50).fill(bomb);
  const odd = [null, undefined, true, -1, Number.NaN, 1e300, 5n, Symbol("MARKER"), thrower, "", "\ud800\nMARKER"];
  odd.push(new Error("MARKER"), new Date(Number.NaN), Buffer.from("MARKER"), revoked.proxy, bomb, Array(2 ** 31));
  const fields = "provider failure status body message headers request stage endpoint stream reason timestamp";
  const newer = "route deployment errorCode durationMs firstTokenMs requestMs retryAfterMs";
  const answer = "final servedModelId client inputTokens cachedTokens outputTokens costUsd";

  let count = 0;
  for (const field of `${fields} ${newer} ${answer} requestedModelId fallbackReason`.split(" ")) {
    for (const property of [...odd.map((value) => ({ value })), { get: thrower }]) {
      const event = Object.defineProperty({ modelId: "a/big" }, field, property);
      recorder.recordGatewayError(event);
      recorder.recordRoutingDecision(event);
      recorder.recordUnanswered(event);
      recorder.call(event).failed(event);
      recorder.call(event).answered(event);
      count += 1;
    }
  }
  for (const value of odd) {
    recorder.recordGatewayError(value);
    recorder.recordGatewayError({ modelId: value });
    recorder.recordRoutingDecision(value);
    recorder.recordUnanswered(value);
    recorder.call(value).cancel();
  }
  await recorder.close(TIMEOUT_MS);
  assert.deepEqual(await column("SELECT count(*) FROM errors"), [2 * count + 2 * odd.length]);
  assert.deepEqual(await column("SELECT count(*) FROM unanswered"), [count + odd.length]);
  assert.deepEqual(await column("SELECT count(*) FROM decisions"), [2 * count]);
  assert.equal(log.filter(({ message }) => message.includes("a decision needs modelId")).length, 1);
  await assertNoMarker(db, log);
});

test("a timestamp is a Date, RFC 3339 or Unix seconds", async () => {
  const { db, column } = store();
  const recorder = new Recorder({ db });
  const at = new Date(Math.floor(Date.now() / 1000) * 1000 - 59_750);
  for (const timestamp of [at, at.toISOString(), at / 1000]) {
    recorder.recordRoutingDecision({ modelId: "a/big", timestamp });
  }
  await recorder.close();
  assert.deepEqual(await column("SELECT at_us FROM decisions"), Array(3).fill(at * 1000));
});

test("routes, deployments, times and unanswered requests are stored, as an event line's would be", async () => {
  const { db, health } = store();
  const recorder = new Recorder({ db, routes: { chat: { modelId: "a/big", fallbacks: ["b/small"] } } });
  recorder.recordGatewayError({
    modelId: "a/big",
    route: "chat",
    deployment: 7,
    errorCode: "truncated",
    durationMs: "85",
  });
  for (const fallbackReason of [false, 0, "", 429]) {
    recorder.recordRoutingDecision({
      modelId: "a/big",
      route: "chat",
      fallbackReason,
      durationMs: 900,
      firstTokenMs: -1,
    });
  }
  recorder.recordUnanswered({ route: "chat", requestedModelId: "a/big", reason: "rate-limit" });
  recorder.recordUnanswered({ route: "chat", reason: "unavailable" });
  await recorder.close();
  const rows = async (sql) => (await health.query(`${sql} ORDER BY at_us`)).map(Object.values);
  assert.deepEqual(await rows("SELECT route, deployment, error_code, reason, duration_ms FROM errors"), [
    ["chat", "7", "truncated", "server", 85],
  ]);
  assert.deepEqual(
    await rows("SELECT fallback_reason, duration_ms, first_token_ms FROM decisions"),
    [null, null, null, "429"].map((reason) => [reason, 900, null]),
  );
  assert.deepEqual((await rows("SELECT reason FROM unanswered")).flat().sort(), ["rate_limit", "unavailable"]);
});

test("requests, tokens, cost and clients are stored, from an event and from a call alike", async () => {
  const { db, health } = store();
  const recorder = new Recorder({ db });
  const names = { modelId: "a/big", route: "chat", fallbackReason: "billing", client: "search" };
  const usage = { inputTokens: 52_000, cachedTokens: 50_100n, outputTokens: "310", costUsd: 0.021 };
  for (const answer of [
    { ...usage, servedModelId: "big-2026-03-05", requestMs: 9400 },
    { final: false, costUsd: -1 },
  ]) {
    recorder.recordRoutingDecision({ ...names, ...answer });
    recorder.call(names).answered(answer);
  }
  recorder.recordGatewayError({ ...names, status: 429, retryAfterMs: 60_000 });
  recorder.call(names).failed({ status: 429, retryAfterMs: 60_000, client: "the SDK's own" });
  const reasons = ["abandoned", "budget", "gateway", "refused", "unknown_route"];
  for (const reason of reasons) recorder.recordUnanswered({ ...names, reason, requestMs: 35, retryAfterMs: 9 });
  await recorder.close();

  const rows = async (sql) => (await health.query(sql)).map(Object.values);
  const columns = "final, served_model_id, input_tokens, cached_tokens, output_tokens, cost_usd, request_ms, client";
  assert.deepEqual(await rows(`SELECT ${columns} FROM decisions ORDER BY final`), [
    ...Array(2).fill([0, null, null, null, null, null, null, "search"]),
    ...Array(2).fill([1, "big-2026-03-05", 52_000, 50_100, 310, 0.021, 9400, "search"]),
  ]);
  assert.deepEqual(await rows("SELECT retry_after_ms, client FROM errors"), Array(2).fill([60_000, "search"]));
  assert.deepEqual(
    await rows("SELECT reason, requested_model_id, request_ms, retry_after_ms, client FROM unanswered ORDER BY reason"),
    reasons.map((reason) => [reason, "a/big", 35, 9, "search"]),
  );
});

test("a mute needs known selectors and a length, since it would otherwise silence more than was meant", async () => {
  const { db, health } = store();
  await new Recorder({ db }).close();
  await assert.rejects(health.mute({ model: "a/big" }, "2h"), /unknown option model/);
  await assert.rejects(health.unmute({ route: undefined }), /must be a string/);
  await assert.rejects(health.mute({ route: "chat" }), /needs a length/);
  const mute = await health.mute({ modelId: "a/big" }, "2h", "why");
  assert.deepEqual([mute.modelId, mute.note], ["a/big", "why"]);
  assert.deepEqual([await health.mutes(), await health.unmute({}), await health.mutes()], [[mute], [mute], []]);
});

test("a call is timed, waits while it is silent, and ends once", async () => {
  const { db, health, column } = store();
  const recorder = new Recorder({ db });
  const start = (deployment) => recorder.call({ modelId: "a/big", route: "chat", deployment });
  const [answered, failed, cancelled, flowing, silent] = ["a", "f", "c", "w", "s"].map(start);
  answered.token();
  failed.failed({ status: 429 });
  await eventually(async () => assert.deepEqual(await column("SELECT sum(calls) FROM waiting"), [4]));
  answered.answered();
  cancelled.cancel();
  flowing.token();
  for (const call of [answered, failed, cancelled, flowing, silent]) {
    call[Symbol.dispose]();
    call.answered();
  }
  await recorder.close();
  const times = "deployment, duration_ms >= 10000 AND first_token_ms < 10000 AS timed";
  assert.deepEqual(await health.query(`SELECT ${times} FROM decisions`), [{ deployment: "a", timed: 1 }]);
  assert.deepEqual(await column("SELECT deployment || reason FROM errors ORDER BY at_us"), [
    "frate_limit",
    "stransport",
  ]);
});

test("names stay right when there are more than are remembered", async () => {
  const { db, column } = store();
  const recorder = new Recorder({ db });
  const names = { modelId: "a/big", route: "chat" };
  for (let index = 0; index < 25_000; index++) recorder.call({ ...names, deployment: `d${index}` }).cancel();
  recorder.recordRoutingDecision(names);
  await recorder.close();
  assert.deepEqual(await column("SELECT model_id || route FROM decisions"), ["a/bigchat"]);
});

test("a notification that fails is sent again under its id", async () => {
  const sent = [];
  const send = async (notification) => {
    if (sent.push(notification) === 1) throw new Error("MARKER");
  };
  const recorder = new Recorder({ db: store().db, modelId: "a/big", tracks: ["routing"], notify: { name: "a", send } });
  for (let index = 0; index < 20; index++) recorder.recordGatewayError({ modelId: "a/big", status: 401 });
  await eventually(() => assert.ok(sent.length >= 2));
  await recorder.close();
  assert.equal(sent[0].id, sent[1].id);
  assert.match(sent[1].text, /a\/big/);
});

test("a bad option is refused by name", () => {
  assert.throws(() => new Recorder({ model: "a/big" }), /unknown option model/);
  assert.throws(() => new Recorder({ tracks: ["error"] }), /tracks may list only/);
  assert.throws(() => new Recorder({ fallbacks: ["a/big"] }), /need a modelId/);
  assert.throws(() => new Recorder({ routes: { chat: {} } }), /needs a modelId/);
  assert.throws(() => new Recorder({ notify: () => {} }), /notify needs a name and a send/);
  assert.throws(() => new Recorder("health.db"), /must be an object/);
});

test("a store that cannot open is logged unasked, and left as it is", async (t) => {
  const [{ db }, log] = [store(), logOf(t)];
  const content = "not a database".repeat(100);
  writeFileSync(db, content);
  const recorder = new Recorder({ db });
  recorder.recordRoutingDecision({ modelId: "a/big" });
  await eventually(() => assert.match(log.at(-1).error, /not a gwhealth store/));
  assert.match(recorder.fault, /not a gwhealth store/);
  await assert.rejects(recorder.flush(10), /not a gwhealth store/);
  await assert.rejects(recorder.close(10), /not a gwhealth store/);
  assert.equal(readFileSync(db, "utf8"), content);
});

test("a locked store holds up neither the loop nor libuv's pool, and loses nothing", async (t) => {
  const { db, column } = store();
  await new Recorder({ db }).close();
  const shell = spawn("sqlite3", [db]);
  t.after(() => shell.kill());
  shell.stdin.write(".timeout 60000\nBEGIN IMMEDIATE; SELECT 1;\n");
  await once(shell.stdout, "data");

  const recorder = new Recorder({ db });
  recorder.recordGatewayError({ status: 500 });
  const flushes = Promise.all(Array.from({ length: 200 }, () => recorder.flush(TIMEOUT_MS)));
  await require("node:fs/promises").stat(join(db, ".."));
  assert.ok(readdirSync("/proc/self/task").length < 100);
  assert.deepEqual(await column("SELECT count(*) FROM errors"), [0]);
  shell.stdin.end("COMMIT;\n");
  await flushes;
  assert.deepEqual(await column("SELECT count(*) FROM errors"), [1]);
  await recorder.close();
});

test("a logger that throws fails no call", async (t) => {
  const { db, column } = store();
  setLogger(thrower);
  t.after(() => setLogger(null));
  const recorder = new Recorder({ db });
  recorder.recordGatewayError({ status: 500 });
  await recorder.close();
  assert.deepEqual(await column("SELECT status FROM errors"), [500]);
});

test("the module's functions share a default recorder, which logs its start to standard error", async () => {
  const { db, column } = store();
  const { code, stdout, stderr } = await node(
    db,
    `gwhealth.recordGatewayError({ status: 500 });
     gwhealth.recordRoutingDecision({ modelId: "a/big" });
     assert.throws(() => gwhealth.start(), /started already/);`,
  );
  assert.deepEqual([code, stdout, JSON.parse(stderr).message], [0, "", "gateway.started"]);
  assert.deepEqual(await column("SELECT count(*) FROM workers JOIN errors JOIN decisions"), [1]);
});
