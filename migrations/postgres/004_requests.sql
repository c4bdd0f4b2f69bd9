-- Tokens, cost, requests and the served model; the history of each host; and a cheaper way to ship.
-- Rows that exist stay as they are, and what they lack is null.

-- Logical replication needs a key on each table that rows are deleted from. Until there is one, the whole row serves.
ALTER TABLE gwhealth._host_minutes REPLICA IDENTITY FULL,
  ADD version bigint NOT NULL DEFAULT 0,  -- _gateways.merged when it was added
  ADD times bytea, ADD sums bytea, ADD buckets bytea;
UPDATE gwhealth._host_minutes SET version = 1 - place FROM (
  SELECT ctid AS address, row_number() OVER (PARTITION BY host, minute) AS place FROM gwhealth._host_minutes) numbered
  WHERE ctid = address AND place > 1;
ALTER TABLE gwhealth._host_minutes ADD PRIMARY KEY (host, minute, version), REPLICA IDENTITY DEFAULT;

ALTER TABLE gwhealth._shipments
  ADD sums bytea,     -- by series * 64 + sum * 2: the total; one further: how many reported it, unless all did.
                      -- 63 holds the latest time to try again
  ADD buckets bytea,  -- by series * 16384 + kind * 1024 + bucket, for all that `latency` has no room for
  ADD event_width bigint NOT NULL DEFAULT 8;  -- `events` is by event * event_width + field

ALTER TABLE gwhealth._minutes ADD sums bytea, ADD buckets bytea,
  ADD hosts bytea;  -- by host * 256 + outcome * 64 + second

-- A column is null if none of the row's events has it.
ALTER TABLE gwhealth._events
  ALTER worker DROP NOT NULL, ALTER diagnostic DROP NOT NULL, ALTER duration_ms DROP NOT NULL, ALTER first_token_ms DROP NOT NULL,
  ADD client text[], ADD request_ms bigint[], ADD retry_after_ms bigint[], ADD input_tokens bigint[],
  ADD cached_tokens bigint[], ADD output_tokens bigint[], ADD nano_usd bigint[];

-- No query filters on packed bytes or arrays, and the bytes are too dense to be worth compressing.
DO $$
DECLARE
  packed record;
BEGIN
  FOR packed IN SELECT attrelid::regclass AS relation, attname, atttypid = 'bytea'::regtype AS is_bytes FROM pg_attribute
    WHERE attrelid = ANY ('{gwhealth._shipments,gwhealth._minutes,gwhealth._host_minutes,gwhealth._events}'::regclass[])
      AND atttypid = ANY ('{bytea,bigint[],text[]}'::regtype[])
  LOOP
    EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 0', packed.relation, packed.attname);
    IF packed.is_bytes THEN
      EXECUTE format('ALTER TABLE %s ALTER %I SET STORAGE EXTERNAL', packed.relation, packed.attname);
    END IF;
  END LOOP;
END $$;

-- Views gain their columns at the end, so that grants and the operator's own views stay.

-- A series' key may have two more elements: whether its decisions are steps, and the served model.
CREATE OR REPLACE VIEW gwhealth._names AS
  SELECT id AS series, (key ->> 0)::integer AS kind, key ->> 1 AS model_id, key ->> 2 AS provider,
         key ->> 3 AS requested_model_id, key ->> 4 AS reason, key ->> 5 AS route, key ->> 6 AS deployment,
         key ->> 8 AS served_model_id, (key ->> 7 IS DISTINCT FROM 'true')::integer AS final
  FROM gwhealth._series;

