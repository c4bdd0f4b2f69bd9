// The packed plugin in a real OpenClaw gateway, with its default retries and cooldowns. Each scenario has an agent
// and models of its own. The tests share the gateway and run in order, and the slow ones begin early.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, test } from "node:test";
import { eventually } from "./eventually.mjs";
import { Gateway, TOKEN } from "./gateway.mjs";

/** The mock does what the first word of a model's name says. */
const AGENTS = {
  main: ["main/good", "main/slow", "main/cached"],
  stuck: ["stuck/hang"],
  retried: ["retried/e500", "spare/good-retried"],
  job: ["job/e404", "spare/good-job"],
  deadline: ["deadline/good-deadline"],
  cli: ["stub-cli/limited", "stub-cli/good"],
  broken: ["broken/good-broken"],
  keys: ["keys/big"],
  unpaid: ["unpaid/e402", "spare/good-unpaid"],
  empty: ["empty/empty"],
  pinned: ["pinned/good-pinned", "spare/good-pin"],
  limited: ["limited/worker"],
  silent: ["silent/finisher"],
  thinker: ["thinker/muser"],
  late: ["late/good-late"],
  plan: ["plan/large"],
  nightly: ["nightly/good-day"],
  beat: ["beat/e401-beat"],
  vendor: ["google/gemini-3-pro", "x-ai/good-grok"],
};

const page = readFileSync(join(import.meta.dirname, "../../../docs/openclaw.md"), "utf8");
const gateway = new Gateway();
const { client } = gateway;
const db = join(gateway.state, "gwhealth/health.db");
const stuckClient = new AbortController();
let retriedTurn, limitedTurns, lateTurn;

const rows = (sql) => execFileSync("sqlite3", ["-readonly", db, sql], { encoding: "utf8" }).split("\n").slice(0, -1);
const profileHash = (id) => `sha256:${createHash("sha256").update(id).digest("hex").slice(0, 12)}`;
const failedCalls = async (name) => (await gateway.counts()).failed[name] ?? 0;
const setUp = async (body) => assert.equal((await gateway.ask("/stub", { body })).status, 200);
const messages = () => readFileSync(join(gateway.home, "messages.jsonl"), "utf8").trim().split("\n").map(JSON.parse);

const manual = (start) => page.split("\n").find((line) => line.startsWith(start));
const install = () => gateway.shell(manual("openclaw plugins install").replace(/\S+\.tgz/, process.env.PLUGIN_TARBALL));
const told = (words) =>
  eventually(() =>
    assert.match(
      messages()
        .map(({ to, text }) => `${to}: ${text}`)
        .join("\n\n"),
      words,
    ),
  );

let turns = 0;
/** Names a turn, so that the mock starts its script again. */
const newTurn = () => `MARKER-prompt turn-${++turns}`;

/** Waits until a route has exactly these rows. */
function assertStored(route, expected) {
  const select = (view, columns) => rows(`SELECT ${columns} FROM ${view} WHERE route = '${route}' ORDER BY at_us`);
  const stored = () => ({
    errors: select("errors", "model_id, reason"),
    decisions: select("decisions", "iif(final, '', 'step ') || model_id, requested_model_id, fallback_reason"),
    unanswered: select("unanswered", "requested_model_id, reason"),
  });
  return eventually(() => assert.deepEqual(stored(), { errors: [], decisions: [], unanswered: [], ...expected }));
}

const warningsOf = ({ warnings }, route) =>
  warnings.filter(
    (warning) => warning.route === route || warning.routes?.includes(route) || AGENTS[route]?.includes(warning.modelId),
  );

/** Waits until the report warns of an agent with this code and these words, and gives that warning. */
function warning(route, code, words = /./) {
  return eventually(async () => {
    const report = await gateway.deep();
    const found = warningsOf(report, route).find((warning) => warning.code === code);
    assert.ok(found, `no ${code} for ${route} in ${JSON.stringify([report.warnings, report.notices])}`);
    assert.ok(code === "outage" ? report.verdict === "critical" : report.verdict !== "ok");
    assert.match(found.message, words);
    if (process.env.VERBOSE) console.log(found.message);
    return found;
  });
}

