"use strict";

// An event crosses to the addon as one array of numbers, since converting a string costs more than recording it.
// A number that is not negative stands for itself. Any other value is handed over once, and then goes by its index.

const { isDate } = require("node:util").types;
const addon = require("./addon.js");

/** The key of each slot. */
const KEYS = addon.slotKeys();
/** Only a host that passes its clients' text, or timestamps as text, gets here. The list then starts over. */
const MAX_VALUES = 10_000;
/** Far past what the core stores, so cutting there changes nothing. */
const MAX_LENGTH = 4096;
/** Stands for every object, function and symbol, so that none is kept alive. */
const OTHER = {};
const MISSING = -1;

/**
 * What the addon reads a value as.
 * @param {unknown} value
 * @param {string} key
 */
function primitive(value, key) {
  switch (typeof value) {
    case "string":
      return value.length > MAX_LENGTH ? OTHER : value;
    case "bigint":
      return Number(value);
    case "object":
      return key === "timestamp" && isDate(value) ? Date.prototype.getTime.call(value) / 1000 : OTHER;
    case "function":
    case "symbol":
      return OTHER;
    default:
      return value;
  }
}

/**
 * The places of the keys that pass a test.
 * @param {(key: string) => boolean} isWanted
 */
function placesOf(isWanted) {
  return KEYS.flatMap((key, place) => (isWanted(key) ? place : []));
}

class Slots {
  #slots = new Float64Array(KEYS.length);
  /** @type {Map<unknown, number>} */
  #indexes = new Map();
  #setValue;

  /** @param {(index: number, value: unknown) => void} setValue */
  constructor(setValue) {
    this.#setValue = setValue;
    this.#add(undefined);
  }

  /**
   * Reads an event's keys at these places, each once. One whose getter throws counts as missing.
   * @param {any} event
   * @param {number[]} places
   * @returns {Float64Array} It is valid until the next call.
   */
  fill(event, places) {
    if (this.#indexes.size >= MAX_VALUES) {
      this.#indexes.clear();
      this.#add(undefined);
    }
    const slots = this.#slots.fill(MISSING);
    if (event === undefined || event === null) return slots;
    for (const place of places) {
      try {
        const given = event[KEYS[place]];
        if (given === undefined || given === null) continue;
        const value = primitive(given, KEYS[place]);
        const isItself = typeof value === "number" && value >= 0;
        slots[place] = isItself ? value : MISSING - (this.#indexes.get(value) ?? this.#add(value));
      } catch {
        // The event is worth counting without it.
      }
    }
    return slots;
  }

  /** @param {unknown} value */
  #add(value) {
    const index = this.#indexes.size;
    this.#indexes.set(value, index);
    this.#setValue(index, value);
    return index;
  }
}

module.exports = { Slots, placesOf };
