-- A container of a workload that has gone from one image to another, for one profile type.
CREATE TABLE rollouts (
    -- A hash of the type, the container and the two images.
    id BIGINT PRIMARY KEY,
    began BIGINT NOT NULL,
    -- When the image before it was last seen, if that was earlier. Else the same as `began`.
    previous_end BIGINT NOT NULL,
    -- When it was found, or late data last came for it.
    found BIGINT NOT NULL,
    -- When to judge it again. A collector claims it by putting this off.
    due BIGINT NOT NULL,
    -- 1 once the webhook has taken it.
    announced BIGINT NOT NULL,
    -- A pilotlight.v1.Rollout.
    detail BYTEA NOT NULL
);
CREATE INDEX rollouts_by_time ON rollouts (began);
CREATE INDEX rollouts_by_due ON rollouts (due);
