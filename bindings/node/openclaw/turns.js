// Hands each of OpenClaw's events to the turn that it belongs to.

import { Jobs } from "./jobs.js";
import { API_RUN, routeOf } from "./request.js";
import { Turn } from "./turn.js";

/** Turns that never end are given up past this, oldest first. */
const MAX_TURNS = 10_000;
/** OpenClaw's only trace of an API request that fails for want of its runtime. */
const MISSING_RUNTIME =
  /^(chat completion|openresponses: non-stream response) failed: \w*Error: Agent harness runtime /;
/** A log line this soon after an API turn's end is about that turn. */
const SAME_FAILURE_MS = 500;

export const DIAGNOSTICS = [
  "log.record",
  "message.processed",
  "message.received",
  "model.call.completed",
  "model.failover",
  "model.usage",
  "run.progress",
];

/**
 * @param {string | undefined} provider
 * @param {string | undefined} model
 */
function modelOf(provider, model) {
  return provider && model ? { provider, model } : undefined;
}

export class Turns {
  #host;
  /** @type {Map<string, Turn>} */
  #running = new Map();
  /**
   * The latest run of each session: a failover does not name its run.
   * @type {Map<string, string>}
   */
  #runs = new Map();
  /**
   * Several layers can each report the end of one run.
   * @type {Set<string>}
   */
  #ended = new Set();
  /**
   * The message of each session that no turn has taken up yet.
   * @type {Map<string, Pick<import("./request.js").Origin, "channel" | "receivedAt">>}
   */
  #messages = new Map();
  /**
   * How the latest turn of each conversation ended.
   * @type {Map<string, import("./turn.js").Outcome>}
   */
  #outcomes = new Map();
  #jobs = new Jobs();
  #apiFailedAt = 0;

  /** @param {import("./turn.js").Host} host */
  constructor(host) {
    this.#host = host;
  }

