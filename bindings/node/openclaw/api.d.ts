// The parts of OpenClaw's plugin API that this plugin uses.

declare namespace OpenClaw {
  type Request = import("node:http").IncomingMessage;
  type Response = import("node:http").ServerResponse;
  // biome-ignore lint/suspicious/noExplicitAny: OpenClaw has checked it against its own schema
  type Config = Record<string, any>;

  interface Model {
    provider: string;
    model: string;
  }

  interface Settings {
    db?: string;
    requireToken?: boolean;
    notify?: string;
  }

  interface AgentEvent {
    stream: string;
    runId: string;
    sessionKey?: string;
    agentId?: string;
    isHeartbeat?: boolean;
    data: {
      phase?: string;
      provider?: string | null;
      model?: string;
      text?: string;
      delta?: string;
      aborted?: boolean;
      stopReason?: string;
      executionSettled?: boolean;
      error?: string;
      errorObservation?: { failoverReason?: string; httpStatus?: number };
      terminalReceipt?: { requested: Model; effective: Model };
    };
  }

  interface CallStarted extends Model {
    runId: string;
  }

  interface CallEnded extends CallStarted {
    outcome: "completed" | "error";
    durationMs: number;
    failureKind?: string;
    responseStreamBytes?: number;
  }

  interface Usage {
    input?: number;
    output?: number;
    cacheRead?: number;
    cacheWrite?: number;
    cost?: { total?: number };
  }

  interface CallCompleted {
    type: "model.call.completed";
    runId: string;
    durationMs: number;
    usage?: Usage;
  }

  interface TurnUsage {
    type: "model.usage";
    sessionKey?: string;
    usage?: Usage;
    costUsd?: number;
  }

  interface Job {
    name?: string;
    schedule?: { kind: string };
    sessionTarget?: string;
    payload?: { kind?: string; message?: string; model?: string };
  }

  interface JobChanged extends Partial<Model> {
    action: string;
    jobId: string;
    job?: Job;
    durationMs?: number;
    status?: string;
    agentId?: string;
  }

  interface Failover {
    type: "model.failover";
    sessionKey?: string;
    fromProvider: string;
    fromModel: string;
    toProvider?: string;
    toModel?: string;
    reason: string;
  }

  type LogField =
    | "event"
    | "runId"
    | "decision"
    | "reason"
    | "failoverReason"
    | "provider"
    | "model"
    | "profileId"
    | `${"requested" | "candidate" | "nextCandidate"}${"Provider" | "Model"}`;

  interface LogRecord {
    type: "log.record";
    ts: number;
    message?: string;
    attributes?: Partial<Record<LogField, string>> & { status?: number };
  }

  type Diagnostic =
    | CallCompleted
    | Failover
    | LogRecord
    | TurnUsage
    | { type: "message.received"; ts: number; sessionKey?: string; channel?: string }
    | { type: "message.processed"; sessionKey?: string }
    | { type: "run.progress"; runId: string; reason: string };

  interface Session {
    parentSessionKey?: string;
    providerOverride?: string;
    modelOverride?: string;
    modelOverrideSource?: "user" | "auto" | "default";
    modelOverrideFallbackOriginModel?: string;
    authProfileOverride?: string;
    authProfileOverrideSource?: "user" | "user-link" | "auto";
    modelProvider?: string;
    model?: string;
  }

  interface ProfileUsage {
    errorCount?: number;
    lastProbeAt?: number;
    cooldownUntil?: number;
    cooldownReason?: string;
    cooldownModel?: string;
    blockedUntil?: number;
    blockedScope?: "model";
    blockedModel?: string;
    disabledUntil?: number;
    disabledReason?: string;
  }

  interface AuthStore {
    profiles: Record<string, { type: string }>;
    order?: Record<string, string[] | undefined>;
    usageStats?: Record<string, ProfileUsage | undefined>;
  }

  interface Command {
    command(name: string): Command;
    description(text: string): Command;
    helpOption(isOn: boolean): Command;
    allowUnknownOption(): Command;
    argument(name: string): Command;
    action(run: (words: string[]) => Promise<void>): Command;
  }

  interface ChatCommand {
    args?: string;
    sessionKey?: string;
  }

  interface ServiceContext {
    stateDir: string;
    config: Config;
  }

  type Logger = Record<"info" | "warn" | "error", (message: string) => void>;

  interface Api {
    pluginConfig?: Settings;
    logger?: Logger;
    runtime: {
      config: { current(): Config };
      events: { onAgentEvent(listener: (event: AgentEvent) => void): () => void };
      agent: {
        resolveAgentDir(config: Config, agent: string): string;
        session: { getSessionEntry(key: { agentId?: string; sessionKey: string }): Session | undefined };
      };
      modelAuth: {
        ensureAuthProfileStore(folder: string | undefined, options: object): AuthStore;
        listProfilesForProvider(store: AuthStore, provider: string): string[];
      };
    };
    on(hook: "model_call_started", listener: (event: CallStarted) => void): void;
    on(hook: "model_call_ended", listener: (event: CallEnded) => void): void;
    on(hook: "cron_changed", listener: (event: JobChanged) => void): void;
    registerCli(register: (context: { program: Command }) => void, options: { descriptors: object[] }): void;
    registerCommand(command: {
      name: string;
      description: string;
      requireAuth: boolean;
      acceptsArgs: boolean;
      handler(context: ChatCommand): Promise<{ text: string }>;
    }): void;
    registerService(service: {
      id: string;
      start(context: ServiceContext): Promise<void>;
      stop(): Promise<void>;
    }): void;
    registerHttpRoute(route: {
      path: string;
      auth: "plugin";
      match: "exact";
      handler(request: Request, response: Response): Promise<boolean>;
    }): void;
  }
}

declare module "openclaw/plugin-sdk/agent-runtime" {
  export function parseModelRef(id: string, defaultProvider: string): OpenClaw.Model | null;
}

declare module "openclaw/plugin-sdk/diagnostic-runtime" {
  export function onInternalDiagnosticEvent(
    listener: (event: OpenClaw.Diagnostic) => void,
    filter: { include: string[] },
  ): () => void;
  export function waitForDiagnosticEventsDrained(): Promise<void>;
}

declare module "openclaw/plugin-sdk/channel-outbound" {
  export function sendDurableMessageBatch(message: object): Promise<{ status: string }>;
}

declare module "openclaw/plugin-sdk/gateway-runtime" {
  export function resolveGatewayAuth(options: { authConfig: unknown }): {
    mode: string;
    token?: string;
    password?: string;
  };
}

declare module "openclaw/plugin-sdk/runtime-config-snapshot" {
  export function getRuntimeConfigSourceSnapshot(): OpenClaw.Config | null;
}

declare module "openclaw/plugin-sdk/state-paths" {
  export function resolveConfigPath(): string;
  export function resolveStateDir(): string;
}
