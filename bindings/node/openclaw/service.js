// Joins a running gateway to a recorder and the deep report.

import { homedir } from "node:os";
import { join, resolve } from "node:path";
import * as diagnostics from "openclaw/plugin-sdk/diagnostic-runtime";
import { resolveGatewayAuth } from "openclaw/plugin-sdk/gateway-runtime";
import { getRuntimeConfigSourceSnapshot } from "openclaw/plugin-sdk/runtime-config-snapshot";
import { resolveConfigPath } from "openclaw/plugin-sdk/state-paths";
import { Health, Recorder, setLogger } from "./gwhealth/index.js";
import { Models } from "./models.js";
import { Turns } from "./turns.js";

/**
 * @typedef {object} Service
 * @property {(request: OpenClaw.Request, response: OpenClaw.Response) => Promise<void>} handle
 * @property {() => Promise<void>} stop
 */

/** OpenClaw tells a plugin of a reload only by restarting it, which would begin a new life. */
const RELOAD_CHECK_MS = 1000;
const STOP_TIMEOUT_MS = 2000;

/**
 * @param {OpenClaw.Api} api
 * @param {string} stateDir
 * @returns {Promise<Service>}
 */
export async function startService(api, stateDir) {
  const { logger, pluginConfig: settings = {} } = api;
  setLogger(({ level, message, ...fields }) => logger[level](`${message} ${JSON.stringify(fields)}`));

  // OpenClaw means to retire this export. Without it, only shorthands in a provider's own table go unmatched.
  const sdk = await import("openclaw/plugin-sdk/agent-runtime").catch(() => undefined);
  const rewrite = (/** @type {string} */ id) => sdk?.parseModelRef?.(id, "");
  const readModels = () => new Models(getRuntimeConfigSourceSnapshot() ?? config, config, rewrite);
  const readAuth = () => resolveGatewayAuth({ authConfig: api.runtime.config.current().gateway?.auth });

  let config = api.runtime.config.current();
  let models = readModels();
  const recorder = new Recorder({
    db: storePath(settings.db, stateDir),
    authMode: readAuth().mode,
    tracks: ["errors", "routing"],
    ...models.chain,
  });
  logger.info(`gwhealth records into ${recorder.path}`);

  function currentModels() {
    if (config !== api.runtime.config.current()) {
      const announced = JSON.stringify(models.chain);
      config = api.runtime.config.current();
      models = readModels();
      if (models.chain && JSON.stringify(models.chain) !== announced) recorder.announce(models.chain);
    }
    return models;
  }

  let hasFailed = false;
  /** @type {<T>(listener: (event: T) => unknown) => (event: T) => void} */
  const guarded = (listener) => (event) => {
    try {
      listener(event);
    } catch {
      // The error could quote the event, and events hold replies.
      if (!hasFailed) logger.warn("gwhealth could not read an event of this OpenClaw version; counts may be low");
      hasFailed = true;
    }
  };
  const turns = new Turns(recorder, currentModels);
  const timer = setInterval(guarded(currentModels), RELOAD_CHECK_MS).unref();
  const subscriptions = [
    api.runtime.events.onAgentEvent(guarded((event) => turns.onAgentEvent(event))),
    diagnostics.onInternalDiagnosticEvent?.(
      guarded((event) => event.type === "model.failover" && turns.onFailover(event)),
      { include: ["model.failover"] },
    ),
  ];

  const health = new Health({ db: recorder.path, config: resolveConfigPath(), gateway: "openclaw" });
  const token = () => {
    const auth = readAuth();
    return auth.mode === "token" || auth.mode === "password" ? auth[auth.mode] : process.env.GWHEALTH_TOKEN;
  };
  return {
    handle: health.handler({ token, requireToken: settings.requireToken }),
    async stop() {
      clearInterval(timer);
      for (const unsubscribe of subscriptions) unsubscribe?.();
      health.close();
      await recorder.close(STOP_TIMEOUT_MS).catch((error) => logger.warn(`gwhealth: ${error.message}`));
    },
  };
}

/**
 * @param {string | undefined} setting
 * @param {string} stateDir
 */
function storePath(setting, stateDir) {
  if (setting?.startsWith("~/")) return join(homedir(), setting.slice(1));
  if (setting) return resolve(stateDir, setting);
  return process.env.GWHEALTH_DB || join(stateDir, "gwhealth", "health.db");
}
