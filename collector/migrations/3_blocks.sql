-- Compaction. Times are Unix nanoseconds. Both SQLite and PostgreSQL must take every statement.

-- The series that have a type, unit, source, namespace and workload in common.
CREATE TABLE partitions (
    -- A hash, made as a series' is.
    id BIGINT PRIMARY KEY,
    type TEXT NOT NULL,
    unit TEXT NOT NULL,
    -- A JSON object.
    labels TEXT NOT NULL,
    -- When a commit last wrote this row. Collectors count on it staying for a while after.
    touched_at BIGINT NOT NULL
);
CREATE INDEX partitions_by_type ON partitions (type);

-- The collector fills this in for the rows that are here already.
ALTER TABLE series ADD COLUMN partition_id BIGINT;
ALTER TABLE series ADD COLUMN touched_at BIGINT NOT NULL DEFAULT 0;
DROP INDEX series_by_time;
CREATE INDEX series_by_partition ON series (partition_id, last_time);
CREATE INDEX series_by_touch ON series (touched_at);

-- When it should be split into blocks, and until when some collector is at that.
ALTER TABLE segments ADD COLUMN due_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN claimed_until BIGINT NOT NULL DEFAULT 0;

-- An object that holds blocks, or a part of a dictionary.
CREATE TABLE objects (
    id BIGINT PRIMARY KEY,
    -- What it takes on disk, with its rows in this catalog.
    footprint_bytes BIGINT NOT NULL,
    -- How many rows of blocks and dictionaries refer to it.
    users BIGINT NOT NULL
);

-- Objects that no new query can find, and that wait for the running ones.
CREATE TABLE garbage (
    path TEXT PRIMARY KEY,
    since BIGINT NOT NULL
);

-- The stacks that blocks of one partition share: a base object, and a tail with those added since.
CREATE TABLE dictionaries (
    id BIGINT PRIMARY KEY,
    partition_id BIGINT NOT NULL,
    -- New stacks are added only before this.
    open_until BIGINT NOT NULL,
    base_id BIGINT NOT NULL,
    base_bytes BIGINT NOT NULL,
    -- Both 0 if there is no tail.
    tail_id BIGINT NOT NULL,
    tail_bytes BIGINT NOT NULL
);
CREATE INDEX dictionaries_by_partition ON dictionaries (partition_id);

-- Slices of one partition. Each stored slice is in exactly one block or segment.
CREATE TABLE blocks (
    id BIGINT PRIMARY KEY,
    partition_id BIGINT NOT NULL,
    -- 0 if the block has a dictionary of its own.
    dictionary_id BIGINT NOT NULL,
    tier BIGINT NOT NULL,
    -- The times of its first and last slice.
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    object_id BIGINT NOT NULL,
    block_offset BIGINT NOT NULL,
    block_length BIGINT NOT NULL,
    -- Compaction leaves it alone until then: it is new, or could not be read.
    rests_until BIGINT NOT NULL,
    -- When to look at its partition again. A collector claims the partition by putting this off.
    due_at BIGINT NOT NULL,
    outline BYTEA NOT NULL,
    costliest BYTEA NOT NULL
);
CREATE INDEX blocks_by_partition ON blocks (partition_id, last_time);
CREATE INDEX blocks_by_dictionary ON blocks (dictionary_id);
CREATE INDEX blocks_by_time ON blocks (last_time);
CREATE INDEX blocks_by_due ON blocks (due_at);
