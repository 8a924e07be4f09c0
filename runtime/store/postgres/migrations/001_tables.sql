-- A column named `record` holds the engine's own form of the row (MessagePack), and is what it reads back.
-- The columns beside it are for indexes and for people. Times in bigint columns are microseconds.

CREATE TABLE cluster (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    steady_offset bigint NOT NULL DEFAULT 0,  -- The engine's steady clock, less the database's clock.
    importing boolean NOT NULL DEFAULT false  -- `mqttflow migrate` has begun and not finished.
);
INSERT INTO cluster DEFAULT VALUES;

-- Runs

CREATE TABLE runs (
    serial bigint PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    shard integer NOT NULL,
    workflow text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    started_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    due bigint,     -- The next timer on the steady clock,
    due_at bigint,  -- and the next on the wall clock.
    ended bigint,   -- On the steady clock.
    record bytea NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX runs_listed ON runs (workflow, status, serial);
CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;
CREATE INDEX runs_due_at ON runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX runs_ended ON runs (workflow, ended) WHERE ended IS NOT NULL;

-- Only the sum over all slots means anything. Each node adds to its own, so that commits share no row.
CREATE TABLE run_counts (
    slot integer,
    workflow text COLLATE "C",
    status text COLLATE "C",
    runs bigint NOT NULL,
    PRIMARY KEY (workflow, status, slot)
) WITH (fillfactor = 20);

CREATE TABLE journal (
    serial bigint,
    n integer,
    kind text NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (serial, n)
);

CREATE TABLE checkpoints (
    serial bigint,
    step text COLLATE "C",
    invocation bigint,
    kind text NOT NULL,
    status text NOT NULL,
    key text COLLATE "C",
    record bytea NOT NULL,
    PRIMARY KEY (serial, step, invocation)
) WITH (fillfactor = 80);
CREATE INDEX checkpoints_shared ON checkpoints (key) WHERE key IS NOT NULL;

CREATE TABLE turns (
    serial bigint,
    n bigint,
    cause text NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (serial, n)
);

CREATE TABLE signal_keys (
    serial bigint,
    key text COLLATE "C",
    PRIMARY KEY (serial, key)
);

CREATE TABLE blobs (
    hash bytea PRIMARY KEY,
    zstd bytea NOT NULL
);
ALTER TABLE blobs ALTER zstd SET STORAGE EXTERNAL;

CREATE TABLE blob_uses (
    serial bigint,
    hash bytea REFERENCES blobs,
    PRIMARY KEY (serial, hash)
);
CREATE INDEX blob_uses_hash ON blob_uses (hash);

-- The application's tables. Here `record` is CBOR.
CREATE TABLE records (
    table_name text COLLATE "C",
    id text COLLATE "C",
    record bytea NOT NULL,
    PRIMARY KEY (table_name, id)
) WITH (fillfactor = 80);

-- What belongs to no single run. `identity` is made from a row's leading fields.

CREATE TABLE tickets (identity bytea PRIMARY KEY, lock text, n bigint, holder text, granted boolean, record bytea NOT NULL);
CREATE TABLE owed (identity bytea PRIMARY KEY, run text, record bytea NOT NULL);
CREATE TABLE subscriptions (identity bytea PRIMARY KEY, run text, filter text, record bytea NOT NULL);
CREATE TABLE outbox (identity bytea PRIMARY KEY, n bigint, topic text, qos integer, retain boolean, record bytea NOT NULL);
CREATE TABLE aliases (identity bytea PRIMARY KEY, id text, n bigint, record bytea NOT NULL);
CREATE TABLE schedules (identity bytea PRIMARY KEY, workflow text, handled_at bigint, record bytea NOT NULL);
CREATE TABLE remains (identity bytea PRIMARY KEY, serial bigint, records bigint, record bytea NOT NULL);
CREATE TABLE rejections (identity bytea PRIMARY KEY, n bigint, topic text, client_id text, code text, record bytea NOT NULL);
CREATE TABLE notes (identity bytea PRIMARY KEY, space text, key text, record bytea NOT NULL);

-- Nodes

CREATE SEQUENCE node_ids;
CREATE TABLE nodes (
    id bigint PRIMARY KEY,
    name text NOT NULL,  -- Its connections' application_name begins with this.
    slot integer NOT NULL CHECK (slot < 1024),  -- The low bits of the serials that it makes.
    state text NOT NULL CHECK (state IN ('joining', 'serving', 'leaving', 'gone')),
    setup text,  -- What all nodes must agree on.
    lease_until timestamptz NOT NULL,
    workflows text[] NOT NULL DEFAULT '{}',
    can_lead boolean NOT NULL DEFAULT true  -- False while it cannot reach its broker.
) WITH (fillfactor = 20);
CREATE UNIQUE INDEX nodes_slot ON nodes (slot) WHERE state <> 'gone';

-- Every commit locks its node's row here. It is apart from `nodes` so that a long commit holds up no renewal.
CREATE TABLE writers (
    node bigint PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    fenced boolean NOT NULL DEFAULT false,
    committed bigint NOT NULL DEFAULT 0,  -- The number of its last commit.
    voided bigint NOT NULL DEFAULT 0,     -- Commits up to this number can no longer happen.
    editions bigint NOT NULL DEFAULT 0    -- How many of its commits have changed a run.
) WITH (fillfactor = 10);

CREATE TABLE shards (
    shard integer PRIMARY KEY,  -- 256 is the leader's.
    node bigint REFERENCES nodes,
    crashed boolean NOT NULL DEFAULT false  -- Its last holder did not hand it over.
);
INSERT INTO shards (shard) SELECT generate_series(0, 256);

CREATE TABLE mail (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shard bigint NOT NULL,  -- Or, for an answer, the negative of a node's id.
    reply_node bigint,
    reply_ticket bigint,
    message bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

-- The last minute's changes to runs, for the clients of other nodes.
CREATE TABLE news (
    node bigint,
    edition bigint,
    n bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    record bytea NOT NULL,
    PRIMARY KEY (node, edition)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX news_at ON news (at);