CREATE OR REPLACE VIEW gwhealth._shipped_events AS
  SELECT s.gateway AS gateway_id, s.seq AS shipment, s.host AS host_id, e.kind::integer, e.at_us, e.seq,
         e.series::integer, s.workers[e.worker + 1] AS worker, e.diagnostic, e.duration_ms, e.first_token_ms,
         s.workers[e.client + 1] AS client, e.request_ms, e.retry_after_ms, e.input_tokens, e.cached_tokens,
         e.output_tokens, e.nano_usd
  FROM gwhealth._shipments s, LATERAL (
    SELECT max(n) FILTER (WHERE field = 0) AS kind,            max(n) FILTER (WHERE field = 1) AS at_us,
           max(n) FILTER (WHERE field = 2) AS seq,             max(n) FILTER (WHERE field = 3) AS series,
           max(n) FILTER (WHERE field = 4) AS worker,          max(n) FILTER (WHERE field = 5) AS diagnostic,
           max(n) FILTER (WHERE field = 6) AS duration_ms,     max(n) FILTER (WHERE field = 7) AS first_token_ms,
           max(n) FILTER (WHERE field = 8) AS client,          max(n) FILTER (WHERE field = 9) AS request_ms,
           max(n) FILTER (WHERE field = 10) AS retry_after_ms, max(n) FILTER (WHERE field = 11) AS input_tokens,
           max(n) FILTER (WHERE field = 12) AS cached_tokens,  max(n) FILTER (WHERE field = 13) AS output_tokens,
           max(n) FILTER (WHERE field = 14) AS nano_usd
    FROM (SELECT key / s.event_width AS event, key % s.event_width AS field, n - 1 AS n FROM gwhealth._pairs(s.events)) pairs
    GROUP BY event) e
  WHERE s.events IS NOT NULL;

CREATE OR REPLACE VIEW gwhealth._all_events AS
  SELECT gwhealth._time(at_us) AS at, host_id, series, kind, at_us, worker, diagnostic, duration_ms, first_token_ms,
         model_id, provider, requested_model_id, reason, route, deployment, gateway, host, final, served_model_id,
         client, request_ms, retry_after_ms, input_tokens, cached_tokens, output_tokens, nano_usd
  FROM (
    SELECT host_id, kind, at_us, series, worker, diagnostic, duration_ms, first_token_ms, client, request_ms,
           retry_after_ms, input_tokens, cached_tokens, output_tokens, nano_usd FROM gwhealth._shipped_events
    UNION ALL SELECT host, kind, e.*
    FROM gwhealth._events, unnest(at_us, series, worker, diagnostic, duration_ms, first_token_ms, client, request_ms,
                                  retry_after_ms, input_tokens, cached_tokens, output_tokens, nano_usd) e
  ) e JOIN gwhealth._names USING (series, kind) JOIN gwhealth._places USING (host_id);

CREATE OR REPLACE VIEW gwhealth._all_minutes AS
  SELECT host_id, minute, counts, latency, gateway, host, sums, buckets FROM (
    SELECT host AS host_id, minute, counts, latency, sums, buckets FROM gwhealth._shipments
    UNION ALL SELECT host, minute, counts, latency, sums, buckets FROM gwhealth._host_minutes
  ) m JOIN gwhealth._places USING (host_id);

CREATE OR REPLACE VIEW gwhealth.decision_counts AS
  SELECT minute, model_id, provider, requested_model_id, reason AS fallback_reason, sum(n)::bigint AS n, route, deployment,
         gateway, host, final, served_model_id, sum(input)::bigint AS input_tokens, sum(cached)::bigint AS cached_tokens,
         sum(output)::bigint AS output_tokens, sum(cost)::float8 / 1e9 AS cost_usd,
         coalesce(sum(coalesce(input_n, n)) FILTER (WHERE input IS NOT NULL), 0)::bigint AS input_tokens_n,
         coalesce(sum(coalesce(cached_n, n)) FILTER (WHERE cached IS NOT NULL), 0)::bigint AS cached_tokens_n,
         coalesce(sum(coalesce(output_n, n)) FILTER (WHERE output IS NOT NULL), 0)::bigint AS output_tokens_n,
         coalesce(sum(coalesce(cost_n, n)) FILTER (WHERE cost IS NOT NULL), 0)::bigint AS cost_usd_n
  FROM gwhealth._all_minutes, LATERAL (
    SELECT series, max(n) FILTER (WHERE part = -1) AS n,
           max(n) FILTER (WHERE part = 6) AS input,   max(n) FILTER (WHERE part = 7) AS input_n,
           max(n) FILTER (WHERE part = 8) AS cached,  max(n) FILTER (WHERE part = 9) AS cached_n,
           max(n) FILTER (WHERE part = 10) AS output, max(n) FILTER (WHERE part = 11) AS output_n,
           max(n) FILTER (WHERE part = 12) AS cost,   max(n) FILTER (WHERE part = 13) AS cost_n
    FROM (SELECT key AS series, -1 AS part, n FROM gwhealth._pairs(counts)
          UNION ALL SELECT key >> 6, key & 63, n FROM gwhealth._pairs(sums)) pairs
    GROUP BY series) tallies JOIN gwhealth._names USING (series)
  WHERE kind = 0
  GROUP BY minute, model_id, provider, requested_model_id, reason, route, deployment, gateway, host, final, served_model_id;

