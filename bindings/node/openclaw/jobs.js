// The scheduled jobs that are running. A turn's events name only its session, so this tells which job it is.

import addon from "./gwhealth/addon.js";

/**
 * @typedef {object} Job
 * @property {string} [name] As it may be stored. A job that runs only once has none.
 * @property {boolean} choosesModel
 * @property {boolean} awaitsTurn It is meant to run a turn, and none has been seen.
 * @property {boolean} [isCounted] It was counted as unanswered before its turn showed.
 * @property {string} [session] The session that it was given, if it has none of its own.
 */

const MAX_NAME_LENGTH = 64;
/** Only a host that never reports a job's end gets here. */
const MAX_JOBS = 1000;

/**
 * OpenClaw names a job that has no name after the start of its prompt. Such a job goes by its id.
 * @param {string} id
 * @param {OpenClaw.Job} job
 */
function nameOf(id, { name = "", payload }) {
  const firstLine = payload?.message?.trim().split("\n")[0].trim() ?? "";
  const isPrompt = name === firstLine || (name.endsWith("…") && firstLine.startsWith(name.slice(0, -1)));
  return isPrompt || name.length > MAX_NAME_LENGTH || addon.storedName(name) !== name ? id.slice(0, 8) : name;
}

export class Jobs {
  /** @type {Map<string, Job>} */
  #running = new Map();

  /** @param {OpenClaw.JobChanged} event */
  start({ jobId, job = {} }) {
    if (this.#running.size >= MAX_JOBS) this.#running.clear();
    this.#running.set(jobId, {
      name: job.schedule?.kind === "at" ? undefined : nameOf(jobId, job),
      choosesModel: Boolean(job.payload?.model),
      awaitsTurn: job.payload?.kind === "agentTurn",
      session: job.sessionTarget?.match(/^session:(.+)/)?.[1].toLowerCase(),
    });
  }

  /**
   * Gives the job if it failed with no turn. It is then kept, since a turn whose start ran out of time ends later.
   * @param {string} id
   * @param {boolean} hasFailed
   */
  finish(id, hasFailed) {
    const job = this.#running.get(id);
    if (hasFailed && job?.awaitsTurn) return Object.assign(job, { awaitsTurn: false, isCounted: true });
    this.#running.delete(id);
    return undefined;
  }

  /**
   * The job that a turn in this session runs for, if it runs for one.
   * @param {string} sessionKey
   * @returns {Job | undefined}
   */
  claim(sessionKey) {
    const rest = sessionKey.replace(/^agent:[^:]+:/, "");
    const id = rest.match(/^cron:([^:]+)/)?.[1];
    const isHere = (/** @type {Job} */ { session, awaitsTurn }) =>
      awaitsTurn && (session === rest || session === sessionKey);
    const job = id ? this.#running.get(id) : [...this.#running.values()].find(isHere);
    if (job) job.awaitsTurn = false;
    // A job that began before the plugin did is still no chat.
    return job ?? (id ? { choosesModel: true, awaitsTurn: false } : undefined);
  }
}
