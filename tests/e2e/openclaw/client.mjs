// The gateway's WebSocket API. The `openclaw` command would take seconds for each call.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { eventually } from "./eventually.mjs";

export class Client {
  /** Every event that the gateway has sent. */
  events = [];
  #socket;
  #replies = new Map();

  async connect(port, token) {
    this.#socket = new WebSocket(`ws://127.0.0.1:${port}`);
    await new Promise((resolve, reject) => {
      this.#socket.onerror = reject;
      this.#socket.onmessage = ({ data }) => {
        const frame = JSON.parse(data);
        if (frame.event === "connect.challenge") resolve();
        if (frame.event) this.events.push(frame);
        this.#replies.get(frame.id)?.(frame);
      };
    });
    await this.call("connect", {
      minProtocol: 4,
      maxProtocol: 4,
      client: { id: "gateway-client", version: "1", platform: "linux", mode: "backend" },
      role: "operator",
      scopes: ["operator.admin"],
      auth: { token },
    });
  }

  close() {
    this.#socket?.close();
  }

  async call(method, params) {
    const id = randomUUID();
    this.#socket.send(JSON.stringify({ type: "req", id, method, params }));
    const { ok, payload, error } = await new Promise((resolve) => this.#replies.set(id, resolve));
    assert.ok(ok, JSON.stringify(error));
    return payload;
  }

  /** Sends a message to a conversation of an agent, and gives the id of its run when that has ended. */
  async chat(agent, message = "MARKER-prompt", conversation = "main") {
    const sent = { sessionKey: `agent:${agent}:${conversation}`, message, idempotencyKey: randomUUID() };
    const { runId } = await this.call("chat.send", sent);
    await this.call("agent.wait", { runId, timeoutMs: 300_000 });
    return runId;
  }

  /** Adds a daily job, and gives its id. */
  async addJob(agentId, name, payload = {}) {
    const { id } = await this.call("cron.add", {
      name,
      agentId,
      schedule: { kind: "every", everyMs: 86_400_000 },
      sessionTarget: "isolated",
      wakeMode: "now",
      payload: { kind: "agentTurn", message: "MARKER-prompt", ...payload },
      delivery: { mode: "none" },
    });
    return id;
  }

  /** Runs a job now, and gives its status when it has ended. */
  async runJob(id) {
    const seen = this.events.length;
    await this.call("cron.run", { id, mode: "force" });
    const isEnd = ({ payload }) => payload?.jobId === id && payload.action === "finished";
    return eventually(() => this.events.slice(seen).find(isEnd).payload.status);
  }

  /** Sends a chat command, and gives its reply. */
  async command(agent, words, conversation) {
    const runId = await this.chat(agent, words, conversation);
    const isReply = ({ payload }) => payload?.runId === runId && payload.state === "final";
    return eventually(() => this.events.find(isReply).payload.message.content[0].text);
  }
}
