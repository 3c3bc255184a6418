import { expect, test } from "vitest";
import { describeOutlook } from "./words";

const STEADY = { shape: "steady", limit_bytes: 2 ** 30, bytes_per_second: 1024, seconds_to_limit: 1500 } as const;

test.each([
  [{}, "about 25 min"],
  [{ seconds_to_limit: 0 }, "under 1 min"],
  [{ seconds_to_limit: null }, "growing slowly"],
  [{ seconds_to_limit: null, limit_bytes: null }, "growing, no limit"],
  [{ shape: "uneven" }, "not steady"],
  [{ shape: "unknown" }, "too early to say"],
] as const)("the outlook of steady growth with %o is %s", (change, text) => {
  expect(describeOutlook({ ...STEADY, ...change }).text).toBe(text);
});
