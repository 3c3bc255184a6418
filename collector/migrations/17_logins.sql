-- Browsers that have logged in as a user of the cluster.
CREATE TABLE logins (
    -- SHA-256 of the cookie's secret, in hexadecimal.
    digest TEXT PRIMARY KEY,
    user_name TEXT NOT NULL,
    -- Kubernetes' UserInfo, in JSON.
    user_info TEXT NOT NULL,
    ends BIGINT NOT NULL
);
CREATE INDEX logins_by_user ON logins (user_name, ends);

-- Who asked for a repeated capture. Empty if the collector was not told.
ALTER TABLE schedules ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
