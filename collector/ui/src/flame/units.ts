/** Writes a profile's values as people read them. */

type Scale = [size: number, suffix: string][];

const SCALES: Record<string, Scale> = {
  nanoseconds: [[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"]],
  bytes: [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"], [2 ** 40, "TiB"]],
};

// A page's first formatter takes tens of milliseconds to make, so none is made before its first request.
let threeDigits: Intl.NumberFormat | undefined;
let noFraction: Intl.NumberFormat | undefined;

const inFull = (value: number) => (noFraction ??= new Intl.NumberFormat("en", { maximumFractionDigits: 0 })).format(value);
const rounded = (value: number) => (value < 100 ? (threeDigits ??= new Intl.NumberFormat("en", { maximumSignificantDigits: 3 })).format(value) : inFull(value));

export function formatValue(value: number, unit: string): string {
  const scale = Object.hasOwn(SCALES, unit) ? SCALES[unit] : undefined;
  if (!scale && inFull(value) === "1" && unit.endsWith("s")) return `1 ${unit.slice(0, -1)}`;
  if (!scale) return unit === "count" ? inFull(value) : `${inFull(value)} ${unit}`;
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

/** What one profile's values are measured against. */
export interface Totals {
  total: number;
  /** The total before any focus. Shares are of this. */
  whole_total: number;
  recorded_seconds: number | null;
  /** In a comparison, the mean number that ran. */
  pods?: number | null;
}

/** How a comparison sets its sides against each other: as shares, as amounts, or as amounts for each pod. */
export type Footing = "share" | "absolute" | "pod";

export interface Kind {
  type: string;
  unit: string;
}

/** What it takes to write a profile's values: their unit, and the totals that shares and cores come from. */
export interface Measure extends Kind, Totals {
  /** `scale` brings the base's values to the profile's footing. */
  base?: Totals & { scale: number };
  footing?: Footing;
}

/** A level's values are averages over time, where the others' are sums. */
export const isLevel = ({ type }: Kind) => ["inuse_space", "inuse_objects", "goroutines", "resident"].includes(type);

export const isCpuTime = ({ type, unit }: Kind) => type === "cpu" && unit === "nanoseconds";

/** Its rate, in seconds waited each second, is the number of threads that wait. */
export const isWaitTime = ({ type, unit }: Kind) => type === "offcpu" && unit === "nanoseconds";

/** One core, as a rate of CPU time: nanoseconds each second. */
export const CORE = 1e9;

/** Writes one of the collector's rates of CPU time. */
export const rateAsCores = (rate: number | null) => (rate === null ? "–" : formatCores(rate / CORE));

/** The cores that `value` kept busy while it was recorded, if it is CPU time and that time is known. */
export function coresOf(value: number, measure: Kind & Pick<Totals, "recorded_seconds">): number | undefined {
  return isCpuTime(measure) && measure.recorded_seconds ? value / measure.recorded_seconds / CORE : undefined;
}

/** A length of time in a sentence, where two digits are enough. */
export function formatSeconds(seconds: number): string {
  return formatValue(Math.round(seconds) * 1e9, "nanoseconds").replace(/^\d+\.\d+/, (digits) => String(Number(Number(digits).toPrecision(2))));
}
