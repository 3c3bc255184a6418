import { expect, test } from "vitest";
import type { Agent, Target } from "../model";
import { explainEmpty } from "./waiting";

const agent = (state: Agent["state"]): Agent => ({ node: "n1", version: "1", last_seen: "2025-01-01T12:00:00Z", state, silent_seconds: 5, clock_skew_seconds: 0 });
const target = (state: Agent["state"]): Target => ({ node: "n1", state, labels: {}, container_id: "", completeness: { sampled: null, whole: null, named: null, reason: null } });

test.each([
  ["Waiting for an agent", { agents: [], targets: [] }],
  ["The agents have gone quiet", { agents: [agent("stopped")], targets: [target("stopped")] }],
  ["Waiting for a container", { agents: [agent("running"), agent("stopped")], targets: [target("stopped")] }],
  ["Waiting for the first samples", { agents: [agent("running")], targets: [target("running")] }],
  ["Nothing was recorded in this range", undefined],
])("a range with no data is explained: %s", (title, targets) => {
  expect(explainEmpty({ cause: "no_data", message: "" }, targets).title).toBe(title);
});

test("any other cause is the collector's to explain", () => {
  const explanation = explainEmpty({ cause: "idle", message: "no samples from 2025-01-01T11:00:00Z to 2025-01-01T12:00:00Z: the series were idle" });
  expect(explanation).toEqual({ title: "Idle or not running in this range", text: "The series were idle." });
});
