import { expect, test } from "vitest";
import { formatMoney, monthOf } from "./money";

const price = { per_hour: 1, currency: "$", basis: "" };

test("an amount has no more digits than an estimate deserves", () => {
  expect([0, 0.001, -8.176, 1204.4].map((amount) => formatMoney(amount, price))).toEqual(["$0.00", "<$0.01", "−$8.18", "$1,204"]);
  expect(formatMoney(0.35, { ...price, currency: "CHF" })).toBe("CHF 0.35");
});

test("what has no price has no cost, and not one of zero", () => {
  expect(monthOf(1, 4, { monthly_cost: 40, price })).toBe("$10.00");
  expect(monthOf(1, 4, { monthly_cost: null, price })).toBeUndefined();
});