async function start() {
  await gateway.start();
  await eventually(async () => assert.equal((await gateway.deep()).workers.live, 1));
}

before(async () => {
  await gateway.prepare(AGENTS);
  gateway.edit(({ agents, models }) => {
    agents.entries.main = {};
    agents.entries.broken.models = { "broken/good-broken": { agentRuntime: { id: "missing" } } };
    delete models.providers["stub-cli"];
    delete models.providers.keys.apiKey;
    delete models.providers.plan.apiKey;
    models.providers.late.timeoutSeconds = 8;
    models.providers.nightly.models.push({ id: "e404-night", name: "e404-night" });
    agents.entries.beat.heartbeat = { every: "24h", target: "none" };
  });
  const installed = await install();
  assert.equal(installed.code, 0, installed.stderr);
  gateway.edit(({ plugins }) => {
    plugins.allow = ["gwhealth", "stub"];
    plugins.entries.gwhealth.config = { notify: "stub:operator" };
  });
  await start();
});
after(async () => {
  stuckClient.abort();
  if (process.env.VERBOSE) console.log(gateway.output);
  await gateway.remove();
});

test("a new gateway is ok, and logs its start and its store", async () => {
  const report = await gateway.deep();
  assert.deepEqual([report.status, report.verdict, report.modelId, report.warnings], ["ok", "ok", "main/good", []]);
  assert.deepEqual([report.recentErrorTrackingWired, report.lastRoutingDecisionWired], [true, true]);
  assert.ok(gateway.output.includes('gateway.started {"modelId":"main/good","provider":"main","authMode":"token"}'));
  assert.ok(gateway.output.includes(`gwhealth records into ${db}`));
  assert.doesNotMatch(gateway.output, /OpenClaw lacks/);
});

// OpenClaw skips a heartbeat while other turns run.
test("a heartbeat that keeps failing is an outage of a route of its own", async () => {
  const { id } = await eventually(async () => {
    const { jobs } = await client.call("cron.list", {});
    return jobs.find(({ agentId, payload }) => agentId === "beat" && payload.kind === "heartbeat") ?? assert.fail();
  });
  for (let run = 0; run < 3; run++) await eventually(async () => assert.equal(await client.runJob(id), "error"));
  await warning("beat/heartbeat", "outage", /Route beat\/heartbeat gets no answers/);
  await warning("beat", "model_failing", /\(authentication\)\.$/);
  await assertStored("beat", {});
  // Its later runs find the key in its cooldown, which is no fault of the gateway's.
  assert.deepEqual(rows("SELECT reason FROM unanswered WHERE reason NOT IN ('authentication', 'unavailable')"), []);
});

test("the slow scenarios begin", async () => {
  gateway.turn("stuck", { signal: stuckClient.signal }).catch(() => {});
  await eventually(async () => assert.equal(await failedCalls("hang"), 1));
  await gateway.behave({ worker: [...Array(6).fill("tools"), "e429"], "good-late": "good" });
  assert.equal(await gateway.turn("late"), 200);
  limitedTurns = Promise.all(Array.from({ length: 5 }, () => gateway.turn("limited", { prompt: newTurn() })));
  await gateway.behave({ "good-late": "hang" });
  lateTurn = client.chat("late");
});

test("a model that the user picks is no drift, and its call is timed", async () => {
  assert.equal(await gateway.turn("main"), 200);
  await client.chat("main", "/model main/slow");
  await client.chat("main");
  assert.equal(await gateway.turn("main", { headers: { "x-openclaw-model": "main/good-MARKER" } }), 200);
  await assertStored("main", { decisions: ["main/good|main/good|", "main/slow|main/slow|", "other|other|"] });
  assert.deepEqual(
    rows("SELECT duration_ms >= 2000, first_token_ms < duration_ms FROM decisions WHERE model_id = 'main/slow'"),
    ["1|1"],
  );
  const { warnings, notices } = await gateway.deep();
  assert.deepEqual([warningsOf({ warnings }, "main"), warningsOf({ warnings: notices }, "main")], [[], []]);

  retriedTurn = gateway.turn("retried");
});

