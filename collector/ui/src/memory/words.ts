/** Memory and its growth in words, and the views that show growth. */

import { formatSeconds, formatValue } from "../flame/units";
import type { WorkloadMemory } from "../model";
import { fixedRange, type Range } from "../page/range";
import { HOME, type View } from "../page/view";

type Container = WorkloadMemory["worst"];

/** What each value of the label `memory` holds. */
export const KINDS = new Map([
  ["anonymous", "heaps and stacks"],
  ["cache", "files in use"],
  ["reclaimable", "idle files"],
  ["shared", "tmpfs and segments"],
  ["sockets", "network buffers"],
  ["kernel", "its own tables"],
]);

export function describeGrowth(bytes: number | null): string {
  if (bytes === null) return "–";
  return bytes === 0 ? "0" : `${bytes < 0 ? "−" : "+"}${formatValue(Math.abs(bytes), "bytes")}`;
}

/** The time left until the limit, or else why none is given. */
export function describeOutlook({ shape, limit_bytes, bytes_per_second, seconds_to_limit }: Pick<Container, "shape" | "limit_bytes" | "bytes_per_second" | "seconds_to_limit">) {
  if (shape === "unknown") return { text: "too early to say", help: "It takes five minutes of readings, and nine steps of the range" };
  if (shape === "flat") return { text: "not growing", help: "It has hardly changed in this range" };
  if (shape === "uneven") return { text: "not steady", help: "It has not grown at one pace, so no time can be foretold. Another range may show one" };
  const pace = `It grows steadily, by ${formatValue(3600 * (bytes_per_second ?? 0), "bytes")} an hour`;
  if (limit_bytes === null) return { text: "growing, no limit", help: pace };
  if (seconds_to_limit === null) return { text: "growing slowly", help: `${pace}. The limit is too far off to foretell from this range` };
  return { text: seconds_to_limit < 60 ? "under 1 min" : `about ${formatSeconds(seconds_to_limit)}`, help: `${pace}. This is the time to its limit if that goes on` };
}

/** The least time left first, then what grows steadily, then the rest by their growth. */
export function byUrgency({ worst: a }: WorkloadMemory, { worst: b }: WorkloadMemory): number {
  const left = ({ seconds_to_limit }: Container) => seconds_to_limit ?? Number.MAX_VALUE;
  return left(a) - left(b) || (b.bytes_per_second ?? 0) - (a.bytes_per_second ?? 0) || b.grown_bytes - a.grown_bytes;
}

export function stepAround(middle: string, seconds: number): Range {
  return fixedRange(Date.parse(middle) - 500 * seconds, Date.parse(middle) + 500 * seconds);
}

/** Compares a level in the step around `until` with that around `since`. */
export function growthBetween(query: string, since: string, until: string, stepSeconds: number): View {
  const base = stepAround(since, stepSeconds);
  return { ...HOME, page: "compare", query, ...stepAround(until, stepSeconds), base_from: base.from, base_to: base.to, compare: "absolute" };
}
