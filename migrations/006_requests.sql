-- Format 3: requests beside calls, the served model, tokens, cost, clients, and counts for each worker.
-- It copies no large table, so that it is quick on a full store. Like the first file, it is written for SQLite 3.37.

DROP VIEW errors;
DROP VIEW decisions;
DROP VIEW unanswered;
DROP VIEW announcements;
DROP VIEW decision_counts;
DROP VIEW error_counts;
DROP VIEW unanswered_counts;
DROP VIEW _minute_counts;

ALTER TABLE _store ADD COLUMN fleet /* the name of the fleet that this store ships to */ TEXT;
-- The default is later than any count, since the totals of earlier formats hold them all.
ALTER TABLE _store ADD COLUMN totaled_minute /* the totals in _series have all counts before this */
  INTEGER NOT NULL DEFAULT 99999999999;

ALTER TABLE _series ADD COLUMN served_model_id TEXT;
ALTER TABLE _series ADD COLUMN is_step /* an answered call that does not end its request */ INTEGER NOT NULL DEFAULT 0;
ALTER TABLE _series ADD COLUMN retry_us INTEGER;
ALTER TABLE _series ADD COLUMN sums TEXT NOT NULL DEFAULT '[]';
ALTER TABLE _series ADD COLUMN request TEXT NOT NULL DEFAULT '';
ALTER TABLE _series ADD COLUMN pace TEXT NOT NULL DEFAULT '';
ALTER TABLE _series ADD COLUMN error_codes TEXT NOT NULL DEFAULT '';
ALTER TABLE _series ADD COLUMN statuses TEXT NOT NULL DEFAULT '';
UPDATE _series SET sums = json_array(duration_ms, 0, first_token_ms, 0);
ALTER TABLE _series DROP COLUMN duration_ms;
ALTER TABLE _series DROP COLUMN first_token_ms;
DROP INDEX _series_by_names;
CREATE INDEX _series_by_names
  ON _series (model_id, deployment, route, reason, requested_model_id, provider, kind, served_model_id, is_step);

ALTER TABLE _minutes ADD COLUMN retry_us /* the latest time at which an event said to try again */ INTEGER;
ALTER TABLE _minutes ADD COLUMN sums /* a JSON array of each sum's total and count */ TEXT NOT NULL DEFAULT '[]';
ALTER TABLE _minutes ADD COLUMN request /* packed counts, by latency bucket */ TEXT NOT NULL DEFAULT '';
ALTER TABLE _minutes ADD COLUMN pace /* the same, of the time for 1,000 tokens */ TEXT NOT NULL DEFAULT '';
ALTER TABLE _minutes ADD COLUMN error_codes /* packed counts */ TEXT NOT NULL DEFAULT '';
ALTER TABLE _minutes ADD COLUMN statuses /* packed counts */ TEXT NOT NULL DEFAULT '';

ALTER TABLE _hours ADD COLUMN retry_us INTEGER;
ALTER TABLE _hours ADD COLUMN sums TEXT NOT NULL DEFAULT '[]';
ALTER TABLE _hours ADD COLUMN request TEXT NOT NULL DEFAULT '';
ALTER TABLE _hours ADD COLUMN pace TEXT NOT NULL DEFAULT '';
ALTER TABLE _hours ADD COLUMN error_codes TEXT NOT NULL DEFAULT '';
ALTER TABLE _hours ADD COLUMN statuses TEXT NOT NULL DEFAULT '';

ALTER TABLE _outbox_counts ADD COLUMN retry_us INTEGER;
ALTER TABLE _outbox_counts ADD COLUMN sums TEXT NOT NULL DEFAULT '[]';
ALTER TABLE _outbox_counts ADD COLUMN request TEXT NOT NULL DEFAULT '';
ALTER TABLE _outbox_counts ADD COLUMN pace TEXT NOT NULL DEFAULT '';
ALTER TABLE _outbox_counts ADD COLUMN error_codes TEXT NOT NULL DEFAULT '';
ALTER TABLE _outbox_counts ADD COLUMN statuses TEXT NOT NULL DEFAULT '';

CREATE TABLE _worker_minutes (
  -- How each worker's calls and requests ended, as packed counts by the second. A mirror has a row for each host.
  minute   INTEGER NOT NULL,
  worker   TEXT NOT NULL,  -- empty for events that name none
  answered TEXT NOT NULL,  -- calls, without fallbacks
  failed   TEXT NOT NULL,  -- calls, without those that were the request's own fault
  lost     TEXT NOT NULL,  -- requests
  PRIMARY KEY (minute, worker)
) WITHOUT ROWID;

CREATE TABLE _client_names (
  id       INTEGER PRIMARY KEY,
  name     TEXT NOT NULL UNIQUE,
  until_us INTEGER NOT NULL  -- no event that refers to it is newer
);
CREATE INDEX _client_names_by_time ON _client_names (until_us);