test("a turn with tools is one request, and each call has its served model, tokens and cost", async () => {
  await gateway.behave({ cached: ["tools", "cached"] });
  assert.equal(await gateway.turn("main", { headers: { "x-openclaw-model": "main/cached" } }), 200);
  const columns =
    "final, served_model_id, input_tokens, cached_tokens, output_tokens, cost_usd, request_ms > duration_ms";
  await eventually(() =>
    assert.deepEqual(rows(`SELECT ${columns} FROM decisions WHERE model_id = 'main/cached' ORDER BY at_us`), [
      "0|cached|1|0|1|0.00012|",
      "1|cached-2026-03-05|5000|4000|100|0.05|1",
    ]),
  );
});

test("turns whose model returns nothing after its tool calls are unanswered", async () => {
  await gateway.behave({ finisher: ["tools", "tools", "empty"] });
  await gateway.turn("silent", { prompt: newTurn() });
  for (let turn = 0; turn < 2; turn++) await client.chat("silent", newTurn());
  const lost = "silent/finisher|server";
  await assertStored("silent", {
    decisions: Array(6).fill("step silent/finisher|silent/finisher|"),
    errors: Array(await failedCalls("finisher")).fill(lost),
    unanswered: Array(3).fill(lost),
  });
  await warning("silent", "outage", /empty_response/);
});

test("a reply with only thinking, which is answered on OpenClaw's own retry, raises nothing", async () => {
  await gateway.behave({ muser: ["thinking", "good"] });
  for (let turn = 0; turn < 4; turn++) assert.equal(await gateway.turn("thinker", { prompt: newTurn() }), 200);
  const answer = "thinker/muser|thinker/muser|";
  await assertStored("thinker", {
    decisions: Array(4)
      .fill([`step ${answer}`, answer])
      .flat(),
  });
  const { warnings, notices } = await gateway.deep();
  assert.deepEqual(warningsOf({ warnings: [...warnings, ...notices] }, "thinker"), []);
});

