-- Written for SQLite 3.37: one piece of newer syntax would make the whole file unreadable to an older shell.
-- Comments stand inside the statements, where `.schema` shows them.

CREATE TABLE _store (
  -- A gwhealth store. Query the views: errors, decisions, workers, announcements, error_counts, decision_counts.
  -- Tables that start with "_" are private and may change. Open the file with `sqlite3 -readonly`.
  -- Every …_us is Unix microseconds. This table has one row.
  id            TEXT NOT NULL,               -- random; a store that replaces this one has another
  created_us    INTEGER NOT NULL,
  committed_us  INTEGER NOT NULL,            -- the last write
  active_us     INTEGER NOT NULL DEFAULT 0,  -- the newest event, heartbeat or change of policy; history ages up to here
  reset_us      INTEGER,                     -- when it replaced a deleted or corrupt store
  snapshot_us   INTEGER,                     -- set in a snapshot: when it was taken
  seq           INTEGER NOT NULL DEFAULT 0,  -- the next event's number; never reused
  shed          INTEGER NOT NULL DEFAULT 0,  -- events that were counted, but whose rows did not fit a queue
  shed_us       INTEGER,                     -- the last time that happened
  pruned        INTEGER NOT NULL DEFAULT 0,  -- event rows that retention removed
  details_us    INTEGER NOT NULL,            -- the policy; change it with `gwhealth retention`
  counts_us     INTEGER NOT NULL,
  max_bytes     INTEGER NOT NULL,
  maintained_us INTEGER NOT NULL DEFAULT 0,  -- the last round of pruning
  aged_us       INTEGER NOT NULL             -- retention's own clock, which does not follow a sudden jump
);

CREATE TABLE _series (
  -- Each distinct kind of event, stored once, with its running total.
  id                 INTEGER PRIMARY KEY,
  is_error           INTEGER NOT NULL,
  model_id           TEXT,
  provider           TEXT,
  requested_model_id TEXT,
  reason             TEXT,                        -- of the error, or of the fallback
  in_use             INTEGER NOT NULL DEFAULT 1,  -- 0 once it gave way to newer names
  used_us            INTEGER NOT NULL DEFAULT 0,
  total              INTEGER NOT NULL DEFAULT 0,  -- never pruned
  newest             BLOB NOT NULL DEFAULT x''    -- (at_us, seq) of the three newest events
);
CREATE INDEX _series_by_names ON _series (model_id, reason, requested_model_id, provider, is_error);
CREATE INDEX _series_in_use ON _series (id) WHERE in_use;
CREATE INDEX _series_retired ON _series (used_us) WHERE NOT in_use;

CREATE TABLE _worker_names (
  id       INTEGER PRIMARY KEY,
  name     TEXT NOT NULL UNIQUE,
  until_us INTEGER NOT NULL  -- no event that refers to it is newer
);
CREATE INDEX _worker_names_by_time ON _worker_names (until_us);

CREATE TABLE _answers (
  -- Decisions with no fallback reason. They have a table of their own so that they can be pruned first.
  at_us  INTEGER NOT NULL,
  seq    INTEGER NOT NULL,
  series INTEGER NOT NULL,
  worker INTEGER NOT NULL,  -- 0 when none was named
  PRIMARY KEY (at_us, seq)
) WITHOUT ROWID;

CREATE TABLE _fallbacks (
  -- Decisions with a fallback reason.
  at_us  INTEGER NOT NULL,
  seq    INTEGER NOT NULL,
  series INTEGER NOT NULL,
  worker INTEGER NOT NULL,
  PRIMARY KEY (at_us, seq)
) WITHOUT ROWID;

CREATE TABLE _errors (
  at_us      INTEGER NOT NULL,
  seq        INTEGER NOT NULL,
  series     INTEGER NOT NULL,
  worker     INTEGER NOT NULL,
  diagnostic INTEGER NOT NULL,  -- bit fields, which the errors view spells out
  PRIMARY KEY (at_us, seq)
) WITHOUT ROWID;

