// Says what keeps the plugin from recording everything, in the log and on the deep report.

import { attempt } from "./gwhealth/evidence.js";
import { OPTIONAL } from "./host.js";

/** The deep report counts the last hour, so an event that could not be read matters that long. */
const UNREAD_MS = 3_600_000;
const UNREAD = "gwhealth could not read an event of this version of OpenClaw, so its counts may be low.";

/** @param {string[]} names */
function lacks(names) {
  return `This version of OpenClaw lacks ${names.join(", ")}, so gwhealth works only in part. Upgrade the plugin.`;
}

export class Wiring {
  #health;
  #logger;
  /** @type {string[]} */
  #needed = [];
  /** @type {NodeJS.Timeout | undefined} */
  #unread;

  /**
   * @param {import("./gwhealth/index.js").Health} health
   * @param {OpenClaw.Logger} logger
   */
  constructor(health, logger) {
    this.#health = health;
    this.#logger = logger;
  }

  /** @param {string[]} names What OpenClaw lacks. */
  onMissing(names) {
    if (names.length > 0) this.#logger.warn(lacks(names));
    this.#needed = names.filter((name) => !OPTIONAL.includes(name));
    this.#report();
  }

  /**
   * Keeps a listener's exceptions from OpenClaw. They are not logged, since they could quote a reply.
   * @template T
   * @param {(event: T) => unknown} listener
   * @returns {(event: T) => void}
   */
  guard(listener) {
    return (event) => {
      try {
        listener(event);
      } catch {
        this.#onUnread();
      }
    };
  }

  stop() {
    clearTimeout(this.#unread);
  }

  #onUnread() {
    if (this.#unread) return void this.#unread.refresh();
    this.#logger.warn(UNREAD);
    this.#unread = setTimeout(() => {
      this.#unread = undefined;
      this.#report();
    }, UNREAD_MS).unref();
    this.#report();
  }

  #report() {
    const message = this.#needed.length > 0 ? lacks(this.#needed) : this.#unread ? UNREAD : null;
    attempt(() => this.#health.reportUnwired(message));
  }
}
