"use strict";

/**
 * @typedef {import("./types.js").ModelChain} ModelChain
 * @typedef {{chain?: ModelChain, routes: Record<string, ModelChain>}} NativeRouting
 * @typedef {{text: number, entries: number, depth: number, values: number}} Limits
 * @typedef {{status: number, headers: Record<string, string>, body: string}} Reply
 * @typedef {{refusal(): Reply | null, cancel(): void}} CheckedRequest
 *
 * @typedef {object} NativeEvents src/events.rs lists each function's arguments.
 * @property {(index: number, value: unknown) => void} setValue
 * @property {(slots: Float64Array) => string | null} decision
 * @property {(slots: Float64Array, evidence: string, isLogged: boolean) => string | null} error
 * @property {(slots: Float64Array) => string | null} unanswered
 * @property {(slots: Float64Array) => number} start
 * @property {(slots: Float64Array, call: number) => void} set
 * @property {(call: number) => void} token
 * @property {(call: number) => void} answered
 * @property {(call: number, evidence: string, isLogged: boolean) => void} failed
 * @property {(call: number) => void} cancel
 * @property {(call: number) => void} abandon
 *
 * @typedef {object} NativeRecorder
 * @property {() => NativeEvents} events
 * @property {(routing: NativeRouting) => void} announce
 * @property {() => void} heartbeat
 * @property {(timeoutMs: number) => Promise<void>} flush
 * @property {(timeoutMs: number) => Promise<void>} close
 * @property {(isClean: boolean) => void} exit
 * @property {() => string | null} fault
 * @property {() => string} path
 *
 * @typedef {object} NativeHealth
 * @property {() => Promise<string>} deep
 * @property {(request: CheckedRequest) => Promise<Reply>} respond
 * @property {(sql: string, params: readonly unknown[]) => Promise<string>} query
 * @property {import("./types.js").Health["mutes"]} mutes
 * @property {import("./types.js").Health["mute"]} mute
 * @property {import("./types.js").Health["unmute"]} unmute
 * @property {(message: string | null) => void} reportUnwired
 * @property {() => void} close
 *
 * @typedef {{id: string, text: string, finish(failure?: string): void}} Delivery
 *
 * @typedef {object} Addon What src/ exports.
 * @property {new (options: object, deliver?: (delivery: Delivery) => void) => NativeRecorder} Recorder
 * @property {new (options: object) => NativeHealth} Health
 * @property {new (request: object) => CheckedRequest} CheckedRequest
 * @property {(evidence: string) => string} diagnose
 * @property {() => Record<"evidence" | "request" | "rawRequest", Limits>} limits
 * @property {() => string[]} slotKeys
 * @property {(name: string) => string} storedName
 * @property {(json: string, agent?: string) => ResolvedConfig} resolveConfig
 * @property {() => string} sampleNotification
 * @property {(stateDir: string) => string} openclawStore
 * @property {(words: string[]) => number} runCommand
 * @property {(hasLogger: boolean) => void} startLog
 * @property {() => string[]} takeLog
 * @property {(json: string) => void} pushLog
 * @property {() => void} flushLog
 *
 * @typedef {{chain: Required<ModelChain>, routes: Record<string, Required<ModelChain>>}} ResolvedConfig
 */

/** @type {Addon} */
// @ts-expect-error An addon has no declarations.
const addon = require("./gwhealth.node");

module.exports = addon;