CREATE OR REPLACE VIEW gwhealth.decisions AS
  SELECT at, at_us, worker, model_id, provider, requested_model_id, reason AS fallback_reason, route, deployment,
         duration_ms, first_token_ms, gateway, host, final, served_model_id, input_tokens, cached_tokens, output_tokens,
         nano_usd::float8 / 1e9 AS cost_usd, request_ms, client
  FROM gwhealth._all_events WHERE kind = 0;

CREATE OR REPLACE VIEW gwhealth.unanswered AS
  SELECT at, at_us, worker, route, requested_model_id, reason, gateway, host, request_ms, client, retry_after_ms
  FROM gwhealth._all_events WHERE kind = 2;

CREATE OR REPLACE VIEW gwhealth.errors AS SELECT
  at, at_us, worker, model_id, provider, reason,
  nullif(diagnostic & 1023, 0)::integer AS status,
  gwhealth._word(diagnostic >> 10 & 7, 'initial follow_up delegation') AS stage,
  gwhealth._word(diagnostic >> 13 & 7, 'chat_completions responses messages models') AS endpoint,
  (diagnostic >> 16 & 1)::integer AS stream,
  (diagnostic >> 17 & 127)::integer AS tool_count,
  (diagnostic >> 24 & 511)::integer AS item_count,
  gwhealth._word(diagnostic >> 33 & 7, 'auto none required omitted') AS tool_choice,
  array_to_json(ARRAY(
    SELECT word FROM unnest('{unrecognized,message,reasoning,function_call,function_call_output,web_search,x_search}'::text[])
      WITH ORDINALITY AS words (word, place)
    WHERE diagnostic >> (35 + place::integer) & 1 = 1 ORDER BY place))::text AS item_types,
  (diagnostic >> 44 & 1)::integer AS opaque_state,
  gwhealth._word(diagnostic >> 45 & 7, 'http stream transport') AS failure,
  gwhealth._word(diagnostic >> 48 & 15, 'invalid_request authentication model_access rate_limit server') AS error_class,
  gwhealth._word(diagnostic >> 52 & 63, 'invalid_tool_schema unsupported_parameter missing_tool_output context_limit '
    'model_access rate_limit quota_exhausted invalid_credentials overloaded timeout content_policy truncated '
    'empty_response') AS error_code,
  gwhealth._word(diagnostic >> 58 & 15, 'tools input messages model token_limit tool_choice other') AS parameter,
  route, deployment, duration_ms, gateway, host, retry_after_ms, client
FROM gwhealth._all_events WHERE kind = 1;

CREATE OR REPLACE VIEW gwhealth.announcements AS
  SELECT at, at_us, body ->> 'worker' AS worker, body ->> 'model_id' AS model_id, body ->> 'provider' AS provider,
         CASE body ->> 'fallbacks' WHEN 'null' THEN '[]' ELSE body ->> 'fallbacks' END AS fallbacks,
         (SELECT routes FROM gwhealth._routes r WHERE r.gateway = gateway_id AND id = (body ->> 'routes')::bigint),
         gateway, host
  FROM gwhealth._all_records WHERE kind = 'announcement';

