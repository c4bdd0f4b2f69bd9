"use strict";

// Turns whatever a host passes about a failure into an event line. Nothing here judges a field: the core does.

const { isAnyArrayBuffer } = require("node:util").types;
const addon = require("./addon.js");
const { warnOnce } = require("./log.js");

/**
 * @import { Limits } from "./addon.js"
 * @typedef {{modelId?: unknown, provider?: unknown}} Called
 */

const LIMITS = addon.limits();
const SMALL_FIELDS = ["failure", "status", "stage", "endpoint", "stream", "reason", "errorCode"];
const LARGE_FIELDS = ["body", "message", "headers"];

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
 * @param {number} maxLength
 * @returns {string}
 */
function text(value, maxLength) {
  if (typeof value === "string") return value.slice(0, maxLength).toWellFormed();
  return Buffer.from(value.buffer ?? value, value.byteOffset, value.byteLength).toString("utf8", 0, maxLength);
}

/**
 * A bounded copy that is sure to be JSON.
 * @param {unknown} root
 * @param {Limits} limits
 * @returns {unknown}
 */
function plain(root, limits) {
  let budget = limits.values;
  /** @type {(value: any, parents: unknown[]) => unknown} */
  const copy = (value, parents) => {
    if (--budget < 0) return null;
    if (isText(value)) return text(value, limits.text);
    if (typeof value === "bigint") return Number(value);
    if (typeof value !== "object") return typeof value === "function" ? undefined : value;
    if (value === null || parents.length >= limits.depth || parents.includes(value)) return null;

    const path = [...parents, value];
    const source = value instanceof Map || value[Symbol.toStringTag] === "Headers" ? [...value] : value;
    const child = (/** @type {string | number} */ key) => attempt(() => copy(source[key], path));
    if (Array.isArray(source)) {
      return Array.from({ length: Math.min(source.length, limits.entries) }, (_, index) => child(index));
    }
    const keys = Object.keys(value).slice(0, limits.entries);
    if (value instanceof Error) keys.push("message");
    return Object.fromEntries(keys.map((key) => [text(key, limits.text), child(key)]));
  };
  return copy(root, []);
}

/**
 * The model that an event names, which the diagnostic needs.
 * @param {any} event
 * @returns {Called}
 */
function calledIn(event) {
  return attempt(() => ({ modelId: event?.modelId, provider: event?.provider })) ?? {};
}

/**
 * Hands the evidence of a failure to `send`, as a line. If that is too long, the large fields are left out.
 * @template T
 * @param {any} error
 * @param {Called} called
 * @param {(line: string) => T} send
 * @returns {T}
 */
function withEvidence(error, called, send) {
  // Catching costs far more than a check, and an error needs no field at all.
  const fields = error ?? {};
  const copy = (/** @type {string} */ key) => attempt(() => plain(fields[key], LIMITS.evidence));
  const name = (/** @type {unknown} */ value) =>
    typeof value === "string" ? text(value, LIMITS.evidence.text) : undefined;

  /** @type {Record<string, unknown>} */
  const small = { type: "error", modelId: name(called.modelId), provider: name(called.provider) };
  for (const key of SMALL_FIELDS) small[key] = copy(key);
  const whole = { ...small };
  for (const key of LARGE_FIELDS) whole[key] = copy(key);
  whole.request = attempt(() => {
    const { request } = fields;
    return plain(request, isText(request) ? LIMITS.rawRequest : LIMITS.request);
  });
  try {
    return send(JSON.stringify(whole));
  } catch (refusal) {
    warnOnce(`an error was diagnosed without its body and request: ${/** @type {Error} */ (refusal).message}`);
    return send(JSON.stringify(small));
  }
}

module.exports = { attempt, calledIn, withEvidence };
