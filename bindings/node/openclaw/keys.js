// Which auth profile made each call of one turn, and why it was not the preferred one.

/**
 * @import { Call } from "./call.js"
 * @import { Profile, Profiles } from "./profiles.js"
 */

/**
 * How long after a failure its limit resets. Other cooldowns end too, but a bad key or an empty balance stays.
 * @param {import("./profiles.js").Cooldown | undefined} cooldown
 * @param {number} at
 */
export function resetMs(cooldown, at) {
  return cooldown?.cause === "rate_limit" && cooldown.until > at ? cooldown.until - at : undefined;
}

export class Keys {
  #profiles;
  #request;
  /**
   * Each provider's profiles, as they were when the turn first came to it.
   * @type {Map<string, Profile[]>}
   */
  #known = new Map();
  /**
   * Why the turn gave up on a profile, by its name.
   * @type {Map<string, string | undefined>}
   */
  #left = new Map();

  /**
   * @param {Pick<Profiles, "list" | "inlineCooldown">} profiles
   * @param {import("./request.js").Request} request
   */
  constructor(profiles, request) {
    this.#profiles = profiles;
    this.#request = request;
  }

  /**
   * The name of the model's profile, where it has only one.
   * @param {OpenClaw.Model} model
   */
  only(model) {
    const profiles = this.#of(model);
    return profiles.length === 1 ? profiles[0].name : undefined;
  }

  /** @param {Call} call */
  isUnknown({ deployment, model }) {
    return !deployment && this.#of(model).length > 0;
  }

  /**
   * OpenClaw has given up on a profile, so the calls until then were made with it.
   * @param {Call[]} calls
   * @param {string} hash
   */
  onLeft(calls, hash) {
    const last = calls.at(-1);
    const name = last && this.#of(last.model).find((profile) => profile.hash === hash)?.name;
    if (!name) return;
    for (const call of calls) call.deployment ??= name;
    if (last.deployment === name) this.#left.set(name, last.cause);
  }

  /**
   * OpenClaw notes a profile's success as the turn ends. If several have one since, other turns ended too.
   * @param {Call[]} calls Those of the provider that answered.
   * @param {number} since
   */
  onAnswered(calls, since) {
    const unknown = calls.filter((call) => this.isUnknown(call));
    if (unknown.length === 0) return;
    const used = this.#list(unknown[0].model).filter(({ succeededAt }) => succeededAt >= since);
    if (used.length === 1) for (const call of unknown) call.deployment = used[0].name;
  }

  /**
   * The cooldown of the key that made a call, or of the one in the config.
   * @param {OpenClaw.Model} model
   * @param {string} [deployment]
   */
  cooldown(model, deployment) {
    if (!deployment) return this.#profiles.inlineCooldown(this.#request.origin.agent, model);
    return this.#list(model).find(({ name }) => name === deployment)?.cooldown;
  }

  /**
   * The cooldown that ends first, if all of a model's keys have one.
   * @param {OpenClaw.Model} model
   */
  cooldownOfAll(model) {
    const profiles = this.#list(model);
    if (profiles.length === 0) return this.cooldown(model);
    return profiles.sort((left, right) => (left.cooldown?.until ?? 0) - (right.cooldown?.until ?? 0))[0].cooldown;
  }

  /**
   * Why a call was made with a less preferred profile, as with a paid key in place of a subscription.
   * @param {Call} call
   */
  fallbackCause({ model, deployment }) {
    const profiles = this.#of(model);
    const used = profiles.find(({ name }) => name === deployment);
    if (!used || profiles.length === 1) return undefined;
    const pin = this.#request.profilePin();
    const preferred = profiles.filter(({ id, rank }) => (pin?.isByUser ? id === pin.id : rank < used.rank));
    if (preferred.includes(used)) return undefined;
    const cause = preferred.map(({ name, cooldown }) => this.#left.get(name) ?? cooldown?.cause).find(Boolean);
    // A conversation keeps the profile that it was moved to, also once the preferred one works again.
    return cause ?? (pin?.id === used.id && preferred.some(({ hasBeenUsed }) => hasBeenUsed) ? "pinned" : undefined);
  }

  /** @param {OpenClaw.Model} model */
  #of(model) {
    const profiles = this.#known.get(model.provider) ?? this.#list(model);
    this.#known.set(model.provider, profiles);
    return profiles;
  }

  /** @param {OpenClaw.Model} model */
  #list(model) {
    return this.#profiles.list(this.#request.origin.agent, model);
  }
}
