/** Time ranges, as the API spells them and as people read them. */

import { formatSeconds } from "../flame/units";
import type { Span } from "../model";

export interface Range {
  from: string;
  to: string;
}

export const PRESETS = ["5m", "15m", "1h", "6h", "24h", "7d"];

/** Whether the range moves with the clock: an end is neither a date nor Unix seconds. */
export function isLive(from: string, to: string): boolean {
  const isFixed = (time: string) => /^(\d{4}-\d\d-\d\d|\d{9})/.test(time);
  return !isFixed(from) || !isFixed(to);
}

const SECONDS: Record<string, number> = { "": 1, s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };

/** In milliseconds, by the browser's clock. */
function resolve(time: string, now: number): number {
  if (/^\d{4}-/.test(time)) return Date.parse(time);
  if (/^\d{9}/.test(time)) return Number(time) * 1000;
  const parts = [...time.toLowerCase().matchAll(/([\d.]+)\s*([smhdw]?)/g)];
  return now - 1000 * parts.reduce((sum, [, count, unit]) => sum + Number(count) * (SECONDS[unit ?? ""] ?? 1), 0);
}

/** To the second. */
export function fixedRange(from: number, to: number): Range {
  const write = (time: number) => new Date(Math.round(time / 1000) * 1000 || 0).toISOString().replace(".000Z", "Z");
  return { from: write(from), to: write(to) };
}

export function millisecondsOf({ from, to }: Range, now = Date.now()): [from: number, to: number] {
  return [resolve(from, now), resolve(to, now)];
}

/** The range of the same length that ends where this one starts, and moves with the clock if it does. */
export function periodBefore(range: Range): Range {
  const [, count, unit] = /^(\d+)([smhd])$/.exec(range.from) ?? [];
  if (unit && range.to === "now") return { from: `${2 * Number(count)}${unit}`, to: range.from };
  const [from, to] = millisecondsOf(range);
  return fixedRange(2 * from - to, from);
}

/** Three times as long, around the same middle, but not into the future. */
export function widen(range: Range): Range {
  const [from, to] = millisecondsOf(range);
  const end = Math.min(2 * to - from, Math.max(to, Date.now()));
  return fixedRange(end - 3 * (to - from), end);
}

/** The value of a `datetime-local` input, which is in the browser's time zone. */
export function toLocalInput(time: Date): string {
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

export function fromLocalInput(value: string): string {
  return fixedRange(Date.parse(value), 0).from;
}

const CLOCK: Intl.DateTimeFormatOptions = {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
};

let formatter: Intl.DateTimeFormat | undefined;
const clock = () => (formatter ??= new Intl.DateTimeFormat(undefined, CLOCK));

/** Has the browser load its locale's data, which takes tens of milliseconds. Call it while waiting for an answer. */
export function prepareFormats(): void {
  clock().formatRange(0, 1000);
  formatSeconds(1);
}

export function describeTime(time: string): string {
  return clock().format(new Date(time));
}

export function describeRange(from: string, to: string): string {
  return clock().formatRange(new Date(from), new Date(to));
}

/** The range that gives the same answer again, whatever the time is by then. */
export const askedRange = (span: Span): Range => ({ from: span.asked_from ?? span.from, to: span.asked_to ?? span.to });

/** A smaller part of a range goes without a word. */
const NOTABLE_PART = 0.1;

const secondsBetween = (from: string, to: string) => (Date.parse(to) - Date.parse(from)) / 1000;

/** Where an answer is not simply of the range that was asked for, how it differs. */
export function describeCoverage(span: Span, skipsWarmUp: boolean): string[] {
  if (!span.asked_from || !span.asked_to) return [];
  const asked = secondsBetween(span.asked_from, span.asked_to);
  const read = secondsBetween(span.from, span.to);
  const moved = Math.abs(secondsBetween(span.from, span.asked_from)) + Math.abs(secondsBetween(span.to, span.asked_to));
  const remarks = [];
  if (moved > NOTABLE_PART * asked) {
    const isAsLong = formatSeconds(read) === formatSeconds(asked);
    remarks.push(isAsLong ? "moved to where the stored intervals begin" : `rounded from the ${formatSeconds(asked)} asked for`);
  }
  const recorded = span.recorded_seconds;
  if (recorded && recorded < (1 - NOTABLE_PART) * read) {
    remarks.push(`recorded for ${formatSeconds(recorded)} of ${formatSeconds(read)}${skipsWarmUp ? ", not counting warm-up" : ""}`);
  }
  return remarks;
}
