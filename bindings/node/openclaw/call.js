// One call to a provider, pieced together from OpenClaw's events.

/**
 * @import { Call as Guard, Evidence, Reason, Usage } from "./gwhealth/index.js"
 */

/** A client that leaves after a shorter silence was still being served. */
export const GIVEN_UP_MS = 2000;
/** OpenClaw shows streamed tool arguments and hidden reasoning only as progress, every 30 seconds. */
const HIDDEN_GIVEN_UP_MS = 35_000;
/** What a stream's start adds to its size, beside the content. */
const FRAMING_BYTES = 256;
/** OpenClaw shows no header, but adds this one to the text of an error. */
const RETRY_AFTER = /; Retry-After: (\d+) seconds/;

/** @type {Record<string, Reason | undefined>} */
const REASONS = {
  auth: "authentication",
  auth_permanent: "authentication",
  session_expired: "authentication",
  billing: "billing",
  context_overflow: "invalid_request",
  format: "invalid_request",
  model_not_found: "model_access",
  rate_limit: "rate_limit",
  empty_response: "server",
  overloaded: "server",
  server_error: "server",
  timeout: "transport",
  tls_certificate: "transport",
};

/**
 * Our reason for one of OpenClaw's.
 * @param {string | undefined} cause
 */
export function reasonOf(cause) {
  return cause && Object.hasOwn(REASONS, cause) ? REASONS[cause] : undefined;
}

/**
 * OpenClaw counts cached tokens apart from the input. It gives 0 where the provider reported nothing, and as the cost
 * of a model that has no price.
 * @param {OpenClaw.Usage | undefined} usage
 * @param {number | undefined} cost
 * @returns {Usage}
 */
export function usageOf({ input = 0, output = 0, cacheRead = 0, cacheWrite = 0 } = {}, cost) {
  const inputTokens = input + cacheRead + cacheWrite;
  if (inputTokens + output === 0) return {};
  return { inputTokens, cachedTokens: cacheRead, outputTokens: output, costUsd: cost || undefined };
}

export class Call {
  /**
   * Unset for as long as it is not known.
   * @type {"answered" | "failed" | "cancelled" | undefined}
   */
  outcome;
  /**
   * OpenClaw's word for why it failed.
   * @type {string | undefined}
   */
  cause;
  /** @type {number | undefined} */
  status;
  /** @type {string | undefined} */
  deployment;
  /** @type {number | undefined} */
  durationMs;
  /** @type {number | undefined} */
  firstTokenMs;
  /** @type {number | undefined} */
  endedAt;
  /** @type {number | undefined} */
  retryAfterMs;
  /** @type {string | undefined} */
  servedModel;
  /** @type {Usage | undefined} */
  usage;
  /** Without hooks, only the end of its attempt shows that it is over. */
  hasHooks = true;
  /** OpenClaw ended its attempt after this call, rather than run tools and call again. */
  endsAttempt = false;
  #hasOpened = false;
  /** It gave text for the user. */
  #hasText = false;
  #hasTool = false;
  #isComplete = false;
  /** @type {Evidence["errorCode"]} */
  #errorCode;
  #startedAt;
  #activeAt;
  /** What the stream carried that no event showed. */
  #hiddenBytes = 0;
  #guard;

  /**
   * @param {OpenClaw.Model} model
   * @param {number} now
   * @param {Guard} [guard] Shows it as waiting. It records nothing, since the outcome is known only later.
   */
  constructor({ provider, model }, now, guard) {
    this.model = { provider, model };
    this.#startedAt = now;
    this.#activeAt = now;
    this.#guard = guard;
  }

  /** It is complete, and gave the user nothing. */
  get isEmpty() {
    return !this.outcome && this.#isComplete && this.endsAttempt && !this.#hasText;
  }

  get isWholeAnswer() {
    return this.outcome === "answered" && this.#hasText && !this.#hasTool;
  }

  get reason() {
    return reasonOf(this.cause);
  }

