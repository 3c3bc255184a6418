-- Times are Unix nanoseconds. Both SQLite and PostgreSQL must take every statement.
-- A released migration is checksummed, so it never changes: add another.

-- The highest sequence number settled for each sender's spool.
CREATE TABLE spools (
    id TEXT PRIMARY KEY,
    mark BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);

-- An object that holds the blocks of one commit, end to end.
CREATE TABLE segments (
    id BIGINT PRIMARY KEY,
    -- What it takes on disk, with its rows in this catalog.
    footprint_bytes BIGINT NOT NULL,
    -- The latest middle of any of its slices.
    last_time BIGINT NOT NULL
);
CREATE INDEX segments_by_time ON segments (last_time, footprint_bytes);

CREATE TABLE series (
    -- A hash of the type, the unit and the labels.
    id BIGINT PRIMARY KEY,
    type TEXT NOT NULL,
    unit TEXT NOT NULL,
    -- A JSON object.
    labels TEXT NOT NULL,
    -- No slice has its middle outside these.
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL
);
CREATE INDEX series_by_time ON series (last_time);

-- One series in one interval, and the byte range of the block that has its stacks.
CREATE TABLE slices (
    series_id BIGINT NOT NULL,
    middle BIGINT NOT NULL,
    duration BIGINT NOT NULL,
    segment_id BIGINT NOT NULL,
    block_offset BIGINT NOT NULL,
    block_length BIGINT NOT NULL,
    -- The total is high * 2^32 + low, so that SQL can sum it past 64 bits.
    total_high BIGINT NOT NULL,
    total_low BIGINT NOT NULL
);
CREATE INDEX slices_by_series ON slices (series_id, middle);
CREATE INDEX slices_by_segment ON slices (segment_id);

CREATE TABLE agents (
    node TEXT PRIMARY KEY,
    version TEXT NOT NULL,
    last_seen BIGINT NOT NULL,
    -- A pilotlight.v1.TargetList.
    targets BYTEA NOT NULL
);
