/// <reference types="node" />

import type { IncomingMessage, ServerResponse } from "node:http";

/** The model that a gateway means to answer with, and those it falls back on. */
export interface ModelChain {
  modelId: string;
  /** By default the part of `modelId` before the first `/`. */
  provider?: string;
  fallbacks?: readonly string[];
}

export interface RecorderOptions extends Partial<ModelChain> {
  /** The store. By default `$GWHEALTH_DB`, else `gwhealth/health.db` in the user's state folder. */
  db?: string;
  /** This worker's name. By default `pid-` and the process id. */
  worker?: string | number;
  /** One word for how the gateway authenticates its clients. */
  authMode?: string;
  /** The calls that are hooked up. Otherwise a kind counts as wired from its first event. */
  tracks?: ReadonlyArray<"errors" | "routing">;
}

/** A `Date`, RFC 3339 text or Unix seconds. By default now. */
export type Timestamp = Date | string | number;

/** Says that a model answered. Pass names from your own config, never one that only a client typed. */
export interface RoutingDecision {
  modelId: string;
  provider?: string | null;
  /** The model that the config meant to answer. By default the configured one. */
  requestedModelId?: string | null;
  /** One word for why another model answered, such as a diagnostic's `reason`. */
  fallbackReason?: string | null;
  timestamp?: Timestamp;
}

/** One failed call to a provider. Only the two names are stored as given; the rest becomes a {@link Diagnostic}. */
export interface GatewayError {
  modelId?: string | null;
  provider?: string | null;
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
  timestamp?: Timestamp;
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
  /** Queues one failed call. Never throws or waits. */
  recordGatewayError(error?: GatewayError): void;
  /** Queues which model answered a request. Never throws or waits. */
  recordRoutingDecision(decision: RoutingDecision): void;
  /** Announces the model again, as after a config reload. */
  announce(chain: ModelChain): void;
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
/** Says what failed, and stores nothing. */
export function diagnose(error?: GatewayError): Diagnostic;

/** With neither `config` nor `modelId`, the model is the one that a live worker announced last. */
export interface HealthOptions extends Partial<ModelChain> {
  /** The store, with the same default as a recorder's. */
  db?: string;
  /** A config file, read as it is at each probe. */
  config?: string;
  /** Whose rules say which providers are known. By default `openclaw` if the file's name contains that. */
  gateway?: "generic" | "openclaw";
}

export interface HandlerOptions {
  /** The bearer token, or a function that gives the current one. By default `$GWHEALTH_TOKEN`. */
  token?: string | (() => string | undefined);
  /** Asks even direct local callers for the token. */
  requireToken?: boolean;
}

/** The health of a gateway across all its workers. */
export interface DeepReport {
  status: "ok" | "degraded" | "fail";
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
  warnings: Array<{ code: string; modelId?: string | null; message: string }>;
}

export type SqlValue = string | number | null;

/** Reads a store, off the event loop. It never creates or changes one. */
export class Health {
  constructor(options?: HealthOptions);
  /** The deep report. A store that cannot be read shows in it as a warning. */
  deep(): Promise<DeepReport>;
  /** Runs one `SELECT` with `?` parameters, for up to 30 seconds and a million rows. */
  query(sql: string, params?: ReadonlyArray<SqlValue | boolean>): Promise<Array<Record<string, SqlValue>>>;
  /** A handler for `/health/deep`, under the access rule. The host does the routing. */
  handler(options?: HandlerOptions): (request: IncomingMessage, response: ServerResponse) => Promise<void>;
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

/** Sends this thread's entries to `logger` instead of standard error, with one more for each recorded error. */
export function setLogger(logger: Logger | null): void;
