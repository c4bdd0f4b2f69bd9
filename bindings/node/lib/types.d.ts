/// <reference types="node" />
/// <reference lib="esnext.disposable" />

import type { IncomingMessage, ServerResponse } from "node:http";

/** The model that a gateway means to answer with, and those it falls back on. */
export interface ModelChain {
  modelId: string;
  /** By default the part of `modelId` before the first `/`. */
  provider?: string;
  fallbacks?: readonly string[];
}

/** The default chain, and that of each route under the name that clients ask for. */
export interface Routing extends Partial<ModelChain> {
  routes?: Readonly<Record<string, ModelChain>>;
}

/** A destination for notifications, beside those in `$GWHEALTH_NOTIFY`. */
export interface NotifyTarget {
  /** The same in every worker and after a restart, so that each message is sent once. */
  name: string;
  /** If it throws, rejects or takes over 30 s, it is called again later with the same `id`. */
  send(notification: { id: string; text: string }): unknown;
}

export interface RecorderOptions extends Routing, ConfigOptions {
  /** The store. By default `$GWHEALTH_DB`, else `gwhealth/health.db` in the user's state folder. */
  db?: string;
  /** This worker's name. By default `pid-` and the process id. */
  worker?: string | number;
  /** One word for how the gateway authenticates its clients. */
  authMode?: string;
  /** The calls that are hooked up. Otherwise a kind counts as wired from its first event. */
  tracks?: ReadonlyArray<"errors" | "routing">;
  notify?: NotifyTarget;
}

export interface ConfigOptions {
  /** A config file, read as it is at each probe. A recorder uses it only to notify of the file's faults. */
  config?: string;
  /** Whose rules say which providers are known. By default `openclaw` if the file's name contains that. */
  gateway?: "generic" | "openclaw";
}

/** A `Date`, RFC 3339 text or Unix seconds. By default now. */
export type Timestamp = Date | string | number;

/** What is being called. Pass names from your own config, never one that only a client typed. */
export interface CallOptions {
  modelId: string;
  provider?: string | null;
  /** What the client asked for. */
  route?: string | number | null;
  /** Which key, region or server of the model. */
  deployment?: string | number | null;
  /** The model that the config meant to answer. By default the configured one. */
  requestedModelId?: string | null;
  /** One word for why another model is called, such as a diagnostic's `reason`. */
  fallbackReason?: string | null;
  /** Who made the request, such as a team. */
  client?: string | number | null;
}

/** What one answered call used. Leave out what the provider did not report, since that is unknown and not 0. */
export interface Usage {
  /** The prompt's tokens, including the cached ones. */
  inputTokens?: number | null;
  cachedTokens?: number | null;
  outputTokens?: number | null;
  /** What the call cost, by your own figure. */
  costUsd?: number | null;
}

/** What is known once a call is answered. */
export interface Answer extends Usage {
  /** `false` if the request goes on after this call, as after a tool step. */
  final?: boolean | null;
  /** The model that the provider's reply names. Anything but a short id is stored as `other`. */
  servedModelId?: string | null;
  /** How long the client waited in all, retries included. Only a final answer has it. */
  requestMs?: number | null;
}

/** Times one call to a provider. The first of `answered`, `failed`, `cancel` and `close` ends it. None throws. */
export interface Call {
  /** Notes that content arrived. Call it for every piece of a stream, but not for headers or keep-alives. */
  token(): void;
  /** Records that the answer is complete. */
  answered(answer?: Answer): void;
  /** Records that the call failed. */
  failed(evidence?: Evidence): void;
  /** Records nothing, as when the gateway itself no longer needs the answer. */
  cancel(): void;
  /** Says that the client left: a `timeout` error if the call had been silent for 2 s, and otherwise nothing. */
  close(): void;
  /** The same as `close`. */
  [Symbol.dispose](): void;
}

/** Says that a model's answer was complete. */
export interface RoutingDecision extends CallOptions, Answer {
  durationMs?: number | null;
  firstTokenMs?: number | null;
  timestamp?: Timestamp;
}

/** Says that a client's request ended with no answer, after all retries and fallbacks. */
export interface UnansweredRequest extends Pick<CallOptions, "route" | "requestedModelId" | "client"> {
  /** By default `unrecognized`. */
  reason?: UnansweredReason | null;
  /** How long the client waited in all. */
  requestMs?: number | null;
  /** How long it is until a deployment can be tried again. */
  retryAfterMs?: number | null;
  timestamp?: Timestamp;
}

