// One turn of an agent, which is one request. It records each call, and ends with a final decision or as unanswered.
//
// No one source is enough. The hooks show each call of the embedded runtime, but not why it failed. Lifecycle events
// say why, but not on which profile. Only diagnostics show tokens, or a candidate that made no call, and those
// arrive late. So a call is recorded a moment after it ends, with its true time.

import { Call, GIVEN_UP_MS, reasonOf, usageOf } from "./call.js";
import { diagnose } from "./gwhealth/index.js";
import { Keys, resetMs } from "./keys.js";
import { Request } from "./request.js";

/**
 * @import { Recorder, RoutingDecision, UnansweredReason } from "./gwhealth/index.js"
 *
 * @typedef {object} Host What a turn records into, and looks things up in.
 * @property {Pick<Recorder, "call" | "recordGatewayError" | "recordRoutingDecision" | "recordUnanswered">} recorder
 * @property {() => import("./models.js").Models} models
 * @property {Pick<import("./profiles.js").Profiles, "list" | "inlineCooldown">} profiles
 * @property {import("./request.js").Sessions} sessions
 * @property {() => number} now
 *
 * @typedef {object} Candidate A model that the turn has come to.
 * @property {Call} [last] Its latest call.
 * @property {string} [cause] Why it was skipped with no call.
 *
 * @typedef {{answer?: Call, lost?: UnansweredReason}} Ending It has neither if nobody waited for the turn's end.
 * @typedef {{answer?: RoutingDecision, lost?: UnansweredReason}} Outcome
 */

/** How long diagnostics may lag. */
const SETTLE_MS = 1000;
/** An end that OpenClaw does not call final may be followed by a retry. */
const RETRY_MS = 15_000;
/** Past this, calls no longer wait to learn their profile. */
const MAX_HELD_CALLS = 256;
/** After an empty reply OpenClaw asks this often again. Then it ends the turn as if all were well. */
const EMPTY_RETRIES = 2;

export class Turn {
  /**
   * Set once the turn is over.
   * @type {Outcome | undefined}
   */
  outcome;
  #host;
  #keys;
  /** @type {number | undefined} */
  #startedAt;
  /**
   * When an attempt began that has shown no call yet.
   * @type {number | undefined}
   */
  #attemptAt;
  #hasRunCandidate = false;
  /** @type {Map<string, Candidate>} */
  #candidates = new Map();
  /**
   * What the turn asked for first.
   * @type {OpenClaw.Model | undefined}
   */
  #first;
  /**
   * The candidate that it went on to last.
   * @type {OpenClaw.Model | undefined}
   */
  #next;
  /**
   * The latest call of the embedded runtime.
   * @type {Call | undefined}
   */
  #call;
  /**
   * The latest call of any kind.
   * @type {Call | undefined}
   */
  #latest;
  /** How many empty replies of the same model came just before the latest call. */
  #emptyBefore = 0;
  /** @type {Call[]} */
  #unrecorded = [];
  /** @type {{at: number, isFinal: boolean, data: OpenClaw.AgentEvent["data"]} | undefined} */
  #end;
  /**
   * The whole turn's, for a backend that does not show its calls.
   * @type {Call["usage"]}
   */
  #usage;

  /**
   * @param {Host} host
   * @param {string} runId
   */
  constructor(host, runId) {
    this.#host = host;
    this.request = new Request(runId, host.models(), host.sessions, host.now());
    this.#keys = new Keys(host.profiles, this.request);
  }

  get hasEnded() {
    return this.#end?.isFinal === true;
  }

  /** @param {OpenClaw.AgentEvent} event */
  onAgentEvent({ stream, data }) {
    if (this.hasEnded) return;
    if (stream === "lifecycle") this.#onLifecycle(data);
    else if (stream === "tool" && data.phase === "start") this.#call?.onTool();
    else if (stream === "assistant" || stream === "thinking") {
      const text = data.delta || data.text;
      if (text) this.#call?.onContent(text, stream === "assistant", this.#host.now());
    }
  }

