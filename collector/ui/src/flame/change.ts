/** A value beside the same in a base. */

import { coresOf, formatCores, formatShare, formatValue, type Measure } from "./units";

export interface Change {
  before: string;
  after: string;
  change: string;
  /** In the profile's unit. */
  size: number;
}

export const signed = (size: number, text: string) => (size === 0 ? text : `${size > 0 ? "+" : "−"}${text}`);

/** As shares, whose change is in percentage points, or as amounts over the same length of time. */
export function compare(value: number, base: number, measure: Measure): Change {
  const scaled = base * (measure.base?.scale ?? 1);
  const size = Math.abs(value - scaled) <= 1e-9 * value ? 0 : value - scaled;
  if (!measure.absolute) {
    const [before, after] = [formatShare(base, measure.base?.total ?? 0), formatShare(value, measure.total)];
    const points = (100 * Math.abs(size)) / (measure.total || (measure.base?.total ?? 1));
    return { before, after, change: size === 0 ? "0" : signed(size, `${points.toFixed(points < 1 ? 2 : 1)} pt`), size };
  }
  const write = (amount: number) => {
    const cores = coresOf(amount, measure);
    return cores === undefined ? formatValue(amount, measure.unit) : `${formatCores(cores)} cores`;
  };
  return { before: write(scaled), after: write(value), change: signed(size, write(Math.abs(size))), size };
}
