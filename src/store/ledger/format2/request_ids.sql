-- Finds a row by another id than ours, whose hash is `key`. A block is a run of sequence numbers. Hashes are random, so
-- without blocks each new row would touch pages all over the table, and old ones could not be deleted together.
CREATE TABLE IF NOT EXISTS request_ids (
    block INTEGER,
    key INTEGER,
    sequence INTEGER,
    PRIMARY KEY (block, key, sequence)
) WITHOUT ROWID;
