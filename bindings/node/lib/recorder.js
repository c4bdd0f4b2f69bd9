"use strict";

const { resolve } = require("node:path");
const addon = require("./addon.js");
const { Call } = require("./call.js");
const { calledIn, withEvidence } = require("./evidence.js");
const { unwatch, watch } = require("./lifetime.js");
const { limiter } = require("./limiter.js");
const { hasLogger, relayLog, warnOnce } = require("./log.js");
const { checkKeys, routingOf } = require("./options.js");
const { Slots, placesOf } = require("./slots.js");

/** @import * as Api from "./types.js" */

const TIMEOUT_MS = 10_000;
const MAX_TIMEOUT_MS = 2 ** 32 - 1;

/** @param {number} milliseconds */
function clamp(milliseconds) {
  return Math.min(Math.max(milliseconds, 0), MAX_TIMEOUT_MS);
}

const OPTIONS = "db worker modelId provider fallbacks routes authMode tracks notify config gateway".split(" ");
const CALL_KEYS = "modelId provider requestedModelId fallbackReason route deployment client".split(" ");

const EVENT = placesOf(() => true);
const CALL = placesOf((key) => CALL_KEYS.includes(key));

/** @param {string | null} flaw */
function warnOf(flaw) {
  if (flaw) warnOnce(flaw);
}

/**
 * @param {Api.NotifyTarget} target
 * @returns {(delivery: import("./addon.js").Delivery) => Promise<void>}
 */
function deliverTo({ name, send }) {
  if (typeof name !== "string" || typeof send !== "function") {
    throw new TypeError("gwhealth: notify needs a name and a send function");
  }
  return async (delivery) => {
    try {
      await send({ id: delivery.id, text: delivery.text });
      delivery.finish();
    } catch {
      // The error itself could hold an address or a key.
      delivery.finish("its send function failed");
    }
  };
}

/** @implements {Api.Recorder} */
class Recorder {
  #native;
  #events;
  #slots;
  #flushes = limiter(16);
  /** @type {Promise<void> | undefined} */
  #closed;

  /** @param {Api.RecorderOptions} options */
  constructor(options = {}) {
    checkKeys(options, OPTIONS);
    const settings = {
      db: options.db || undefined,
      worker: options.worker?.toString(),
      routing: routingOf(options),
      authMode: options.authMode || undefined,
      tracks: options.tracks ?? [],
      notifyName: options.notify?.name,
      config: options.config ? resolve(options.config) : undefined,
      gateway: options.gateway,
    };
    this.#native = new addon.Recorder(settings, options.notify && deliverTo(options.notify));
    this.#events = this.#native.events();
    this.#slots = new Slots(this.#events.setValue);
    watch(this.#native);
    relayLog();
  }

  get path() {
    return this.#native.path();
  }

  get fault() {
    return this.#native.fault();
  }

  /** @param {Api.CallOptions} options */
  call(options) {
    const number = this.#events.start(this.#slots.fill(options, CALL));
    return new Call(this.#events, this.#slots, number, calledIn(options));
  }

  /** @param {Api.GatewayError} [error] */
  recordGatewayError(error) {
    const record = (/** @type {string} */ line) =>
      this.#events.error(this.#slots.fill(error, EVENT), line, hasLogger());
    warnOf(withEvidence(error, calledIn(error), record));
    relayLog();
  }

  /** @param {Api.RoutingDecision} decision */
  recordRoutingDecision(decision) {
    warnOf(this.#events.decision(this.#slots.fill(decision, EVENT)));
  }

  /** @param {Api.UnansweredRequest} [request] */
  recordUnanswered(request) {
    warnOf(this.#events.unanswered(this.#slots.fill(request, EVENT)));
  }

  /** @param {Api.Routing} routing */
  announce(routing) {
    const given = routingOf(routing);
    if (!given.chain && Object.keys(given.routes).length === 0) {
      throw new TypeError("gwhealth: an announcement needs a modelId or routes");
    }
    this.#native.announce(given);
  }

  flush(timeoutMs = TIMEOUT_MS) {
    const deadline = performance.now() + timeoutMs;
    return this.#flushes(() => this.#native.flush(clamp(deadline - performance.now()))).finally(relayLog);
  }

  close(timeoutMs = TIMEOUT_MS) {
    this.#closed ??= this.#native.close(clamp(timeoutMs)).finally(() => {
      unwatch(this.#native);
      relayLog();
    });
    return this.#closed;
  }
}

module.exports = { Recorder };