  /**
   * @param {OpenClaw.Model} model
   * @param {number} [at]
   */
  onCallStarted(model, at = this.#host.now()) {
    if (this.hasEnded) return;
    const { request } = this;
    const previous = this.#call;
    previous?.end({}, at);
    const asksAgain = previous?.isEmpty && request.keyOf(previous.model) === request.keyOf(model);
    this.#emptyBefore = asksAgain ? this.#emptyBefore + 1 : 0;
    if (!asksAgain) previous?.settle(false);
    const names = { ...request.nameOf(model), ...request.names, deployment: this.#keys.only(model) };
    this.#call = this.#add(new Call(model, at, this.#host.recorder.call(names)));
    this.#attemptAt = undefined;
    this.#next = undefined;
    this.#end = undefined;
  }

  /** @param {OpenClaw.CallEnded} event */
  onCallEnded(event) {
    this.#call?.end(event, this.#host.now());
  }

  onProgress() {
    this.#call?.onProgress(this.#host.now());
  }

  /**
   * A call's id is not unique within its turn, so its duration tells which call this is.
   * @param {OpenClaw.CallCompleted} event
   */
  onCallUsage({ durationMs, usage }) {
    const call = this.#unrecorded.find((call) => call.awaitsUsage(durationMs));
    if (call) call.usage = usageOf(usage, usage?.cost?.total);
  }

  /** @param {OpenClaw.TurnUsage} event */
  onTurnUsage({ usage, costUsd }) {
    this.#usage = usageOf(usage, costUsd);
  }

  /**
   * OpenClaw has given up on a candidate. It may say so twice.
   * @param {OpenClaw.Model} model
   * @param {{cause?: string, status?: number, wasSkipped?: boolean, first?: OpenClaw.Model, next?: OpenClaw.Model}} how
   */
  onCandidateLeft(model, { cause, status, wasSkipped, first, next }) {
    this.#first = first ?? this.#first;
    const candidate = this.#candidate(model);
    if (next && !this.#candidates.has(this.request.keyOf(next))) this.#next = next;
    if (!candidate.last) {
      candidate.cause ??= wasSkipped ? cause : this.#keys.cooldown(model)?.cause;
      // It ran on a backend that has no hooks, or failed before its request.
      if (!candidate.cause) this.#addUnseen(model).fail(cause);
    }
    const call = candidate.last;
    if (call?.endsAttempt) call.settle(false);
    if (call?.outcome !== "failed") return;
    call.cause ??= cause;
    // OpenClaw makes up a 408 for any failure of the connection.
    if (call.cause === cause && cause !== "timeout") call.status ??= status;
  }

  /**
   * OpenClaw has given up on a profile. It may say so twice.
   * @param {{provider: string, hash: string, at: number, status?: number}} profile
   * @param {{model: string, cause?: string}} [rotation] What failed, if the turn goes on with another profile.
   */
  onProfileLeft({ provider, hash, at, status }, rotation) {
    if (rotation && !this.#call) this.#addUnseen({ provider, model: rotation.model }, at).fail(rotation.cause);
    const calls = this.#callsOf(provider).filter(({ endedAt = Infinity }) => endedAt <= at);
    const last = calls.at(-1);
    if (last && last.cause !== "timeout") last.status ??= status;
    this.#keys.onLeft(calls, hash);
  }

  /**
   * Records what has settled.
   * @param {boolean} isLastChance
   */
  flush(isLastChance) {
    const now = this.#host.now();
    const end = this.#end;
    if (isLastChance || (end && now - end.at >= (end.isFinal ? SETTLE_MS : RETRY_MS))) return this.#finish(now);
    this.#settleRetried();
    // The latest answer waits, since the turn may end with it.
    const isKnown = (/** @type {Call} */ call) =>
      (call.outcome === "failed" || (call.outcome && call !== this.#latest)) &&
      now - (call.endedAt ?? now) >= SETTLE_MS &&
      !this.#keys.isUnknown(call);
    while (this.#unrecorded.length > MAX_HELD_CALLS || (this.#unrecorded[0] && isKnown(this.#unrecorded[0]))) {
      this.#record(/** @type {Call} */ (this.#unrecorded.shift()));
    }
  }

  /** @param {OpenClaw.AgentEvent["data"]} data */
  #onLifecycle(data) {
    const now = this.#host.now();
    if (data.phase === "start") {
      this.#startedAt ??= now;
      this.#attemptAt = now;
      this.#end = undefined;
    } else if (data.phase === "model") {
      this.#hasRunCandidate = true;
      if (data.provider) this.#onResponse(data.provider, data.model);
    } else if (data.phase === "finishing" || data.phase === "end" || data.phase === "error") {
      const call = this.#call;
      // The end of a run repeats its last observation, which the call has had by then.
      if (!data.aborted) call?.endAttempt(data, now);
      if (data.phase === "finishing") return;
      call?.end({}, now);
      if (!call) this.request.keepSessionModel();
      const { phase, aborted, stopReason, error, terminalReceipt } = data;
      const isFinal = Boolean(data.executionSettled || terminalReceipt || aborted);
      this.#end = { at: now, isFinal, data: { phase, aborted, stopReason, error, terminalReceipt } };
    }
  }

  /**
   * @param {string} provider
   * @param {string | undefined} servedModel
   */
  #onResponse(provider, servedModel) {
    // When tools are followed by an empty reply, OpenClaw asks again and tells no hook.
    if (this.#attemptAt !== undefined && this.#call?.isEmpty && this.#call.model.provider === provider) {
      this.onCallStarted(this.#call.model, this.#attemptAt);
      this.#call.hasHooks = false;
    }
    this.#call?.onResponse(servedModel);
  }

  /** An empty reply, such as one that holds only reasoning, was a step if the model answered when asked again. */
  #settleRetried() {
    /** @type {Call | undefined} */
    let next;
    for (const call of this.#unrecorded.toReversed()) {
      if (call.isEmpty && next?.outcome) call.settle(next.outcome === "answered" && call.usage?.outputTokens !== 0);
      next = call;
    }
  }

  /** @param {number} now */
  #finish(now) {
    this.#call?.end({}, now);
    const { at = now, data } = this.#end ?? {};
    this.#first = data?.terminalReceipt?.requested ?? this.#first;
    const { answer, lost } = this.#ending(data, at);
    if (answer) {
      const since = answer === this.#call ? answer.endedAt : this.#startedAt;
      this.#keys.onAnswered(this.#callsOf(answer.model.provider), since ?? at);
    }
    this.#settleRetried();
    for (const call of this.#unrecorded.splice(0)) if (call !== answer) this.#record(call);

    const ended = { requestMs: this.request.waitedMs(at), timestamp: at / 1000 };
    this.outcome = { lost, answer: answer && { ...this.#decision(answer), ...ended } };
    if (this.outcome.answer) this.#host.recorder.recordRoutingDecision(this.outcome.answer);
    if (!lost || this.request.origin.job?.isCounted) return;
    const requestedModelId = this.request.meant(this.#first).modelId;
    const cause = { reason: lost, retryAfterMs: lost === "unavailable" ? resetMs(this.#cooldown(), at) : undefined };
    this.#host.recorder.recordUnanswered({ ...this.request.names, ...ended, ...cause, requestedModelId });
  }

  /**
   * @param {OpenClaw.AgentEvent["data"] | undefined} data
   * @param {number} at
   * @returns {Ending}
   */
  #ending(data, at) {
    const call = this.#call;
    if (data?.phase === "end" && !data.aborted) return this.#accepted(data.terminalReceipt?.effective, at);
    const isDeadline = data?.stopReason === "timeout";
    if (!data || data.aborted) call?.abort(isDeadline);
    else call?.settle(false);
    // Whatever failed came after the answer.
    if (call?.isWholeAnswer) return { answer: call };
    // With no end, the plugin is stopping, and the turn may go on.
    if (!data) return {};
    if (!data.aborted) return { lost: this.#whyFailed(data.error) };
    if (call?.outcome === "failed") return { lost: call.reason ?? "unrecognized" };
    const hasWaitedInVain = this.#startedAt === undefined && this.request.waitedMs(at) >= GIVEN_UP_MS;
    return isDeadline || hasWaitedInVain ? { lost: "abandoned" } : {};
  }

  /**
   * OpenClaw says that the turn ended well.
   * @param {OpenClaw.Model | undefined} effective
   * @param {number} at
   * @returns {Ending}
   */
  #accepted(effective, at) {
    const call = this.#call;
    call?.settle(!this.#next && !(call.isEmpty && this.#emptyBefore >= EMPTY_RETRIES));
    if (call?.outcome === "answered") return { answer: call };
    if (call && this.#emptyBefore > 0 && !this.#next) return { lost: call.reason ?? "unrecognized" };
    // The answer came from a backend that has no hooks, or from an outside agent that is not counted.
    if (!effective && !this.#hasRunCandidate) return {};
    const model = effective ?? this.#next ?? call?.model ?? this.request.sessionModel();
    if (!model) return {};
    const answer = this.#addUnseen(model, at);
    answer.settle(true);
    answer.usage = this.#usage;
    return { answer };
  }

  /**
   * @param {string | undefined} message
   * @returns {UnansweredReason | undefined}
   */
  #whyFailed(message) {
    // An outside agent uses none of the config's models.
    if (this.#startedAt !== undefined && !this.#call && !this.#hasRunCandidate) return undefined;
    const latest = this.#latest;
    if (latest?.reason) return latest.reason;
    // A conversation that is too long can be refused before its call.
    if (diagnose({ message }).reason === "invalid_request") return "invalid_request";
    if (latest?.outcome === "failed") return "unrecognized";
    // OpenClaw does not always report a model that it passes over in its cooldown.
    return !latest && (this.#candidates.size > 0 || this.#cooldown()) ? "unavailable" : "gateway";
  }

  #cooldown() {
    const model = this.#first ?? this.request.sessionModel();
    return model && this.#keys.cooldownOfAll(model);
  }

  /**
   * Records a call that does not end the turn.
   * @param {Call} call
   */
  #record(call) {
    const { recorder } = this.#host;
    if (call.outcome === "answered") recorder.recordRoutingDecision({ ...this.#decision(call), final: false });
    if (call.outcome !== "failed") return;
    const retryAfterMs =
      call.retryAfterMs ?? resetMs(this.#keys.cooldown(call.model, call.deployment), call.endedAt ?? 0);
    recorder.recordGatewayError({ ...this.#event(call), ...call.evidence, retryAfterMs });
  }

  /**
   * @param {Call} call
   * @returns {RoutingDecision}
   */
  #decision(call) {
    const event = this.#event(call);
    const meant = this.request.meant(this.#first);
    const firstKey = this.request.keyOf(this.#first ?? call.model);
    const first = this.#candidates.get(firstKey);
    /** @type {string | undefined} */
    let cause;
    if (firstKey !== this.request.keyOf(call.model)) cause = first?.last?.cause ?? first?.cause ?? "unknown";
    else cause = meant.isPinned ? "pinned" : this.#keys.fallbackCause(call);
    return {
      ...event,
      ...call.usage,
      // A provider repeats the name that it was asked for, even one that only a client typed.
      servedModelId: event.provider && call.servedModel,
      firstTokenMs: call.firstTokenMs,
      requestedModelId: meant.modelId,
      fallbackReason: reasonOf(cause) ?? cause,
    };
  }

  /** @param {Call} call */
  #event({ model, deployment, durationMs, endedAt = this.#host.now() }) {
    return { ...this.request.nameOf(model), ...this.request.names, deployment, durationMs, timestamp: endedAt / 1000 };
  }

  /** @param {string} provider */
  #callsOf(provider) {
    return this.#unrecorded.filter(({ model }) => model.provider === provider);
  }

  /**
   * Adds a call that the hooks did not show, and whose times are unknown.
   * @param {OpenClaw.Model} model
   */
  #addUnseen(model, at = this.#host.now()) {
    const call = this.#add(new Call(model, at));
    call.endedAt = at;
    return call;
  }

  /** @param {Call} call */
  #add(call) {
    call.deployment = this.#keys.only(call.model);
    this.#candidate(call.model).last = call;
    this.#unrecorded.push(call);
    this.#latest = call;
    return call;
  }

  /** @param {OpenClaw.Model} model */
  #candidate({ provider, model }) {
    this.#first ??= { provider, model };
    const key = this.request.keyOf({ provider, model });
    const candidate = this.#candidates.get(key) ?? {};
    this.#candidates.set(key, candidate);
    return candidate;
  }
}
