-- When each node's agent was sampling. A workload with no data in that time was idle or absent, and
-- outside it nothing is known. Rows may overlap.
CREATE TABLE recordings (
    type TEXT NOT NULL,
    node TEXT NOT NULL,
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL
);
CREATE INDEX recordings_by_node ON recordings (node, last_time);

-- The node whose recordings stand for this series. NULL if it was pushed, scraped or imported.
ALTER TABLE series ADD COLUMN node TEXT;

-- The series that are here already. The collector gives each its node, and takes its life as recorded.
CREATE TABLE series_without_node (id BIGINT PRIMARY KEY);
INSERT INTO series_without_node SELECT id FROM series;
