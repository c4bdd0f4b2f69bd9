SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA gwhealth;
CREATE FUNCTION gwhealth._claim(gateway_id bigint, own_rules bigint, min_bytes bigint, max_bytes bigint) RETURNS TABLE(start_us bigint, end_us bigint, claimed bigint)
    LANGUAGE plpgsql
    SET lock_timeout TO '8s'
    AS $$
DECLARE
  last gwhealth._judges;
BEGIN
  SELECT * INTO last FROM gwhealth._judges WHERE gateway = gateway_id AND rules >= own_rules AND state IS NOT NULL
    ORDER BY minute DESC LIMIT 1;
  -- Large judges lie further apart, so that they take little room.
  SELECT coalesce(gwhealth._us(last.minute), 0), gwhealth._us(minute + interval '1 minute'), gwhealth._us(clock_timestamp())
    INTO start_us, end_us, claimed FROM (
      SELECT minute, sum(gwhealth._size(m)) OVER (ORDER BY minute) AS so_far FROM gwhealth._minutes m
      WHERE gateway = gateway_id AND minute >= coalesce(last.minute, '-infinity') AND minute < now() - interval '6 minutes'
      ORDER BY minute) unjudged
    WHERE so_far >= least(greatest(4 * length(last.state), min_bytes), max_bytes) LIMIT 1;
  IF NOT FOUND OR last.rules > own_rules THEN RETURN; END IF;
  -- From here on each shipment either can be read already, or will see the claim and delete it.
  PERFORM FROM gwhealth._gateways WHERE id = gateway_id FOR NO KEY UPDATE;
  DELETE FROM gwhealth._judges WHERE gateway = gateway_id
    AND (rules < own_rules OR state IS NULL AND abs(claimed - claimed_us) > 60000000);
  PERFORM FROM (SELECT max(minute) AS newest FROM gwhealth._judges WHERE gateway = gateway_id) saved
    WHERE newest IS NOT DISTINCT FROM last.minute;
  IF FOUND THEN
    INSERT INTO gwhealth._judges VALUES (gateway_id, gwhealth._time(end_us), own_rules, claimed);
    RETURN NEXT;
  END IF;
END $$;
CREATE FUNCTION gwhealth._intern(gateway_id bigint, keys jsonb[]) RETURNS bigint[]
    LANGUAGE sql
    AS $$
  INSERT INTO gwhealth._series (gateway, key) SELECT gateway_id, wanted FROM unnest(keys) AS wanted
    WHERE NOT EXISTS (SELECT FROM gwhealth._series
                      WHERE (gateway, key) = (gateway_id, wanted) AND used > now() - interval '1 day')
    GROUP BY wanted ORDER BY wanted ON CONFLICT (gateway, key) DO UPDATE SET used = now();
  SELECT array_agg(id::bigint ORDER BY place) FROM unnest(keys) WITH ORDINALITY AS wanted (key, place)
    JOIN gwhealth._series s ON (s.gateway, s.key) = (gateway_id, wanted.key);
