"use strict";

// While any recorder is open: relays the log, and sees to the recorders when this process or thread ends.

const { log, relayLog } = require("./log.js");

/** @import { NativeRecorder } from "./addon.js" */

const RELAY_EVERY_MS = 500;

/**
 * Holding them here also keeps the garbage collector from ending a worker's life.
 * @type {Set<NativeRecorder>}
 */
const open = new Set();
/** @type {NodeJS.Timeout | undefined} */
let relay;
let isCrashing = false;

function noteCrash() {
  isCrashing = process.listenerCount("uncaughtException") === 0 && !process.hasUncaughtExceptionCaptureCallback();
}

function atExit() {
  for (const recorder of open) {
    try {
      recorder.exit(!isCrashing);
    } catch (error) {
      log({ level: "warn", message: "exiting with events unwritten", error: /** @type {Error} */ (error).message });
    }
  }
  relayLog();
}

/** @param {NativeRecorder} recorder */
function watch(recorder) {
  if (open.size === 0) {
    relay = setInterval(relayLog, RELAY_EVERY_MS).unref();
    process.on("exit", atExit).on("uncaughtExceptionMonitor", noteCrash);
  }
  open.add(recorder);
}

/** @param {NativeRecorder} recorder */
function unwatch(recorder) {
  open.delete(recorder);
  if (open.size === 0) {
    clearInterval(relay);
    relay = undefined;
    process.off("exit", atExit).off("uncaughtExceptionMonitor", noteCrash);
  }
}

module.exports = { unwatch, watch };
