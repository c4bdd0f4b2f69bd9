// What the plugin takes from OpenClaw. Any release may lack a name, so none is imported outright.

import { attempt } from "./gwhealth/evidence.js";

/** The members of the API that the service calls. */
const MEMBERS = [
  "runtime.agent.resolveAgentDir",
  "runtime.agent.session.getSessionEntry",
  "runtime.config.current",
  "runtime.events.onAgentEvent",
  "runtime.modelAuth.ensureAuthProfileStore",
  "runtime.modelAuth.listProfilesForProvider",
];

/** The counts and the verdict are right without these, so only the log tells of them. */
export const OPTIONAL = [
  "parseModelRef",
  "registerCli",
  "registerCommand",
  "sendDurableMessageBatch",
  "waitForDiagnosticEventsDrained",
];

/**
 * The functions of OpenClaw's SDK that exist, and the names of all that is missing.
 * @param {OpenClaw.Api} api
 */
export async function loadHost(api) {
  const absent = () => undefined;
  const [agent, channel, diagnostic, gateway, snapshot, paths] = await Promise.all([
    import("openclaw/plugin-sdk/agent-runtime").catch(absent),
    import("openclaw/plugin-sdk/channel-outbound").catch(absent),
    import("openclaw/plugin-sdk/diagnostic-runtime").catch(absent),
    import("openclaw/plugin-sdk/gateway-runtime").catch(absent),
    import("openclaw/plugin-sdk/runtime-config-snapshot").catch(absent),
    import("openclaw/plugin-sdk/state-paths").catch(absent),
  ]);
  const sdk = {
    getRuntimeConfigSourceSnapshot: snapshot?.getRuntimeConfigSourceSnapshot,
    onInternalDiagnosticEvent: diagnostic?.onInternalDiagnosticEvent,
    parseModelRef: agent?.parseModelRef,
    resolveConfigPath: paths?.resolveConfigPath,
    resolveGatewayAuth: gateway?.resolveGatewayAuth,
    sendDurableMessageBatch: channel?.sendDurableMessageBatch,
    waitForDiagnosticEventsDrained: diagnostic?.waitForDiagnosticEventsDrained,
  };
  const member = (/** @type {string} */ path) =>
    attempt(() => path.split(".").reduce((owner, key) => Reflect.get(owner, key), api));
  const found = [...Object.entries(sdk), ...MEMBERS.map((path) => [path, member(path)])];
  return { sdk, missing: found.filter(([, value]) => typeof value !== "function").map(([name]) => String(name)) };
}

/** @typedef {Awaited<ReturnType<typeof loadHost>>["sdk"]} Sdk */