$$;
CREATE FUNCTION gwhealth._merge(gateway_id bigint, gateway_epoch bigint, after bigint, through bigint, new_hosts bigint[], new_minutes bigint[], new_counts bytea[], new_latency bytea[], new_times bytea[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
  added bigint;
BEGIN
  IF NOT pg_try_advisory_xact_lock(1735878764, gateway_id::integer) THEN RETURN false; END IF;
  PERFORM FROM gwhealth._gateways WHERE (id, epoch, merged) = (gateway_id, gateway_epoch, after);
  IF NOT FOUND THEN RETURN false; END IF;
  WITH merged (host, minute, counts, latency, times) AS (
    SELECT * FROM unnest(new_hosts, new_minutes, new_counts, new_latency, new_times)),
  hosts AS (
    INSERT INTO gwhealth._host_minutes
      SELECT gateway_id, host, gwhealth._time(minute), counts, latency FROM merged WHERE host <> 0)
  INSERT INTO gwhealth._minutes
    SELECT gateway_id, gwhealth._time(minute), through, counts, latency, times FROM merged WHERE host = 0
  ON CONFLICT (gateway, minute) DO UPDATE
    SET version = through, counts = excluded.counts, latency = excluded.latency, times = excluded.times;
  WITH saved AS (
    INSERT INTO gwhealth._events
        (gateway, host, minute, kind, bytes, at_us, seq, series, worker, diagnostic, duration_ms, first_token_ms)
      SELECT e.gateway_id, host_id, gwhealth._time(at_us / 60000000 * 60000000) AS minute, kind, 300 + 56 * count(*),
             array_agg(at_us), array_agg(seq), array_agg(series), array_agg(worker), array_agg(diagnostic),
             array_agg(duration_ms), array_agg(first_token_ms)
      FROM gwhealth._shipped_events e WHERE e.gateway_id = _merge.gateway_id AND shipment <= through
      GROUP BY e.gateway_id, host_id, minute, kind
    RETURNING bytes)
  SELECT coalesce(sum(bytes), 0) INTO added FROM saved;
  DELETE FROM gwhealth._shipments WHERE gateway = gateway_id AND seq <= through;
  -- Last, as shipments wait for this row.
  UPDATE gwhealth._gateways SET merged = through, event_bytes = event_bytes + added WHERE id = gateway_id;
  RETURN true;
END $$;
CREATE FUNCTION gwhealth._pairs(packed bytea) RETURNS TABLE(key bigint, n bigint)
    LANGUAGE plpgsql IMMUTABLE STRICT ROWS 50 PARALLEL SAFE
    AS $$
DECLARE
  bytes bytea := packed || ''::bytea;  -- decompressed once
  byte integer;
  number bigint := 0;
  shift integer := 0;
  is_value boolean := false;
BEGIN
  key := 0;
  FOR place IN 0 .. length(bytes) - 1 LOOP
    byte := get_byte(bytes, place);
    number := number | ((byte & 127)::bigint << shift);
    shift := shift + 7;
    CONTINUE WHEN byte > 127;
    IF is_value THEN
      n := number;
      is_value := false;
    ELSE
      key := key + (number >> 1);
      n := 1;
      is_value := number & 1 = 1;
    END IF;
    IF NOT is_value THEN RETURN NEXT; END IF;
    number := 0;
    shift := 0;
  END LOOP;
END $$;
CREATE FUNCTION gwhealth._prune(gateway_id bigint, is_as_of_now boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
  step CONSTANT integer := 2000;
  fleet gwhealth._gateways;
  present timestamptz;
  details_from timestamptz;
  counts_from timestamptz;
  freed bigint;
  removed bigint;
  most bigint;
BEGIN
  IF NOT pg_try_advisory_xact_lock(1735878764, gateway_id::integer) THEN RETURN is_as_of_now; END IF;
  SELECT * INTO STRICT fleet FROM gwhealth._gateways WHERE id = gateway_id;
  -- The last days of a fleet that has fallen silent are kept for whoever comes to look.
  present := CASE WHEN is_as_of_now THEN now() ELSE least(now(), fleet.active) END;
  details_from := present - fleet.details_us * interval '1 microsecond';
  counts_from := date_trunc('minute', least(present - fleet.counts_us * interval '1 microsecond', now() - interval '1 hour'));
  WITH oldest AS (
    SELECT e.*, sum(bytes) OVER (ORDER BY minute, id) - bytes AS before FROM generate_series(0, 2) AS wanted, LATERAL (
      SELECT kind, minute, id, bytes FROM gwhealth._events WHERE (gateway, kind) = (gateway_id, wanted)
      ORDER BY minute, id LIMIT step) e
    ORDER BY minute, id LIMIT step),
  gone AS (
    DELETE FROM gwhealth._events e USING oldest o WHERE (e.gateway, e.kind, e.minute, e.id) = (gateway_id, o.kind, o.minute, o.id)
      AND (o.minute + interval '1 minute' <= details_from OR o.before < fleet.event_bytes - fleet.max_bytes)
    RETURNING e.bytes)
  SELECT coalesce(sum(bytes), 0), count(*) INTO freed, most FROM gone;
  DELETE FROM gwhealth._host_minutes WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM gwhealth._host_minutes WHERE gateway = gateway_id AND minute < counts_from LIMIT step));
  GET DIAGNOSTICS removed = ROW_COUNT;
  most := greatest(most, removed);
  DELETE FROM gwhealth._minutes WHERE gateway = gateway_id AND minute IN (
    SELECT minute FROM gwhealth._minutes WHERE gateway = gateway_id AND minute < counts_from LIMIT step);
  GET DIAGNOSTICS removed = ROW_COUNT;
  most := greatest(most, removed);
  DELETE FROM gwhealth._judges WHERE gateway = gateway_id AND minute IN (
    SELECT minute FROM gwhealth._judges WHERE gateway = gateway_id AND minute < counts_from LIMIT step FOR UPDATE SKIP LOCKED);
  -- A worker that has run for months announced its models only once, so announcements stay as long as it does.
  DELETE FROM gwhealth._records WHERE id IN (
    SELECT id FROM gwhealth._records WHERE gateway = gateway_id AND gwhealth._time(at_us) < CASE
        WHEN kind = 'waiting' AND body -> 'is_long' = '0' THEN now() - interval '1 hour'
        WHEN kind = 'worker' THEN least(details_from, now() - interval '2 hours')
        ELSE counts_from END
      AND (kind <> 'announcement' OR coalesce(body -> 'life', 'null') NOT IN (
        SELECT body -> 'id' FROM gwhealth._records WHERE gateway = gateway_id AND kind = 'worker'))
    LIMIT step FOR UPDATE SKIP LOCKED);
  GET DIAGNOSTICS removed = ROW_COUNT;
  most := greatest(most, removed);
  -- Hosts register and name their series every hour, which renews `seen` and, once a day, `used`.
  IF most < step THEN
    DELETE FROM gwhealth._series WHERE gateway = gateway_id AND used < counts_from - interval '2 days';
    DELETE FROM gwhealth._hosts WHERE gateway = gateway_id AND seen < counts_from - interval '2 days';
    DELETE FROM gwhealth._sources WHERE gateway = gateway_id
      AND store NOT IN (SELECT store FROM gwhealth._hosts WHERE gateway = gateway_id);
    DELETE FROM gwhealth._routes WHERE gateway = gateway_id AND used < counts_from AND id NOT IN (
      SELECT (body ->> 'routes')::bigint FROM gwhealth._records WHERE gateway = gateway_id AND body ->> 'routes' IS NOT NULL);
  END IF;
  UPDATE gwhealth._gateways SET event_bytes = event_bytes - freed WHERE id = gateway_id AND freed > 0;
  RETURN most >= step;
END $$;
CREATE FUNCTION gwhealth._register(gateway_name text, store_id text, host_name text, policy bigint[], OUT gateway_id bigint, OUT gateway_epoch bigint, OUT host_id bigint) RETURNS record
    LANGUAGE plpgsql
    SET lock_timeout TO '8s'
    AS $$
BEGIN
  INSERT INTO gwhealth._gateways (name, details_us, counts_us, max_bytes)
    SELECT gateway_name, policy[1], policy[2], policy[3]
    WHERE NOT EXISTS (SELECT FROM gwhealth._gateways WHERE name = gateway_name) ON CONFLICT DO NOTHING;
  SELECT id, epoch INTO gateway_id, gateway_epoch FROM gwhealth._gateways WHERE name = gateway_name FOR UPDATE;
  UPDATE gwhealth._hosts SET seen = now() WHERE (gateway, store, hostname) = (gateway_id, store_id, host_name)
    RETURNING id INTO host_id;
  IF NOT FOUND THEN
    INSERT INTO gwhealth._hosts (gateway, store, hostname, name)
      SELECT gateway_id, store_id, host_name, candidate
      FROM unnest(ARRAY[host_name, host_name || '~' || left(store_id, 4), host_name || '~' || store_id]) AS candidate
      WHERE NOT EXISTS (SELECT FROM gwhealth._hosts WHERE (gateway, name) = (gateway_id, candidate))
      ORDER BY length(candidate) LIMIT 1 RETURNING id INTO host_id;
  END IF;
END $$;
CREATE FUNCTION gwhealth._ship(gateway_id bigint, gateway_epoch bigint, host_id bigint, mark bigint[], last_mark bigint[], new_minutes bigint[], new_counts bytea[], new_latency bytea[], new_times bytea[], new_events bytea, new_workers text[], new_records jsonb, new_routes jsonb, OUT outcome text, OUT must_merge boolean) RETURNS record
    LANGUAGE plpgsql
    SET lock_timeout TO '8s'
    AS $$
DECLARE
  fleet gwhealth._gateways;
  known gwhealth._sources;
  store_id text;
  gap jsonb;
  changed bigint[];
  announced bigint;
  earliest bigint;
BEGIN
  must_merge := false;
  -- Held until the commit, so that shipments become visible in the order of their numbers.
  SELECT * INTO fleet FROM gwhealth._gateways WHERE id = gateway_id AND epoch = gateway_epoch FOR NO KEY UPDATE;
  SELECT store INTO store_id FROM gwhealth._hosts WHERE id = host_id AND gateway = fleet.id;
  IF NOT FOUND THEN
    outcome := 'stale';
    RETURN;
  END IF;
  SELECT * INTO known FROM gwhealth._sources WHERE (gateway, store, source) = (gateway_id, store_id, mark[1]);
  IF cardinality(last_mark) > 0 AND NOT EXISTS (
    SELECT FROM gwhealth._sources WHERE (gateway, store, source) = (gateway_id, store_id, last_mark[1])
      AND (batch, piece) >= (last_mark[2], last_mark[3])
  ) THEN
    SELECT jsonb_build_object('reason', 'postgres_restored', 'since_us', gwhealth._us(max(received))) INTO gap
      FROM gwhealth._sources WHERE (gateway, store) = (gateway_id, store_id) HAVING count(*) > 0;
    outcome := CASE WHEN gap IS NULL THEN 'unknown' ELSE 'rewound' END;
    UPDATE gwhealth._gateways SET epoch = DEFAULT WHERE id = gateway_id;
    IF gap IS NULL THEN RETURN; END IF;
  ELSIF mark[1] = 0 AND known.batch <> mark[2] THEN
    SELECT jsonb_build_object('reason', 'not_shipped', 'since_us', gwhealth._us(max(received))) INTO gap
      FROM gwhealth._sources WHERE (gateway, store) = (gateway_id, store_id);
    outcome := 'overlaps';
  ELSE
    outcome := 'stored';
    IF (known.batch, known.piece) >= (mark[2], mark[3]) THEN RETURN; END IF;
    -- An upsert would also lock the row, which takes WAL.
    UPDATE gwhealth._sources SET batch = mark[2], piece = mark[3], received = now()
      WHERE (gateway, store, source) = (gateway_id, store_id, mark[1]);
    IF NOT FOUND THEN
      INSERT INTO gwhealth._sources VALUES (gateway_id, store_id, mark[1], mark[2], mark[3], now());
    END IF;
  END IF;
  IF gap IS NOT NULL THEN
    new_records := jsonb_build_array(jsonb_build_object(
      'kind', 'gap', 'key', mark::text, 'body', gap || jsonb_build_object('at_us', gwhealth._us(now()))));
    SELECT '{}', '{}', '{}', '{}', '' INTO new_minutes, new_counts, new_latency, new_times, new_events;
  END IF;
  IF new_routes <> '{}' THEN
    INSERT INTO gwhealth._routes SELECT gateway_id, key::bigint, value FROM jsonb_each_text(new_routes)
      ON CONFLICT (gateway, id) DO UPDATE SET used = now();
  END IF;
  WITH saved AS (
    INSERT INTO gwhealth._records (gateway, host, kind, key, version, at_us, body)
      SELECT gateway_id, host_id, kind, store_id || ' ' || key, fleet.head + 1,
             coalesce(body ->> 'seen_us', body ->> 'at_us')::bigint, body - 'seen_us'
      FROM jsonb_to_recordset(new_records) AS r (kind text, key text, body jsonb)
    ON CONFLICT (gateway, kind, key) DO UPDATE SET version = excluded.version, at_us = excluded.at_us, body = excluded.body
    RETURNING id, kind, at_us, (body ->> 'started_us')::bigint AS started_us)
  -- A worker that ran on since its host last shipped may have been taken for lost.
  SELECT array_agg(id), min(at_us) FILTER (WHERE kind = 'announcement'),
         min(CASE WHEN kind = 'waiting' THEN at_us WHEN started_us < gwhealth._us(known.received) THEN gwhealth._us(known.received) END)
    INTO changed, announced, earliest FROM saved;
  -- The first announcement also speaks for the time before it.
  IF announced IS NOT NULL THEN
    PERFORM FROM gwhealth._records WHERE (gateway, kind) = (gateway_id, 'announcement') AND at_us < announced LIMIT 1;
    earliest := CASE WHEN FOUND THEN least(earliest, announced) ELSE 0 END;
  END IF;
  earliest := least(earliest, (SELECT min(minute) FROM unnest(new_minutes) AS minute));
  DELETE FROM gwhealth._judges WHERE gateway = gateway_id AND minute > gwhealth._time(earliest);
  IF FOUND THEN fleet.late := fleet.head + 1; END IF;
  INSERT INTO gwhealth._shipments
    SELECT gateway_id, fleet.head + place, host_id, clock_timestamp(), coalesce(gwhealth._time(minute), now()),
           coalesce(counts, ''), coalesce(latency, ''), coalesce(times, ''), nullif(events, ''),
           CASE WHEN events <> '' THEN new_workers END, CASE WHEN place = 1 THEN changed END
    FROM unnest(new_minutes, new_counts, new_latency, new_times, ARRAY[new_events])
      WITH ORDINALITY AS piece (minute, counts, latency, times, events, place);
  -- One host a minute is asked to merge, a quarter of a minute after the last one ended.
  must_merge := fleet.merge_due <= now();
  UPDATE gwhealth._gateways SET
    head = head + greatest(cardinality(new_minutes), 1),
    late = fleet.late,
    resumed = CASE WHEN resumed >= pg_postmaster_start_time() THEN resumed ELSE now() END,
    active = greatest(active, gwhealth._time((SELECT max(minute) FROM unnest(new_minutes) AS minute))),
    merge_due = CASE WHEN must_merge OR merge_due > now() + interval '2 minutes'
      THEN date_trunc('minute', now() - interval '15 seconds') + interval '75 seconds' ELSE merge_due END
  WHERE id = gateway_id;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE gwhealth._minutes (
    gateway bigint NOT NULL,
    minute timestamp with time zone NOT NULL,
    version bigint NOT NULL,
    counts bytea NOT NULL,
    latency bytea NOT NULL,
    times bytea NOT NULL
);
ALTER TABLE ONLY gwhealth._minutes ALTER COLUMN counts SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._minutes ALTER COLUMN latency SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._minutes ALTER COLUMN times SET STATISTICS 0;
CREATE FUNCTION gwhealth._size(minute gwhealth._minutes) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
  SELECT length(minute.counts) + length(minute.latency) + length(minute.times) + 100
$$;
CREATE FUNCTION gwhealth._time(us bigint) RETURNS timestamp with time zone
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ SELECT to_timestamp(us / 1e6::float8) $$;
CREATE FUNCTION gwhealth._us(at timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$ SELECT (date_part('epoch', at) * 1e6)::bigint $$;
CREATE FUNCTION gwhealth._word(number bigint, words text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ SELECT coalesce((string_to_array(words, ' '))[number], 'unrecognized') $$;
CREATE TABLE gwhealth._gateways (
    id bigint NOT NULL,
    name text NOT NULL,
    epoch bigint DEFAULT (random() * ((2)::double precision ^ (52)::double precision)) NOT NULL,
    head bigint DEFAULT 0 NOT NULL,
    merged bigint DEFAULT 0 NOT NULL,
    late bigint DEFAULT 0 NOT NULL,
    merge_due timestamp with time zone DEFAULT now() NOT NULL,
    resumed timestamp with time zone DEFAULT pg_postmaster_start_time() NOT NULL,
    active timestamp with time zone,
    details_us bigint NOT NULL,
    counts_us bigint NOT NULL,
    max_bytes bigint NOT NULL,
    event_bytes bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='10');
CREATE TABLE gwhealth._host_minutes (
    gateway bigint NOT NULL,
    host bigint NOT NULL,
    minute timestamp with time zone NOT NULL,
    counts bytea NOT NULL,
    latency bytea NOT NULL
);
ALTER TABLE ONLY gwhealth._host_minutes ALTER COLUMN counts SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._host_minutes ALTER COLUMN latency SET STATISTICS 0;
CREATE TABLE gwhealth._hosts (
    id bigint NOT NULL,
    gateway bigint NOT NULL,
    store text NOT NULL,
    hostname text NOT NULL,
    name text NOT NULL,
    seen timestamp with time zone DEFAULT now() NOT NULL
);
CREATE VIEW gwhealth._places AS
 SELECT h.id AS host_id,
    g.name AS gateway,
    h.name AS host
   FROM (gwhealth._hosts h
     JOIN gwhealth._gateways g ON ((g.id = h.gateway)));
CREATE TABLE gwhealth._shipments (
    gateway bigint NOT NULL,
    seq bigint NOT NULL,
    host bigint NOT NULL,
    received timestamp with time zone NOT NULL,
    minute timestamp with time zone NOT NULL,
    counts bytea NOT NULL,
    latency bytea NOT NULL,
    times bytea NOT NULL,
    events bytea,
    workers text[],
    records bigint[]
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', toast_tuple_target='8160');
ALTER TABLE ONLY gwhealth._shipments ALTER COLUMN counts SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._shipments ALTER COLUMN latency SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._shipments ALTER COLUMN times SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._shipments ALTER COLUMN events SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._shipments ALTER COLUMN workers SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._shipments ALTER COLUMN records SET STATISTICS 0;
CREATE VIEW gwhealth._all_minutes AS
 SELECT m.host_id,
    m.minute,
    m.counts,
    m.latency,
    _places.gateway,
    _places.host
   FROM (( SELECT _shipments.host AS host_id,
            _shipments.minute,
            _shipments.counts,
            _shipments.latency
           FROM gwhealth._shipments
        UNION ALL
         SELECT _host_minutes.host,
            _host_minutes.minute,
            _host_minutes.counts,
            _host_minutes.latency
           FROM gwhealth._host_minutes) m
     JOIN gwhealth._places USING (host_id));
CREATE TABLE gwhealth._series (
    id integer NOT NULL,
    gateway bigint NOT NULL,
    key jsonb NOT NULL,
    used timestamp with time zone DEFAULT now() NOT NULL
);
CREATE VIEW gwhealth._names AS
 SELECT _series.id AS series,
    ((_series.key ->> 0))::integer AS kind,
    (_series.key ->> 1) AS model_id,
    (_series.key ->> 2) AS provider,
    (_series.key ->> 3) AS requested_model_id,
    (_series.key ->> 4) AS reason,
    (_series.key ->> 5) AS route,
    (_series.key ->> 6) AS deployment
   FROM gwhealth._series;
CREATE VIEW gwhealth._all_counts AS
 SELECT _all_minutes.minute,
    _names.kind,
    _names.model_id,
    _names.provider,
    _names.requested_model_id,
    _names.reason,
    (sum(_pairs.n))::bigint AS n,
    _names.route,
    _names.deployment,
    _all_minutes.gateway,
    _all_minutes.host
   FROM gwhealth._all_minutes,
    (LATERAL gwhealth._pairs(_all_minutes.counts) _pairs(key, n)
     JOIN gwhealth._names ON ((_names.series = _pairs.key)))
  GROUP BY _all_minutes.minute, _names.kind, _names.model_id, _names.provider, _names.requested_model_id, _names.reason, _names.route, _names.deployment, _all_minutes.gateway, _all_minutes.host;
CREATE TABLE gwhealth._events (
    id bigint NOT NULL,
    gateway bigint NOT NULL,
    host bigint NOT NULL,
    minute timestamp with time zone NOT NULL,
    kind integer NOT NULL,
    bytes integer NOT NULL,
    at_us bigint[] NOT NULL,
    seq bigint[] NOT NULL,
    series integer[] NOT NULL,
    worker text[] NOT NULL,
    diagnostic bigint[] NOT NULL,
    duration_ms bigint[] NOT NULL,
    first_token_ms bigint[] NOT NULL
);
ALTER TABLE ONLY gwhealth._events ALTER COLUMN at_us SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._events ALTER COLUMN seq SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._events ALTER COLUMN series SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._events ALTER COLUMN worker SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._events ALTER COLUMN diagnostic SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._events ALTER COLUMN duration_ms SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._events ALTER COLUMN first_token_ms SET STATISTICS 0;
CREATE VIEW gwhealth._shipped_events AS
 SELECT s.gateway AS gateway_id,
    s.seq AS shipment,
    s.host AS host_id,
    (e.kind)::integer AS kind,
    e.at_us,
    e.seq,
    (e.series)::integer AS series,
    s.workers[(e.worker + 1)] AS worker,
    e.diagnostic,
    e.duration_ms,
    e.first_token_ms
   FROM gwhealth._shipments s,
    LATERAL ( SELECT max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 0)) AS kind,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 1)) AS at_us,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 2)) AS seq,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 3)) AS series,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 4)) AS worker,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 5)) AS diagnostic,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 6)) AS duration_ms,
            max((_pairs.n - 1)) FILTER (WHERE ((_pairs.key & (7)::bigint) = 7)) AS first_token_ms
           FROM gwhealth._pairs(s.events) _pairs(key, n)
          GROUP BY (_pairs.key >> 3)) e
  WHERE (s.events IS NOT NULL);
