-- The names of the labels that a partition's series have, and those that its samples have. The name
-- '*' says that its samples may have any. Times are Unix nanoseconds, as in `series`.
CREATE TABLE label_names (
    partition_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    of_samples BIGINT NOT NULL,
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    touched_at BIGINT NOT NULL,
    PRIMARY KEY (partition_id, name, of_samples)
);

-- Their values, for completion. They are bytes so that both databases sort them alike.
CREATE TABLE label_values (
    name TEXT NOT NULL,
    value BYTEA NOT NULL,
    partition_id BIGINT NOT NULL,
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    touched_at BIGINT NOT NULL,
    PRIMARY KEY (name, value, partition_id)
);
CREATE INDEX label_values_by_partition ON label_values (partition_id, name, last_time);

-- The series that are here already. The collector adds their labels to the two tables above.
CREATE TABLE series_without_labels (id BIGINT PRIMARY KEY);
INSERT INTO series_without_labels SELECT id FROM series;

-- The dictionary that has the stacks which a slice's agent did not send, or 0.
ALTER TABLE slices ADD COLUMN dictionary_id BIGINT NOT NULL DEFAULT 0;

-- A tail may share its object with those of other dictionaries.
ALTER TABLE dictionaries ADD COLUMN tail_offset BIGINT NOT NULL DEFAULT 0;
ALTER TABLE dictionaries ADD COLUMN tail_is_packed BIGINT NOT NULL DEFAULT 0;

-- Dictionaries of the first version are read, and never added to.
UPDATE dictionaries SET open_until = 0;
