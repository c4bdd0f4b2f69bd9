"use strict";

// Turns whatever a host passes into an event line. Nothing here judges a field: the core does.

const { isAnyArrayBuffer } = require("node:util").types;
const { warnOnce } = require("./log.js");

/** Each is past what the core inspects, so cutting there changes no diagnostic. */
const MOST = { depth: 16, entries: 1024, text: 32 * 1024, requestText: 256 };
/** Bounds the work for one field, in values, where 64 characters count as one. */
const BUDGET = 100_000;
/** The core stores a name with a control character as `other`, and such a word as `unrecognized`. */
const UNFIT = "\0";

const NAMES = {
  error: ["modelId", "provider"],
  decision: ["modelId", "provider", "requestedModelId", "fallbackReason"],
};
const EVIDENCE = ["failure", "status", "body", "message", "headers", "stage", "endpoint", "stream", "reason"];

/**
 * @param {unknown} value
 * @returns {string | undefined}
 */
function name(value) {
  if (typeof value === "string") return value;
  return value ? UNFIT : undefined;
}

/**
 * @template T
 * @param {() => T} read
 * @returns {T | undefined} Nothing if a getter or proxy throws.
 */
function attempt(read) {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** @param {unknown} value */
function isText(value) {
  return typeof value === "string" || ArrayBuffer.isView(value) || isAnyArrayBuffer(value);
}

/**
 * @param {any} value A string or bytes.
 * @param {number} longest
 * @returns {string}
 */
function text(value, longest) {
  if (typeof value === "string") return value.slice(0, longest).toWellFormed();
  return Buffer.from(value.buffer ?? value, value.byteOffset, value.byteLength).toString("utf8", 0, longest);
}

/**
 * A bounded copy that is sure to be JSON.
 * @param {unknown} root
 * @param {number} longest
 * @returns {unknown}
 */
function plain(root, longest) {
  let budget = BUDGET;
  /** @type {(value: any, parents: unknown[]) => unknown} */
  const copy = (value, parents) => {
    if (--budget < 0) return null;
    if (isText(value)) {
      const kept = text(value, longest);
      budget -= kept.length / 64;
      return kept;
    }
    if (typeof value === "bigint") return Number(value);
    if (typeof value !== "object") return typeof value === "function" ? undefined : value;
    if (value === null || parents.length >= MOST.depth || parents.includes(value)) return null;

    const path = [...parents, value];
    const source = value instanceof Map || value[Symbol.toStringTag] === "Headers" ? [...value] : value;
    const child = (/** @type {string | number} */ key) => attempt(() => copy(source[key], path));
    if (Array.isArray(source)) {
      return Array.from({ length: Math.min(source.length, MOST.entries) }, (_, index) => child(index));
    }
    const keys = Object.keys(value).slice(0, MOST.entries);
    if (value instanceof Error) keys.push("message");
    return Object.fromEntries(keys.map((key) => [text(key, MOST.requestText), child(key)]));
  };
  return copy(root, []);
}

/**
 * Hands an event's line to `send`. If the core refuses it, the event is worth more than the two fields that can be
 * at fault, and is sent without them.
 * @template T
 * @param {"error" | "decision"} type
 * @param {any} event
 * @param {(line: string) => T} send
 * @returns {T}
 */
function encode(type, event, send) {
  // Catching costs far more than a check, and an error needs no field at all.
  const fields = event ?? {};
  /** @type {Record<string, unknown>} */
  const line = { type };
  for (const key of NAMES[type]) line[key] = attempt(() => plain(name(fields[key]), MOST.text));
  const timestamp = attempt(() => {
    const given = fields.timestamp;
    return given instanceof Date ? given.getTime() / 1000 : plain(given, MOST.requestText);
  });
  let request;
  if (type === "error") {
    for (const key of EVIDENCE) line[key] = attempt(() => plain(fields[key], MOST.text));
    request = attempt(() => {
      const given = fields.request;
      return isText(given) ? text(given, Number.POSITIVE_INFINITY) : plain(given, MOST.requestText);
    });
  }
  try {
    return send(JSON.stringify({ ...line, timestamp, request }));
  } catch (refusal) {
    const result = send(JSON.stringify(line));
    warnOnce(`an event was taken without its timestamp and request: ${/** @type {Error} */ (refusal).message}`);
    return result;
  }
}

module.exports = { encode, name };
