/** Writes a profile's values as people read them. */

import type { FlameData } from "./tree";

type Scale = [size: number, suffix: string][];

const SCALES: Record<string, Scale> = {
  nanoseconds: [[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"]],
  bytes: [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"], [2 ** 40, "TiB"]],
};

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

const rounded = (value: number) => (value < 100 ? THREE_DIGITS : WHOLE).format(value);

export function formatValue(value: number, unit: string): string {
  const scale = Object.hasOwn(SCALES, unit) ? SCALES[unit] : undefined;
  if (unit === "samples" && value === 1) return count(value, "sample");
  if (!scale) return unit === "count" ? WHOLE.format(value) : `${WHOLE.format(value)} ${unit}`;
  const step = scale.findLast(([size]) => size <= value);
  return step ? `${rounded(value / step[0])} ${step[1]}` : "0";
}

/** A number of things, such as "1 sample" or "2 samples". */
export const count = (n: number, noun: string) => `${n} ${noun}${n === 1 ? "" : "s"}`;

/** Only nothing is 0%, and only everything is 100%. */
export function formatShare(part: number, whole: number): string {
  if (part <= 0) return "0%";
  if (part >= whole) return "100%";
  const percent = (100 * part) / whole;
  if (percent < 0.01) return "<0.01%";
  if (percent > 99.9) return ">99.9%";
  return `${percent.toFixed(percent < 1 ? 2 : 1)}%`;
}

export function formatCores(cores: number): string {
  if (cores === 0) return "0";
  if (cores < 0.001) return "<0.001";
  return cores.toFixed(cores < 1 ? 3 : cores < 100 ? 2 : 0);
}

/** `absolute` is for a comparison, which is otherwise of shares. */
export type Measure = Pick<FlameData, "type" | "unit" | "total" | "from" | "to" | "base"> & { absolute?: boolean };

/** A level's values are averages over time, where the others' are sums. */
export const isLevel = ({ type }: { type: string }) => ["inuse_space", "inuse_objects", "goroutines"].includes(type);

/** The cores that `value` kept busy on average over the profile's range, if it is CPU time. */
export function coresOf(value: number, { type, unit, from, to }: Measure): number | undefined {
  const nanoseconds = (Date.parse(to) - Date.parse(from)) * 1e6;
  return type === "cpu" && unit === "nanoseconds" && nanoseconds > 0 ? value / nanoseconds : undefined;
}
