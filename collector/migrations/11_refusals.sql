-- When new series were refused at a limit of active series, so that answers can say so.
CREATE TABLE refusals (
    -- A hash of the type and the labels.
    id BIGINT NOT NULL,
    -- Hours since 1970. Each has a row of its own, so that the time between two spells is not blamed.
    hour BIGINT NOT NULL,
    -- Empty if the limit was that of a whole source, which is then the only label.
    type TEXT NOT NULL,
    -- A partition's, as a JSON object.
    labels TEXT NOT NULL,
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    PRIMARY KEY (id, hour)
);
CREATE INDEX refusals_by_time ON refusals (last_time);

-- Active series are counted by partition, from this index alone.
DROP INDEX series_by_touch;
CREATE INDEX series_by_touch ON series (touched_at, partition_id);
