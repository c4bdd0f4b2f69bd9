-- A fleet's tables. Query the views instead: tables that start with "_" are private and may change.
-- Written for PostgreSQL 13. Every column that ends in _us is Unix microseconds by this server's clock.

CREATE TABLE gwhealth._gateways (
  id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name        text NOT NULL UNIQUE,
  epoch       bigint NOT NULL DEFAULT (random() * 2 ^ 52),  -- changes when this database turns out to have lost data
  head        bigint NOT NULL DEFAULT 0,                    -- the newest shipment
  merged      bigint NOT NULL DEFAULT 0,                    -- shipments up to here are in the tables of history
  late        bigint NOT NULL DEFAULT 0,                    -- the newest shipment that deleted rows of _judges
  merge_due   timestamptz NOT NULL DEFAULT now(),
  resumed     timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),  -- the first shipment since the server started
  active      timestamptz,                                  -- the newest minute shipped; history ages up to here
  details_us  bigint NOT NULL,                              -- the policy; change it with `gwhealth retention`
  counts_us   bigint NOT NULL,
  max_bytes   bigint NOT NULL,                              -- of _events
  event_bytes bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 10);

CREATE TABLE gwhealth._hosts (
  id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  gateway  bigint NOT NULL,
  store    text NOT NULL,
  hostname text NOT NULL,
  name     text NOT NULL,  -- the hostname, with a suffix if another store had it first
  seen     timestamptz NOT NULL DEFAULT now(),
  UNIQUE (gateway, store, hostname),
  UNIQUE (gateway, name)
);

-- How far each copy of a store has shipped. A piece that is not past this mark is a repeat.
CREATE TABLE gwhealth._sources (
  gateway  bigint NOT NULL,
  store    text NOT NULL,
  source   bigint NOT NULL,  -- 0 for what the store held before it first shipped
  batch    bigint NOT NULL,
  piece    bigint NOT NULL,
  received timestamptz NOT NULL,
  PRIMARY KEY (gateway, store, source)
) WITH (fillfactor = 50);

CREATE TABLE gwhealth._series (
  id      integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  gateway bigint NOT NULL,
  key     jsonb NOT NULL,  -- [kind, model_id, provider, requested_model_id, reason, route, deployment]
  used    timestamptz NOT NULL DEFAULT now(),
  UNIQUE (gateway, key)
);

-- The last minute or so of what hosts shipped, in the order of its commits. _pairs reads the packed columns.
CREATE TABLE gwhealth._shipments (
  gateway  bigint NOT NULL,
  seq      bigint NOT NULL,
  host     bigint NOT NULL,
  received timestamptz NOT NULL,
  minute   timestamptz NOT NULL,
  counts   bytea NOT NULL,  -- by series
  latency  bytea NOT NULL,  -- by series * 1024 + metric * 512 + bucket
  times    bytea NOT NULL,  -- by series * 64 + second; 60 and 61 hold the first and the last event's time
  events   bytea,           -- by event * 8 + field, each value plus one
  workers  text[],          -- the names that the events refer to
  records  bigint[],        -- the _records that changed
  PRIMARY KEY (gateway, seq)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, toast_tuple_target = 8160);

-- All hosts together, which is what gwhealth itself reads.
CREATE TABLE gwhealth._minutes (
  gateway bigint NOT NULL,
  minute  timestamptz NOT NULL,
  version bigint NOT NULL,  -- _gateways.merged when it last changed
  counts  bytea NOT NULL,
  latency bytea NOT NULL,
  times   bytea NOT NULL,
  PRIMARY KEY (gateway, minute)
);

-- The same for each host, for the views. A minute can have several rows.
CREATE TABLE gwhealth._host_minutes (
  gateway bigint NOT NULL,
  host    bigint NOT NULL,
  minute  timestamptz NOT NULL,
  counts  bytea NOT NULL,
  latency bytea NOT NULL
);
CREATE INDEX ON gwhealth._host_minutes (minute);

