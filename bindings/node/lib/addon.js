"use strict";

/**
 * @typedef {import("./types.js").ModelChain} ModelChain
 *
 * @typedef {object} NativeRecorder
 * @property {() => (modelId: string, provider?: string, requested?: string, reason?: string) => void} decider
 * @property {(line: string, logDiagnostic: boolean) => void} record
 * @property {(chain: ModelChain) => void} announce
 * @property {(timeoutMs: number) => Promise<void>} flush
 * @property {(timeoutMs: number) => Promise<void>} close
 * @property {(isClean: boolean) => void} exit
 * @property {() => string | null} fault
 * @property {() => string} path
 *
 * @typedef {object} NativeHealth
 * @property {() => Promise<{code: number, json: string}>} deep
 * @property {(sql: string, params: readonly unknown[]) => Promise<string>} query
 * @property {() => void} close
 *
 * @typedef {object} Addon What src/ exports.
 * @property {new (options: object) => NativeRecorder} Recorder
 * @property {new (options: object) => NativeHealth} Health
 * @property {(peer: string | undefined, headers: string[], token?: string, required?: boolean) => boolean} admits
 * @property {(line: string) => string} diagnose
 * @property {(json: string, agent?: string) => Required<ModelChain>} resolveConfig
 * @property {() => void} startLog
 * @property {() => string[]} takeLog
 */

/** @type {Addon} */
// @ts-expect-error An addon has no declarations.
const addon = require("./gwhealth.node");

module.exports = addon;
