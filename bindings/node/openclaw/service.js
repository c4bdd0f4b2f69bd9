// Joins a running gateway to a recorder and the reports.

import { notifyTarget, reply } from "./chat.js";
import addon from "./gwhealth/addon.js";
import { attempt } from "./gwhealth/evidence.js";
import { Health, Recorder, setLogger } from "./gwhealth/index.js";
import { loadHost } from "./host.js";
import { Models } from "./models.js";
import { Profiles } from "./profiles.js";
import { Sessions } from "./sessions.js";
import { storePath } from "./store.js";
import { DIAGNOSTICS, Turns } from "./turns.js";
import { Wiring } from "./wiring.js";

/**
 * @typedef {object} Service
 * @property {(event: OpenClaw.CallStarted) => void} onCallStarted
 * @property {(event: OpenClaw.CallEnded) => void} onCallEnded
 * @property {(event: OpenClaw.JobChanged) => void} onJobChanged
 * @property {(request: OpenClaw.Request, response: OpenClaw.Response) => Promise<void>} handle
 * @property {(command: OpenClaw.ChatCommand) => Promise<string>} reply
 * @property {() => Promise<void>} stop
 */

const TICK_MS = 500;
const STOP_TIMEOUT_MS = 2000;

/**
 * @param {OpenClaw.Api} api
 * @param {OpenClaw.ServiceContext} context
 * @param {string[]} unregistered The names of OpenClaw's API that failed when the plugin was registered.
 * @returns {Promise<Service>}
 */
export async function startService(api, context, unregistered) {
  const { logger = console, runtime, pluginConfig: settings = {} } = api;
  setLogger(({ level, message, ...fields }) => logger[level](`${message} ${JSON.stringify(fields)}`));
  const { sdk, missing } = await loadHost(api);

  let config = context.config;
  // While OpenClaw replaces the plugin, it may refuse this copy its config.
  const currentConfig = () => attempt(() => runtime.config.current()) ?? config;
  const rewrite = (/** @type {string} */ id) => attempt(() => sdk.parseModelRef?.(id, ""));
  const readModels = () => new Models(attempt(() => sdk.getRuntimeConfigSourceSnapshot?.()) ?? config, config, rewrite);
  const readAuth = () => attempt(() => sdk.resolveGatewayAuth?.({ authConfig: currentConfig().gateway?.auth }));
  config = currentConfig();
  let models = readModels();

  const configFile = { config: attempt(() => sdk.resolveConfigPath?.()), gateway: /** @type {const} */ ("openclaw") };
  const notify = settings.notify ? notifyTarget(settings.notify, sdk, currentConfig) : undefined;
  const recorder = new Recorder({
    db: storePath(settings, context.stateDir),
    authMode: readAuth()?.mode,
    tracks: missing.includes("runtime.events.onAgentEvent") ? [] : ["errors", "routing"],
    notify,
    ...configFile,
    ...models.routing,
  });
  logger.info(`gwhealth records into ${recorder.path}`);
  const health = new Health({ db: recorder.path, ...configFile });
  const wiring = new Wiring(health, logger);

  // OpenClaw tells a plugin of a reload only by restarting it, so this looks for one.
  function currentModels() {
    if (config !== currentConfig()) {
      const announced = JSON.stringify(models.routing);
      config = currentConfig();
      models = readModels();
      if (models.routing && JSON.stringify(models.routing) !== announced) recorder.announce(models.routing);
    }
    return models;
  }

  const turns = new Turns({
    recorder: withFailureLog(recorder, logger),
    models: currentModels,
    profiles: new Profiles(runtime),
    sessions: new Sessions(runtime),
    now: Date.now,
  });
  const flush = wiring.guard((/** @type {boolean} */ isLastChance) => {
    turns.flush(isLastChance);
    currentModels();
  });
  const drain = async () => sdk.waitForDiagnosticEventsDrained?.();
  /** @type {Promise<unknown> | undefined} */
  let draining;
  const timer = setInterval(async () => {
    // After a stall of the event loop, the diagnostics that it held back must come first.
    if (draining) return;
    draining = drain().catch(() => {});
    await draining;
    draining = undefined;
    flush(false);
  }, TICK_MS).unref();

  const subscriptions = {
    "runtime.events.onAgentEvent": attempt(() =>
      runtime.events.onAgentEvent(wiring.guard((event) => turns.onAgentEvent(event))),
    ),
    onInternalDiagnosticEvent: attempt(() =>
      sdk.onInternalDiagnosticEvent?.(
        wiring.guard((event) => turns.onDiagnostic(event)),
        { include: DIAGNOSTICS },
      ),
    ),
  };
  const unsubscribed = Object.entries(subscriptions).flatMap(([name, unsubscribe]) => (unsubscribe ? [] : name));
  wiring.onMissing([...new Set([...unregistered, ...missing, ...unsubscribed])]);

  const token = () => {
    const auth = readAuth();
    return auth?.mode === "token" || auth?.mode === "password" ? auth[auth.mode] : process.env.GWHEALTH_TOKEN;
  };
  return {
    onCallStarted: wiring.guard((event) => turns.onCallStarted(event)),
    onCallEnded: wiring.guard((event) => turns.onCallEnded(event)),
    onJobChanged: wiring.guard((event) => turns.onJobChanged(event)),
    handle: health.handler({ token, requireToken: settings.requireToken }),
    reply: ({ args = "", sessionKey }) => reply(args, { health, notify, outcome: turns.outcomeOf(sessionKey) }),
    async stop() {
      clearInterval(timer);
      for (const unsubscribe of Object.values(subscriptions)) attempt(() => unsubscribe?.());
      flush(true);
      wiring.stop();
      health.close();
      await recorder.close(STOP_TIMEOUT_MS).catch((error) => logger.warn(`gwhealth: ${error.message}`));
    },
  };
}

/**
 * A diagnostic's entry holds no name, so one more line says which model it is about.
 * @param {Recorder} recorder
 * @param {OpenClaw.Logger} logger
 * @returns {import("./turn.js").Host["recorder"]}
 */
function withFailureLog(recorder, logger) {
  /** @type {(message: string, fields: Record<string, unknown>) => void} */
  const log = (message, fields) => {
    const stored = JSON.stringify(fields, (_, value) => (typeof value === "string" ? addon.storedName(value) : value));
    logger.warn(`gwhealth: ${message} ${stored}`);
  };
  return {
    call: (names) => recorder.call(names),
    recordRoutingDecision: (decision) => recorder.recordRoutingDecision(decision),
    recordGatewayError(error = {}) {
      const { route, modelId, deployment, reason = "unrecognized", errorCode, status } = error;
      log("a call failed", { route, modelId, deployment, reason, errorCode, status });
      recorder.recordGatewayError(error);
    },
    recordUnanswered(request = {}) {
      const { route, requestedModelId, reason } = request;
      log("a turn went unanswered", { route, requestedModelId, reason });
      recorder.recordUnanswered(request);
    },
  };
}
