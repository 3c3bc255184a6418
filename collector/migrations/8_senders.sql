-- A pilotlight.v1.Agent.State, as of `last_seen`. Silence since then makes it worse.
ALTER TABLE agents ADD COLUMN state BIGINT NOT NULL DEFAULT 1;
-- How far the node's clock is ahead of the collector's. NULL if its agent has not said.
ALTER TABLE agents ADD COLUMN clock_skew_seconds BIGINT;

-- The latest reading of each series that is pushed with no length, or is a level.
CREATE TABLE readings (
    series_id BIGINT PRIMARY KEY,
    taken BIGINT NOT NULL,
    -- The time since the reading before. 0 for the first.
    gap BIGINT NOT NULL,
    -- The time that it stands for.
    span_start BIGINT NOT NULL,
    span_end BIGINT NOT NULL,
    -- A JSON array of the stretches, in Unix milliseconds, that its levels stand for.
    covered TEXT NOT NULL,
    -- By the collector's clock.
    updated_at BIGINT NOT NULL
);