-- One host's errors, fallbacks or unanswered requests of a minute.
CREATE TABLE gwhealth._events (
  id             bigint GENERATED ALWAYS AS IDENTITY,
  gateway        bigint NOT NULL,
  host           bigint NOT NULL,
  minute         timestamptz NOT NULL,
  kind           integer NOT NULL,
  bytes          integer NOT NULL,
  at_us          bigint[] NOT NULL,
  seq            bigint[] NOT NULL,
  series         integer[] NOT NULL,
  worker         text[] NOT NULL,
  diagnostic     bigint[] NOT NULL,
  duration_ms    bigint[] NOT NULL,
  first_token_ms bigint[] NOT NULL,
  PRIMARY KEY (gateway, kind, minute, id)
);

-- Workers, announcements, silent calls and gaps. No index covers what a heartbeat changes, so that it writes little.
CREATE TABLE gwhealth._records (
  id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  gateway bigint NOT NULL,
  host    bigint NOT NULL,
  kind    text NOT NULL,
  key     text NOT NULL,
  version bigint NOT NULL,  -- the shipment that last changed it
  at_us   bigint NOT NULL,  -- for a worker, its seen_us
  body    jsonb NOT NULL,   -- the row, as the host's store has it, without seen_us
  UNIQUE (gateway, kind, key)
) WITH (fillfactor = 70);

CREATE TABLE gwhealth._routes (
  gateway bigint NOT NULL,
  id      bigint NOT NULL,
  routes  text NOT NULL,
  used    timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (gateway, id)
);

-- The verdict's state after all events before a minute, so that no reader has to go through all history.
-- A shipment of earlier events deletes it, and hosts then make it again.
CREATE TABLE gwhealth._judges (
  gateway    bigint NOT NULL,
  minute     timestamptz NOT NULL,
  rules      bigint NOT NULL,  -- the version of the rules that made it
  claimed_us bigint NOT NULL,  -- when a host began on it
  state      bytea,            -- null until that host is done
  incidents  text[],           -- those that closed since the row before, as JSON
  PRIMARY KEY (gateway, minute)
);

-- What the notifiers of a gateway share: what was sent, and who may send.
CREATE TABLE gwhealth._notify_state (
  gateway text PRIMARY KEY,
  version bigint NOT NULL,
  state   text NOT NULL
);

CREATE TABLE gwhealth._notify_leases (
  gateway text NOT NULL,
  lease   bigint NOT NULL,
  holder  bigint NOT NULL,
  until   timestamptz NOT NULL,
  fault   bigint NOT NULL,
  PRIMARY KEY (gateway, lease)
);

-- No query filters on these, and each ANALYZE would write samples of them to the WAL.
ALTER TABLE gwhealth._shipments ALTER counts SET STATISTICS 0, ALTER latency SET STATISTICS 0, ALTER times SET STATISTICS 0,
  ALTER events SET STATISTICS 0, ALTER workers SET STATISTICS 0, ALTER records SET STATISTICS 0;
ALTER TABLE gwhealth._minutes ALTER counts SET STATISTICS 0, ALTER latency SET STATISTICS 0, ALTER times SET STATISTICS 0;
ALTER TABLE gwhealth._host_minutes ALTER counts SET STATISTICS 0, ALTER latency SET STATISTICS 0;
ALTER TABLE gwhealth._events ALTER at_us SET STATISTICS 0, ALTER seq SET STATISTICS 0, ALTER series SET STATISTICS 0,
  ALTER worker SET STATISTICS 0, ALTER diagnostic SET STATISTICS 0, ALTER duration_ms SET STATISTICS 0,
  ALTER first_token_ms SET STATISTICS 0;
ALTER TABLE gwhealth._records ALTER body SET STATISTICS 0;
ALTER TABLE gwhealth._judges ALTER state SET STATISTICS 0, ALTER incidents SET STATISTICS 0;
