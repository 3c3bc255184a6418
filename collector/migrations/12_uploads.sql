-- A result is uploaded before its row is written, and each try has an object of its own.
-- How many uploads have begun. They are numbered from 0.
ALTER TABLE capture_targets ADD COLUMN uploads BIGINT NOT NULL DEFAULT 0;
-- The one whose object `pieces` describes.
ALTER TABLE capture_targets ADD COLUMN stored_upload BIGINT NOT NULL DEFAULT 0;