ALTER TABLE _answers ADD COLUMN usage_low /* bit fields, which the decisions view spells out */ INTEGER;
ALTER TABLE _answers ADD COLUMN usage_high INTEGER;
ALTER TABLE _answers ADD COLUMN nano_usd INTEGER;

ALTER TABLE _fallbacks ADD COLUMN request_ms INTEGER;
ALTER TABLE _fallbacks ADD COLUMN input_tokens INTEGER;
ALTER TABLE _fallbacks ADD COLUMN cached_tokens INTEGER;
ALTER TABLE _fallbacks ADD COLUMN output_tokens INTEGER;
ALTER TABLE _fallbacks ADD COLUMN nano_usd INTEGER;
ALTER TABLE _fallbacks ADD COLUMN client INTEGER;

ALTER TABLE _errors ADD COLUMN retry_after_ms INTEGER;
ALTER TABLE _errors ADD COLUMN client INTEGER;

ALTER TABLE _unanswered ADD COLUMN request_ms INTEGER;
ALTER TABLE _unanswered ADD COLUMN retry_after_ms INTEGER;
ALTER TABLE _unanswered ADD COLUMN client INTEGER;

ALTER TABLE _outbox_events ADD COLUMN request_ms INTEGER;
ALTER TABLE _outbox_events ADD COLUMN input_tokens INTEGER;
ALTER TABLE _outbox_events ADD COLUMN cached_tokens INTEGER;
ALTER TABLE _outbox_events ADD COLUMN output_tokens INTEGER;
ALTER TABLE _outbox_events ADD COLUMN nano_usd INTEGER;
ALTER TABLE _outbox_events ADD COLUMN retry_after_ms INTEGER;
ALTER TABLE _outbox_events ADD COLUMN client TEXT;

-- An answer by another model than was meant is a fallback too, with or without a reason.
-- The LIMIT spares a store that has none from reading all its answers.
CREATE TEMP TABLE strayed AS SELECT id FROM _series WHERE kind = 0 AND reason IS NULL AND model_id <> requested_model_id;
INSERT INTO _fallbacks (at_us, seq, series, worker, duration_ms, first_token_ms)
  SELECT at_us, seq, series, worker, duration_ms, first_token_ms FROM _answers
  WHERE series IN strayed LIMIT iif(EXISTS (SELECT 1 FROM strayed), -1, 0);
DELETE FROM _answers WHERE EXISTS (SELECT 1 FROM strayed)
  AND (at_us, seq) IN (SELECT at_us, seq FROM _fallbacks WHERE series IN strayed);
DROP TABLE strayed;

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
    WHEN 11 THEN 'content_policy' WHEN 12 THEN 'truncated' WHEN 13 THEN 'empty_response'
    ELSE 'unrecognized' END AS error_code,
  CASE diagnostic >> 58 & 15 WHEN 1 THEN 'tools' WHEN 2 THEN 'input' WHEN 3 THEN 'messages' WHEN 4 THEN 'model'
    WHEN 5 THEN 'token_limit' WHEN 6 THEN 'tool_choice' WHEN 7 THEN 'other' ELSE 'unrecognized' END AS parameter,
  route,
  deployment,
  duration_ms,
  retry_after_ms,
  (SELECT name FROM _client_names WHERE id = client) AS client
FROM _errors CROSS JOIN _series ON _series.id = series;

CREATE VIEW decisions AS SELECT
  -- One row for each answered call. Times are UTC, and at_us is indexed. A number that was not reported is null.
  datetime(at_us / 1000000, 'unixepoch') || printf('.%03d', at_us / 1000 % 1000) AS at,
  at_us,
  (SELECT name FROM _worker_names WHERE id = worker) AS worker,
  model_id,            -- the model that answered
  provider,
  requested_model_id,  -- the model that was meant to; null if that was not known when the event was recorded
  fallback_reason,     -- the constant NULL below lets a search for it skip all plain answers
  route,
  deployment,
  duration_ms,
  first_token_ms,
  NOT is_step AS final,  -- 0 for a call that does not end its request, such as a tool step
  served_model_id,       -- the model that the provider's reply names
  input_tokens,          -- these include the cached ones
  cached_tokens,
  output_tokens,
  nano_usd / 1e9 AS cost_usd,
  request_ms,
  (SELECT name FROM _client_names WHERE id = client) AS client  -- only fallbacks keep it
FROM (SELECT at_us, worker, model_id, provider, requested_model_id, reason AS fallback_reason, route, deployment,
             duration_ms, first_token_ms, is_step, served_model_id, input_tokens, cached_tokens, output_tokens, nano_usd,
             request_ms, client
        FROM _fallbacks CROSS JOIN _series ON _series.id = series
      UNION ALL SELECT at_us, worker, model_id, provider, requested_model_id, CAST(NULL AS TEXT), route, deployment,
             duration_ms, first_token_ms, is_step, served_model_id,
             CAST(nullif((usage_high >> 30 & 2047) << 17 | (usage_low & 131071), 0) - 1 AS INTEGER),
             CAST(nullif((usage_high >> 41 & 2047) << 17 | (usage_low >> 17 & 131071), 0) - 1 AS INTEGER),
             CAST(nullif((usage_high >> 52 & 2047) << 13 | (usage_low >> 34 & 8191), 0) - 1 AS INTEGER),
             nano_usd,
             CAST((nullif(usage_high & 1073741823, 0) - 1 + coalesce(duration_ms, 0)) % 1073741823 AS INTEGER),
             CAST(NULL AS INTEGER)
        FROM _answers CROSS JOIN _series ON _series.id = series);

