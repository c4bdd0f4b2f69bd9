// A real OpenClaw gateway and the mock provider, in a scratch folder.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { Client } from "./client.mjs";
import { eventually } from "./eventually.mjs";

export const TOKEN = "MARKER-gateway-token";
const PORT = 18789;
/** In dollars for a million tokens. */
const PRICES = { input: 20, output: 100, cacheRead: 5, cacheWrite: 0 };
const OFFLINE = [
  "DO_NOT_TRACK",
  "OPENCLAW_DISABLE_BONJOUR",
  "OPENCLAW_NO_AUTO_UPDATE",
  "OPENCLAW_NO_RESPAWN",
  "OPENCLAW_SKIP_CANVAS_HOST",
  "OPENCLAW_SKIP_CHANNELS",
  "OPENCLAW_SKIP_GMAIL_WATCHER",
];

export class Gateway {
  home = mkdtempSync(join(tmpdir(), "gwhealth-openclaw-"));
  state = join(this.home, ".openclaw");
  file = join(this.state, "openclaw.json");
  output = "";
  client = new Client();
  #env = {
    PATH: process.env.PATH,
    HOME: this.home,
    TMPDIR: this.home,
    PRIMARY: "main/good",
    ...Object.fromEntries(OFFLINE.map((name) => [name, "1"])),
  };
  #mock;
  #mockUrl;
  #process;

  /** Starts the mock provider, and writes a config with these agents in which it serves all their models. */
  async prepare(agents) {
    assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "run this through scripts/e2e-openclaw");
    this.#mock = spawn("python3", [join(import.meta.dirname, "../mock_provider.py")]);
    this.#mockUrl = String(await once(this.#mock.stdout, "data")).trim();
    const [providers, entries] = [{}, {}];
    for (const [agent, [primary, ...fallbacks]] of Object.entries(agents)) {
      entries[agent] = { model: { primary, fallbacks } };
      for (const [provider, id] of [primary, ...fallbacks].map((model) => model.split("/"))) {
        providers[provider] ??= { baseUrl: this.#mockUrl, apiKey: "MARKER-key", api: "openai-completions", models: [] };
        providers[provider].models.push({ id, name: id, cost: PRICES });
      }
    }
    const config = {
      gateway: {
        mode: "local",
        port: PORT,
        auth: { mode: "token", token: TOKEN },
        http: { endpoints: { chatCompletions: { enabled: true } } },
      },
      update: { checkOnStart: false },
      telemetry: { enabled: false },
      // Its weekly job could run during a test.
      skills: { workshop: { autonomous: { mode: "off" } } },
      discovery: { mdns: { mode: "off" } },
      logging: { file: join(this.home, "gateway.log") },
      plugins: {
        slots: { memory: "none" },
        load: { paths: [join(this.home, "stub")] },
        entries: { stub: { enabled: true } },
      },
      models: { catalogRefresh: { enabled: false }, providers },
      agents: {
        ownership: "explicit",
        defaults: {
          // biome-ignore lint/suspicious/noTemplateCurlyInString: OpenClaw expands it
          model: "${PRIMARY}",
          heartbeat: { every: "0m" },
          systemAgent: { agentId: "main" },
          maxConcurrent: 16,
        },
        entries,
      },
    };
    cpSync(join(import.meta.dirname, "stub"), join(this.home, "stub"), { recursive: true });
    mkdirSync(this.state);
    writeFileSync(this.file, JSON.stringify(config));
  }

  /** Runs the `openclaw` command, and gives its output and exit code. */
  command(...words) {
    return this.#run("openclaw", words);
  }

  /** The same for a line of the manual. */
  shell(line) {
    return this.#run("sh", ["-c", line]);
  }

  #run(program, words) {
    return promisify(execFile)(program, words, { env: this.#env, cwd: this.home, timeout: 300_000 }).then(
      (result) => ({ code: 0, ...result }),
      (failure) => failure,
    );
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
    await this.client.connect(PORT, TOKEN);
  }

  async stop(signal) {
    this.client.close();
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  async remove() {
    await this.stop();
    this.#mock?.kill();
    rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  async send(path, { headers, body, signal } = {}) {
    const options = { host: "127.0.0.1", port: PORT, path, method: body ? "POST" : "GET", agent: false, signal };
    const [response] = await once(request({ ...options, headers }).end(JSON.stringify(body)), "response");
    return { status: response.statusCode, text: Buffer.concat(await response.toArray()).toString() };
  }

  /** The same, with the gateway's token. */
  ask(path, { headers, ...rest } = {}) {
    const all = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json", ...headers };
    return this.send(path, { headers: all, ...rest });
  }

  async deep() {
    return JSON.parse((await this.ask("/health/deep")).text);
  }

  /** Asks an agent a question through the OpenAI-compatible API, and gives the HTTP status. */
  async turn(agent, { prompt = "MARKER-prompt", ...options } = {}) {
    const body = { model: `openclaw/${agent}`, messages: [{ role: "user", content: prompt }] };
    return (await this.ask("/v1/chat/completions", { body, ...options })).status;
  }

  /** Changes what the provider's models do. */
  async behave(behaviours) {
    await fetch(`${this.#mockUrl}/behave`, { method: "POST", body: JSON.stringify(behaviours) });
  }

  /** What the provider itself counted. */
  async counts() {
    return (await fetch(`${this.#mockUrl}/counts`)).json();
  }
}