  /** @param {number} durationMs That of a call whose tokens OpenClaw reports. */
  awaitsUsage(durationMs) {
    return !this.usage && (this.hasHooks ? this.#isComplete && this.durationMs === durationMs : true);
  }

  /** @param {string | undefined} servedModel */
  onResponse(servedModel) {
    if (this.endedAt !== undefined) return;
    this.#hasOpened = true;
    this.servedModel = servedModel;
  }

  /** @param {number} now */
  onProgress(now) {
    if (this.endedAt !== undefined) return;
    this.#activeAt = now;
    this.#guard?.token();
  }

  /**
   * @param {string} text
   * @param {boolean} isForUser
   * @param {number} now
   */
  onContent(text, isForUser, now) {
    // Later text is OpenClaw's own, in place of an answer.
    this.#hasText ||= isForUser && !this.endsAttempt && text.trim() !== "";
    if (this.endedAt !== undefined) return;
    this.firstTokenMs ??= now - this.#startedAt;
    this.#hiddenBytes -= Buffer.byteLength(text);
    this.onProgress(now);
  }

  /**
   * @param {Partial<OpenClaw.CallEnded>} event
   * @param {number} now
   */
  end({ outcome, durationMs, failureKind, responseStreamBytes = 0 }, now) {
    if (this.endedAt !== undefined) return;
    this.#guard?.cancel();
    this.endedAt = now;
    this.durationMs = durationMs ?? now - this.#startedAt;
    this.#isComplete = outcome === "completed";
    this.#hiddenBytes += responseStreamBytes;
    if (failureKind === "timeout") this.#errorCode = "timeout";
    else if (failureKind === "terminated" && this.#hasOpened) this.#errorCode = "truncated";
  }

  /**
   * @param {OpenClaw.AgentEvent["data"]} data
   * @param {number} now
   */
  endAttempt({ error, errorObservation }, now) {
    if (this.endsAttempt) return;
    this.endsAttempt = true;
    if (!this.hasHooks) this.end({ outcome: errorObservation ? "error" : "completed" }, now);
    if (!errorObservation) return;
    this.fail(errorObservation.failoverReason, errorObservation.httpStatus);
    this.retryAfterMs = Number(error?.match(RETRY_AFTER)?.[1]) * 1000 || undefined;
  }

  /** A tool runs, so the call that asked for it was answered. */
  onTool() {
    this.#hasTool = true;
    if (this.#isComplete) this.outcome ??= "answered";
  }

  /**
   * @param {string | undefined} cause
   * @param {number} [status]
   */
  fail(cause, status) {
    if (this.outcome) return;
    this.outcome = "failed";
    this.cause = cause ?? (this.#errorCode && "timeout");
    this.status = status;
  }

  /**
   * Decides the outcome, now that the turn has moved on. OpenClaw calls an empty response complete, and the only
   * sure sign of one is that it then tries again or fails the turn.
   * @param {boolean} wasAccepted
   */
  settle(wasAccepted) {
    if (wasAccepted || (this.#isComplete && (this.#hasText || !this.endsAttempt))) this.outcome ??= "answered";
    else if (!this.outcome && this.#isComplete) this.#failAs("empty_response");
    else this.fail(undefined);
  }

  /**
   * Decides the outcome, now that the client has left or the turn's time is up.
   * @param {boolean} isDeadline
   */
  abort(isDeadline) {
    if (this.outcome) return;
    const hasHiddenContent = this.#hasOpened && this.#hiddenBytes > FRAMING_BYTES;
    const limit = hasHiddenContent && !isDeadline ? HIDDEN_GIVEN_UP_MS : GIVEN_UP_MS;
    if (this.#isComplete && this.#hasText) this.outcome = "answered";
    else if ((this.endedAt ?? 0) - this.#activeAt >= limit) this.#failAs("timeout");
    else this.outcome = "cancelled";
  }

  /** @returns {Evidence} */
  get evidence() {
    const [errorCode, reason] = [this.#errorCode, this.reason];
    const failure = errorCode && this.#hasOpened ? "stream" : reason === "transport" ? "transport" : undefined;
    return { reason, errorCode, failure, status: this.status };
  }

  /** @param {"empty_response" | "timeout"} code Also OpenClaw's word for it. */
  #failAs(code) {
    this.#errorCode = code;
    this.fail(code);
  }
}
