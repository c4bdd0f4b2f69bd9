"use strict";

const addon = require("./addon.js");
const { encode, name } = require("./encode.js");
const { lane } = require("./lane.js");
const { unwatch, watch } = require("./lifetime.js");
const { relayLog, wantsDiagnostics, warnOnce } = require("./log.js");
const { chainOf, checkKeys } = require("./options.js");

/** @import * as Api from "./types.js" */

const TIMEOUT_MS = 10_000;
const LONGEST_TIMEOUT_MS = 2 ** 32 - 1;

/** @param {number} milliseconds */
function clamp(milliseconds) {
  return Math.min(Math.max(milliseconds, 0), LONGEST_TIMEOUT_MS);
}

/** @param {unknown} refusal */
function warnOfLoss(refusal) {
  warnOnce(`an event was not recorded: ${/** @type {Error} */ (refusal).message}`);
}

/** @implements {Api.Recorder} */
class Recorder {
  #native;
  #decide;
  #flushes = lane(16);
  /** @type {Promise<void> | undefined} */
  #closed;

  /** @param {Api.RecorderOptions} options */
  constructor(options = {}) {
    checkKeys(options, ["db", "worker", "modelId", "provider", "fallbacks", "authMode", "tracks"]);
    this.#native = new addon.Recorder({
      db: options.db || undefined,
      worker: options.worker?.toString(),
      chain: chainOf(options),
      authMode: options.authMode || undefined,
      tracks: options.tracks ?? [],
    });
    this.#decide = this.#native.decider();
    watch(this.#native);
    relayLog();
  }

  get path() {
    return this.#native.path();
  }

  get fault() {
    return this.#native.fault();
  }

  /** @param {Api.GatewayError} [error] */
  recordGatewayError(error) {
    const isLogged = wantsDiagnostics();
    try {
      encode("error", error, (line) => this.#native.record(line, isLogged));
    } catch (refusal) {
      warnOfLoss(refusal);
    }
    if (isLogged) relayLog();
  }

  /** @param {Api.RoutingDecision} decision */
  recordRoutingDecision(decision) {
    try {
      const { modelId, provider, requestedModelId, fallbackReason, timestamp } = decision;
      if (typeof modelId === "string" && modelId !== "" && timestamp === undefined) {
        this.#decide(modelId, name(provider), name(requestedModelId), name(fallbackReason));
        return;
      }
    } catch {
      // The line form copes with any value.
    }
    try {
      encode("decision", decision, (line) => this.#native.record(line, false));
    } catch (refusal) {
      warnOfLoss(refusal);
    }
  }

  /** @param {Api.ModelChain} chain */
  announce(chain) {
    const given = chainOf(chain);
    if (!given) throw new TypeError("gwhealth: an announcement needs a modelId");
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
