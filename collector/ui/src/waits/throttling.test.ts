import { expect, test } from "vitest";
import type { Throttling } from "../model";
import { describeAt, lineAlong } from "../timeline/tracks";
import { withEveryWait } from "./classes";
import { describeLimit, limitOf, ofContainers, stripsOf } from "./throttling";

const UNKNOWN = { throttled_seconds: null, throttled_share: null, pressure: null };
const NO_STEP = { contention: UNKNOWN, throttled_rate: null, limit_cores: null };
const WITHOUT_PSI = { throttled_seconds: 3, throttled_share: 0.5, pressure: null };

const answer = (total: Throttling["total"], steps: Throttling["steps"]): Throttling => (
  { from: "", to: "", start: "1970-01-01T00:00:00Z", step_seconds: 10, total, steps, findings: [], warnings: [], workloads: [], containers: [], functions: [], neighbours: [] }
);

test("what is not known is never drawn as zero", () => {
  const old = answer(UNKNOWN, [NO_STEP]);
  expect([stripsOf(old), limitOf(old), describeLimit(old)]).toEqual([[], undefined, undefined]);

  const found = answer(WITHOUT_PSI, [NO_STEP, { contention: WITHOUT_PSI, throttled_rate: 0.3, limit_cores: 0.5 }]);
  expect(stripsOf(found).map((strip) => [strip.name, describeAt(strip, 5000), describeAt(strip, 15_000)])).toEqual([["throttled time", "not known", "300 ms/s"]]);
  expect(describeLimit(found)).toBe("Sum of CPU limits: 0.5 cores. CPU pressure is not known");
  expect(lineAlong([0.5, 0.25, null, 0.5])).toBe("M0 0.5000H1V0.7500H2M3 0.5000H4");
});

test("selectors keep their containers, and lose their conditions on waits", () => {
  const query = 'offcpu{pod="a", wait="lock", thread="b"}';
  expect(ofContainers(query, "cpu")).toBe('cpu{pod="a"}');
  expect(withEveryWait(query)).toBe('offcpu{pod="a", thread="b", wait=~".*"}');
});