test("three turns of 14 from a pinned conversation are drift, which says how to unpin it", async () => {
  await client.chat("pinned");
  const pin = { providerOverride: "spare", modelOverride: "good-pin", modelOverrideSource: "auto" };
  const origin = { modelOverrideFallbackOriginProvider: "old", modelOverrideFallbackOriginModel: "model" };
  await setUp({ agentId: "pinned", session: { ...pin, ...origin } });
  const [own, drift] = ["pinned/good-pinned|pinned/good-pinned|", "spare/good-pin|pinned/good-pinned|pinned"];
  const decisions = [own];
  for (let turn = 1; turn < 14; turn++) {
    await (turn % 4 ? gateway.turn("pinned") : client.chat("pinned"));
    decisions.push(turn % 4 ? own : drift);
  }
  await assertStored("pinned", { decisions });
  await warning("pinned", "routing_drift", /pinned.*\/new/);
  assert.match(
    await client.command("pinned", "/gwhealth"),
    /This conversation: last answered by spare\/good-pin in place of pinned\/good-pinned \(pinned .*\/new unpins it/,
  );
  assert.match(await client.command("pinned", "/gwhealth", "other"), /This conversation: no turn since/);

  await client.chat("pinned", "/new");
  await client.chat("pinned");
  await eventually(async () =>
    assert.match(await client.command("pinned", "/gwhealth"), /last answered by pinned\/good-pinned\n/),
  );
});

test("a job that keeps falling back is told by name, and the log says which model failed", async () => {
  const id = await client.addJob("job", "digest");
  for (let run = 0; run < 3; run++) assert.equal(await client.runJob(id), "ok");
  await assertStored("job/job/digest", {
    errors: Array(3).fill("job/e404|model_access"),
    decisions: Array(3).fill("spare/good-job|job/e404|model_access"),
  });
  await warning("job/job/digest", "routing_drift", /job\/job\/digest.*spare\/good-job/);
  assert.ok(warningsOf(await gateway.deep(), "job").every(({ code }) => code !== "outage"));
  assert.match(
    gateway.output,
    /a call failed {"route":"job\/job\/digest","modelId":"job\/e404","reason":"model_access"/,
  );
  assert.match(gateway.output, /ai-provider-diagnostic .*"reason":"model_access"/);
});

test("a job that keeps failing is told by name, though its agent's chats are answered", async () => {
  const id = await client.addJob("nightly", "backup", { model: "nightly/e404-night" });
  for (let run = 0; run < 3; run++) {
    assert.equal(await client.runJob(id), "error");
    assert.equal(await gateway.turn("nightly"), 200);
  }
  const lost = Array(3).fill("nightly/e404-night|model_access");
  await assertStored("nightly/job/backup", { errors: lost, unanswered: lost });
  await warning("nightly/job/backup", "outage", /nightly\/job\/backup/);
  assert.deepEqual(warningsOf(await gateway.deep(), "nightly"), []);
  await told(/nightly\/job\/backup/);
});

test("a subscription's limit that sends turns to a paid key is a fallback, with its cost and its reset", async () => {
  for (const [profileId, credential] of [
    ["plan:max", { type: "token", token: "MARKER/as/spent-plan" }],
    ["plan:paid", { type: "api_key", key: "MARKER/as/cached-key" }],
  ]) {
    await setUp({ agentId: "plan", profile: { profileId, credential: { provider: "plan", ...credential } } });
  }
  for (let turn = 0; turn < 3; turn++) assert.equal(await gateway.turn("plan"), 200);
  const paid = "SELECT deployment, fallback_reason, cost_usd FROM decisions WHERE route = 'plan'";
  await eventually(() => assert.deepEqual(rows(paid), Array(3).fill("plan:paid|rate_limit|0.05")));
  const spent = "SELECT DISTINCT deployment, reason, retry_after_ms FROM errors WHERE route = 'plan'";
  assert.deepEqual(rows(spent), ["plan:max|rate_limit|10800000"]);
  const { resetsAt } = await warning(
    "plan",
    "routing_drift",
    /went to deployment plan:paid.*resets at.*\$0\.15 so far/,
  );
  assert.ok(Date.parse(resetsAt) - Date.now() > 10_000_000);
  await told(/route plan is falling back.*\n.*\$0\.\d+ so far/);
});

test("a CLI backend's failures and answers count", async () => {
  const [error, fallback] = ["stub-cli/limited|rate_limit", "stub-cli/good|stub-cli/limited|rate_limit"];
  assert.equal(await gateway.turn("cli"), 200);
  await client.chat("cli");
  await client.runJob(await client.addJob("cli", "chosen", { model: "stub-cli/good" }));
  await assertStored("cli", { errors: [error, error], decisions: [fallback, fallback] });
  await assertStored("cli/job/chosen", { decisions: ["stub-cli/good|stub-cli/good|"] });
});

test("turns that fail before any call are an outage, which the chat channel is told", async () => {
  for (let turn = 0; turn < 3; turn++) await client.chat("broken");
  await assertStored("broken", { unanswered: Array(3).fill("broken/good-broken|gateway") });
  await warning("broken", "outage");
  await told(/^operator: .*broken/ms);

  // For this way in, OpenClaw does not say which agent it was.
  assert.equal(await gateway.turn("broken"), 500);
  const sql = "SELECT requested_model_id, reason FROM unanswered WHERE route IS NULL";
  await eventually(() => assert.deepEqual(rows(sql), ["other|gateway"]));
});

test("a profile with no balance is named, by its hash if its id is an e-mail address", async () => {
  const [unpaid, paid] = ["keys:MARKER@example.test", "keys:second"];
  for (const [profileId, name] of [
    [unpaid, "e402-key"],
    [paid, "good-key"],
  ]) {
    const credential = { type: "api_key", provider: "keys", key: `MARKER/as/${name}` };
    await setUp({ agentId: "keys", profile: { profileId, credential } });
  }
  for (let turn = 0; turn < 2; turn++) assert.equal(await gateway.turn("keys"), 200);
  await assertStored("keys", { errors: ["keys/big|billing"], decisions: Array(2).fill("keys/big|keys/big|") });
  assert.deepEqual(rows("SELECT DISTINCT deployment FROM decisions WHERE route = 'keys'"), [paid]);
  assert.equal((await warning("keys", "deployment_failing")).deployment, profileHash(unpaid));
  assert.equal(warningsOf(await gateway.deep(), "keys").length, 1);
});

test("a model in its cooldown is passed over with no error, for the same reason", async () => {
  for (let turn = 0; turn < 2; turn++) assert.equal(await gateway.turn("unpaid"), 200);
  const decisions = Array(2).fill("spare/good-unpaid|unpaid/e402|billing");
  await assertStored("unpaid", { errors: ["unpaid/e402|billing"], decisions });
  await warning("unpaid", "model_failing");
});

test("empty completions are errors, and leave the turn unanswered", async () => {
  for (let turn = 0; turn < 3; turn++) assert.equal(await gateway.turn("empty"), 500);
  const errors = Array(await failedCalls("empty")).fill("empty/empty|server");
  await assertStored("empty", { errors, unanswered: Array(3).fill("empty/empty|server") });
  assert.deepEqual(rows("SELECT DISTINCT error_code FROM errors WHERE route = 'empty'"), ["empty_response"]);
  await warning("empty", "outage");
});

test("models that a vendor rewrites keep their configured names", async () => {
  assert.equal(await gateway.turn("vendor"), 200);
  await assertStored("vendor", {
    errors: ["google/gemini-3-pro|model_access"],
    decisions: ["x-ai/good-grok|google/gemini-3-pro|model_access"],
  });
});

test("a job's deadline makes its hanging call an error", async () => {
  // The deadline is to pass during the call, and an agent's first turn is slow to get there.
  const decisions = ["deadline/good-deadline|deadline/good-deadline|"];
  const id = await client.addJob("deadline", "report");
  assert.equal(await client.runJob(id), "ok");
  await gateway.behave({ "good-deadline": "hang" });
  await client.call("cron.update", { id, patch: { payload: { kind: "agentTurn", timeoutSeconds: 30 } } });
  assert.equal(await client.runJob(id), "error");
  const lost = ["deadline/good-deadline|transport"];
  await assertStored("deadline/job/report", { decisions, errors: lost, unanswered: lost });
  assert.deepEqual(rows("SELECT error_code FROM errors WHERE route = 'deadline/job/report'"), ["timeout"]);
});

test("the four routes are on the gateway's port, and need its token from all but local callers", async () => {
  for (const [route, content] of Object.entries({
    deep: '"verdict":"critical"',
    models: '"job/e404"',
    ui: "job/e404",
    metrics: 'route="job/job/digest"',
  })) {
    const ask = (headers) => gateway.send(`/health/${route}`, { headers });
    const local = await ask();
    assert.ok(local.text.includes(content), `${route}: ${local.status}`);
    assert.deepEqual(await ask({ host: "gateway.test", authorization: "Bearer wrong" }), { status: 401, text: "" });
    assert.equal((await ask({ host: "gateway.test", authorization: `Bearer ${TOKEN}` })).status, 200);
  }
});

test("/gwhealth answers in the chat, and `openclaw gwhealth` in a shell", async () => {
  const reply = await client.command("broken", "/gwhealth please");
  assert.match(reply, /gwhealth: CRITICAL\nThis conversation: its last turn got no answer \(gateway\).*broken/s);
  assert.match(await client.command("broken", "/gwhealth test"), /A test message was sent/);
  await told(/^operator: .*test/m);
  const probe = await gateway.command("gwhealth", "probe", "--json");
  assert.deepEqual([probe.code, JSON.parse(probe.stdout).verdict], [2, "critical"]);
  assert.match((await gateway.command("gwhealth", "routes", "--help")).stdout, /Usage: gwhealth routes/);
});

test("a route is muted and unmuted in the chat", async () => {
  const muted = await client.command("main", "/gwhealth mute route broken for 2h note not launched");
  assert.match(muted, /Muted route broken, until .*: not launched/);
  const { warnings, notices } = await gateway.deep();
  assert.deepEqual(warningsOf({ warnings }, "broken"), []);
  assert.ok(
    warningsOf({ warnings: notices }, "broken").some(({ code, mutedUntil }) => code === "outage" && mutedUntil),
  );
  assert.match((await gateway.command("gwhealth", "mute")).stdout, /route broken, until/);
  assert.match(await client.command("main", "/gwhealth unmute route broken"), /Unmuted route broken/);
  await warning("broken", "outage");
});

test("one turn that fails after five timeouts is a warning that says so", async () => {
  await lateTurn;
  const [decisions, lost] = [["late/good-late|late/good-late|"], "late/good-late|transport"];
  await assertStored("late", { decisions, errors: Array(5).fill(lost), unanswered: [lost] });
  assert.deepEqual(rows("SELECT request_ms >= 40000, client FROM unanswered WHERE route = 'late'"), ["1|webchat"]);
  await warning("late", "model_failing", /5 calls .*\(timeout\)/);
});

test("five turns that each make six tool calls and then get a 429 are an outage", async () => {
  assert.ok((await limitedTurns).every((status) => status >= 400));
  await assertStored("limited", {
    decisions: Array(30).fill("step limited/worker|limited/worker|"),
    errors: Array(await failedCalls("worker")).fill("limited/worker|rate_limit"),
    unanswered: Array(5).fill("limited/worker|rate_limit"),
  });
  await warning("limited", "outage", /5 requests.*rate.limit/);
});

test("each of OpenClaw's retries is an error", async () => {
  assert.equal(await retriedTurn, 200);
  const calls = await failedCalls("e500");
  assert.ok(calls > 1);
  const errors = Array(calls).fill("retried/e500|server");
  await assertStored("retried", { errors, decisions: ["spare/good-retried|retried/e500|server"] });
});

test("a call that hangs is stuck, and an error once its client gives up", async () => {
  const { modelId } = await warning("stuck", "calls_stuck").finally(() => stuckClient.abort());
  assert.equal(modelId, "stuck/hang");
  // After ten minutes OpenClaw itself gives up and calls again.
  const errors = Array(await failedCalls("hang")).fill("stuck/hang|transport");
  await assertStored("stuck", { errors, unanswered: ["stuck/hang|transport"] });
});

test("a reload is announced, and the page's settings apply through a second copy of the addon", async () => {
  const { plugins } = JSON.parse(page.match(/^```json\n(\{\s+"plugins".*?)^```/ms)[1]);
  gateway.edit(({ agents }) => {
    agents.entries.pinned.model = "spare/good-pin";
  });
  await eventually(() => assert.equal(rows("SELECT 1 FROM announcements").length, 2));
  assert.ok((await gateway.deep()).warnings.every(({ code }) => code !== "config_drift"));

  gateway.edit((config) =>
    Object.assign(config.plugins.entries.gwhealth.config, plugins.entries.gwhealth.config, { notify: "stub:operator" }),
  );
  await eventually(async () => {
    assert.equal((await gateway.send("/health/deep")).status, 401);
    assert.deepEqual(rows("SELECT state FROM workers ORDER BY started_at"), ["stopped", "live"]);
  });
  assert.equal(await gateway.turn("pinned"), 200);
  const sql = "SELECT 1 FROM decisions WHERE requested_model_id = 'spare/good-pin'";
  await eventually(() => assert.equal(rows(sql).length, 1));
});

test("the chat channel hears how long a gateway that was killed was down", async () => {
  await gateway.stop("SIGKILL");
  await eventually(() => assert.equal(rows("SELECT 1 FROM workers WHERE state = 'lost'").length, 1));
  await start();
  await told(/It was down for \d+[ms]/);
});

test("an upgrade keeps the settings and the store, and counting goes on with diagnostics off", async () => {
  await gateway.stop();
  assert.deepEqual(rows("SELECT state FROM workers ORDER BY started_at"), ["stopped", "lost", "stopped"]);
  assert.equal((await install()).code, 0);
  gateway.edit((config) => {
    config.diagnostics = { enabled: false };
    config.gateway.reload = { mode: "off" };
  });
  await start();
  assert.equal((await gateway.send("/health/deep")).status, 401);
  assert.equal(await gateway.turn("job"), 200);
  await assertStored("job", {
    errors: ["job/e404|model_access"],
    decisions: ["spare/good-job|job/e404|model_access"],
  });
});

test("an edit to any agent's model that is not applied gives config_drift", async () => {
  gateway.edit(({ agents }) => {
    agents.entries.job.model = "spare/good-job";
  });
  assert.equal((await warning("job", "config_drift")).route, "job");
});

test("a plugin's other provider names are known", async () => {
  gateway.edit((config) => {
    config.agents.defaults.model = { primary: "x-ai/grok-4", fallbacks: ["volcengine-plan/ark-code-latest"] };
    config.plugins.entries.volcengine = { enabled: true };
    delete config.models.providers["x-ai"];
  });
  await eventually(async () => {
    const { status, modelId, warnings } = await gateway.deep();
    assert.deepEqual([status, modelId], ["ok", "x-ai/grok-4"]);
    assert.ok(warnings.every(({ code }) => !code.includes("provider_unknown")));
  });
});

test("the counts are the provider's own, and no marker is anywhere", async () => {
  // What the mock counts a model under, where that is not the model's name.
  const answeredAs = { "keys/big": "good-key", "plan/large": "cached-key", other: "good-MARKER" };
  const failedAs = {
    "keys/big": "e402-key",
    "plan/large": "spent-plan",
    "google/gemini-3-pro": "gemini-3.1-pro-preview",
  };
  const counts = (view, names) => {
    const sql = `SELECT model_id, sum(n) FROM ${view} WHERE model_id NOT LIKE 'stub-cli/%' GROUP BY 1`;
    const pairs = rows(sql).map((row) => row.split("|"));
    return Object.fromEntries(pairs.map(([id, n]) => [names[id] ?? id.split("/")[1], Number(n)]));
  };
  const stored = { answered: counts("decision_counts", answeredAs), failed: counts("error_counts", failedAs) };
  assert.deepEqual(stored, await gateway.counts());

  const ourLines = gateway.output.match(/^.*(gwhealth|gateway\.started|ai-provider-diagnostic).*$/gm);
  assert.doesNotMatch(JSON.stringify([await gateway.deep(), ourLines, messages()]), /marker|could not read an event/i);
  assert.equal(spawnSync("grep", ["-ri", "marker", dirname(db)]).status, 1);
});

test("the manual's way in works while the config is invalid", async () => {
  gateway.edit((config) => Object.assign(config, { mistyped: true }));
  assert.notEqual((await gateway.command("gwhealth", "routes")).code, 0);
  const { code, stdout, stderr } = await gateway.shell(manual("node "));
  assert.equal(code, 0, stderr);
  assert.match(stdout, /nightly\/job\/backup/);
  gateway.edit((config) => delete config.mistyped);
});

test("uninstalling leaves a valid config, and the store", async () => {
  await gateway.stop();
  assert.equal((await gateway.shell(manual("openclaw plugins uninstall"))).code, 0);
  assert.equal((await gateway.command("config", "validate")).code, 0);
  assert.ok(rows("SELECT 1 FROM decisions").length > 0);
});
