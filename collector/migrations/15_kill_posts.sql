-- For an OOM kill, when to post its account to the webhook. A collector claims it by putting this
-- off, and sets it to the largest BIGINT once there is nothing more to do. NULL for other captures.
ALTER TABLE captures ADD COLUMN post_due BIGINT;
CREATE INDEX captures_by_post_due ON captures (post_due);
