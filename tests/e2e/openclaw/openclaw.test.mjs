// The packed plugin in a real OpenClaw gateway. The tests share that gateway, and run in order.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, test } from "node:test";
import { eventually, Gateway, TOKEN } from "./gateway.mjs";

const page = readFileSync(join(import.meta.dirname, "../../../docs/openclaw.md"), "utf8");
const tarball = process.env.PLUGIN_TARBALL;
const gateway = new Gateway();
const db = join(gateway.state, "gwhealth/health.db");

const rows = (sql) => execFileSync("sqlite3", ["-readonly", db, sql], { encoding: "utf8" }).split("\n").slice(0, -1);
const codes = (report) => report.warnings.map(({ code }) => code);
const stored = () => ({
  errors: rows("SELECT model_id, reason FROM errors ORDER BY at_us"),
  decisions: rows("SELECT model_id, requested_model_id, fallback_reason FROM decisions ORDER BY at_us"),
});
const expected = { errors: [], decisions: [] };

/** Takes a turn, and checks that it adds exactly these rows. */
async function assertTurn(turn, status, added) {
  assert.equal(await gateway.turn(turn), status);
  await assertAdded(added);
}

async function assertAdded({ errors = [], decisions = [] }) {
  expected.errors.push(...errors);
  expected.decisions.push(...decisions);
  await eventually(() => assert.deepEqual(stored(), expected));
}

/** Changes the default models, and waits until the gateway has announced them. */
async function reload(primary, ...fallbacks) {
  gateway.edit((config) => {
    config.agents.defaults.model = { primary, fallbacks };
  });
  const newest = "SELECT model_id, fallbacks FROM announcements ORDER BY at_us DESC LIMIT 1";
  await eventually(() => assert.deepEqual(rows(newest), [`${primary}|${JSON.stringify(fallbacks)}`]));
}

async function start() {
  await gateway.start();
  await eventually(async () => assert.equal((await gateway.deep()).workers.live, 1));
}

before(async () => {
  await gateway.prepare();
  const [, words] = page.match(/^openclaw (plugins install .*)$/m);
  await gateway.command(
    ...words.split(" ").map((word) => (word.endsWith(".tgz") ? join(dirname(tarball), word) : word)),
  );
  gateway.edit((config) => {
    config.plugins.allow = ["gwhealth"];
  });
  await start();
});
after(async () => {
  if (process.env.VERBOSE) console.log(gateway.output);
  await gateway.remove();
});

test("a new gateway is wired, and logs its start and its store", async () => {
  const report = await gateway.deep();
  assert.deepEqual([report.status, report.modelId, report.warnings], ["ok", "a/good", []]);
  assert.deepEqual([report.recentErrorTrackingWired, report.lastRoutingDecisionWired], [true, true]);
  assert.ok(gateway.output.includes('gateway.started {"modelId":"a/good","provider":"a","authMode":"token"}'));
  assert.ok(gateway.output.includes(`gwhealth records into ${db}`));
});

test("a caller that is not direct and local needs the gateway's token", async () => {
  for (const headers of [{ host: "gateway.test" }, { origin: "https://page.test" }]) {
    const ask = (token) => gateway.send("/health/deep", { ...headers, authorization: `Bearer ${token}` });
    assert.deepEqual(await ask("wrong"), { status: 401, text: "" });
    assert.equal((await ask(TOKEN)).status, 200);
  }
});

test("each agent is held against its own model", async () => {
  await assertTurn({}, 200, { decisions: ["a/good|a/good|"] });
  await assertTurn({ agent: "second" }, 200, { decisions: ["c/good-c|c/good-c|"] });
  assert.deepEqual(codes(await gateway.deep()), []);
});

test("a session on another model is drift, and a name that only a client gave is not kept", async () => {
  await assertTurn({ headers: { "x-openclaw-model": "b/good-b" } }, 200, { decisions: ["b/good-b|a/good|"] });
  assert.deepEqual(codes(await gateway.deep()), ["routing_drift"]);
  await assertTurn({ headers: { "x-openclaw-model": "b/good-MARKER" } }, 200, { decisions: ["other|a/good|"] });
});

