-- One row, which pairs this catalog with its objects: the object `store-id` holds the same ID.
CREATE TABLE store_identity (
    only_row BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    -- 1 once that object has been written.
    paired BIGINT NOT NULL
);
