"use strict";

// The whole plugin in a process of its own, under a stand-in for OpenClaw that lacks one name at a time.

const assert = require("node:assert/strict");
const { cpSync, mkdirSync, rmSync, symlinkSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const { test } = require("node:test");
const { run, scratch } = require("./support.js");

const CONFIG = { agents: { defaults: { model: "a/big" } }, models: { providers: { a: { models: [{ id: "big" }] } } } };
/** The source of each export of each module. */
const SDK = {
  "agent-runtime": { parseModelRef: "() => null" },
  "channel-outbound": { sendDurableMessageBatch: 'async () => ({ status: "sent" })' },
  "diagnostic-runtime": {
    onInternalDiagnosticEvent: "() => () => {}",
    waitForDiagnosticEventsDrained: "async () => {}",
  },
  "gateway-runtime": { resolveGatewayAuth: '() => ({ mode: "none" })' },
  "runtime-config-snapshot": { getRuntimeConfigSourceSnapshot: "() => null" },
  "state-paths": { resolveConfigPath: '() => "openclaw.json"' },
};
const MEMBERS = [
  "on",
  "registerCli",
  "registerCommand",
  "runtime.agent.resolveAgentDir",
  "runtime.agent.session.getSessionEntry",
  "runtime.config.current",
  "runtime.events.onAgentEvent",
  "runtime.modelAuth.ensureAuthProfileStore",
  "runtime.modelAuth.listProfilesForProvider",
];
const ONLY_LOGGED = /^(parseModelRef|registerCli|registerCommand|sendDurable|waitForDiagnostic)/;

/** Runs one turn through the plugin, and gives what the stand-in then saw. */
async function host({ without, isBroken, hasAddon = true, commands = [] } = {}) {
  const cwd = scratch();
  const [plugin, sdk] = [join(__dirname, "../openclaw"), join(cwd, "node_modules/openclaw")];
  cpSync(plugin, join(cwd, "plugin"), { recursive: true, filter: (path) => !path.endsWith(".node") });
  if (hasAddon) symlinkSync(join(plugin, "gwhealth/gwhealth.node"), join(cwd, "plugin/gwhealth/gwhealth.node"));
  mkdirSync(sdk, { recursive: true });
  writeFileSync(join(sdk, "package.json"), JSON.stringify({ type: "module", exports: { "./plugin-sdk/*": "./*.js" } }));
  for (const [module, functions] of Object.entries(SDK)) {
    const lines = Object.entries(functions).map(([name, source]) => {
      if (name !== without) return `export const ${name} = ${source};`;
      return isBroken ? `export const ${name} = () => { throw new Error("MARKER"); };` : "";
    });
    if (module !== without) writeFileSync(join(sdk, `${module}.js`), lines.join("\n"));
  }
  writeFileSync(join(cwd, "openclaw.json"), JSON.stringify(CONFIG));
  const settings = JSON.stringify({ without, isBroken, commands });
  const { code, stdout, stderr } = await run(process.execPath, [join(__dirname, "stand-in.mjs"), settings], { cwd });
  rmSync(cwd, { recursive: true });
  assert.equal(code, 0, stderr);
  assert.doesNotMatch(stdout + stderr, /MARKER/);
  return JSON.parse(stdout.trim().split("\n").at(-1));
}

const unwired = ({ deep }) => deep.warnings.find(({ code }) => code === "not_wired")?.message;

test("with nothing missing, the turn is recorded and nothing is said", async () => {
  const { deep, answers, log } = await host();
  assert.deepEqual([deep.verdict, answers], ["ok", 1]);
  assert.doesNotMatch(log, /^(warn|error)/m);
});

for (const name of [...Object.values(SDK).flatMap(Object.keys), ...MEMBERS]) {
  test(`without ${name}, the host runs on and is told`, async () => {
    const seen = await host({ without: name });
    const words = `This version of OpenClaw lacks ${name}, so gwhealth works only in part. Upgrade the plugin.`;
    assert.ok(seen.log.includes(`warn ${words}`), seen.log);
    assert.equal(unwired(seen), ONLY_LOGGED.test(name) ? undefined : words);
    assert.equal(seen.answers, name === "runtime.events.onAgentEvent" ? 0 : 1);
  });

  test(`when ${name} throws, the host runs on`, async () => {
    const seen = await host({ without: name, isBroken: true });
    if (name === "runtime.events.onAgentEvent") assert.match(unwired(seen), /lacks runtime.events.onAgentEvent/);
    else assert.equal(seen.answers, 1);
  });
}

test("without a whole module or object, each of its names is told", async () => {
  assert.match(unwired(await host({ without: "diagnostic-runtime" })), /lacks onInternalDiagnosticEvent, so/);
  assert.match(unwired(await host({ without: "runtime" })), /resolveAgentDir, .*listProfilesForProvider, so/);
});

test("without a logger or HTTP routes, the turn is still recorded", async () => {
  assert.equal((await host({ without: "logger" })).answers, 1);
  const { answers, log } = await host({ without: "registerHttpRoute" });
  assert.deepEqual([answers, /lacks registerHttpRoute/.test(log)], [1, true]);
});

test("a plugin that cannot start says so in the log, on the deep report and in the chat", async () => {
  for (const [settings, cause] of [
    [{ without: "registerService" }, /^error .*lacks registerService/m],
    [{ hasAddon: false }, /^error .*gwhealth\.node/m],
  ]) {
    const seen = await host({ ...settings, commands: [""] });
    assert.match(seen.log, cause);
    assert.deepEqual([seen.status, seen.deep.status], [503, "fail"]);
    for (const words of [unwired(seen), seen.replies[0]]) assert.match(words, /^gwhealth could not start/);
  }
});

test("an event that cannot be read is told, without its text", async () => {
  const seen = await host({ without: "event.data" });
  for (const words of [unwired(seen), seen.log]) assert.match(words, /could not read an event/);
});

test("the chat command mutes and unmutes, and explains what it cannot read", async () => {
  const exchanges = [
    ["mute", /^Nothing is muted/],
    ["mute route main for 2h note @all `x`", /^Muted route main, until .*: @all 'x'\nThe verdict is now OK/],
    ["MUTE —route “main/job/Daily news” --forever", /^Muted route main\/job\/Daily news, until it is unmuted/],
    ["mute", /^route main, until .*\nroute main\/job/],
    ["mute route main", /say for how long/],
    ["mute route main for ever", /the length must be a time such as 30m/],
    ["mute for 2h", /name a route, .* or else say all/],
    ["mute all route main for 2h", /or else say all/],
    ["mute rout main for 2h", /"rout" is unknown/],
    ["mute route a route b for 2h", /"route" is unknown, repeated/],
    ['mute route "" for 2h', /the route must have 1 to 200 characters/],
    ["mute code nonsense for 2h", /the code is not that of a warning/],
    ["unmute", /or else say all/],
    ["unmute route other", /^No mute matches/],
    ["unmute route main", /^Unmuted route main, until [^\n]*$/],
    ["unmute all", /^Unmuted route main\/job/],
    ["test", /^A test message was sent/],
    ["please", /^gwhealth: OK\n.*\/gwhealth help$/s],
    ["help", /\/gwhealth mute route NAME/],
  ];
  const { replies } = await host({ commands: exchanges.map(([words]) => words) });
  for (const [index, [, expected]] of exchanges.entries()) {
    assert.match(replies[index].match(/^```\n([^`]*)\n```$/)[1], expected);
  }
  const failed = await host({ without: "sendDurableMessageBatch", isBroken: true, commands: ["test"] });
  assert.match(failed.replies[0], /the channel did not take the message/);
});
