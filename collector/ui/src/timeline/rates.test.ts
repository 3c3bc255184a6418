import { expect, test } from "vitest";
import { bandAt, gapsOf, sumOf } from "./rates";

test("a height finds its band, and never an empty one", () => {
  expect([-0.1, 1, 2, 4.9, 5].map((height) => bandAt([0, 2, 0, 3], height))).toEqual([1, 1, 3, 3, -1]);
});

test("a sum is unrecorded only where every line is", () => {
  expect(sumOf([[1, null, null, 0], [2, 3, null, null]])).toEqual([3, 3, null, 0]);
});

test("a gap is a run of unrecorded steps, and zero is no gap", () => {
  expect(gapsOf([null, null, 0, 1, null])).toEqual([[0, 2], [4, 5]]);
});
