// The models that one state of the config names. The core resolves them; this only matches them to what runs.

import { resolveConfig } from "./gwhealth/index.js";

/** @typedef {Required<import("./gwhealth/index.js").ModelChain>} Chain */

/** Stands for a model that the config does not name, since a client can ask for any. */
const OTHER = "other";

/** @param {OpenClaw.Model} model */
export function keyOf({ provider, model }) {
  return `${provider}/${model}`.toLowerCase();
}

export class Models {
  /**
   * The default agent's models, if it has any.
   * @type {Chain | undefined}
   */
  chain;
  /** @type {Map<string | undefined, {chain?: Chain, names: Map<string, string>}>} */
  #agents = new Map();
  /**
   * From the key of a running model to its name in the config.
   * @type {Map<string, string>}
   */
  #names = new Map();
  /**
   * The models that the config sets for heartbeats, subagents, images and channels.
   * @type {Set<string>}
   */
  #special = new Set();

  /**
   * @param {OpenClaw.Config} written The running config as its author wrote it, which is how the report names models.
   * @param {OpenClaw.Config} live The same with OpenClaw's defaults and stock aliases.
   * @param {(id: string) => OpenClaw.Model | null | undefined} rewrite What a vendor makes of a shorthand.
   */
  constructor(written, live, rewrite) {
    const [writtenParts, liveParts] = [modelParts(written), modelParts(live)];
    /** @type {(names: Map<string, string>, id: string, running?: string) => void} */
    const add = (names, id, running = id) => {
      const rewritten = rewrite(running);
      for (const key of [id.toLowerCase(), running.toLowerCase(), rewritten && keyOf(rewritten)]) {
        if (key && !names.has(key)) names.set(key, id);
      }
    };

    for (const agent of [undefined, ...agentsOf(written).map(([id]) => id)]) {
      const [chain, names] = [resolve(writtenParts, agent), new Map()];
      const [ids, running] = [idsOf(chain), idsOf(resolve(liveParts, agent))];
      for (const [index, id] of ids.entries()) {
        const twin = index === 0 || ids.length === running.length ? running[index] : undefined;
        for (const map of [names, this.#names]) add(map, id, twin);
      }
      this.#agents.set(agent?.toLowerCase(), { chain, names });
    }
    this.chain = this.#agents.get(undefined)?.chain;

    const owners = [written.agents?.defaults, ...agentsOf(written).map(([, agent]) => agent)];
    const byChannel = Object.values(written.channels?.modelByChannel ?? {}).flatMap(Object.values);
    const special = owners.flatMap((owner) => [owner?.heartbeat?.model, owner?.subagents?.model, owner?.imageModel]);
    for (const model of [...special, ...byChannel].filter(Boolean)) {
      const ids = idsOf(resolve({ ...liveParts, agents: { defaults: { ...liveParts.agents.defaults, model } } }));
      for (const id of ids) add(this.#names, id);
      if (ids[0]) this.#special.add(this.#names.get(ids[0].toLowerCase()) ?? ids[0]);
    }

    for (const id of owners.flatMap((owner) => Object.keys(owner?.models ?? {}))) add(this.#names, id);
    for (const [provider, { models }] of Object.entries(writtenParts.models.providers)) {
      for (const { id } of models) add(this.#names, `${provider.toLowerCase()}/${id}`);
    }
  }

  /**
   * A running model as it may be stored.
   * @param {OpenClaw.Model} model
   * @param {string} [agent]
   * @returns {{modelId: string, provider?: string}}
   */
  name(model, agent) {
    const modelId = this.#agent(agent)?.names.get(keyOf(model)) ?? this.#names.get(keyOf(model));
    return modelId ? { modelId, provider: model.provider } : { modelId: OTHER };
  }

  /**
   * The model that the config means for a turn. A session can ask for another, as when it is stuck on a fallback.
   * @param {OpenClaw.Model} requested What the turn tried first.
   * @param {string} [agent]
   */
  meant(requested, agent) {
    const { modelId } = this.name(requested, agent);
    const chain = this.#agent(agent)?.chain;
    return !chain || (this.#special.has(modelId) && !chain.fallbacks.includes(modelId)) ? modelId : chain.modelId;
  }

  /** @param {string} [id] */
  #agent(id) {
    return this.#agents.get(id?.toLowerCase()) ?? this.#agents.get(undefined);
  }
}

/**
 * @param {object} parts
 * @param {string} [agent]
 * @returns {Chain | undefined}
 */
function resolve(parts, agent) {
  try {
    return resolveConfig(parts, agent);
  } catch {
    // OpenClaw runs without a default model; the report says that there is none.
    return undefined;
  }
}

/** @param {Chain | undefined} chain */
function idsOf(chain) {
  return chain ? [chain.modelId, ...chain.fallbacks] : [];
}

/**
 * @param {OpenClaw.Config} config
 * @returns {Array<[string, OpenClaw.Config]>}
 */
function agentsOf({ agents }) {
  if (agents?.entries) return Object.entries(agents.entries);
  return (agents?.list ?? []).map((/** @type {OpenClaw.Config} */ agent) => [agent.id, agent]);
}

/**
 * @template T
 * @param {Array<[string, OpenClaw.Config]>} entries
 * @param {(value: OpenClaw.Config) => T} pick
 */
function picked(entries, pick) {
  return Object.fromEntries(entries.map(([key, value]) => [key, pick(value ?? {})]));
}

/**
 * Only what names a model: the rest of a running config holds keys in plain text.
 * @param {OpenClaw.Config} config
 */
function modelParts(config) {
  const agent = (/** @type {OpenClaw.Config} */ owner) => ({
    model: owner.model,
    models: picked(Object.entries(owner.models ?? {}), ({ alias }) => ({ alias })),
    default: owner.default,
    systemAgent: { agentId: owner.systemAgent?.agentId },
  });
  const providers = picked(Object.entries(config.models?.providers ?? {}), ({ models = [] }) => ({
    models: /** @type {Array<{id: string}>} */ (models).map(({ id }) => ({ id })),
  }));
  return {
    agents: { defaults: agent(config.agents?.defaults ?? {}), entries: picked(agentsOf(config), agent) },
    models: { providers },
  };
}
