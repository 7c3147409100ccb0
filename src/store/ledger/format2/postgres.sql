-- The tables of schema.sql, for PostgreSQL, with the same columns in the same order. They are explained there.

CREATE TABLE warmfront_format (format BIGINT NOT NULL);

CREATE TABLE notes (name TEXT PRIMARY KEY, value BYTEA NOT NULL);
-- The notes whose values are integers.
CREATE TABLE numbers (name TEXT PRIMARY KEY, value BIGINT NOT NULL);

CREATE TABLE requests (
    sequence BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    upstream TEXT NOT NULL,
    model TEXT NOT NULL,
    tenant TEXT NOT NULL,
    dollars DOUBLE PRECISION,
    direct_dollars DOUBLE PRECISION,
    entry BYTEA NOT NULL
);
-- Since it is unique, a row can be sent again whenever it is not known to have arrived.
CREATE UNIQUE INDEX requests_by_time ON requests (at, id);

CREATE TABLE request_ids (block BIGINT, key BIGINT, sequence BIGINT, PRIMARY KEY (block, key, sequence));

CREATE TABLE summaries (span BIGINT, start BIGINT, totals BYTEA NOT NULL, summary BYTEA, PRIMARY KEY (span, start));
-- Summaries are rewritten while the write lock is held, which compressing them would prolong.
ALTER TABLE summaries ALTER summary SET STORAGE EXTERNAL;

CREATE TABLE loads (minute BIGINT NOT NULL, loads BYTEA NOT NULL);
ALTER TABLE loads ALTER loads SET STORAGE EXTERNAL;
CREATE INDEX loads_by_minute ON loads (minute);

CREATE TABLE offers (id BIGINT PRIMARY KEY, last_offered BIGINT NOT NULL, tools BYTEA NOT NULL);

CREATE TABLE tools (
    key BIGINT PRIMARY KEY,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    owner TEXT,
    first_offered BIGINT NOT NULL,
    last_offered BIGINT NOT NULL,
    first_used BIGINT,
    last_used BIGINT,
    findings TEXT,
    breaks TEXT
);
CREATE INDEX tools_by_name ON tools (tenant, name, first_offered);
CREATE INDEX tools_to_review ON tools (first_offered) WHERE findings IS NULL;

CREATE TABLE definitions (key BIGINT PRIMARY KEY, definition BYTEA NOT NULL);
