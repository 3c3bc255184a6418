-- The nodes whose agents take captures.
CREATE TABLE nodes (
    node TEXT PRIMARY KEY,
    last_seen BIGINT NOT NULL,
    -- A pilotlight.v1.ContainerList.
    containers BYTEA NOT NULL
);

CREATE TABLE captures (
    id BIGINT PRIMARY KEY,
    created BIGINT NOT NULL,
    deadline BIGINT NOT NULL,
    -- 0 or 1.
    cancelled BIGINT NOT NULL,
    -- What it takes on disk, with its rows in this catalog.
    footprint_bytes BIGINT NOT NULL,
    -- A pilotlight.v1.Capture with the fields that never change.
    fixed BYTEA NOT NULL
);

CREATE TABLE capture_targets (
    capture_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    node TEXT NOT NULL,
    container_id TEXT NOT NULL,
    -- A pilotlight.v1.CaptureTarget.State. From 4 up, the target is settled.
    state BIGINT NOT NULL,
    -- 1 if it failed by the deadline, and a result is still welcome.
    overdue BIGINT NOT NULL,
    started BIGINT NOT NULL,
    -- A pilotlight.v1.CaptureTarget with the other fields.
    detail BYTEA NOT NULL,
    -- A JSON array: the sizes of the pieces of its object, one for each result and original.
    pieces TEXT NOT NULL,
    PRIMARY KEY (capture_id, position)
);
CREATE INDEX capture_targets_by_state ON capture_targets (state, capture_id);
