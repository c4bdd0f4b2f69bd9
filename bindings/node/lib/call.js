"use strict";

const { withEvidence } = require("./evidence.js");
const { hasLogger, relayLog } = require("./log.js");
const { placesOf } = require("./slots.js");

/** @import * as Api from "./types.js" */

const ANSWER = placesOf(() => true);
/** The evidence is often an SDK's error, whose other keys mean something else. */
const FAILURE = placesOf((key) => key === "retryAfterMs");

/**
 * Refers to the core's guard by its number. An object of the addon's would cost more than the whole call.
 * @implements {Api.Call}
 */
class Call {
  #events;
  #slots;
  #number;
  #called;

  /**
   * @param {import("./addon.js").NativeEvents} events
   * @param {InstanceType<typeof import("./slots.js").Slots>} slots
   * @param {number} number
   * @param {import("./evidence.js").Called} called
   */
  constructor(events, slots, number, called) {
    this.#events = events;
    this.#slots = slots;
    this.#number = number;
    this.#called = called;
  }

  token() {
    this.#events.token(this.#number);
  }

  /** @param {Api.Answer} [answer] */
  answered(answer) {
    if (answer) this.#events.set(this.#slots.fill(answer, ANSWER), this.#number);
    this.#events.answered(this.#number);
  }

  /** @param {Api.Evidence} [evidence] */
  failed(evidence) {
    this.#events.set(this.#slots.fill(evidence, FAILURE), this.#number);
    withEvidence(evidence, this.#called, (line) => this.#events.failed(this.#number, line, hasLogger()));
    relayLog();
  }

  cancel() {
    this.#events.cancel(this.#number);
  }

  close() {
    this.#events.abandon(this.#number);
  }

  [Symbol.dispose]() {
    this.close();
  }
}

module.exports = { Call };
