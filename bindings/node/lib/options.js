"use strict";

/**
 * Refuses a mistyped option, which would otherwise fall back on its default unnoticed.
 * @param {object} options
 * @param {string[]} known
 */
function checkKeys(options, known) {
  if (typeof options !== "object" || options === null) throw new TypeError("gwhealth: options must be an object");
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown) throw new TypeError(`gwhealth: unknown option ${unknown}; the options are ${known.join(", ")}`);
}

/**
 * @param {Partial<import("./types.js").ModelChain>} options
 * @returns {import("./types.js").ModelChain | undefined}
 */
function chainOf({ modelId, provider, fallbacks }) {
  if (modelId) return { modelId, provider: provider || undefined, fallbacks: fallbacks ?? undefined };
  if (provider || fallbacks?.length) throw new TypeError("gwhealth: provider and fallbacks need a modelId");
  return undefined;
}

module.exports = { chainOf, checkKeys };
