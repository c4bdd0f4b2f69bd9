// The models that one state of the config names. The core resolves them; this only matches them to what runs.

import addon from "./gwhealth/addon.js";

/** @typedef {Required<import("./gwhealth/index.js").ModelChain>} Chain */

/** Stands for a model that the config does not name, since a client can ask for any. */
const OTHER = "other";

/** @param {OpenClaw.Model} model */
export function keyOf({ provider, model }) {
  return `${provider}/${model}`.toLowerCase();
}

export class Models {
  /**
   * What to announce, if the config names any model.
   * @type {import("./gwhealth/index.js").Routing | undefined}
   */
  routing;
  /** @type {Map<string | undefined, {chain: Chain, names: Map<string, string>}>} */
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
  /** @type {Set<string>} */
  #routes;
  /** @type {Set<string>} */
  #channels;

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

    const agents = agentsOf(written).map(([id]) => id);
    const [writtenChains, liveChains] = [chainsOf(writtenParts, agents), chainsOf(liveParts, agents)];
    for (const [agent, chain] of writtenChains) {
      const [names, ids, running] = [new Map(), idsOf(chain), idsOf(liveChains.get(agent))];
      for (const [index, id] of ids.entries()) {
        const twin = index === 0 || ids.length === running.length ? running[index] : undefined;
        for (const map of [names, this.#names]) add(map, id, twin);
      }
      this.#agents.set(agent, { chain, names });
    }
    const routes = Object.fromEntries([...writtenChains].filter(([agent]) => agent !== undefined));
    if (writtenChains.size > 0) this.routing = { ...writtenChains.get(undefined), routes };
    this.#routes = new Set(agents.length > 0 ? agents.map((id) => id.toLowerCase()) : ["main"]);
    this.#channels = new Set(["webchat", ...Object.keys(written.channels ?? {})]);

    const owners = [written.agents?.defaults, ...agentsOf(written).map(([, agent]) => agent)];
    const byChannel = Object.values(written.channels?.modelByChannel ?? {}).flatMap(Object.values);
    const special = owners.flatMap((owner) => [owner?.heartbeat?.model, owner?.subagents?.model, owner?.imageModel]);
    for (const model of [...special, ...byChannel].filter(Boolean)) {
      const ids = idsOf(
        resolve({ ...liveParts, agents: { defaults: { ...liveParts.agents.defaults, model } } })?.chain,
      );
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

  /** @param {string} modelId */
  isSpecial(modelId) {
    return this.#special.has(modelId);
  }

  /**
   * A channel as it may be stored.
   * @param {string | undefined} channel
   */
  channel(channel) {
    return channel && this.#channels.has(channel) ? channel : undefined;
  }

  /**
   * An agent as it may be stored. A turn that names none can only be that of the only one.
   * @param {string | undefined} agent
   */
  route(agent) {
    if (agent === undefined) return this.#routes.size === 1 ? [...this.#routes][0] : undefined;
    return this.#routes.has(agent.toLowerCase()) ? agent.toLowerCase() : OTHER;
  }

  /**
   * An agent's own model.
   * @param {string | undefined} agent
   * @returns {OpenClaw.Model | undefined}
   */
  primary(agent) {
    const route = this.route(agent);
    const chain = route ? this.#agent(route)?.chain : undefined;
    return chain && { provider: chain.provider, model: chain.modelId.slice(chain.provider.length + 1) };
  }

  /** @param {string} [id] */
  #agent(id) {
    return this.#agents.get(id?.toLowerCase()) ?? this.#agents.get(undefined);
  }
}

/**
 * @param {object} parts
 * @param {string} [agent]
 */
function resolve(parts, agent) {
  try {
    return addon.resolveConfig(JSON.stringify(parts), agent);
  } catch {
    // OpenClaw runs without a default model; the report says that there is none.
    return undefined;
  }
}

/**
 * The chain of each agent that has one, and under `undefined` that of the default agent.
 * @param {object} parts
 * @param {string[]} agents
 * @returns {Map<string | undefined, Chain>}
 */
function chainsOf(parts, agents) {
  const byDefault = resolve(parts);
  const any = agents.reduce((found, agent) => found ?? resolve(parts, agent), byDefault);
  /** @type {Map<string | undefined, Chain>} */
  const chains = new Map(byDefault && [[undefined, byDefault.chain]]);
  for (const [agent, chain] of Object.entries(any?.routes ?? {})) chains.set(agent, chain);
  return chains;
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