CREATE VIEW gwhealth._all_events AS
 SELECT gwhealth._time(e.at_us) AS at,
    e.host_id,
    e.series,
    e.kind,
    e.at_us,
    e.worker,
    e.diagnostic,
    e.duration_ms,
    e.first_token_ms,
    _names.model_id,
    _names.provider,
    _names.requested_model_id,
    _names.reason,
    _names.route,
    _names.deployment,
    _places.gateway,
    _places.host
   FROM ((( SELECT _shipped_events.host_id,
            _shipped_events.kind,
            _shipped_events.at_us,
            _shipped_events.series,
            _shipped_events.worker,
            _shipped_events.diagnostic,
            _shipped_events.duration_ms,
            _shipped_events.first_token_ms
           FROM gwhealth._shipped_events
        UNION ALL
         SELECT _events.host,
            _events.kind,
            e_1.unnest,
            e_1.unnest_1 AS unnest,
            e_1.unnest_2 AS unnest,
            e_1.unnest_3 AS unnest,
            e_1.unnest_4 AS unnest,
            e_1.unnest_5 AS unnest
           FROM gwhealth._events,
            LATERAL UNNEST(_events.at_us, _events.series, _events.worker, _events.diagnostic, _events.duration_ms, _events.first_token_ms) e_1(unnest, unnest_1, unnest_2, unnest_3, unnest_4, unnest_5)) e
     JOIN gwhealth._names USING (series, kind))
     JOIN gwhealth._places USING (host_id));
