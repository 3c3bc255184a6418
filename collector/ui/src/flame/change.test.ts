import { expect, test } from "vitest";
import { compare } from "./change";
import type { Measure } from "./units";

const cpu = { type: "cpu", unit: "nanoseconds" };
const threePods = { total: 180e9, whole_total: 180e9, recorded_seconds: 60, pods: 3 };

test("by pod, each side is divided among its own pods", () => {
  const onePod: Measure = { ...cpu, total: 90e9, whole_total: 90e9, recorded_seconds: 60, pods: 1, footing: "pod", base: { ...threePods, scale: 1 / 3 } };
  expect(compare(90e9, 180e9, onePod)).toMatchObject({ before: "1.00 cores", after: "1.50 cores", change: "+0.500 cores" });
});

test.each([["share", "−50.0 pt"], ["absolute", "−1.50 cores"], ["pod", "−0.500 cores"]] as const)("by %s, a side with no samples is measured by its base", (footing, change) => {
  const nothing: Measure = { ...cpu, total: 0, whole_total: 0, recorded_seconds: null, pods: null, footing, base: { ...threePods, scale: 1 } };
  expect(compare(0, 90e9, nothing).change).toBe(change);
});