CREATE VIEW unanswered AS SELECT
  -- One row for each request that ended with no answer. Times are UTC, and at_us is indexed.
  datetime(at_us / 1000000, 'unixepoch') || printf('.%03d', at_us / 1000 % 1000) AS at,
  at_us,
  (SELECT name FROM _worker_names WHERE id = worker) AS worker,
  route,
  requested_model_id,
  reason,  -- the last error's, 'unavailable' when no call was made, or one of the gateway's own
  request_ms,
  (SELECT name FROM _client_names WHERE id = client) AS client,
  retry_after_ms
FROM _unanswered CROSS JOIN _series ON _series.id = series;

CREATE VIEW announcements AS SELECT
  -- The models that a worker said it runs with, at its start and after each config reload.
  datetime(at_us / 1000000, 'unixepoch') || printf('.%03d', at_us / 1000 % 1000) AS at,
  at_us,
  worker,
  model_id,
  provider,
  iif(fallbacks = 'null', '[]', fallbacks) AS fallbacks,  -- a JSON array
  (SELECT _routes.routes FROM _routes WHERE id = _announcements.routes) AS routes  -- a JSON object
FROM _announcements;

CREATE VIEW _minute_counts AS
  -- json_each only numbers the pairs. A count from 55296 on is stored 2048 higher, since no character has those codes.
  SELECT hour * 60 + unicode(substr(minutes, 2 * pair.key + 1)) - 1 AS minute,
         unicode(substr(minutes, 2 * pair.key + 2)) - 2048 * (unicode(substr(minutes, 2 * pair.key + 2)) > 55295) AS n,
         kind, model_id, provider, requested_model_id, reason, route, deployment, is_step, served_model_id,
         iif(pair.key = 0, _hours.sums, '[]') AS sums
    FROM _hours CROSS JOIN _series ON _series.id = series
    CROSS JOIN json_each('[' || substr(replace(hex(zeroblob(length(minutes) / 2)), '00', ',0'), 2) || ']') AS pair
    WHERE hour < (SELECT dropped_minute / 60 FROM _store)
  UNION ALL SELECT minute, n, kind, model_id, provider, requested_model_id, reason, route, deployment, is_step,
         served_model_id, _minutes.sums
    FROM _minutes CROSS JOIN _series ON _series.id = series WHERE minute >= (SELECT dropped_minute FROM _store);

CREATE VIEW decision_counts AS SELECT
  -- Decisions by the minute. Exact even where rows of the decisions view were shed or pruned.
  -- In minutes that are older than the details, an hour's sums stand in its first row.
  datetime(minute * 60, 'unixepoch') || '.000' AS minute,
  model_id,
  provider,
  requested_model_id,
  reason AS fallback_reason,
  n,
  route,
  deployment,
  NOT is_step AS final,
  served_model_id,
  iif(json_extract(sums, '$[7]'), json_extract(sums, '$[6]'), NULL) AS input_tokens,
  iif(json_extract(sums, '$[9]'), json_extract(sums, '$[8]'), NULL) AS cached_tokens,
  iif(json_extract(sums, '$[11]'), json_extract(sums, '$[10]'), NULL) AS output_tokens,
  iif(json_extract(sums, '$[13]'), json_extract(sums, '$[12]') / 1e9, NULL) AS cost_usd,
  -- How many calls each sum covers:
  coalesce(json_extract(sums, '$[7]'), 0) AS input_tokens_n,
  coalesce(json_extract(sums, '$[9]'), 0) AS cached_tokens_n,
  coalesce(json_extract(sums, '$[11]'), 0) AS output_tokens_n,
  coalesce(json_extract(sums, '$[13]'), 0) AS cost_usd_n
FROM _minute_counts WHERE kind = 0;

CREATE VIEW error_counts AS SELECT
  -- Errors by the minute. Exact even where rows of the errors view were shed or pruned.
  datetime(minute * 60, 'unixepoch') || '.000' AS minute,
  model_id,
  provider,
  reason,
  n,
  route,
  deployment
FROM _minute_counts WHERE kind = 1;

CREATE VIEW unanswered_counts AS SELECT
  -- Unanswered requests by the minute. Exact even where rows of the unanswered view were shed or pruned.
  datetime(minute * 60, 'unixepoch') || '.000' AS minute,
  route,
  requested_model_id,
  reason,
  n
FROM _minute_counts WHERE kind = 2;
