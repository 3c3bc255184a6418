import { expect, test } from "vitest";
import { coresOf, formatSeconds, formatShare, formatValue } from "./units";

test.each([
  [0, "nanoseconds", "0"],
  [10_101_010, "nanoseconds", "10.1 ms"],
  [90e9, "nanoseconds", "1.5 min"],
  [3600e9 * 2_592_000, "nanoseconds", "2,592,000 h"],
  [1536, "bytes", "1.5 KiB"],
  [1234, "count", "1,234"],
  [1, "samples", "1 sample"],
  [7, "constructor", "7 constructor"],
])("%d %s reads %s", (value, unit, text) => {
  expect(formatValue(value, unit)).toBe(text);
});

test("a length of time has two digits", () => {
  expect([12.4, 130, 359, 846].map(formatSeconds)).toEqual(["12 s", "2.2 min", "6 min", "14 min"]);
});

test("a share never rounds to nothing or to everything", () => {
  const shares = [0, 1, 5_000, 750_000, 999_999, 1e6].map((part) => formatShare(part, 1e6));
  expect(shares).toEqual(["0%", "<0.01%", "0.50%", "75.0%", ">99.9%", "100%"]);
});

test("only CPU time has cores, over the time that was recorded", () => {
  const minute = { type: "cpu", unit: "nanoseconds", recorded_seconds: 60 };
  expect(coresOf(90e9, minute)).toBe(1.5);
  expect(coresOf(90e9, { ...minute, type: "offcpu" })).toBeUndefined();
  expect(coresOf(90e9, { ...minute, recorded_seconds: null })).toBeUndefined();
});
