"use strict";

// Both sides store the same events, and the clock stops only when all are committed.

const assert = require("node:assert/strict");
const { mkdtempSync, rmSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const Database = require("better-sqlite3");
const { Health, Recorder, setLogger } = require("./lib/index.js");

const ROUNDS = 15;
const OURS_PER_ROUND = 200_000;
const THEIRS_PER_ROUND = 15_000;

const MODELS = ["anthropic/claude-sonnet-4-6", "openai/gpt-5.4", "google/gemini-3-pro", "mistral/mistral-large"];
const REASONS = ["rate_limit", "server", "billing"];

/**
 * Every tenth decision is a fallback.
 * @type {import("./lib/types.js").RoutingDecision[]}
 */
const DECISIONS = Array.from({ length: 1020 }, (_, index) => {
  const isFallback = index % 10 === 0;
  return {
    modelId: MODELS[(index + Number(isFallback)) % MODELS.length],
    requestedModelId: MODELS[index % MODELS.length],
    fallbackReason: isFallback ? REASONS[index % REASONS.length] : null,
  };
});

/**
 * @param {number} count
 * @param {(decision: import("./lib/types.js").RoutingDecision) => unknown} record
 * @param {() => Promise<void>} [commit]
 * @returns {Promise<number>} Nanoseconds for each event.
 */
async function time(count, record, commit) {
  const start = performance.now();
  for (let index = 0; index < count; index++) record(DECISIONS[index % DECISIONS.length]);
  await commit?.();
  return ((performance.now() - start) * 1e6) / count;
}

/** @param {number[]} values */
function median(values) {
  return values.toSorted((left, right) => left - right)[values.length >> 1];
}

/** @param {number} nanoseconds */
function spell(nanoseconds) {
  return nanoseconds < 1000 ? `${nanoseconds.toFixed(0)} ns` : `${(nanoseconds / 1000).toFixed(1)} µs`;
}

/** @param {string} folder */
async function compare(folder) {
  const recorder = new Recorder({ db: join(folder, "health.db"), modelId: MODELS[0] });
  await recorder.flush();
  const plain = new Database(join(folder, "plain.db"));
  plain.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE decisions (at INTEGER, model_id TEXT, requested_model_id TEXT, fallback_reason TEXT)`);
  const insert = plain.prepare("INSERT INTO decisions VALUES (?, ?, ?, ?)");

  const [ours, theirs] = /** @type {number[][]} */ ([[], []]);
  for (let round = 0; round < ROUNDS; round++) {
    ours.push(
      await time(
        OURS_PER_ROUND,
        (decision) => recorder.recordRoutingDecision(decision),
        () => recorder.flush(),
      ),
    );
    theirs.push(
      await time(THEIRS_PER_ROUND, ({ modelId, requestedModelId, fallbackReason }) =>
        insert.run(Date.now(), modelId, requestedModelId, fallbackReason),
      ),
    );
  }
  await recorder.close();
  plain.close();

  const sql = "SELECT (SELECT count(*) FROM decisions) AS kept, shed FROM workers";
  assert.deepEqual(await new Health({ db: recorder.path }).query(sql), [{ kept: ROUNDS * OURS_PER_ROUND, shed: 0 }]);
  const ratio = `${(median(theirs) / median(ours)).toFixed(1)}x`;
  const row = ["Node, recording a decision", spell(median(ours)), `${spell(median(theirs))}, better-sqlite3`, ratio];
  console.log([...row, "10x"].join("\t"));
}

setLogger(null);
const folder = mkdtempSync(join(tmpdir(), "gwhealth-bench-"));
compare(folder).finally(() => rmSync(folder, { recursive: true }));
