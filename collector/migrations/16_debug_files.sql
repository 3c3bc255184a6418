-- The one debug file of each build. Its object is symbols/<object_id>.
CREATE TABLE debug_files (
    build_id TEXT PRIMARY KEY,
    object_id BIGINT NOT NULL UNIQUE,
    bytes BIGINT NOT NULL,
    -- XXH3 of the object.
    checksum BIGINT NOT NULL,
    -- 1 if it has DWARF, and 0 if it has only a symbol table.
    has_lines BIGINT NOT NULL,
    -- About when it was last uploaded, offered again or read by a query.
    used_at BIGINT NOT NULL
);
CREATE INDEX debug_files_by_use ON debug_files (used_at);
