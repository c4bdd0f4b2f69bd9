"use strict";

const { resolve } = require("node:path");
const addon = require("./addon.js");
const { limiter } = require("./limiter.js");
const { chainOf, checkKeys } = require("./options.js");

/** @import * as Api from "./types.js" */

/** The host may serve them under any prefix. */
const ROUTE = /\/health\/(deep|models|ui|metrics)$/;
const DEEP = "/health/deep";
const METRICS = "/health/metrics";

/**
 * @param {import("node:http").ServerResponse} response
 * @param {import("./addon.js").Reply} reply
 */
function send(response, { status, headers, body }) {
  if (response.headersSent) return;
  response.writeHead(status, { ...headers, "content-length": Buffer.byteLength(body) });
  response.end(body);
}

/**
 * A selector that is left out matches everything, so a mistyped one must not count as left out.
 * @param {Api.MuteSelector} selector
 */
function checkSelector(selector) {
  checkKeys(selector, ["route", "modelId", "deployment", "host", "code"]);
  if (Object.values(selector).some((value) => typeof value !== "string")) {
    throw new TypeError("gwhealth: each selector must be a string");
  }
}

/** @implements {Api.Health} */
class Health {
  #native;
  // Apart, so that slow reads never hold up a probe or a scrape.
  #probes = limiter(32);
  #scrapes = limiter(4);
  #histories = limiter(16);
  #queries = limiter(2);
  #mutes = limiter(1);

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
    return JSON.parse(await this.#probes(() => this.#native.deep()));
  }

  /** @type {Api.Health["query"]} */
  async query(sql, params = []) {
    /** @type {[string[], Api.SqlValue[][]]} */
    const [columns, rows] = JSON.parse(await this.#queries(() => this.#native.query(sql, params)));
    if (new Set(columns).size < columns.length) {
      throw new Error("gwhealth: two columns have the same name; rename one with AS");
    }
    return rows.map((row) => Object.fromEntries(columns.map((column, index) => [column, row[index]])));
  }

  /** @type {Api.Health["handler"]} */
  handler(options = {}) {
    checkKeys(options, ["token", "requireToken", "trustLocal"]);
    const { token, requireToken, trustLocal } = options;
    return async (request, response) => {
      try {
        // Express cuts its mount point off `url`.
        const [target, ...query] = String("originalUrl" in request ? request.originalUrl : request.url).split("?");
        const path = ROUTE.exec(target)?.[0] ?? DEEP;
        const { remoteAddress, remotePort, localAddress, localPort } = request.socket;
        const checked = new addon.CheckedRequest({
          method: request.method,
          path,
          query: query.join("?"),
          headers: request.rawHeaders,
          remoteAddress,
          remotePort,
          localAddress,
          localPort,
          token: typeof token === "function" ? (token() ?? "") : token,
          requireToken: Boolean(requireToken),
          trustLocal: Boolean(trustLocal),
        });
        response.once("close", () => checked.cancel());
        const limit = path === DEEP ? this.#probes : path === METRICS ? this.#scrapes : this.#histories;
        send(response, checked.refusal() ?? (await limit(() => this.#native.respond(checked))));
      } catch {
        // Nobody awaits a handler, and a rejection would end the process.
        send(response, { status: 500, headers: { "cache-control": "no-store" }, body: "" });
      }
    };
  }

  mutes() {
    return this.#mutes(() => this.#native.mutes());
  }

  /** @type {Api.Health["mute"]} */
  async mute(selector, length, note) {
    checkSelector(selector);
    if (length === undefined) throw new TypeError('gwhealth: a mute needs a length such as "2h", or null for no end');
    return this.#mutes(() => this.#native.mute(selector, length, note));
  }

  /** @type {Api.Health["unmute"]} */
  async unmute(selector) {
    checkSelector(selector);
    return this.#mutes(() => this.#native.unmute(selector));
  }

  /** @param {string | null} message */
  reportUnwired(message) {
    this.#native.reportUnwired(message);
  }

  close() {
    this.#native.close();
  }
}

module.exports = { Health };
