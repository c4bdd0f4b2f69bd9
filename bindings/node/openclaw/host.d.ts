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

  interface Observation extends Partial<Model> {
    failoverReason?: string;
    httpStatus?: number;
  }

  interface AgentEvent {
    stream: string;
    runId: string;
    sessionId?: string;
    sessionKey?: string;
    agentId?: string;
    isHeartbeat?: boolean;
    data: {
      phase?: string;
      aborted?: boolean;
      executionSettled?: boolean;
      error?: string;
      errorObservation?: Observation;
      terminalReceipt?: { requested: Model; effective: Model };
    };
  }

  interface Failover {
    type: string;
    sessionId: string;
    sessionKey?: string;
    fromProvider: string;
    fromModel: string;
    toProvider?: string;
    toModel?: string;
    reason: string;
  }

  interface Api {
    pluginConfig?: { db?: string; requireToken?: boolean };
    logger: Record<"info" | "warn" | "error", (message: string) => void>;
    runtime: {
      config: { current(): Config };
      events: { onAgentEvent(listener: (event: AgentEvent) => void): () => void };
    };
    registerService(service: {
      id: string;
      start(context: { stateDir: string }): Promise<void>;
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
  export const onInternalDiagnosticEvent:
    | ((listener: (event: OpenClaw.Failover) => void, filter: { include: string[] }) => () => void)
    | undefined;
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
}
