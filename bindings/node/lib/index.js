"use strict";

const addon = require("./addon.js");
const { calledIn, withEvidence } = require("./evidence.js");
const { Health } = require("./health.js");
const { setLogger } = require("./log.js");
const { Recorder } = require("./recorder.js");

/** @typedef {typeof import("./types.js")} Api */

/** @type {import("./types.js").Recorder | undefined} */
let shared;

/** @type {Api["start"]} */
function start(options) {
  if (shared) throw new Error("gwhealth: the default recorder has started already; call start() first, and once");
  shared = new Recorder(options);
  return shared;
}

/** @type {Api["recordGatewayError"]} */
function recordGatewayError(error) {
  (shared ?? start()).recordGatewayError(error);
}

/** @type {Api["recordRoutingDecision"]} */
function recordRoutingDecision(decision) {
  (shared ?? start()).recordRoutingDecision(decision);
}

/** @type {Api["recordUnanswered"]} */
function recordUnanswered(request) {
  (shared ?? start()).recordUnanswered(request);
}

/** @type {Api["call"]} */
function call(options) {
  return (shared ?? start()).call(options);
}

/** @type {Api["diagnose"]} */
function diagnose(error) {
  return withEvidence(error, calledIn(error), (line) => JSON.parse(addon.diagnose(line)));
}

/** @type {Api["resolveConfig"]} */
function resolveConfig(config, agent) {
  return addon.resolveConfig(JSON.stringify(config), agent).chain;
}

module.exports = {
  Health,
  Recorder,
  call,
  diagnose,
  recordGatewayError,
  recordRoutingDecision,
  recordUnanswered,
  resolveConfig,
  setLogger,
  start,
};
