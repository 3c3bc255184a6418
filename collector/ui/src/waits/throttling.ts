/** What a timeline draws of CPU limits, throttling and pressure. */

import { fetchThrottling } from "../api";
import { CORE, formatShare, formatValue } from "../flame/units";
import type { Rate, Selection, Throttling } from "../model";
import { SAMPLE_LABELS } from "../page/labels";
import { parseSelector, withoutLabel, withType } from "../page/selector";
import { ceilingOf } from "../timeline/rates";
import { peakOf, type Strip, type Track } from "../timeline/tracks";
import { colourOfWait } from "./classes";

export const THROTTLED_HELP = "The time for which its CPU limit held it back, summed over the CPUs on which it had work";
export const PRESSURE_HELP = "The share of the time in which some thread was ready to run and had no CPU, throttled or not";

/** A strip's scale reaches at least a tenth, so that a trifle looks like one. */
const LEAST_CEILING = 0.1;

export const hasThrottling = (query: string) => ["cpu", "offcpu"].includes(parseSelector(query)?.type ?? "");

export async function loadThrottling([selection]: [Selection, cacheKey: string], cancel: AbortSignal) {
  return { ...(await fetchThrottling({ ...selection }, cancel)), query: selection.query };
}

/** Another type of the same containers, whatever their threads did. */
export const ofContainers = (query: string, type: string) => withType(SAMPLE_LABELS.reduce(withoutLabel, query), type);

const describeCores = (cores: number) => `${Number(cores.toPrecision(3))} core${Number(cores.toPrecision(3)) === 1 ? "" : "s"}`;

function timesOf({ start, step_seconds }: Throttling, values: Rate[]) {
  return values.some((value) => value !== null) ? { start: Date.parse(start), step: 1000 * step_seconds, values } : undefined;
}

/** In the unit of the rates of `cpu`. */
export function limitOf(found: Throttling): Track | undefined {
  const times = timesOf(found, found.steps.map(({ limit_cores }) => (limit_cores === null ? null : CORE * limit_cores)));
  return times && { ...times, name: "CPU limit", help: "The sum of the selected containers' limits", colour: "var(--bad)", format: (rate) => describeCores(rate / CORE) };
}

/** What is known at no time has no strip. */
export function stripsOf(found: Throttling): Strip[] {
  const throttled = timesOf(found, found.steps.map(({ throttled_rate }) => throttled_rate));
  const pressure = timesOf(found, found.steps.map(({ contention }) => contention.pressure));
  const tracks: (Track | undefined)[] = [
    throttled && { ...throttled, name: "throttled time", help: THROTTLED_HELP, colour: colourOfWait("throttled"), format: (rate) => (rate > 0 ? `${formatValue(1e9 * rate, "nanoseconds")}/s` : "none") },
    pressure && { ...pressure, name: "CPU pressure", help: PRESSURE_HELP, colour: colourOfWait("runqueue"), format: (share) => formatShare(share, 1) },
  ];
  return tracks.flatMap((track) => (track ? [{ ...track, ceiling: ceilingOf(Math.max(LEAST_CEILING, peakOf(track))) }] : []));
}

/** For a legend: the latest limit, and what is not known although the rest is. */
export function describeLimit(found: Throttling): string | undefined {
  const { throttled_share, pressure } = found.total;
  if (throttled_share === null) return pressure === null ? undefined : "No CPU limit";
  const latest = found.steps.findLast(({ limit_cores }) => limit_cores !== null)?.limit_cores ?? null;
  const limit = latest === null ? "Filter by one workload and container to see its limit" : `Sum of CPU limits: ${describeCores(latest)}`;
  return pressure === null ? `${limit}. CPU pressure is not known` : limit;
}
