import { expect, test } from "vitest";
import { explainEmpty } from "./waiting";

const situation = { othersHaveSamples: false, now: "2025-01-01T12:00:00Z" };
const seen = (time: string) => [{ node: "n1", version: "1", last_seen: `2025-01-01T${time}Z` }];
const targets = [{ node: "n1", labels: {}, container_id: "", completeness: { sampled: null, whole: null, named: null, reason: null } }];

test.each([
  ["Waiting for an agent", { agents: [], targets: [] }, {}],
  ["The agents have gone quiet", { agents: seen("11:50:00"), targets }, {}],
  ["Waiting for a container", { agents: seen("11:59:55"), targets: [] }, {}],
  ["Waiting for the first samples", { agents: seen("11:59:55"), targets }, {}],
  ["No samples in this range", { agents: [], targets: [] }, { now: undefined }],
  ["Nothing matches this selector", { agents: [], targets: [] }, { othersHaveSamples: true }],
])("an empty profile is explained: %s", (title, answer, change) => {
  expect(explainEmpty(answer, { ...situation, ...change }).title).toBe(title);
});
