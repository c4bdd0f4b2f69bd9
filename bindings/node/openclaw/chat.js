// What the plugin says in a chat. No model is called for it.

import addon from "./gwhealth/addon.js";

/**
 * @import { DeepReport, Health, MuteSelector, NotifyTarget, RoutingDecision } from "./gwhealth/index.js"
 *
 * @typedef {object} Context
 * @property {Health} health
 * @property {NotifyTarget} [notify]
 * @property {import("./turn.js").Outcome} [outcome] That of the conversation's latest turn.
 */

/** Keeps a message within the limits of the messengers. */
const MAX_ENTRIES = 10;
const USAGE = [
  "/gwhealth: the verdict, and which model answered here",
  "/gwhealth test: send a test notification",
  "/gwhealth mute: list the mutes",
  "/gwhealth mute route NAME for 2h [note TEXT]",
  "/gwhealth unmute route NAME",
  "Choose by route, model, deployment, host or code, or say all. For no end, say forever.",
];
/** @type {Map<string, keyof MuteSelector>} */
const SELECTORS = new Map([
  ["route", "route"],
  ["model", "modelId"],
  ["deployment", "deployment"],
  ["host", "host"],
  ["code", "code"],
]);

/**
 * The answer to `/gwhealth` and the words after it.
 * @param {string} args
 * @param {Context} context
 */
export async function reply(args, context) {
  // Phones curl quotes.
  const [verb, ...words] = [...args.matchAll(/["“„]([^"“”]*)["“”]|\S+/g)].map(([word, quoted]) => quoted ?? word);
  const lines = await run(verb?.toLowerCase(), words, context).catch((error) => [`That failed: ${error.message}.`]);
  // In a code block, no name turns into a mention or a link.
  return ["```", ...lines.map((line) => line.replaceAll("`", "'")), "```"].join("\n");
}

/**
 * @param {string | undefined} verb
 * @param {string[]} words
 * @param {Context} context
 * @returns {Promise<string[]>}
 */
async function run(verb, words, { health, notify, outcome }) {
  switch (verb) {
    case "help":
      return USAGE;
    case "test":
      if (!notify) throw new Error("the plugin's notify setting names no channel");
      // The channel's own error could hold an address or a key.
      await Promise.resolve(notify.send({ id: "test", text: addon.sampleNotification() })).catch(() => {
        throw new Error("the channel did not take the message; check the plugin's notify setting");
      });
      return ["A test message was sent."];
    case "mute": {
      if (words.length === 0) return listed(await health.mutes(), "", "Nothing is muted.");
      const { selector, length, note } = parseMute(words);
      if (length === undefined) throw new Error("say for how long, as in: for 2h, or forever");
      const { text } = await health.mute(selector, length, note);
      // A name that was mistyped shows here.
      return [`Muted ${text}`, `The verdict is now ${(await health.deep()).verdict.toUpperCase()}.`];
    }
    case "unmute":
      return listed(await health.unmute(parseMute(words).selector), "Unmuted ", "No mute matches.");
    default:
      return [...summary(await health.deep(), outcome), ...(verb ? ["For more, send: /gwhealth help"] : [])];
  }
}

/**
 * Reads the options of `gwhealth mute`. Their dashes may be left out, since phones turn two into one long one.
 * @param {string[]} words
 */
function parseMute([...words]) {
  /** @type {{selector: MuteSelector, length?: string | null, note?: string}} */
  const mute = { selector: {} };
  let isAll = false;
  while (words.length > 0) {
    const option = String(words.shift())
      .replace(/^[-–—]+/, "")
      .toLowerCase();
    const field = SELECTORS.get(option);
    if (option === "all") isAll = true;
    else if (option === "forever") mute.length = null;
    else if (option === "note") mute.note = words.splice(0).join(" ");
    else if (option === "for" && words.length > 0) mute.length = words.shift();
    else if (field && words.length > 0 && !mute.selector[field]) mute.selector[field] = words.shift();
    else throw new Error(`"${option.slice(0, 40)}" is unknown, repeated or has no value; see /gwhealth help`);
  }
  if (isAll === Object.keys(mute.selector).length > 0) {
    throw new Error("name a route, model, deployment, host or code, or else say all");
  }
  return mute;
}

/**
 * @param {Array<{text: string}>} mutes
 * @param {string} prefix
 * @param {string} ifNone
 */
function listed(mutes, prefix, ifNone) {
  return mutes.length === 0 ? [ifNone] : shortened(mutes.map(({ text }) => prefix + text));
}

/** @param {string[]} entries */
function shortened(entries) {
  const more = entries.length - MAX_ENTRIES;
  return [...entries.slice(0, MAX_ENTRIES), ...(more > 0 ? [`and ${more} more`] : [])];
}

/**
 * @param {DeepReport} report
 * @param {Context["outcome"]} outcome
 */
function summary({ verdict, modelId, warnings, notices }, { answer, lost } = {}) {
  const here = answer
    ? answered(answer)
    : lost
      ? `its last turn got no answer (${lost})`
      : "no turn since gwhealth started";
  return [
    `gwhealth: ${verdict.toUpperCase()}`,
    `This conversation: ${here}`,
    `Default model: ${modelId ?? "none"}`,
    ...shortened([
      ...warnings.map(({ message }) => `- ${message}`),
      ...notices.map(({ message, mutedUntil }) => `- ${mutedUntil ? "Muted" : "Notice"}: ${message}`),
    ]),
  ];
}

/** @param {RoutingDecision} answer */
function answered({ modelId, requestedModelId, deployment, fallbackReason }) {
  const parts = [`last answered by ${addon.storedName(modelId)}`];
  if (deployment) parts.push(`on ${deployment}`);
  if (requestedModelId && requestedModelId !== modelId) parts.push(`in place of ${addon.storedName(requestedModelId)}`);
  if (fallbackReason === "pinned") parts.push("(pinned by an earlier fallback; /new unpins it)");
  else if (fallbackReason) parts.push(`(fallback: ${fallbackReason})`);
  return parts.join(" ");
}

/**
 * Sends notifications through one of the gateway's channels.
 * @param {string} address `channel:recipient`
 * @param {import("./host.js").Sdk} sdk
 * @param {() => OpenClaw.Config} config
 * @returns {NotifyTarget}
 */
export function notifyTarget(address, sdk, config) {
  const [channel, ...recipient] = address.split(":");
  return {
    name: `openclaw:${address}`,
    async send({ text }) {
      const result = await sdk.sendDurableMessageBatch?.({
        cfg: config(),
        channel,
        to: recipient.join(":"),
        payloads: [{ text }],
        // gwhealth retries. If OpenClaw's queue did too, a message would arrive once for each attempt.
        skipQueue: true,
      });
      if (result?.status !== "sent") throw new Error("not sent");
    },
  };
}