CREATE TABLE _counts (
  minute INTEGER NOT NULL,  -- Unix minutes
  series INTEGER NOT NULL,
  n      INTEGER NOT NULL,
  PRIMARY KEY (minute, series)
) WITHOUT ROWID;

CREATE TABLE _lives (
  -- One row for each start of a worker.
  seq          INTEGER PRIMARY KEY,
  id           INTEGER NOT NULL UNIQUE,  -- random, since pids are reused
  name         TEXT,
  host         TEXT,
  pid          INTEGER,
  started_us   INTEGER NOT NULL,
  seen_us      INTEGER NOT NULL,
  stopped_us   INTEGER,
  announced_us INTEGER NOT NULL,
  model_id     TEXT,
  provider     TEXT,
  fallbacks    TEXT NOT NULL,
  auth_mode    TEXT,
  tracks       INTEGER NOT NULL,  -- 1: errors, 2: routing
  shed         INTEGER NOT NULL
);
CREATE INDEX _lives_by_name ON _lives (name, started_us);
CREATE INDEX _lives_by_start ON _lives (started_us);
CREATE INDEX _lives_by_last_sign ON _lives (seen_us);

CREATE TABLE _announcements (
  at_us     INTEGER NOT NULL,
  seq       INTEGER NOT NULL,
  life      INTEGER,  -- _lives.id
  worker    TEXT,
  model_id  TEXT NOT NULL,
  provider  TEXT,
  fallbacks TEXT NOT NULL,
  PRIMARY KEY (at_us, seq)
) WITHOUT ROWID;

CREATE VIEW errors AS SELECT
  -- One row for each failed call to a provider. Times are UTC. at_us is indexed, so filter on it:
  --   WHERE at_us > strftime('%s', 'now', '-1 hour') * 1000000
  datetime(at_us / 1000000, 'unixepoch') || printf('.%03d', at_us / 1000 % 1000) AS at,
  at_us,
  (SELECT name FROM _worker_names WHERE id = worker) AS worker,
  model_id,
  provider,
  reason,  -- the one word to group by
  nullif(diagnostic & 1023, 0) AS status,
  CASE diagnostic >> 10 & 7 WHEN 1 THEN 'initial' WHEN 2 THEN 'follow_up' WHEN 3 THEN 'delegation'
    ELSE 'unrecognized' END AS stage,
  CASE diagnostic >> 13 & 7 WHEN 1 THEN 'chat_completions' WHEN 2 THEN 'responses' WHEN 3 THEN 'messages'
    WHEN 4 THEN 'models' ELSE 'unrecognized' END AS endpoint,
  diagnostic >> 16 & 1 AS stream,
  diagnostic >> 17 & 127 AS tool_count,  -- stops at 64
  diagnostic >> 24 & 511 AS item_count,  -- stops at 256
  CASE diagnostic >> 33 & 7 WHEN 1 THEN 'auto' WHEN 2 THEN 'none' WHEN 3 THEN 'required' WHEN 4 THEN 'omitted'
    ELSE 'unrecognized' END AS tool_choice,
  '[' || substr(
    iif(diagnostic >> 36 & 1, ',"unrecognized"', '') || iif(diagnostic >> 37 & 1, ',"message"', '') ||
    iif(diagnostic >> 38 & 1, ',"reasoning"', '') || iif(diagnostic >> 39 & 1, ',"function_call"', '') ||
    iif(diagnostic >> 40 & 1, ',"function_call_output"', '') || iif(diagnostic >> 41 & 1, ',"web_search"', '') ||
    iif(diagnostic >> 42 & 1, ',"x_search"', ''), 2) || ']' AS item_types,  -- a JSON array
  diagnostic >> 44 & 1 AS opaque_state,
  CASE diagnostic >> 45 & 7 WHEN 1 THEN 'http' WHEN 2 THEN 'stream' WHEN 3 THEN 'transport'
    ELSE 'unrecognized' END AS failure,
  CASE diagnostic >> 48 & 15 WHEN 1 THEN 'invalid_request' WHEN 2 THEN 'authentication' WHEN 3 THEN 'model_access'
    WHEN 4 THEN 'rate_limit' WHEN 5 THEN 'server' ELSE 'unrecognized' END AS error_class,
  CASE diagnostic >> 52 & 63 WHEN 1 THEN 'invalid_tool_schema' WHEN 2 THEN 'unsupported_parameter'
    WHEN 3 THEN 'missing_tool_output' WHEN 4 THEN 'context_limit' WHEN 5 THEN 'model_access' WHEN 6 THEN 'rate_limit'
    WHEN 7 THEN 'quota_exhausted' WHEN 8 THEN 'invalid_credentials' WHEN 9 THEN 'overloaded' WHEN 10 THEN 'timeout'
    WHEN 11 THEN 'content_policy' ELSE 'unrecognized' END AS error_code,
  CASE diagnostic >> 58 & 15 WHEN 1 THEN 'tools' WHEN 2 THEN 'input' WHEN 3 THEN 'messages' WHEN 4 THEN 'model'
    WHEN 5 THEN 'token_limit' WHEN 6 THEN 'tool_choice' WHEN 7 THEN 'other' ELSE 'unrecognized' END AS parameter
