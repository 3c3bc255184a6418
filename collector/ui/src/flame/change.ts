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

/** As shares of the whole, whose change is in percentage points, or as amounts over the same recorded time. */
export function compare(value: number, base: number, measure: Measure): Change {
  const scale = measure.base?.scale ?? 1;
  const scaled = base * scale;
  const size = Math.abs(value - scaled) <= 1e-9 * value ? 0 : value - scaled;
  // A side with no samples has no total, time or pods to measure by, so the base's are used.
  const byBase = measure.whole_total === 0 && measure.base !== undefined;
  const ruler = byBase ? { ...measure, ...measure.base } : measure;
  const onRuler = (amount: number) => (byBase ? amount / scale : amount);
  if ((measure.footing ?? "share") === "share") {
    const before = formatShare(base, measure.base?.whole_total ?? 0);
    const after = formatShare(value, measure.whole_total);
    const points = (100 * onRuler(Math.abs(size))) / ruler.whole_total;
    return { before, after, change: size === 0 ? "0" : signed(size, `${points.toFixed(points < 1 ? 2 : 1)} pt`), size };
  }
  const pods = measure.footing === "pod" && ruler.pods ? ruler.pods : 1;
  const write = (amount: number) => {
    const each = onRuler(amount) / pods;
    const cores = coresOf(each, ruler);
    return cores === undefined ? formatValue(each, measure.unit) : `${formatCores(cores)} cores`;
  };
  return { before: write(scaled), after: write(value), change: signed(size, write(Math.abs(size))), size };
}