/** The last error's reason, or one that blames no model. */
export type UnansweredReason =
  | Reason
  /** No deployment could be tried. */
  | "unavailable"
  /** The gateway itself failed. */
  | "gateway"
  /** The client gave up before any content, while no call was to blame. */
  | "abandoned"
  /** The route was announced within the last day, and is gone. */
  | "unknown_route"
  /** Every deployment has spent its budget. */
  | "budget"
  /** The gateway refused a known caller by its own rule. */
  | "refused";

/** One failed call to a provider. Its names are stored as given, and the rest becomes a {@link Diagnostic}. */
export interface GatewayError extends Evidence, Pick<CallOptions, "provider" | "route" | "deployment" | "client"> {
  modelId?: string | null;
  durationMs?: number | null;
  timestamp?: Timestamp;
}

/** What is known about a failure. None of its text is stored. */
export interface Evidence {
  failure?: "http" | "stream" | "transport";
  status?: number | string | null;
  /** The response's body: text, bytes or a decoded value. */
  body?: unknown;
  /** Plain text, such as an SDK error's message. */
  message?: string;
  /** The response's headers: an object, `Headers`, a `Map` or pairs. */
  headers?: unknown;
  /** The request's body: text, bytes or a decoded value. Only its shape is kept. */
  request?: unknown;
  stage?: "initial" | "follow_up" | "delegation";
  endpoint?: "chat_completions" | "responses" | "messages" | "models";
  stream?: boolean;
  /** Where the gateway has classified the failure already. */
  reason?: Reason;
  /** For what only the gateway can see. */
  errorCode?: "truncated" | "empty_response" | "timeout";
  /** How long the provider, or your cooldown, says to wait before trying again. */
  retryAfterMs?: number | null;
}

/** The one word to group failures by. */
export type Reason =
  | "invalid_request"
  | "authentication"
  | "model_access"
  | "rate_limit"
  | "billing"
  | "server"
  | "transport"
  | "unrecognized";

/** What failed, in words from a closed vocabulary that cannot hold a provider's text. */
export interface Diagnostic {
  stage: string;
  endpoint: string;
  stream: boolean;
  provider: string;
  model: string;
  toolCount: number;
  itemCount: number;
  toolChoice: string;
  itemTypes: string[];
  opaqueState: boolean;
  failure: string;
  status: number | "unrecognized";
  errorClass: string;
  errorCode: string;
  parameter: string;
  reason: Reason;
}

/** One worker's way into the store. It flushes at exit, and never keeps the process alive. */
export class Recorder {
  /** Starts a worker without waiting for the store. Throws only for a bad option. */
  constructor(options?: RecorderOptions);
  /** Where the store is. */
  readonly path: string;
  /** Why the last attempt to write failed, if it did. */
  readonly fault: string | null;
  /** Starts timing one call to a provider, which shows as waiting while it is silent. Be sure to end it. */
  call(options: CallOptions): Call;
  /** Queues one failed call. Never throws or waits. */
  recordGatewayError(error?: GatewayError): void;
  /** Queues one answered call. Never throws or waits. */
  recordRoutingDecision(decision: RoutingDecision): void;
  /** Queues a request that got no answer. Never throws or waits. */
  recordUnanswered(request?: UnansweredRequest): void;
  /** Announces the models again, as after a config reload. */
  announce(routing: Routing): void;
  /** Resolves once everything so far is committed. After the timeout (10 s) it rejects with the cause. */
  flush(timeoutMs?: number): Promise<void>;
  /** Flushes and marks the worker as stopped. Later events are ignored. */
  close(timeoutMs?: number): Promise<void>;
}

/** Starts this thread's default recorder. Without it, the first event starts one with no options. */
export function start(options?: RecorderOptions): Recorder;
/** {@link Recorder.recordGatewayError} on the default recorder. */
export function recordGatewayError(error?: GatewayError): void;
/** {@link Recorder.recordRoutingDecision} on the default recorder. */
export function recordRoutingDecision(decision: RoutingDecision): void;
/** {@link Recorder.recordUnanswered} on the default recorder. */
export function recordUnanswered(request?: UnansweredRequest): void;
/** {@link Recorder.call} on the default recorder. */
export function call(options: CallOptions): Call;
/** Says what failed, and stores nothing. */
export function diagnose(error?: GatewayError): Diagnostic;