FROM _errors CROSS JOIN _series ON _series.id = series;

CREATE VIEW decisions AS SELECT
  -- One row for each answered request. Times are UTC, and at_us is indexed.
  datetime(at_us / 1000000, 'unixepoch') || printf('.%03d', at_us / 1000 % 1000) AS at,
  at_us,
  (SELECT name FROM _worker_names WHERE id = worker) AS worker,
  model_id,            -- the model that answered
  provider,
  requested_model_id,  -- the model that was meant to; null for the configured default
  fallback_reason      -- the constant NULL below lets a search for fallbacks skip all other answers
FROM (SELECT at_us, worker, model_id, provider, requested_model_id, reason AS fallback_reason
        FROM _fallbacks CROSS JOIN _series ON _series.id = series
      UNION ALL SELECT at_us, worker, model_id, provider, requested_model_id, CAST(NULL AS TEXT)
        FROM _answers CROSS JOIN _series ON _series.id = series);

CREATE VIEW workers AS SELECT
  -- One row for each life of a worker. It is live while heard from in the last 15 s, stopped after a clean end,
  -- and otherwise lost. A snapshot judges as of when it was taken.
  name,
  host,
  pid,
  CASE WHEN stopped_us IS NOT NULL THEN 'stopped'
    WHEN coalesce(snapshot_us, (julianday('now') - 2440587.5) * 86400e6) - seen_us BETWEEN -60e6 AND 15e6 THEN 'live'
    ELSE 'lost' END AS state,
  datetime(started_us / 1000000, 'unixepoch') || printf('.%03d', started_us / 1000 % 1000) AS started_at,
  datetime(seen_us / 1000000, 'unixepoch') || printf('.%03d', seen_us / 1000 % 1000) AS last_seen_at,
  datetime(stopped_us / 1000000, 'unixepoch') || printf('.%03d', stopped_us / 1000 % 1000) AS stopped_at,
  model_id,
  provider,
  auth_mode,
  _lives.shed AS shed  -- events that it counted without keeping their rows
FROM _lives, _store;

CREATE VIEW announcements AS SELECT
  -- The model that a worker said it runs with, at its start and after each config reload.
  datetime(at_us / 1000000, 'unixepoch') || printf('.%03d', at_us / 1000 % 1000) AS at,
  at_us,
  worker,
  model_id,
  provider,
  fallbacks  -- a JSON array
FROM _announcements;

CREATE VIEW error_counts AS SELECT
  -- Errors by the minute. Exact even where rows of the errors view were shed or pruned.
  datetime(minute * 60, 'unixepoch') || '.000' AS minute,
  model_id,
  provider,
  reason,
  n
FROM _counts CROSS JOIN _series ON _series.id = series WHERE is_error;

CREATE VIEW decision_counts AS SELECT
  -- Decisions by the minute. Exact even where rows of the decisions view were shed or pruned.
  datetime(minute * 60, 'unixepoch') || '.000' AS minute,
  model_id,
  provider,
  requested_model_id,
  reason AS fallback_reason,
  n
FROM _counts CROSS JOIN _series ON _series.id = series WHERE NOT is_error;
