-- A node has one row. Its agent reports again within 30 s, so the old rows need no copy.
-- A pilotlight.v1.Inventory. NULL if the agent has sent none.
ALTER TABLE agents ADD COLUMN inventory BYTEA;
DROP TABLE nodes;
DROP TABLE endpoints;
