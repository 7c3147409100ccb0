-- Times are milliseconds since the Unix epoch; `start` and `minute` are minutes. Blobs are in postcard's encoding.

CREATE TABLE notes (name TEXT PRIMARY KEY, value NOT NULL);

-- `entry` is the whole record. The columns before it repeat what an operator's own SQL is likely to need.
CREATE TABLE requests (
    sequence INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    id TEXT NOT NULL,
    upstream TEXT NOT NULL,
    model TEXT NOT NULL,
    tenant TEXT NOT NULL,
    dollars REAL,
    direct_dollars REAL,
    entry BLOB NOT NULL
);
-- An id begins with its time, so this finds a request too.
CREATE INDEX requests_by_time ON requests (at);

-- A quiet minute has only its totals, as its summary would be larger than its rows.
CREATE TABLE summaries (span INTEGER, start INTEGER, totals BLOB NOT NULL, summary BLOB, UNIQUE (span, start));

-- A minute may have several of these, as a request is recorded when it ends.
CREATE TABLE loads (minute INTEGER NOT NULL, loads BLOB NOT NULL);
CREATE INDEX loads_by_minute ON loads (minute);

CREATE TABLE offers (id INTEGER PRIMARY KEY, last_offered INTEGER NOT NULL, tools BLOB NOT NULL);

-- One row for each version of a tool. `findings` and `breaks` are JSON arrays, and null until it has been reviewed.
CREATE TABLE tools (
    key INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    owner TEXT,
    first_offered INTEGER NOT NULL,
    last_offered INTEGER NOT NULL,
    first_used INTEGER,
    last_used INTEGER,
    findings TEXT,
    breaks TEXT
);
CREATE INDEX tools_by_name ON tools (tenant, name, first_offered);
CREATE INDEX tools_to_review ON tools (first_offered) WHERE findings IS NULL;

-- Apart from `tools`, so that scanning the catalog does not read them.
CREATE TABLE definitions (key INTEGER PRIMARY KEY, definition BLOB NOT NULL);
