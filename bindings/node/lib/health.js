"use strict";

const { resolve } = require("node:path");
const addon = require("./addon.js");
const { lane } = require("./lane.js");
const { chainOf, checkKeys } = require("./options.js");

/** @import * as Api from "./types.js" */

/** @implements {Api.Health} */
class Health {
  #native;
  // Apart, so that slow queries never hold up a probe.
  #probes = lane(32);
  #queries = lane(2);

  /** @param {Api.HealthOptions} options */
  constructor(options = {}) {
    checkKeys(options, ["db", "config", "gateway", "modelId", "provider", "fallbacks"]);
    if (options.config && options.modelId) throw new TypeError("gwhealth: give config or modelId, not both");
    this.#native = new addon.Health({
      db: options.db || undefined,
      config: options.config ? resolve(options.config) : undefined,
      gateway: options.gateway,
      chain: chainOf(options),
    });
  }

  /** @returns {Promise<Api.DeepReport>} */
  async deep() {
    return JSON.parse((await this.#answer()).json);
  }

  /** @type {Api.Health["query"]} */
  async query(sql, params = []) {
    /** @type {[string[], Api.SqlValue[][]]} */
    const [columns, rows] = JSON.parse(await this.#queries(() => this.#native.query(sql, params)));
    return rows.map((row) => Object.fromEntries(columns.map((column, index) => [column, row[index]])));
  }

  /** @type {Api.Health["handler"]} */
  handler(options = {}) {
    checkKeys(options, ["token", "requireToken"]);
    const { token, requireToken } = options;
    return async (request, response) => {
      /** @type {(code: number, headers?: Record<string, string>, body?: string) => void} */
      const send = (code, headers = {}, body = "") => {
        if (response.headersSent) return;
        const length = Buffer.byteLength(body);
        response.writeHead(code, { ...headers, "cache-control": "no-store", "content-length": length });
        response.end(body);
      };
      try {
        const secret = typeof token === "function" ? (token() ?? "") : token;
        if (!addon.admits(request.socket.remoteAddress, request.rawHeaders, secret, Boolean(requireToken))) {
          send(401, { "www-authenticate": "Bearer" });
        } else if (request.method !== "GET" && request.method !== "HEAD") {
          send(405, { allow: "GET, HEAD" });
        } else {
          const { code, json } = await this.#answer();
          send(code, { "content-type": "application/json" }, json);
        }
      } catch {
        // Nobody awaits a handler, and a rejection would end the process.
        send(500);
      }
    };
  }

  close() {
    this.#native.close();
  }

  #answer() {
    return this.#probes(() => this.#native.deep());
  }
}

module.exports = { Health };