  /** @param {OpenClaw.AgentEvent} event */
  onAgentEvent(event) {
    const { stream, runId, sessionKey, data } = event;
    if (stream !== "lifecycle") return this.#running.get(runId)?.onAgentEvent(event);
    if (data.phase === "start") {
      // A run's id can be used again.
      if (this.#running.get(runId)?.hasEnded) this.#flush(runId, true);
      this.#ended.delete(runId);
    }
    if (data.phase === "error" && API_RUN.test(runId)) this.#apiFailedAt = this.#host.now();
    const turn = this.#open(runId);
    if (!turn) return;
    if (sessionKey) remember(this.#runs, sessionKey, runId);
    this.#describe(turn.request.origin, event);
    turn.onAgentEvent(event);
  }

  /**
   * A call outside any turn, as for a compaction, has no lifecycle that would tell its outcome.
   * @param {OpenClaw.CallStarted} event
   */
  onCallStarted(event) {
    this.#running.get(event.runId)?.onCallStarted(event);
  }

  /** @param {OpenClaw.CallEnded} event */
  onCallEnded(event) {
    this.#running.get(event.runId)?.onCallEnded(event);
  }

  /** @param {OpenClaw.Diagnostic} event */
  onDiagnostic(event) {
    if (event.type === "log.record") {
      this.#onLog(event);
    } else if (event.type === "run.progress") {
      if (event.reason === "model_call:stream_progress") this.#running.get(event.runId)?.onProgress();
    } else if (event.type === "message.received") {
      if (event.sessionKey)
        remember(this.#messages, event.sessionKey, { channel: event.channel, receivedAt: event.ts });
    } else if (event.type === "message.processed") {
      this.#messages.delete(event.sessionKey ?? "");
    } else if (event.type === "model.call.completed") {
      this.#running.get(event.runId)?.onCallUsage(event);
    } else if (event.type === "model.usage") {
      this.#latestOf(event.sessionKey)?.onTurnUsage(event);
    } else if (event.type === "model.failover") {
      const turn = this.#latestOf(event.sessionKey);
      const [from, next] = [modelOf(event.fromProvider, event.fromModel), modelOf(event.toProvider, event.toModel)];
      if (from && !turn?.hasEnded) turn?.onCandidateLeft(from, { cause: event.reason, wasSkipped: !next, next });
    }
  }

  /** @param {OpenClaw.JobChanged} event */
  onJobChanged(event) {
    const { action, jobId, status, agentId: agent, provider, model, durationMs } = event;
    if (action === "started") this.#jobs.start(event);
    if (action !== "finished") return;
    // A job is skipped, and names its model, when its local provider is unreachable.
    const meant = modelOf(provider, model);
    const job = this.#jobs.finish(jobId, status === "error" || (status === "skipped" && meant !== undefined));
    if (!job) return;
    const models = this.#host.models();
    const requested = meant ?? models.primary(agent);
    this.#host.recorder.recordUnanswered({
      route: routeOf(models, { agent, job }),
      requestedModelId: requested && models.name(requested, agent).modelId,
      reason: status === "error" ? "gateway" : "unavailable",
      requestMs: durationMs,
    });
  }

  /**
   * How the latest turn of a conversation ended, unless that was before the plugin started.
   * @param {string} [sessionKey]
   */
  outcomeOf(sessionKey = "") {
    return this.#outcomes.get(sessionKey);
  }

  /** Records what has settled, or with `isLastChance` all that is known. */
  flush(isLastChance = false) {
    for (const runId of this.#running.keys()) this.#flush(runId, isLastChance);
  }

  /** @param {OpenClaw.LogRecord} record */
  #onLog({ ts, message = "", attributes: fields = {} }) {
    const { event, runId, decision, status } = fields;
    if (event === "model_fallback_decision" && (decision === "candidate_failed" || decision === "skip_candidate")) {
      const candidate = modelOf(fields.candidateProvider, fields.candidateModel);
      if (!candidate || !runId) return;
      this.#open(runId)?.onCandidateLeft(candidate, {
        cause: fields.reason ?? "unknown",
        status,
        wasSkipped: decision === "skip_candidate",
        first: modelOf(fields.requestedProvider, fields.requestedModel),
        next: modelOf(fields.nextCandidateProvider, fields.nextCandidateModel),
      });
    } else if (event === "embedded_run_failover_decision" || event === "auth_profile_failure_state_updated") {
      const { provider, model, profileId: hash, failoverReason: cause } = fields;
      const rotation = decision === "rotate_profile" && model ? { model, cause } : undefined;
      if (provider && hash) this.#running.get(runId ?? "")?.onProfileLeft({ provider, hash, at: ts, status }, rotation);
    } else if (MISSING_RUNTIME.test(message) && ts - this.#apiFailedAt > SAME_FAILURE_MS) {
      const route = this.#host.models().route(undefined);
      this.#host.recorder.recordUnanswered({
        route,
        requestedModelId: route ? undefined : "other",
        reason: "gateway",
        client: "api",
      });
    }
  }

  /**
   * Fills in who asked for a turn, from the first event that says so.
   * @param {import("./request.js").Origin} origin
   * @param {OpenClaw.AgentEvent} event
   */
  #describe(origin, { agentId, sessionKey, isHeartbeat }) {
    origin.agent ??= (agentId ?? sessionKey?.match(/^agent:([^:]+):/)?.[1])?.toLowerCase();
    origin.isHeartbeat ||= isHeartbeat;
    if (origin.sessionKey || !sessionKey) return;
    origin.sessionKey = sessionKey;
    if (isHeartbeat) return;
    origin.job = this.#jobs.claim(sessionKey);
    if (origin.job) return;
    Object.assign(origin, this.#messages.get(sessionKey));
    this.#messages.delete(sessionKey);
  }

  /** @param {string} [sessionKey] */
  #latestOf(sessionKey = "") {
    return this.#running.get(this.#runs.get(sessionKey) ?? "");
  }

  /** @param {string} runId */
  #open(runId) {
    if (!this.#running.has(runId) && !this.#ended.has(runId)) {
      const [oldest] = this.#running.keys();
      if (this.#running.size >= MAX_TURNS) this.#flush(oldest, true);
      this.#running.set(runId, new Turn(this.#host, runId));
    }
    return this.#running.get(runId);
  }

  /**
   * @param {string} runId
   * @param {boolean} isLastChance
   */
  #flush(runId, isLastChance) {
    const turn = this.#running.get(runId);
    if (!turn) return;
    let isOver = true;
    try {
      turn.flush(isLastChance);
      isOver = turn.outcome !== undefined;
      const { sessionKey, isHeartbeat, job } = turn.request.origin;
      if (sessionKey && !isHeartbeat && !job && (turn.outcome?.answer || turn.outcome?.lost)) {
        remember(this.#outcomes, sessionKey, turn.outcome);
      }
    } finally {
      // A turn that throws is dropped, or it would hold up all later ones.
      if (isOver) {
        this.#running.delete(runId);
        trim(this.#ended.add(runId));
      }
    }
  }
}

/**
 * Keeps a value as the newest.
 * @template T
 * @param {Map<string, T>} remembered
 * @param {string} key
 * @param {T} value
 */
function remember(remembered, key, value) {
  remembered.delete(key);
  trim(remembered.set(key, value));
}

/** @param {Map<string, unknown> | Set<string>} remembered */
function trim(remembered) {
  if (remembered.size <= MAX_TURNS) return;
  const [oldest] = remembered.keys();
  remembered.delete(oldest);
}