DROP FUNCTION gwhealth._ship, gwhealth._merge, gwhealth._claim;
-- Each host now brings its own limits.
ALTER FUNCTION gwhealth._register RESET lock_timeout;

-- Moves a source's mark to a piece, for a piece that does not simply follow the last one. The outcome is one of:
--   new        the piece is to be stored
--   stored     it was stored before
--   unknown    all that the store shipped is gone, so it must start over
--   rewound    some of that is gone
--   overlaps   this is a store's history, of which the fleet has had another copy
-- `last_received` is when the store last shipped.
CREATE FUNCTION gwhealth._advance(gateway_id bigint, store_id text, mark bigint[], last_mark bigint[],
                                  OUT outcome text, OUT last_received timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
  known gwhealth._sources;
BEGIN
  SELECT max(received) INTO last_received FROM gwhealth._sources WHERE (gateway, store) = (gateway_id, store_id);
  SELECT * INTO known FROM gwhealth._sources WHERE (gateway, store, source) = (gateway_id, store_id, mark[1]);
  IF cardinality(last_mark) > 0 AND NOT EXISTS (
    SELECT FROM gwhealth._sources WHERE (gateway, store, source) = (gateway_id, store_id, last_mark[1])
      AND (batch, piece) >= (last_mark[2], last_mark[3])
  ) THEN
    outcome := CASE WHEN last_received IS NULL THEN 'unknown' ELSE 'rewound' END;
    UPDATE gwhealth._gateways SET epoch = DEFAULT WHERE id = gateway_id;
  ELSIF mark[1] = 0 AND known.batch <> mark[2] THEN
    outcome := 'overlaps';
  ELSIF (known.batch, known.piece) >= (mark[2], mark[3]) THEN
    outcome := 'stored';
  ELSE
    outcome := 'new';
    INSERT INTO gwhealth._sources VALUES (gateway_id, store_id, mark[1], mark[2], mark[3], now())
      ON CONFLICT (gateway, store, source) DO UPDATE SET batch = mark[2], piece = mark[3], received = now();
    -- Each process is a source of its own. A repeat that is older than all counts would be pruned anyway.
    DELETE FROM gwhealth._sources WHERE (gateway, store) = (gateway_id, store_id) AND source <> 0 AND received < (
      SELECT now() - counts_us * interval '1 microsecond' - interval '2 days' FROM gwhealth._gateways WHERE id = gateway_id);
  END IF;
END $$;

-- Deletes the saved judges that lack what was shipped for these times, and tells the mirrors.
-- What is over a day late is only counted, unless the fleet is new to that period, as in an import.
-- The first announcement also speaks for the time before it, and so undoes them all.
CREATE FUNCTION gwhealth._undo_judges(gateway_id bigint, times bigint[], has_first_announcement boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM gwhealth._judges WHERE gateway = gateway_id AND minute > CASE WHEN has_first_announcement THEN '-infinity' ELSE (
    SELECT min(at) FROM (SELECT gwhealth._time(us) AS at FROM unnest(times) AS us) shipped, gwhealth._gateways g
    WHERE g.id = gateway_id AND (at > now() - interval '1 day' OR at > g.active - g.counts_us * interval '1 microsecond' AND NOT (
      EXISTS (SELECT FROM gwhealth._minutes m WHERE m.gateway = gateway_id AND m.minute BETWEEN at - interval '1 hour' AND at)
      AND EXISTS (SELECT FROM gwhealth._minutes m WHERE m.gateway = gateway_id AND m.minute BETWEEN at AND at + interval '1 hour'))))
  END;
  IF FOUND THEN
    UPDATE gwhealth._gateways SET late = head WHERE id = gateway_id;
  END IF;
END $$;

-- Saves workers, announcements, silent calls and gaps as part of a shipment, and returns their ids.
-- `last_received` is given if the store has not shipped for some time.
CREATE FUNCTION gwhealth._save_records(gateway_id bigint, host_id bigint, store_id text, shipment bigint,
                                       last_received timestamptz, records jsonb, OUT changed bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  item jsonb;
  saved bigint;
  changed_times bigint[];
  announced bigint;
BEGIN
  FOR place IN 1 .. jsonb_array_length(records) LOOP
    item := records -> place - 1;
    -- Nearly every record is a heartbeat, which an upsert would make twice as dear. The gateway's lock keeps others out.
    UPDATE gwhealth._records SET version = shipment, at_us = (item #> '{body,seen_us}')::bigint, body = (item -> 'body') - 'seen_us'
      WHERE gateway = gateway_id AND kind = 'worker' AND key = store_id || ' ' || (item ->> 'key') AND item ->> 'kind' = 'worker'
      RETURNING id INTO saved;
    IF NOT FOUND THEN
      INSERT INTO gwhealth._records (gateway, host, kind, key, version, at_us, body)
        VALUES (gateway_id, host_id, item ->> 'kind', store_id || ' ' || (item ->> 'key'), shipment,
                coalesce(item #>> '{body,seen_us}', item #>> '{body,at_us}')::bigint, (item -> 'body') - 'seen_us')
      ON CONFLICT (gateway, kind, key) DO UPDATE SET version = shipment, at_us = excluded.at_us, body = excluded.body
      RETURNING id INTO saved;
      IF item ->> 'kind' IN ('announcement', 'waiting') THEN
        changed_times := changed_times || (item #> '{body,at_us}')::bigint;
      END IF;
      IF item ->> 'kind' = 'announcement' THEN
        announced := least(announced, (item #> '{body,at_us}')::bigint);
      END IF;
    END IF;
    changed[place] := saved;
  END LOOP;
  IF changed_times IS NULL AND last_received IS NULL THEN RETURN; END IF;

  -- A worker that ran on since its host last shipped may have been taken for lost.
  IF EXISTS (SELECT FROM jsonb_array_elements(records) AS r WHERE (r #>> '{body,started_us}')::bigint < gwhealth._us(last_received)) THEN
    changed_times := changed_times || gwhealth._us(last_received);
  END IF;
  IF announced IS NOT NULL OR gwhealth._us(now() - interval '5 minutes') > ANY (changed_times) THEN
    PERFORM gwhealth._undo_judges(gateway_id, changed_times, announced IS NOT NULL AND NOT EXISTS (
      SELECT FROM gwhealth._records WHERE (gateway, kind) = (gateway_id, 'announcement')
        AND (at_us < announced OR at_us = announced AND version < shipment)));
  END IF;
END $$;

-- Stores one piece of a host's outbox, once. `mark` and `last_mark` are [source, batch, piece]: of this piece,
-- and of the last one that the host saw stored. The outcome is that of _advance, with `stored` for `new`, or:
--   stale      the host must register again
--   merge      the piece is stored, and it is this host's turn to merge
-- Whatever was lost is noted as a gap.
--
-- Every host calls this every few seconds. Each expression that it reaches has to be set up again in each
-- transaction, so the usual case reaches as few as it can. Its plans are kept, and must suit tables that grow.
CREATE FUNCTION gwhealth._receive(
  gateway_id bigint, gateway_epoch bigint, host_id bigint, store_id text, mark bigint[], last_mark bigint[],
  new_minutes bigint[], new_counts bytea[], new_latency bytea[], new_times bytea[], new_sums bytea[], new_buckets bytea[],
  new_events bytea, new_event_width bigint, new_workers text[], new_records jsonb, new_routes jsonb, OUT outcome text)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
  rows_added CONSTANT integer := greatest(cardinality(new_minutes), 1);
  seq_before bigint;
  is_merge_due boolean;
  last_received timestamptz;
  changed bigint[];
BEGIN
  -- The row stays locked until the commit, so that shipments become visible in the order of their numbers.
  UPDATE gwhealth._gateways SET
    head = head + rows_added,
    resumed = CASE WHEN resumed >= pg_postmaster_start_time() THEN resumed ELSE now() END,
    active = greatest(active, gwhealth._time(new_minutes[rows_added]))
  WHERE id = gateway_id AND epoch = gateway_epoch
  RETURNING head - rows_added, merge_due - now() NOT BETWEEN '0' AND '2 minutes' INTO seq_before, is_merge_due;

  UPDATE gwhealth._sources SET batch = mark[2], piece = mark[3], received = now()
    WHERE gateway = gateway_id AND store = store_id AND source = mark[1] AND ARRAY[source, batch, piece] = last_mark
      AND source <> 0 AND mark > last_mark AND now() - received < '5 minutes' AND seq_before IS NOT NULL
    RETURNING 'stored' INTO outcome;
  IF NOT FOUND THEN
    IF seq_before IS NULL THEN
      outcome := 'stale';
      RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM gwhealth._hosts WHERE (id, gateway, store) = (host_id, gateway_id, store_id)) THEN
      UPDATE gwhealth._gateways SET head = seq_before WHERE id = gateway_id;
      outcome := 'stale';
      RETURN;
    END IF;
    SELECT * INTO outcome, last_received FROM gwhealth._advance(gateway_id, store_id, mark, last_mark);
    IF outcome = 'new' THEN
      outcome := 'stored';
    ELSE
      -- Readers count on having no holes in the numbers, so the rows are added empty.
      SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
        INTO new_minutes, new_counts, new_latency, new_times, new_sums, new_buckets, new_events, new_workers, new_routes;
      new_records := CASE WHEN outcome <> 'stored' THEN jsonb_build_array(jsonb_build_object(
        'kind', 'gap', 'key', mark::text, 'body', jsonb_build_object(
          'at_us', gwhealth._us(now()), 'since_us', coalesce(gwhealth._us(last_received), 0),
          'reason', CASE outcome WHEN 'overlaps' THEN 'not_shipped' WHEN 'rewound' THEN 'postgres_restored' ELSE 'postgres_emptied' END)))
      END;
    END IF;
  END IF;

  IF new_records IS NOT NULL THEN
    IF new_routes IS NOT NULL THEN
      INSERT INTO gwhealth._routes SELECT gateway_id, key::bigint, value FROM jsonb_each_text(new_routes)
        ON CONFLICT (gateway, id) DO UPDATE SET used = now();
    END IF;
    changed := gwhealth._save_records(gateway_id, host_id, store_id, seq_before + 1, last_received, new_records);
  END IF;
  -- No saved judge is under five minutes old.
  IF now() - gwhealth._time(new_minutes[1]) > '5 minutes' THEN
    PERFORM gwhealth._undo_judges(gateway_id, new_minutes, false);
  END IF;

  FOR place IN 1 .. rows_added LOOP
    INSERT INTO gwhealth._shipments VALUES (
      gateway_id, seq_before + place, host_id, clock_timestamp(), coalesce(gwhealth._time(new_minutes[place]), now()),
      coalesce(new_counts[place], ''), coalesce(new_latency[place], ''), coalesce(new_times[place], ''),
      new_events, new_workers, changed, new_sums[place], new_buckets[place], new_event_width);
    EXIT WHEN place = rows_added;
    -- Only the first row has the events and the records.
    SELECT NULL, NULL, NULL INTO new_events, new_workers, changed;
  END LOOP;

  -- One host a minute is asked to merge, a quarter of a minute after the last one ended.
  -- A host that ships only the first eight fields of an event would drop the others, so it is not asked.
  IF is_merge_due AND outcome = 'stored' AND new_event_width > 8 THEN
    UPDATE gwhealth._gateways SET merge_due = date_trunc('minute', now() - interval '15 seconds') + interval '75 seconds'
      WHERE id = gateway_id;
    outcome := 'merge';
  END IF;
END $$;

-- This is how hosts of release 0.2 ship.
CREATE FUNCTION gwhealth._ship(
  gateway_id bigint, gateway_epoch bigint, host_id bigint, mark bigint[], last_mark bigint[],
  new_minutes bigint[], new_counts bytea[], new_latency bytea[], new_times bytea[],
  new_events bytea, new_workers text[], new_records jsonb, new_routes jsonb,
  OUT outcome text, OUT must_merge boolean)
LANGUAGE sql SET lock_timeout = '8s' AS $$
  SELECT gwhealth._receive(
    gateway_id, gateway_epoch, host_id, (SELECT store FROM gwhealth._hosts WHERE id = host_id), mark, last_mark,
    new_minutes, new_counts, new_latency, new_times, NULL, NULL, nullif(new_events, ''), 8, new_workers, new_records, new_routes
  ), false
$$;

-- Replaces the shipments after `after` and up to `through` with the merged rows that a host made of them.
-- A minute with host 0 is the whole of it, for all hosts. It does nothing if another host was quicker.
CREATE FUNCTION gwhealth._merge(
  gateway_id bigint, gateway_epoch bigint, after bigint, through bigint, new_host_ids bigint[], new_minutes bigint[],
  new_counts bytea[], new_latency bytea[], new_times bytea[], new_sums bytea[], new_buckets bytea[], new_hosts bytea[],
  new_events json)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  added bigint;
BEGIN
  IF NOT pg_try_advisory_xact_lock(1735878764, gateway_id::integer) THEN RETURN false; END IF;
  PERFORM FROM gwhealth._gateways WHERE (id, epoch, merged) = (gateway_id, gateway_epoch, after);
  IF NOT FOUND THEN RETURN false; END IF;

  INSERT INTO gwhealth._host_minutes
    SELECT gateway_id, new_host_ids[i], gwhealth._time(new_minutes[i]), counts, latency, through, times, sums, buckets
    FROM unnest(new_counts, new_latency, new_times, new_sums, new_buckets) WITH ORDINALITY AS m (counts, latency, times, sums, buckets, i)
    WHERE new_host_ids[i] <> 0;
  INSERT INTO gwhealth._minutes
    SELECT gateway_id, gwhealth._time(new_minutes[i]), through, counts, latency, times, sums, buckets, hosts
    FROM unnest(new_counts, new_latency, new_times, new_sums, new_buckets, new_hosts)
      WITH ORDINALITY AS m (counts, latency, times, sums, buckets, hosts, i)
    WHERE new_host_ids[i] = 0
  ON CONFLICT (gateway, minute) DO UPDATE SET version = through, counts = excluded.counts, latency = excluded.latency,
    times = excluded.times, sums = excluded.sums, buckets = excluded.buckets, hosts = excluded.hosts;
  WITH saved AS (
    INSERT INTO gwhealth._events OVERRIDING USER VALUE SELECT * FROM json_populate_recordset(NULL::gwhealth._events, new_events)
    RETURNING bytes)
  SELECT coalesce(sum(bytes), 0) INTO added FROM saved;

  DELETE FROM gwhealth._shipments WHERE gateway = gateway_id AND seq <= through;
  -- This comes last, because shipments wait for the row.
  UPDATE gwhealth._gateways SET merged = through, event_bytes = event_bytes + added WHERE id = gateway_id;
  RETURN true;
END $$;

-- Claims the minutes from the saved judge at `start_us` up to `end_us`, and returns the time of the claim.
-- It returns null if that judge is no longer the newest, or if another host has claimed the work.
CREATE FUNCTION gwhealth._claim(gateway_id bigint, own_rules bigint, start_us bigint, end_us bigint, timeout_us bigint,
                                OUT claimed bigint)
LANGUAGE plpgsql AS $$
BEGIN
  -- From here on each shipment either can be read already, or will see the claim and delete it.
  PERFORM FROM gwhealth._gateways WHERE id = gateway_id FOR NO KEY UPDATE;
  DELETE FROM gwhealth._judges WHERE gateway = gateway_id
    AND (rules < own_rules OR state IS NULL AND abs(gwhealth._us(clock_timestamp()) - claimed_us) > timeout_us);
  INSERT INTO gwhealth._judges
    SELECT gateway_id, gwhealth._time(end_us), own_rules, gwhealth._us(clock_timestamp())
    WHERE start_us = (SELECT coalesce(gwhealth._us(max(minute)), 0) FROM gwhealth._judges WHERE gateway = gateway_id)
    RETURNING claimed_us INTO claimed;
END $$;