test("the report shows a fallback and its reason", async () => {
  await reload("a/e429", "b/e500-b", "b/good-b");
  await assertTurn({}, 200, {
    errors: ["a/e429|rate_limit", "b/e500-b|server"],
    decisions: ["b/good-b|a/e429|rate_limit"],
  });
  const report = await gateway.deep();
  const { modelId, fallbackReason } = report.lastRoutingDecision;
  assert.deepEqual([report.modelId, modelId, fallbackReason], ["a/e429", "b/good-b", "rate_limit"]);
  assert.deepEqual([report.recentErrorCount, report.recentFallbackCount], [2, 1]);
  assert.ok(report.warnings.some(({ code, modelId }) => code === "routing_drift" && modelId === "a/e429"));
  assert.match(gateway.output, /ai-provider-diagnostic .*"reason":"rate_limit"/);
});

test("a chat message, which takes another way through the gateway, counts the same", async () => {
  const message = { sessionKey: "agent:main:main", message: "MARKER-prompt", idempotencyKey: "MARKER-run" };
  await gateway.command("gateway", "call", "chat.send", "--timeout", "120000", "--params", JSON.stringify(message));
  await assertAdded({ errors: ["a/e429|rate_limit", "b/e500-b|server"], decisions: ["b/good-b|a/e429|rate_limit"] });
});

test("the last candidate's failure counts too", async () => {
  await reload("a/e500", "b/e500-b");
  await assertTurn({}, 502, { errors: ["a/e500|server", "b/e500-b|server"] });
});

test("a model that the vendor rewrites keeps its configured name", async () => {
  await reload("google/gemini-3-pro", "a/good");
  await assertTurn({}, 200, {
    errors: ["google/gemini-3-pro|model_access"],
    decisions: ["a/good|google/gemini-3-pro|model_access"],
  });
  assert.equal((await gateway.counts()).failed["gemini-3.1-pro-preview"], 1);
  assert.ok(!codes(await gateway.deep()).includes("config_drift"));
});

test("the page's settings apply while it runs, through a second copy of the addon", async () => {
  const { plugins } = JSON.parse(page.match(/^```json\n(\{\s+"plugins".*?)^```/ms)[1]);
  gateway.edit((config) => Object.assign(config.plugins.entries, plugins.entries));
  await eventually(async () => {
    assert.equal((await gateway.send("/health/deep")).status, 401);
    assert.deepEqual(rows("SELECT state FROM workers ORDER BY started_at"), ["stopped", "live"]);
  });
  await assertTurn({ agent: "second" }, 200, { decisions: ["c/good-c|c/good-c|"] });
});

test("a restart is a clean end, and counting goes on with diagnostics off", async () => {
  await gateway.stop();
  assert.deepEqual(rows("SELECT DISTINCT state FROM workers"), ["stopped"]);
  gateway.edit((config) => {
    config.diagnostics = { enabled: false };
    config.gateway.reload = { mode: "off" };
    config.agents.defaults.model = { primary: "a/e500", fallbacks: ["a/good"] };
  });
  await start();
  await assertTurn({}, 200, { errors: ["a/e500|server"], decisions: ["a/good|a/e500|server"] });
});

test("with reload off, an edited file gives config_drift", async () => {
  gateway.edit((config) => {
    config.agents.defaults.model = "b/good-b";
  });
  await assertTurn({}, 200, { errors: ["a/e500|server"], decisions: ["a/good|a/e500|server"] });
  const report = await gateway.deep();
  assert.deepEqual([report.modelId, report.workers.modelIds], ["b/good-b", ["a/e500"]]);
  assert.ok(codes(report).includes("config_drift"));
});

test("the counts are the provider's own, and no marker is anywhere", async () => {
  const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);
  const [{ answered, failed }, report] = [await gateway.counts(), await gateway.deep()];
  assert.deepEqual([report.recentErrorCount, stored().decisions.length], [sum(failed), sum(answered)]);

  const ourLines = gateway.output.match(/^.*(gwhealth|gateway\.started|ai-provider-diagnostic).*$/gm);
  assert.doesNotMatch(JSON.stringify([report, ourLines]), /marker/i);
  assert.equal(spawnSync("grep", ["-ri", "marker", dirname(db)]).status, 1);
});
