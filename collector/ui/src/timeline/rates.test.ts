import { expect, test } from "vitest";
import { bandAt } from "./rates";

test("a height finds its band, and never an empty one", () => {
  expect([-0.1, 1, 2, 4.9, 5].map((height) => bandAt([0, 2, 0, 3], height))).toEqual([1, 1, 3, 3, -1]);
});
