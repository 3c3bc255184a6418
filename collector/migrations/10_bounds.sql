-- What the store is kept within. A bound has no row until a collector has held the store against its default.
CREATE TABLE bounds (
    -- That of its flag.
    name TEXT PRIMARY KEY,
    -- 'given' by the flag, 'default', or 'undecided' if the store held more than the default allows.
    state TEXT NOT NULL,
    -- Milliseconds or bytes, if it was given.
    amount BIGINT NOT NULL
);

-- One row, with what deleting has to remember.
CREATE TABLE upkeep (
    only_row BIGINT PRIMARY KEY,
    -- A JSON object: when the store was last in use, and the jumps of the clock. Empty at first.
    clock TEXT NOT NULL,
    -- Counts up each minute. The object `generation` follows it, so a catalog that is behind is an older copy.
    generation BIGINT NOT NULL,
    -- Orphans up to this number are not the work of a crash, and are kept.
    orphans_kept_until BIGINT NOT NULL,
    -- The time of the newest data that a bound has deleted, and that bound's name.
    deleted_until BIGINT NOT NULL,
    deleted_by TEXT NOT NULL
);
INSERT INTO upkeep VALUES (1, '', 0, 0, 0, '');
