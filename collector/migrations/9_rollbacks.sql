-- A pair of images may be rolled out again, so from here on a rollout's ID is also a hash of its time.

-- A hash of the type and the container. 0 until the collector has seen the container again.
ALTER TABLE rollouts ADD COLUMN place BIGINT NOT NULL DEFAULT 0;
-- When either image next began to run. Later data belongs to another rollout.
ALTER TABLE rollouts ADD COLUMN superseded BIGINT;
-- When the container went back to the image before.
ALTER TABLE rollouts ADD COLUMN rolled_back BIGINT;
-- 1 if it goes on with a series of an earlier time, as a StatefulSet's rollback does.
ALTER TABLE rollouts ADD COLUMN resumed BIGINT NOT NULL DEFAULT 0;
CREATE INDEX rollouts_by_place ON rollouts (place, began);
