-- Where each node's agent could fetch Go profiles.
CREATE TABLE endpoints (
    node TEXT PRIMARY KEY,
    last_seen BIGINT NOT NULL,
    -- A pilotlight.v1.EndpointList.
    list BYTEA NOT NULL
);

-- Captures that are repeated.
CREATE TABLE schedules (
    -- That of its first round.
    id BIGINT PRIMARY KEY,
    -- It has no more rounds once `due` is not before `ends`.
    due BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    -- A pilotlight.v1.StartRoundsRequest.
    request BYTEA NOT NULL
);

-- The rounds after the first.
CREATE TABLE rounds (
    schedule_id BIGINT NOT NULL,
    created BIGINT NOT NULL,
    -- It is listed before the capture is added, which may then fail.
    capture_id BIGINT NOT NULL,
    error TEXT NOT NULL,
    PRIMARY KEY (schedule_id, created)
);