/** With neither `config` nor `modelId`, the model is the one that a live worker announced last. */
export interface HealthOptions extends Partial<ModelChain>, ConfigOptions {
  /** The store, with the same default as a recorder's. */
  db?: string;
}

export interface HandlerOptions {
  /** The bearer token, or a function that gives the current one. By default `$GWHEALTH_TOKEN`. */
  token?: string | (() => string | undefined);
  /** Asks even direct local callers for the token. */
  requireToken?: boolean;
  /** Admits direct local callers of every user, not only this process's own and root. */
  trustLocal?: boolean;
}

export interface Warning {
  code: string;
  modelId?: string | null;
  route?: string;
  deployment?: string;
  host?: string;
  worker?: string;
  since: string;
  /** When the limit that causes it resets. */
  resetsAt?: string;
  /** On a notice that would be a warning but for a mute. */
  mutedUntil?: string;
  /** The id of the incident that it belongs to. */
  incident?: string;
  message: string;
}

/** The health of a gateway across all its workers. */
export interface DeepReport {
  /** Judges the config alone. */
  status: "ok" | "degraded" | "fail";
  /** Judges everything, as the exit code of `gwhealth probe` does. */
  verdict: "ok" | "warning" | "critical";
  modelId: string | null;
  provider: string | null;
  fallbacks: string[];
  latencyMs: number;
  timestamp: string;
  gatewayUptime: string;
  gatewayUptimeSeconds: number;
  recentErrorCount: number;
  recentErrorTrackingWired: boolean;
  lastRoutingDecision: {
    modelId: string;
    provider: string | null;
    fallbackReason: string | null;
    timestamp: string;
  } | null;
  lastRoutingDecisionWired: boolean;
  recentErrorCountCapped: boolean;
  recentFallbackCount: number;
  lastError: {
    modelId: string | null;
    provider: string | null;
    reason: Reason;
    status: number | null;
    timestamp: string;
  } | null;
  workers: { live: number; lost: number; modelIds: string[] };
  warnings: Warning[];
  /** What needs no action. */
  notices: Warning[];
  scope?: "host" | "fleet";
  hosts?: { live: number; lost: number };
}

export type SqlValue = string | number | null;

/** A warning must match every field that is given, so `{}` matches all. */
export interface MuteSelector {
  route?: string;
  modelId?: string;
  deployment?: string;
  host?: string;
  code?: string;
}

export interface Mute extends MuteSelector {
  since: string;
  until: string | null;
  note: string | null;
  /** All of it, as one line for people. */
  text: string;
}

/** Reads a store and keeps its mutes, off the event loop. */
export class Health {
  constructor(options?: HealthOptions);
  /** The deep report. A store that cannot be read shows in it as a warning. */
  deep(): Promise<DeepReport>;
  /** Runs one `SELECT` with `?` parameters, for up to 30 seconds and a million rows. */
  query(sql: string, params?: ReadonlyArray<SqlValue | boolean>): Promise<Array<Record<string, SqlValue>>>;
  /** Serves `/health/deep`, `/health/models`, `/health/ui` and `/health/metrics`. Any other path gets the first. */
  handler(options?: HandlerOptions): (request: IncomingMessage, response: ServerResponse) => Promise<void>;
  /** The mutes that are in force, oldest first. */
  mutes(): Promise<Mute[]>;
  /** Turns the warnings that match into notices, for a length such as `"2h"`, or with `null` until they are unmuted. */
  mute(selector: MuteSelector, length: string | null, note?: string): Promise<Mute>;
  /** Removes and returns the mutes that have all the selector's fields. */
  unmute(selector: MuteSelector): Promise<Mute[]>;
  /** Adds a `not_wired` warning to later reports, for when you cannot record all traffic. `null` takes it back. */
  reportUnwired(message: string | null): void;
  /** Lets go of the store now, rather than when this object is collected. */
  close(): void;
}

/** The models that a parsed config in OpenClaw's shape gives an agent, or the default one. Throws if it has none. */
export function resolveConfig(config: object, agent?: string): Required<ModelChain>;

export interface LogEntry {
  level: "info" | "warn" | "error";
  message: string;
  [field: string]: unknown;
}

export type Logger = (entry: LogEntry) => void;

/** Sends the entries to `logger` instead of standard error, with one more for each recorded error. */
export function setLogger(logger: Logger | null): void;
