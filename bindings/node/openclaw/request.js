// Who waits for a turn, and which model was meant to answer it.

import { keyOf } from "./models.js";

/**
 * @import { Job } from "./jobs.js"
 * @import { Models } from "./models.js"
 *
 * @typedef {Pick<import("./sessions.js").Sessions, "pinnedBy" | "profilePin" | "model">} Sessions
 *
 * @typedef {object} Origin
 * @property {string} [agent]
 * @property {string} [sessionKey]
 * @property {boolean} [isHeartbeat]
 * @property {Job} [job]
 * @property {string} [channel] Where the message came in.
 * @property {number} [receivedAt]
 */

/** A subagent is given its model when it is made, outside the config. */
const SUBAGENT = /^agent:[^:]+:subagent:/;
/** A request to the OpenAI-compatible API may name a model in a header. */
export const API_RUN = /^(chatcmpl|resp)_/;

/**
 * A heartbeat or a job is a route of its own, or an agent's chats would hide that it fails.
 * @param {Models} models
 * @param {Origin} origin
 */
export function routeOf(models, { agent, isHeartbeat, job }) {
  const parts = job ? ["job", job.name] : isHeartbeat ? ["heartbeat"] : [];
  return [models.route(agent), ...parts].filter(Boolean).join("/") || undefined;
}

export class Request {
  /** @type {Origin} */
  origin = {};
  #isApi;
  #models;
  #sessions;
  #openedAt;
  /** @type {{key: string, modelId: string, isPinned: boolean} | undefined} */
  #meant;
  /** @type {OpenClaw.Model | undefined} */
  #endedOn;

  /**
   * @param {string} runId
   * @param {Models} models As they are at the start, whatever is reloaded meanwhile.
   * @param {Sessions} sessions
   * @param {number} now
   */
  constructor(runId, models, sessions, now) {
    this.#isApi = API_RUN.test(runId);
    this.#models = models;
    this.#sessions = sessions;
    this.#openedAt = now;
  }

  /** The names that each event of the turn has. */
  get names() {
    const client = this.#isApi ? "api" : this.#models.channel(this.origin.channel);
    return { route: routeOf(this.#models, this.origin), client };
  }

  /** @param {number} at */
  waitedMs(at) {
    return at - Math.min(this.origin.receivedAt ?? at, this.#openedAt);
  }

  /** @param {OpenClaw.Model} model */
  nameOf(model) {
    return this.#models.name(model, this.origin.agent);
  }

  /**
   * The same for every spelling of a model.
   * @param {OpenClaw.Model} model
   */
  keyOf(model) {
    const { modelId, provider } = this.nameOf(model);
    return provider ? modelId : keyOf(model);
  }

  /**
   * The model that should have answered: the agent's own, unless someone chose another.
   * @param {OpenClaw.Model | undefined} first What the turn tried first.
   * @returns {{modelId?: string, isPinned?: boolean}} And whether an earlier fallback's pin kept the turn from it.
   */
  meant(first = this.sessionModel()) {
    const { agent, sessionKey } = this.origin;
    if (!first) return { modelId: agent ? undefined : "other" };
    if (this.#meant?.key !== keyOf(first)) {
      const [{ modelId }, own] = [this.nameOf(first), this.#models.meant(first, agent)];
      const pinnedBy = modelId === own ? undefined : this.#sessions.pinnedBy(agent, sessionKey);
      const wasChosen = pinnedBy ? pinnedBy === "user" : this.#mayChoose(modelId);
      this.#meant = { key: keyOf(first), modelId: wasChosen ? modelId : own, isPinned: pinnedBy === "fallback" };
    }
    return this.#meant;
  }

  profilePin() {
    return this.#sessions.profilePin(this.origin.agent, this.origin.sessionKey);
  }

  /** For a turn whose events name no model. */
  sessionModel() {
    const { agent, sessionKey } = this.origin;
    return this.#sessions.model(agent, sessionKey) ?? this.#endedOn ?? this.#models.primary(agent);
  }

  /** A job's session is deleted soon after its turn ends. */
  keepSessionModel() {
    this.#endedOn ??= this.#sessions.model(this.origin.agent, this.origin.sessionKey);
  }

  /** @param {string} modelId */
  #mayChoose(modelId) {
    const { isHeartbeat, job, sessionKey = "" } = this.origin;
    if (job) return job.choosesModel || this.#models.isSpecial(modelId);
    return isHeartbeat || this.#isApi || SUBAGENT.test(sessionKey);
  }
}
