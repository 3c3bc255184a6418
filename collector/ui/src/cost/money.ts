/** Writes the collector's estimates of cost. */

import type { Price } from "../model";

/** What an answer says of the cost of all its samples. */
export interface Priced {
  monthly_cost: number | null;
  price: Price | null;
}

/** Such as $8.18, $1,204 or CHF 0.35. */
export function formatMoney(amount: number, { currency }: Price): string {
  const size = Math.abs(amount);
  const sign = /\p{L}$/u.test(currency) ? `${currency} ` : currency;
  if (size > 0 && size < 0.005) return `<${sign}0.01`;
  return `${amount < 0 ? "−" : ""}${sign}${size < 99.995 ? size.toFixed(2) : Math.round(size).toLocaleString("en")}`;
}

/** The cost of a part of an answer's whole, if that has one. */
export function monthOf(part: number, whole: number, { monthly_cost, price }: Priced): string | undefined {
  return price && monthly_cost !== null && whole > 0 ? formatMoney((monthly_cost * part) / whole, price) : undefined;
}

export const describeBasis = (...prices: Price[]) => `An estimate, at ${prices.map(({ basis }) => basis).join(" and ")}`;