CREATE TABLE gwhealth._records (
    id bigint NOT NULL,
    gateway bigint NOT NULL,
    host bigint NOT NULL,
    kind text NOT NULL,
    key text NOT NULL,
    version bigint NOT NULL,
    at_us bigint NOT NULL,
    body jsonb NOT NULL
)
WITH (fillfactor='70');
ALTER TABLE ONLY gwhealth._records ALTER COLUMN body SET STATISTICS 0;
CREATE VIEW gwhealth._all_records AS
 SELECT r.kind,
    gwhealth._time(r.at_us) AS at,
    r.at_us,
    r.body,
    r.gateway AS gateway_id,
    p.gateway,
    p.host
   FROM (gwhealth._records r
     JOIN gwhealth._places p ON ((p.host_id = r.host)));
ALTER TABLE gwhealth._events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gwhealth._events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
ALTER TABLE gwhealth._gateways ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gwhealth._gateways_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
ALTER TABLE gwhealth._hosts ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gwhealth._hosts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE gwhealth._judges (
    gateway bigint NOT NULL,
    minute timestamp with time zone NOT NULL,
    rules bigint NOT NULL,
    claimed_us bigint NOT NULL,
    state bytea,
    incidents text[]
);
ALTER TABLE ONLY gwhealth._judges ALTER COLUMN state SET STATISTICS 0;
ALTER TABLE ONLY gwhealth._judges ALTER COLUMN incidents SET STATISTICS 0;
CREATE TABLE gwhealth._migrations (
    number bigint NOT NULL,
    applied timestamp with time zone DEFAULT now()
);
CREATE TABLE gwhealth._notify_leases (
    gateway text NOT NULL,
    lease bigint NOT NULL,
    holder bigint NOT NULL,
    until timestamp with time zone NOT NULL,
    fault bigint NOT NULL
);
CREATE TABLE gwhealth._notify_state (
    gateway text NOT NULL,
    version bigint NOT NULL,
    state text NOT NULL
);
ALTER TABLE gwhealth._records ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gwhealth._records_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE gwhealth._routes (
    gateway bigint NOT NULL,
    id bigint NOT NULL,
    routes text NOT NULL,
    used timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE gwhealth._series ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gwhealth._series_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE gwhealth._sources (
    gateway bigint NOT NULL,
    store text NOT NULL,
    source bigint NOT NULL,
    batch bigint NOT NULL,
    piece bigint NOT NULL,
    received timestamp with time zone NOT NULL
)
WITH (fillfactor='50');
CREATE VIEW gwhealth.announcements AS
 SELECT _all_records.at,
    _all_records.at_us,
    (_all_records.body ->> 'worker'::text) AS worker,
    (_all_records.body ->> 'model_id'::text) AS model_id,
    (_all_records.body ->> 'provider'::text) AS provider,
    (_all_records.body ->> 'fallbacks'::text) AS fallbacks,
    ( SELECT r.routes
           FROM gwhealth._routes r
          WHERE ((r.gateway = _all_records.gateway_id) AND (r.id = ((_all_records.body ->> 'routes'::text))::bigint))) AS routes,
    _all_records.gateway,
    _all_records.host
   FROM gwhealth._all_records
  WHERE (_all_records.kind = 'announcement'::text);
CREATE VIEW gwhealth.decision_counts AS
 SELECT _all_counts.minute,
    _all_counts.model_id,
    _all_counts.provider,
    _all_counts.requested_model_id,
    _all_counts.reason AS fallback_reason,
    _all_counts.n,
    _all_counts.route,
    _all_counts.deployment,
    _all_counts.gateway,
    _all_counts.host
   FROM gwhealth._all_counts
  WHERE (_all_counts.kind = 0);
CREATE VIEW gwhealth.decisions AS
 SELECT _all_events.at,
    _all_events.at_us,
    _all_events.worker,
    _all_events.model_id,
    _all_events.provider,
    _all_events.requested_model_id,
    _all_events.reason AS fallback_reason,
    _all_events.route,
    _all_events.deployment,
    _all_events.duration_ms,
    _all_events.first_token_ms,
    _all_events.gateway,
    _all_events.host
   FROM gwhealth._all_events
  WHERE (_all_events.kind = 0);
COMMENT ON VIEW gwhealth.decisions IS 'Only fallbacks. decision_counts counts every answer.';
CREATE VIEW gwhealth.error_counts AS
 SELECT _all_counts.minute,
    _all_counts.model_id,
    _all_counts.provider,
    _all_counts.reason,
    _all_counts.n,
    _all_counts.route,
    _all_counts.deployment,
    _all_counts.gateway,
    _all_counts.host
   FROM gwhealth._all_counts
  WHERE (_all_counts.kind = 1);
CREATE VIEW gwhealth.errors AS
 SELECT _all_events.at,
    _all_events.at_us,
    _all_events.worker,
    _all_events.model_id,
    _all_events.provider,
    _all_events.reason,
    (NULLIF((_all_events.diagnostic & (1023)::bigint), 0))::integer AS status,
    gwhealth._word(((_all_events.diagnostic >> 10) & (7)::bigint), 'initial follow_up delegation'::text) AS stage,
    gwhealth._word(((_all_events.diagnostic >> 13) & (7)::bigint), 'chat_completions responses messages models'::text) AS endpoint,
    (((_all_events.diagnostic >> 16) & (1)::bigint))::integer AS stream,
    (((_all_events.diagnostic >> 17) & (127)::bigint))::integer AS tool_count,
    (((_all_events.diagnostic >> 24) & (511)::bigint))::integer AS item_count,
    gwhealth._word(((_all_events.diagnostic >> 33) & (7)::bigint), 'auto none required omitted'::text) AS tool_choice,
    (array_to_json(ARRAY( SELECT words.word
           FROM unnest('{unrecognized,message,reasoning,function_call,function_call_output,web_search,x_search}'::text[]) WITH ORDINALITY words(word, place)
          WHERE (((_all_events.diagnostic >> (35 + (words.place)::integer)) & (1)::bigint) = 1)
          ORDER BY words.place)))::text AS item_types,
    (((_all_events.diagnostic >> 44) & (1)::bigint))::integer AS opaque_state,
    gwhealth._word(((_all_events.diagnostic >> 45) & (7)::bigint), 'http stream transport'::text) AS failure,
    gwhealth._word(((_all_events.diagnostic >> 48) & (15)::bigint), 'invalid_request authentication model_access rate_limit server'::text) AS error_class,
    gwhealth._word(((_all_events.diagnostic >> 52) & (63)::bigint), 'invalid_tool_schema unsupported_parameter missing_tool_output context_limit model_access rate_limit quota_exhausted invalid_credentials overloaded timeout content_policy truncated empty_response'::text) AS error_code,
    gwhealth._word(((_all_events.diagnostic >> 58) & (15)::bigint), 'tools input messages model token_limit tool_choice other'::text) AS parameter,
    _all_events.route,
    _all_events.deployment,
    _all_events.duration_ms,
    _all_events.gateway,
    _all_events.host
   FROM gwhealth._all_events
  WHERE (_all_events.kind = 1);
CREATE VIEW gwhealth.gaps AS
 SELECT _all_records.at,
    _all_records.at_us,
    gwhealth._time(((_all_records.body ->> 'since_us'::text))::bigint) AS since,
    (_all_records.body ->> 'reason'::text) AS reason,
    _all_records.gateway,
    _all_records.host
   FROM gwhealth._all_records
  WHERE (_all_records.kind = 'gap'::text);
COMMENT ON VIEW gwhealth.gaps IS 'Events of a host before this time may be missing.';
CREATE VIEW gwhealth.latency_counts AS
 SELECT _all_minutes.minute,
    _names.model_id,
    _names.deployment,
        CASE ((_pairs.key >> 9) & (1)::bigint)
            WHEN 0 THEN 'duration'::text
            ELSE 'first_token'::text
        END AS metric,
    (round((((0.625)::double precision * ((2)::double precision ^ (((_pairs.key & (511)::bigint))::double precision / (8)::double precision))))::numeric, 3))::double precision AS up_to_ms,
    _pairs.n,
    _all_minutes.gateway,
    _all_minutes.host
   FROM gwhealth._all_minutes,
    (LATERAL gwhealth._pairs(_all_minutes.latency) _pairs(key, n)
     JOIN gwhealth._names ON ((_names.series = (_pairs.key >> 10))));
COMMENT ON VIEW gwhealth.latency_counts IS 'Add up n: a bucket can have several rows.';
CREATE VIEW gwhealth.unanswered AS
 SELECT _all_events.at,
    _all_events.at_us,
    _all_events.worker,
    _all_events.route,
    _all_events.requested_model_id,
    _all_events.reason,
    _all_events.gateway,
    _all_events.host
   FROM gwhealth._all_events
  WHERE (_all_events.kind = 2);
CREATE VIEW gwhealth.unanswered_counts AS
 SELECT _all_counts.minute,
    _all_counts.route,
    _all_counts.requested_model_id,
    _all_counts.reason,
    _all_counts.n,
    _all_counts.gateway,
    _all_counts.host
   FROM gwhealth._all_counts
  WHERE (_all_counts.kind = 2);
CREATE VIEW gwhealth.waiting AS
 SELECT _all_records.at,
    _all_records.at_us,
    (_all_records.body ->> 'worker'::text) AS worker,
    silent.route,
    silent."modelId" AS model_id,
    silent.deployment,
    silent.calls,
    silent."longestMs" AS longest_ms,
    _all_records.gateway,
    _all_records.host
   FROM gwhealth._all_records,
    LATERAL jsonb_to_recordset(((_all_records.body ->> 'calls'::text))::jsonb) silent(route text, "modelId" text, deployment text, calls bigint, "longestMs" bigint)
  WHERE (_all_records.kind = 'waiting'::text);
CREATE VIEW gwhealth.workers AS
 SELECT (_all_records.body ->> 'name'::text) AS name,
    _all_records.host,
    ((_all_records.body ->> 'pid'::text))::bigint AS pid,
        CASE
            WHEN ((_all_records.body ->> 'stopped_us'::text) IS NOT NULL) THEN 'stopped'::text
            WHEN ((now() - _all_records.at) <= '00:00:15'::interval) THEN 'live'::text
            ELSE 'lost'::text
        END AS state,
    gwhealth._time(((_all_records.body ->> 'started_us'::text))::bigint) AS started_at,
    _all_records.at AS last_seen_at,
    gwhealth._time(((_all_records.body ->> 'stopped_us'::text))::bigint) AS stopped_at,
    (_all_records.body ->> 'model_id'::text) AS model_id,
    (_all_records.body ->> 'provider'::text) AS provider,
    (_all_records.body ->> 'auth_mode'::text) AS auth_mode,
    ((_all_records.body ->> 'shed'::text))::bigint AS shed,
    _all_records.gateway
   FROM gwhealth._all_records
  WHERE (_all_records.kind = 'worker'::text);
COPY gwhealth._events (id, gateway, host, minute, kind, bytes, at_us, seq, series, worker, diagnostic, duration_ms, first_token_ms) FROM stdin;
1	1	2	2026-04-19 12:00:00+00	2	356	{1776600037500000}	{29}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
2	1	1	2026-04-19 12:00:00+00	2	356	{1776600037500000}	{29}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
3	1	2	2026-04-19 12:01:00+00	2	356	{1776600112500000}	{85}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
4	1	1	2026-04-19 12:02:00+00	0	356	{1776600120000000}	{92}	{2}	{pid-1}	{NULL}	{700}	{90}
5	1	2	2026-04-19 12:00:00+00	1	524	{1776600030000000,1776600015000000,1776600000000000,1776600045000000}	{23,12,1,35}	{3,3,3,3}	{pid-1,pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653,35218731828653}	{80,80,80,80}	{NULL,NULL,NULL,NULL}
6	1	1	2026-04-19 12:01:00+00	0	412	{1776600090000000,1776600060000000}	{69,47}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
7	1	1	2026-04-19 12:02:00+00	1	412	{1776600135000000,1776600120000000}	{102,91}	{3,3}	{pid-1,pid-1}	{35218731828653,35218731828653}	{80,80}	{NULL,NULL}
8	1	1	2026-04-19 12:01:00+00	2	356	{1776600112500000}	{85}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
9	1	2	2026-04-19 12:01:00+00	1	524	{1776600075000000,1776600060000000,1776600105000000,1776600090000000}	{57,46,79,68}	{3,3,3,3}	{pid-1,pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653,35218731828653}	{80,80,80,80}	{NULL,NULL,NULL,NULL}
10	1	2	2026-04-19 12:02:00+00	1	412	{1776600135000000,1776600120000000}	{102,91}	{3,3}	{pid-1,pid-1}	{35218731828653,35218731828653}	{80,80}	{NULL,NULL}
11	1	1	2026-04-19 12:00:00+00	0	412	{1776600000000000,1776600030000000}	{2,24}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
12	1	1	2026-04-19 12:00:00+00	1	524	{1776600030000000,1776600015000000,1776600000000000,1776600045000000}	{23,12,1,35}	{3,3,3,3}	{pid-1,pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653,35218731828653}	{80,80,80,80}	{NULL,NULL,NULL,NULL}
13	1	2	2026-04-19 12:01:00+00	0	412	{1776600090000000,1776600060000000}	{69,47}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
14	1	1	2026-04-19 12:01:00+00	1	524	{1776600075000000,1776600060000000,1776600105000000,1776600090000000}	{57,46,79,68}	{3,3,3,3}	{pid-1,pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653,35218731828653}	{80,80,80,80}	{NULL,NULL,NULL,NULL}
15	1	2	2026-04-19 12:00:00+00	0	412	{1776600000000000,1776600030000000}	{2,24}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
16	1	2	2026-04-19 12:02:00+00	0	356	{1776600120000000}	{92}	{2}	{pid-1}	{NULL}	{700}	{90}
17	1	2	2026-04-19 12:03:00+00	0	412	{1776600230000000,1776600200000000}	{182,160}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
18	1	2	2026-04-19 12:02:00+00	2	356	{1776600177500000}	{142}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
19	1	2	2026-04-19 12:04:00+00	0	356	{1776600260000000}	{205}	{2}	{pid-1}	{NULL}	{700}	{90}
20	1	1	2026-04-19 12:02:00+00	0	412	{1776600140000000,1776600170000000}	{115,137}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
21	1	2	2026-04-19 12:04:00+00	1	468	{1776600245000000,1776600275000000,1776600260000000}	{192,215,204}	{3,3,3}	{pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653}	{80,80,80}	{NULL,NULL,NULL}
22	1	1	2026-04-19 12:02:00+00	1	468	{1776600170000000,1776600155000000,1776600140000000}	{136,125,114}	{3,3,3}	{pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653}	{80,80,80}	{NULL,NULL,NULL}
23	1	2	2026-04-19 12:04:00+00	2	356	{1776600252500000}	{198}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
24	1	2	2026-04-19 12:02:00+00	1	468	{1776600170000000,1776600155000000,1776600140000000}	{136,125,114}	{3,3,3}	{pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653}	{80,80,80}	{NULL,NULL,NULL}
25	1	1	2026-04-19 12:03:00+00	1	524	{1776600215000000,1776600200000000,1776600230000000,1776600185000000}	{170,159,181,148}	{3,3,3,3}	{pid-1,pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653,35218731828653}	{80,80,80,80}	{NULL,NULL,NULL,NULL}
26	1	1	2026-04-19 12:04:00+00	1	468	{1776600245000000,1776600275000000,1776600260000000}	{192,215,204}	{3,3,3}	{pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653}	{80,80,80}	{NULL,NULL,NULL}
27	1	2	2026-04-19 12:03:00+00	1	524	{1776600215000000,1776600200000000,1776600230000000,1776600185000000}	{170,159,181,148}	{3,3,3,3}	{pid-1,pid-1,pid-1,pid-1}	{35218731828653,35218731828653,35218731828653,35218731828653}	{80,80,80,80}	{NULL,NULL,NULL,NULL}
28	1	1	2026-04-19 12:04:00+00	2	356	{1776600252500000}	{198}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
29	1	1	2026-04-19 12:03:00+00	0	412	{1776600230000000,1776600200000000}	{182,160}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
30	1	1	2026-04-19 12:04:00+00	0	356	{1776600260000000}	{205}	{2}	{pid-1}	{NULL}	{700}	{90}
31	1	2	2026-04-19 12:02:00+00	0	412	{1776600140000000,1776600170000000}	{115,137}	{2,2}	{pid-1,pid-1}	{NULL,NULL}	{700,700}	{90,90}
32	1	1	2026-04-19 12:02:00+00	2	356	{1776600177500000}	{142}	{4}	{pid-1}	{NULL}	{NULL}	{NULL}
\.
COPY gwhealth._gateways (id, name, epoch, head, merged, late, merge_due, resumed, active, details_us, counts_us, max_bytes, event_bytes) FROM stdin;
1	prod	2806860663518111	16	12	0	2027-01-02 11:54:15+00	2027-01-02 11:53:35.698347+00	2026-04-19 12:07:00+00	259200000000000	345600000000000	536870912	13408
\.
COPY gwhealth._host_minutes (gateway, host, minute, counts, latency) FROM stdin;
1	1	2026-04-19 12:00:00+00	\\x03260302030402	\\xa911050321dd07269f0802d10702
1	2	2026-04-19 12:00:00+00	\\x03260302030402	\\xa911050321dd07269f0802d10702
1	1	2026-04-19 12:01:00+00	\\x03260302030402	\\xab1126dd07269f0802d10702
1	2	2026-04-19 12:01:00+00	\\x03260302030402	\\xab1126dd07269f0802d10702
1	1	2026-04-19 12:02:00+00	\\x0313020302	\\xab1107030cdb07139e08d007
1	2	2026-04-19 12:02:00+00	\\x0313020302	\\xab1107030cdb07139e08d007
1	1	2026-04-19 12:02:00+00	\\x03190302030302	\\xa911050314dd07199f0802d10702
1	2	2026-04-19 12:02:00+00	\\x03190302030302	\\xa911050314dd07199f0802d10702
1	1	2026-04-19 12:03:00+00	\\x032603020304	\\xab1126dd07269f0802d10702
1	2	2026-04-19 12:03:00+00	\\x032603020304	\\xab1126dd07269f0802d10702
1	1	2026-04-19 12:04:00+00	\\x032002030302	\\xab1114030cdb07209e08d007
1	2	2026-04-19 12:04:00+00	\\x032002030302	\\xab1114030cdb07209e08d007
\.
COPY gwhealth._hosts (id, gateway, store, hostname, name, seen) FROM stdin;
1	1	5f968ea77ad17ba9	a	a	2027-01-02 11:53:36.148591+00
2	1	4c64545f89761b7d	b	b	2027-01-02 11:53:36.350718+00
\.
COPY gwhealth._judges (gateway, minute, rules, claimed_us, state, incidents) FROM stdin;
\.
COPY gwhealth._migrations (number, applied) FROM stdin;
1	2027-01-02 11:53:35.934525+00
2	2027-01-02 11:53:35.934525+00
3	2027-01-02 11:53:35.934525+00
\.
COPY gwhealth._minutes (gateway, minute, version, counts, latency, times) FROM stdin;
1	2026-04-19 12:00:00+00	6	\\x034c030403080302	\\xa9110a0342dd074c9f0804d10704	\\x830102050203020502030205020302050203020502030205020302050203020502030205020302070205020302050203020502030205020302050203020502030205020302050203020502030205e0c65b03a0c7f21b07023d023d00038087a70e07021f021f021f021f0003c0caba1551022fe0e8f011
1	2026-04-19 12:01:00+00	6	\\x034c030403080302	\\xab114cdd074c9f0804d10704	\\x830102050203020502030205020302050203020502030205020302050203020502030205020302070205020302050203020502030205020302050203020502030205020302050203020502030205e0c65b03a0c7f21b07023d023d00038087a70e07021f021f021f021f0003c0caba156f0211a0ac8419
1	2026-04-19 12:02:00+00	12	\\x03580306030a0302	\\xa9110a03360318db07589f0806d10706	\\x830102050203020502030205020302050203020502030205020302050403020302030403020302030403020302030205020302050203020502030205020302050203020502030207020502030205020302050203e0c65b03c089911c070229023d0215000380e1eb1707021f020b021f021f0215000380e1eb17790207e0c2b51b
1	2026-04-19 12:03:00+00	12	\\x034c03040308	\\xab114cdd074c9f0804d10704	\\x810102050203020502030205020302050203020502030205020302070205020302050203020502030205020302050203020502030205020302050203020502030207020502030205020302050203a0c21e03c089911c2f023d021580dac4090380e1eb1711021f021f021f0215c096b1020380e1eb17
1	2026-04-19 12:04:00+00	12	\\x0340030203060302	\\xab11280318db07409f0802d10702	\\x810102050203020502030205020302050203020502030205020302070205020302050203020502030205020302050203020502030205020302050203020502030219a0c21e03a09a90172f025180dac40913021f021f0233c096b10203c09dd8101f0261a0f8fa05
\.
COPY gwhealth._notify_leases (gateway, lease, holder, until, fault) FROM stdin;
\.
COPY gwhealth._notify_state (gateway, version, state) FROM stdin;
\.
COPY gwhealth._records (id, gateway, host, kind, key, version, at_us, body) FROM stdin;
1	1	1	announcement	5f968ea77ad17ba9 1776600000000000 0	1	1776600000000000	{"life": 1499787550585027456, "at_us": 1776600000000000, "routes": null, "worker": "pid-1", "is_start": 1, "model_id": "acme/large", "provider": "acme", "fallbacks": "[\\"backup/small\\"]"}
2	1	1	worker	5f968ea77ad17ba9 1499787550585027456	1	1798890815926316	{"id": 1499787550585027456, "pid": 6357, "name": "pid-1", "shed": 0, "routes": null, "tracks": 3, "model_id": "acme/large", "provider": "acme", "auth_mode": null, "fallbacks": "[\\"backup/small\\"]", "started_us": 1776600000000000, "stopped_us": 1798890815926316, "announced_us": 1776600000000000}
3	1	2	announcement	4c64545f89761b7d 1776600000000000 0	4	1776600000000000	{"life": 3776316766745928496, "at_us": 1776600000000000, "routes": null, "worker": "pid-1", "is_start": 1, "model_id": "acme/large", "provider": "acme", "fallbacks": "[\\"backup/small\\"]"}
4	1	2	worker	4c64545f89761b7d 3776316766745928496	4	1798890816037872	{"id": 3776316766745928496, "pid": 6404, "name": "pid-1", "shed": 0, "routes": null, "tracks": 3, "model_id": "acme/large", "provider": "acme", "auth_mode": null, "fallbacks": "[\\"backup/small\\"]", "started_us": 1776600000000000, "stopped_us": 1798890816037872, "announced_us": 1776600000000000}
5	1	1	announcement	5f968ea77ad17ba9 1776600140000000 113	7	1776600140000000	{"life": 3450271654776422914, "at_us": 1776600140000000, "routes": null, "worker": "pid-1", "is_start": 1, "model_id": "acme/large", "provider": "acme", "fallbacks": "[\\"backup/small\\"]"}
6	1	1	worker	5f968ea77ad17ba9 3450271654776422914	7	1798890816140384	{"id": 3450271654776422914, "pid": 6453, "name": "pid-1", "shed": 0, "routes": null, "tracks": 3, "model_id": "acme/large", "provider": "acme", "auth_mode": null, "fallbacks": "[\\"backup/small\\"]", "started_us": 1776600140000000, "stopped_us": 1798890816140384, "announced_us": 1776600140000000}
7	1	2	announcement	4c64545f89761b7d 1776600140000000 113	10	1776600140000000	{"life": 3798364066177274427, "at_us": 1776600140000000, "routes": null, "worker": "pid-1", "is_start": 1, "model_id": "acme/large", "provider": "acme", "fallbacks": "[\\"backup/small\\"]"}
8	1	2	worker	4c64545f89761b7d 3798364066177274427	10	1798890816235110	{"id": 3798364066177274427, "pid": 6500, "name": "pid-1", "shed": 0, "routes": null, "tracks": 3, "model_id": "acme/large", "provider": "acme", "auth_mode": null, "fallbacks": "[\\"backup/small\\"]", "started_us": 1776600140000000, "stopped_us": 1798890816235110, "announced_us": 1776600140000000}
9	1	2	announcement	4c64545f89761b7d 1776600280000000 226	13	1776600280000000	{"life": 4231058038901245904, "at_us": 1776600280000000, "routes": null, "worker": "pid-1", "is_start": 1, "model_id": "acme/large", "provider": "acme", "fallbacks": "[\\"backup/small\\"]"}
10	1	2	worker	4c64545f89761b7d 4231058038901245904	13	1798890816343885	{"id": 4231058038901245904, "pid": 6549, "name": "pid-1", "shed": 0, "routes": null, "tracks": 3, "model_id": "acme/large", "provider": "acme", "auth_mode": null, "fallbacks": "[\\"backup/small\\"]", "started_us": 1776600280000000, "stopped_us": 1798890816343885, "announced_us": 1776600280000000}
\.
COPY gwhealth._routes (gateway, id, routes, used) FROM stdin;
\.
COPY gwhealth._series (id, gateway, key, used) FROM stdin;
1	1	[0, "acme/large", "acme", "acme/large", null, "chat", null]	2027-01-02 11:53:35.955006+00
2	1	[0, "backup/small", "backup", "acme/large", "rate_limit", "chat", null]	2027-01-02 11:53:35.955006+00
3	1	[1, "acme/large", "acme", null, "rate_limit", "chat", "west"]	2027-01-02 11:53:35.955006+00
4	1	[2, null, null, "acme/large", "server", "chat", null]	2027-01-02 11:53:35.955006+00
\.
COPY gwhealth._shipments (gateway, seq, host, received, minute, counts, latency, times, events, workers, records) FROM stdin;
1	13	2	2027-01-02 11:53:36.355304+00	2026-04-19 12:04:00+00	\\x030d020302	\\xa911050308dd070d9e08d007	\\xd20104020402040204020402040203e0fae41303e0cbaf1c562980b48913581e0b80b4891303c0f79c1a	\\x000381cce3e4eff9930303e50103030205bd05035b020381d38af3eff9930303fb0103030205bd05035b020381dab181f0f9930303920203030205bd05035b020381e1d88ff0f9930303a80203030205bd05035b020381e8ff9df0f9930303bf0203030205bd05035b03020381cce3e4eff9930303e40103040203ae8b80808081080351050203c18ff7ebeff9930303ef0103040203ae8b8080808108035105020381d38af3eff9930303fa0103040203ae8b80808081080351050203c1969efaeff9930303860203040203ae8b8080808108035105020381dab181f0f9930303910203040203ae8b80808081080351050203c19dc588f0f99303039c0203040203ae8b8080808108035105020381e1d88ff0f9930303a70203040203ae8b80808081080351050203c1a4ec96f0f9930303b20203040203ae8b8080808108035105020381e8ff9df0f9930303be0203040203ae8b80808081080351050203c1ab93a5f0f9930303c90203040203ae8b80808081080351050303e1b4d4f6eff99303038002030502090303a186b69af0f9930303b802030502	{pid-1}	{9,10}
1	14	2	2027-01-02 11:53:36.355347+00	2026-04-19 12:05:00+00	\\x03260302030402	\\xab1126dd07269f0802d10702	\\x82010204020402060402040204020402040204020402040204020604020402040204020402040203c0843d03e0cbaf1c1a3c2980ade2040380b489131a1e1e1e0b80ade20403c0f79c1a2857e08eac08	\N	\N	\N
1	15	2	2027-01-02 11:53:36.35535+00	2026-04-19 12:06:00+00	\\x03260302030402	\\xab11200306db07269f0802d10702	\\x82010204020402060402040204020402040204020402040204020604020402040204020402040203c0843d03e0cbaf1c1a3c2980ade2040380b489131a1e1e1e0b80ade20403c0f79c1a4639a0d2bf0f	\N	\N	\N
1	16	2	2027-01-02 11:53:36.355351+00	2026-04-19 12:07:00+00	\\x0306	\\xad1106db0706	\\x8201020402040269c0843d03a0e68604	\N	\N	\N
\.
COPY gwhealth._sources (gateway, store, source, batch, piece, received) FROM stdin;
1	5f968ea77ad17ba9	-4654931898505569911	1798890816135208	0	2027-01-02 11:53:36.151901+00
1	4c64545f89761b7d	-4723685829447692727	1798890816338225	0	2027-01-02 11:53:36.35348+00
\.
SELECT pg_catalog.setval('gwhealth._events_id_seq', 32, true);
SELECT pg_catalog.setval('gwhealth._gateways_id_seq', 3, true);
SELECT pg_catalog.setval('gwhealth._hosts_id_seq', 2, true);
SELECT pg_catalog.setval('gwhealth._records_id_seq', 10, true);
SELECT pg_catalog.setval('gwhealth._series_id_seq', 4, true);
ALTER TABLE ONLY gwhealth._events
    ADD CONSTRAINT _events_pkey PRIMARY KEY (gateway, kind, minute, id);
ALTER TABLE ONLY gwhealth._gateways
    ADD CONSTRAINT _gateways_name_key UNIQUE (name);
ALTER TABLE ONLY gwhealth._gateways
    ADD CONSTRAINT _gateways_pkey PRIMARY KEY (id);
ALTER TABLE ONLY gwhealth._hosts
    ADD CONSTRAINT _hosts_gateway_name_key UNIQUE (gateway, name);
ALTER TABLE ONLY gwhealth._hosts
    ADD CONSTRAINT _hosts_gateway_store_hostname_key UNIQUE (gateway, store, hostname);
ALTER TABLE ONLY gwhealth._hosts
    ADD CONSTRAINT _hosts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY gwhealth._judges
    ADD CONSTRAINT _judges_pkey PRIMARY KEY (gateway, minute);
ALTER TABLE ONLY gwhealth._migrations
    ADD CONSTRAINT _migrations_pkey PRIMARY KEY (number);
ALTER TABLE ONLY gwhealth._minutes
    ADD CONSTRAINT _minutes_pkey PRIMARY KEY (gateway, minute);
ALTER TABLE ONLY gwhealth._notify_leases
    ADD CONSTRAINT _notify_leases_pkey PRIMARY KEY (gateway, lease);
ALTER TABLE ONLY gwhealth._notify_state
    ADD CONSTRAINT _notify_state_pkey PRIMARY KEY (gateway);
ALTER TABLE ONLY gwhealth._records
    ADD CONSTRAINT _records_gateway_kind_key_key UNIQUE (gateway, kind, key);
ALTER TABLE ONLY gwhealth._records
    ADD CONSTRAINT _records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY gwhealth._routes
    ADD CONSTRAINT _routes_pkey PRIMARY KEY (gateway, id);
ALTER TABLE ONLY gwhealth._series
    ADD CONSTRAINT _series_gateway_key_key UNIQUE (gateway, key);
ALTER TABLE ONLY gwhealth._series
    ADD CONSTRAINT _series_pkey PRIMARY KEY (id);
ALTER TABLE ONLY gwhealth._shipments
    ADD CONSTRAINT _shipments_pkey PRIMARY KEY (gateway, seq);
ALTER TABLE ONLY gwhealth._sources
    ADD CONSTRAINT _sources_pkey PRIMARY KEY (gateway, store, source);
CREATE INDEX _host_minutes_minute_idx ON gwhealth._host_minutes USING btree (minute);
