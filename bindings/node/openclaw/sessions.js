// What OpenClaw keeps about a conversation's model.

export class Sessions {
  #runtime;

  /** @param {OpenClaw.Api["runtime"]} runtime */
  constructor(runtime) {
    this.#runtime = runtime;
  }

  /**
   * Who pinned the conversation to a model: its user, as with `/model`, or an earlier fallback.
   * @param {string | undefined} agentId
   * @param {string | undefined} sessionKey
   * @returns {"user" | "fallback" | undefined}
   */
  pinnedBy(agentId, sessionKey) {
    let entry = this.#entry(agentId, sessionKey);
    // A thread inherits the pin of its conversation.
    const parent = entry?.parentSessionKey ?? sessionKey?.match(/^(.*):(thread|topic):/)?.[1];
    if (!entry?.modelOverride && entry?.modelOverrideSource !== "default") entry = this.#entry(agentId, parent);
    if (!entry?.modelOverride) return undefined;
    // Older releases did not note the source.
    const source = entry.modelOverrideSource ?? (entry.modelOverrideFallbackOriginModel ? "auto" : "user");
    return source === "user" ? "user" : "fallback";
  }

  /**
   * The auth profile that the conversation keeps to.
   * @param {string | undefined} agentId
   * @param {string | undefined} sessionKey
   */
  profilePin(agentId, sessionKey) {
    const { authProfileOverride: id, authProfileOverrideSource: source } = this.#entry(agentId, sessionKey) ?? {};
    return id ? { id, isByUser: source !== "auto" } : undefined;
  }

  /**
   * The model that the conversation is pinned to, or else the one that ran its last turn.
   * @param {string | undefined} agentId
   * @param {string | undefined} sessionKey
   * @returns {OpenClaw.Model | undefined}
   */
  model(agentId, sessionKey) {
    const { providerOverride, modelOverride, modelProvider, model } = this.#entry(agentId, sessionKey) ?? {};
    if (providerOverride && modelOverride) return { provider: providerOverride, model: modelOverride };
    return modelProvider && model ? { provider: modelProvider, model } : undefined;
  }

  /**
   * @param {string | undefined} agentId
   * @param {string | undefined} sessionKey
   */
  #entry(agentId, sessionKey) {
    try {
      return sessionKey ? this.#runtime.agent.session.getSessionEntry({ agentId, sessionKey }) : undefined;
    } catch {
      // The turn is then held against the agent's own model.
      return undefined;
    }
  }
}
