// Auth profiles are the deployments. No event of a call names one, so they are looked up in OpenClaw's auth store.
// That store also holds the keys, so only ids, kinds, times and reasons leave this file.

import { createHash } from "node:crypto";
import addon from "./gwhealth/addon.js";

/**
 * @typedef {{cause: string, until: number}} Cooldown Why OpenClaw passes a key over, and until when.
 *
 * @typedef {object} Profile
 * @property {string} id It can be an e-mail address, so it is never stored.
 * @property {string} hash The id as OpenClaw's log spells it.
 * @property {string} name The id as it may be stored.
 * @property {number} rank OpenClaw prefers a lower one, and takes turns between equals.
 * @property {boolean} hasBeenUsed
 * @property {number} succeededAt When it last ended a turn well.
 * @property {Cooldown} [cooldown]
 */

/** Where the operator has given no order, subscriptions come before paid keys. */
const KINDS = ["oauth", "token", "api_key"];

/**
 * @param {OpenClaw.ProfileUsage | undefined} usage
 * @param {string} model
 * @returns {Cooldown | undefined}
 */
function cooldownOf(usage = {}, model) {
  const windows = [
    { cause: usage.disabledReason, until: usage.disabledUntil },
    { cause: "rate_limit", until: usage.blockedUntil, only: usage.blockedScope && usage.blockedModel },
    { cause: usage.cooldownReason, until: usage.cooldownUntil, only: usage.cooldownModel },
  ];
  const found = windows.find(({ until = 0, only }) => until > Date.now() && (only ?? model) === model);
  return found && { cause: found.cause ?? "unknown", until: found.until ?? 0 };
}

export class Profiles {
  #runtime;

  /** @param {OpenClaw.Api["runtime"]} runtime */
  constructor(runtime) {
    this.#runtime = runtime;
  }

  /**
   * The profiles that can call a model, as they are now.
   * @param {string | undefined} agent
   * @param {OpenClaw.Model} model
   * @returns {Profile[]}
   */
  list(agent, { provider, model }) {
    const profiles = this.#read(agent, (store, config) => {
      /** @type {string[] | undefined} */
      const order = store.order?.[provider] ?? config.auth?.order?.[provider];
      return this.#runtime.modelAuth.listProfilesForProvider(store, provider).map((id) => {
        const usage = store.usageStats?.[id];
        const hash = `sha256:${createHash("sha256").update(id.trim()).digest("hex").slice(0, 12)}`;
        const place = order?.length ? order.indexOf(id) : KINDS.indexOf(store.profiles[id].type);
        return {
          id,
          hash,
          name: id.includes("@") || addon.storedName(id) !== id ? hash : id,
          rank: place < 0 ? Number.POSITIVE_INFINITY : place,
          hasBeenUsed: usage !== undefined,
          succeededAt: usage?.errorCount ? 0 : (usage?.lastProbeAt ?? 0),
          cooldown: cooldownOf(usage, model),
        };
      });
    });
    return profiles ?? [];
  }

  /**
   * The cooldown of a key that is written in the config. During one, OpenClaw makes no call, and reports an `auth`
   * failure whatever the cause was.
   * @param {string | undefined} agent
   * @param {OpenClaw.Model} model
   */
  inlineCooldown(agent, { provider, model }) {
    return this.#read(agent, (store) => cooldownOf(store.usageStats?.[`inline-api-key:${provider}`], model));
  }

  /**
   * @template T
   * @param {string | undefined} agent
   * @param {(store: OpenClaw.AuthStore, config: OpenClaw.Config) => T} read
   */
  #read(agent, read) {
    try {
      const config = this.#runtime.config.current();
      const folder = agent && this.#runtime.agent.resolveAgentDir(config, agent);
      const options = { allowKeychainPrompt: false, readOnly: true };
      return read(this.#runtime.modelAuth.ensureAuthProfileStore(folder, options), config);
    } catch {
      // The call is worth counting without its deployment.
      return undefined;
    }
  }
}
