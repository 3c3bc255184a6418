/** The axes and shapes of a timeline. */

import { formatValue, isCpuTime, isLevel, isWaitTime, type Kind, rateAsCores } from "../flame/units";
import type { Rate, Timelines } from "../model";

export type Axes = Omit<Timelines, "lines" | "rest">;

/** Writes one of the collector's rates as cores, threads, a level, or an amount each second. */
export function formatRate(rate: Rate, kind: Kind): string {
  if (rate === null) return "not recorded";
  if (isCpuTime(kind)) return `${rateAsCores(rate)} cores`;
  if (isWaitTime(kind)) return `${rateAsCores(rate)} threads`;
  const isSmallCount = kind.unit !== "bytes" && kind.unit !== "nanoseconds" && rate < 100;
  const amount = isSmallCount ? `${Number(rate.toPrecision(2))}${kind.unit === "count" ? "" : ` ${kind.unit}`}` : formatValue(rate, kind.unit);
  return isLevel(kind) ? amount : `${amount}/s`;
}

/** The sum of some lines in each step. It is not recorded where none of them is. */
export function sumOf(lines: Rate[][]): Rate[] {
  const add = (sums: Rate[], rates: Rate[]) => rates.map((rate, i) => (rate === null ? sums[i] ?? null : rate + (sums[i] ?? 0)));
  return lines.reduce(add, []);
}

/** Each run of steps that were not recorded: its first, and the one after its last. */
export function gapsOf(rates: Rate[]): [start: number, end: number][] {
  const gaps: [number, number][] = [];
  rates.forEach((rate, i) => {
    if (rate !== null) return;
    const last = gaps.at(-1);
    if (last?.[1] === i) last[1] = i + 1;
    else gaps.push([i, i + 1]);
  });
  return gaps;
}

/** The first round number that is not below `most`, which is positive. */
export function ceilingOf(most: number, unit?: string): number {
  if (unit === "bytes" && most >= 1024) return 1024 * ceilingOf(most / 1024, unit);
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((factor) => factor * power * (1 + 1e-9) >= most) ?? 10);
}

const TICK_SECONDS = [1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 172_800, 604_800];

/** At most about `count` round times of the browser's zone, with their labels. */
export function ticksOf(from: number, to: number, count: number): [time: number, label: string][] {
  const least = (to - from) / 1000 / Math.max(1, count);
  const step = 1000 * (TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 604_800) * 604_800);
  const offset = new Date(from).getTimezoneOffset() * 60_000;
  const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: step < 60_000 ? "2-digit" : undefined, hourCycle: "h23" });
  const calendar = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
  const ticks: [number, string][] = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time < to; time += step) {
    ticks.push([time, (step >= 86_400_000 || (time - offset) % 86_400_000 === 0 ? calendar : clock).format(time)]);
  }
  return ticks;
}

/** An SVG path around the area under `heights`, each from 0 to 1, in a box that is 1 high and 1 wide for each. */
export function areaUnder(heights: number[], floor: number[] = []): string {
  const y = (height = 0) => (1 - height).toFixed(4);
  const top = heights.map((height, i) => `V${y(height)}H${i + 1}`);
  const bottom = heights.map((_, i) => `V${y(floor[i])}H${i}`).reverse();
  return `M0 1${top.join("")}${bottom.join("")}Z`;
}

/** The index of the band that covers `height`, where `values` are stacked from the bottom up. Above them all it is -1. */
export function bandAt(values: number[], height: number): number {
  let top = 0;
  return values.findIndex((value) => (top += value) > Math.max(0, height));
}
