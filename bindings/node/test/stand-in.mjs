// Stands in for OpenClaw: loads ./plugin, runs one turn and some chat commands, and prints what it saw as JSON.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";

const { without, isBroken, commands } = JSON.parse(process.argv[2]);
const config = JSON.parse(readFileSync("openclaw.json", "utf8"));
const seen = { log: "", replies: [] };
const [hooks, routes] = [{}, {}];
let service, command, listener;

const logAt = (level) => (message) => {
  seen.log += `${level} ${message}\n`;
};
const api = {
  pluginConfig: { db: "health.db", notify: "chat:operator" },
  logger: { info: logAt("info"), warn: logAt("warn"), error: logAt("error") },
  on: (name, hook) => Object.assign(hooks, { [name]: hook }),
  registerHttpRoute: ({ path, handler }) => Object.assign(routes, { [path]: handler }),
  registerCli() {},
  registerService(given) {
    service = given;
  },
  registerCommand(given) {
    command = given;
  },
  runtime: {
    agent: { resolveAgentDir: () => ".", session: { getSessionEntry() {} } },
    config: { current: () => config },
    events: {
      onAgentEvent(given) {
        listener = given;
        return () => {};
      },
    },
    modelAuth: { ensureAuthProfileStore: () => ({ profiles: {} }), listProfilesForProvider: () => [] },
  },
};

const path = without?.split(".") ?? [];
const name = path.pop();
const owner = path.reduce((object, key) => object?.[key], api) ?? {};
const fail = () => {
  throw new Error("MARKER");
};
if (isBroken) owner[name] = fail;
else delete owner[name];

(await import(resolve("plugin/index.js"))).default.register(api);
await service?.start({ stateDir: process.cwd(), config });

const call = { runId: "run", provider: "a", model: "big" };
const life = (data) => listener?.({ runId: "run", sessionKey: "agent:main:main", stream: "lifecycle", data });
if (without === "event.data") life(undefined);
life({ phase: "start" });
hooks.model_call_started?.(call);
hooks.model_call_ended?.({ ...call, outcome: "completed", durationMs: 5 });
life({ phase: "end", terminalReceipt: { requested: call, effective: call } });

if (routes["/health/deep"]) {
  const server = createServer(routes["/health/deep"]).listen(0, "127.0.0.1");
  await once(server, "listening");
  // The recorder starts in the background.
  do {
    const response = await fetch(`http://127.0.0.1:${server.address().port}/health/deep`);
    Object.assign(seen, { status: response.status, deep: await json(response.body) });
  } while (seen.deep.workers?.live === 0);
  server.close();
  server.closeAllConnections();
}
for (const args of commands) seen.replies.push((await command.handler({ args })).text);
await service?.stop();

if (seen.deep?.status !== "fail") {
  const { Health } = await import(resolve("plugin/gwhealth/index.js"));
  seen.answers = (await new Health({ db: "health.db" }).query("SELECT 1 FROM decisions")).length;
}
console.log(JSON.stringify(seen));
