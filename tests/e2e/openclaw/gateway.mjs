// A real OpenClaw gateway and the mock provider, in a scratch folder.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const TOKEN = "MARKER-gateway-token";
const PORT = 18789;
const OFFLINE = [
  "DO_NOT_TRACK",
  "OPENCLAW_DISABLE_BONJOUR",
  "OPENCLAW_NO_AUTO_UPDATE",
  "OPENCLAW_NO_RESPAWN",
  "OPENCLAW_SKIP_CANVAS_HOST",
  "OPENCLAW_SKIP_CHANNELS",
  "OPENCLAW_SKIP_CRON",
  "OPENCLAW_SKIP_GMAIL_WATCHER",
];

/** Repeats `attempt` until it stops throwing. */
export async function eventually(attempt, seconds = 120) {
  const deadline = Date.now() + seconds * 1000;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(200);
    }
  }
}

export class Gateway {
  home = mkdtempSync(join(tmpdir(), "gwhealth-openclaw-"));
  state = join(this.home, ".openclaw");
  file = join(this.state, "openclaw.json");
  output = "";
  #env = {
    PATH: process.env.PATH,
    HOME: this.home,
    TMPDIR: this.home,
    PRIMARY: "a/good",
    ...Object.fromEntries(OFFLINE.map((name) => [name, "1"])),
  };
  #mock;
  #mockUrl;
  #process;

  /** Starts the mock provider and writes a config for it. */
  async prepare() {
    assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "run this through scripts/e2e-openclaw");
    this.#mock = spawn("python3", [join(import.meta.dirname, "../mock_provider.py")]);
    this.#mockUrl = String(await once(this.#mock.stdout, "data")).trim();
    for (const agent of ["main", "second"]) {
      const folder = join(this.state, "agents", agent, "agent");
      mkdirSync(folder, { recursive: true });
      writeFileSync(join(folder, "settings.json"), '{"retry":{"provider":{"maxRetries":0}}}');
    }
    const provider = (...ids) => ({
      baseUrl: this.#mockUrl,
      apiKey: "MARKER-api-key",
      api: "openai-completions",
      models: ids.map((id) => ({ id, name: id })),
    });
    const config = {
      gateway: {
        mode: "local",
        port: PORT,
        auth: { mode: "token", token: TOKEN },
        http: { endpoints: { chatCompletions: { enabled: true } } },
      },
      update: { checkOnStart: false },
      telemetry: { enabled: false },
      discovery: { mdns: { mode: "off" } },
      logging: { file: join(this.home, "gateway.log") },
      plugins: { slots: { memory: "none" } },
      models: {
        catalogRefresh: { enabled: false },
        providers: {
          a: provider("good", "e429", "e500"),
          b: provider("good-b", "e500-b"),
          c: provider("good-c"),
          google: provider("gemini-3-pro"),
        },
      },
      agents: {
        ownership: "explicit",
        // biome-ignore lint/suspicious/noTemplateCurlyInString: OpenClaw expands it
        defaults: { model: "${PRIMARY}", heartbeat: { every: "0m" }, systemAgent: { agentId: "main" } },
        entries: { main: {}, second: { model: "c/good-c" } },
      },
    };
    writeFileSync(this.file, JSON.stringify(config));
  }

  /** Runs the `openclaw` command. */
  command(...words) {
    return promisify(execFile)("openclaw", words, { env: this.#env, cwd: this.home });
  }

  edit(change) {
    const config = JSON.parse(readFileSync(this.file, "utf8"));
    change(config);
    writeFileSync(`${this.file}.new`, JSON.stringify(config));
    renameSync(`${this.file}.new`, this.file);
  }

  async start() {
    this.#process = spawn("openclaw", ["gateway"], { env: this.#env, cwd: this.home });
    for (const stream of [this.#process.stdout, this.#process.stderr]) {
      stream.on("data", (text) => {
        this.output += text;
      });
    }
    await eventually(async () => {
      if (this.#process.exitCode === null) assert.equal((await this.send("/ready")).status, 200);
    }, 600);
    assert.equal(this.#process.exitCode, null, this.output);
  }

  async stop() {
    if (this.#process?.kill()) await once(this.#process, "exit");
  }

  async remove() {
    await this.stop();
    this.#mock?.kill();
    rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  async send(path, headers = {}, body = undefined) {
    const method = body ? "POST" : "GET";
    const sent = request({ host: "127.0.0.1", port: PORT, path, method, headers, agent: false }).end(body);
    const [response] = await once(sent, "response");
    return { status: response.statusCode, text: Buffer.concat(await response.toArray()).toString() };
  }

  async deep() {
    return JSON.parse((await this.send("/health/deep", { authorization: `Bearer ${TOKEN}` })).text);
  }

  /** Asks an agent a question, and gives the HTTP status. */
  async turn({ agent = "main", headers = {} } = {}) {
    const body = { model: `openclaw/${agent}`, messages: [{ role: "user", content: "MARKER-prompt" }] };
    const all = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json", ...headers };
    return (await this.send("/v1/chat/completions", all, JSON.stringify(body))).status;
  }

  /** What the provider itself counted. */
  async counts() {
    return (await fetch(`${this.#mockUrl}/counts`)).json();
  }
}
