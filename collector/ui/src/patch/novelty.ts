/**
 * Which call paths a span has clearly more of than the rest of its recording.
 * It gives what the collector's report/src/timeline/novelty.rs does, which explains the test.
 */

import { type Event, labelOf, partWithin, type Recording, type Span } from "./recording";

const MIN_SAMPLES = 2.5;
const MIN_RATIO = 2;
const MIN_SURPRISE = 9;
const STRIKING_SHARE = 0.875;
const STRIKING_PART = 0.25;
const TICK_MILLIS = 10;

/** A wait is as much evidence as the ticks that would fit in it, and at least as much as one. */
const samplesOf = ({ from, to }: Event) => Math.max(1, (to - from) / TICK_MILLIS);

/** A whole recording's events of one activity, which a span of it is compared with. */
export interface Baseline {
  recording: Recording;
  events: Event[];
  /** The number of samples in each path, with those of its callees. */
  samples: Float64Array;
}

/** For each path, the sum of `amountOf` over its events and its callees'. */
export function totalsOf({ paths }: Recording, events: Event[], amountOf: (event: Event) => number): Float64Array {
  const totals = new Float64Array(paths.length);
  for (const event of events) totals[event.path] = (totals[event.path] ?? 0) + amountOf(event);
  for (let path = paths.length - 1; path > 0; path--) {
    const caller = paths[path]?.caller ?? 0;
    totals[caller] = (totals[caller] ?? 0) + (totals[path] ?? 0);
  }
  return totals;
}

export const baselineOf = (recording: Recording, events: Event[]): Baseline => ({ recording, events, samples: totalsOf(recording, events, samplesOf) });

/**
 * For each path in the span, the share of its time there that is new. `events` must have all that touch the span.
 * A search through many spans gives chance as many `tries`, and so needs more evidence.
 */
export function newShares({ recording, samples }: Baseline, events: Event[], span: Span, tries = 1): Map<number, number> {
  const callerOf = (path: number) => recording.paths[path]?.caller ?? 0;
  const length = Math.min(span.to, recording.duration) - span.from;
  const scale = length / Math.max(1e-6, recording.duration - length);
  const isSurprising = (inside: number, all: number) => {
    const expected = (Math.max(0, all - inside) + 1) * scale;
    return inside >= MIN_SAMPLES && inside >= MIN_RATIO * expected && inside * Math.log(inside / expected) - (inside - expected) >= MIN_SURPRISE + Math.log(tries);
  };
  /** `total` and `remainder` are samples in the span. `explained` are those of its new callees, in the span or not. */
  const counts = new Map<number, { total: number; remainder: number; explained: number; share?: number }>();
  for (const event of events) {
    const inside = samplesOf(event) * partWithin(event, span);
    if (inside === 0) continue;
    for (let path = event.path; !counts.has(path); path = callerOf(path)) counts.set(path, { total: 0, remainder: 0, explained: 0 });
    const own = counts.get(event.path);
    if (own) own.total = own.remainder += inside;
  }
  const calleesFirst = [...counts].sort(([a], [b]) => b - a);
  for (const [path, own] of calleesFirst) {
    const { total, remainder, explained } = own;
    const all = samples[path] ?? 0;
    const usual = Math.max(0, all - explained - remainder) * scale;
    const isNew = (remainder > MIN_RATIO * usual && isSurprising(total, all)) || isSurprising(remainder, all - explained);
    if (isNew) own.share = 1 - usual / remainder;
    const caller = path > 0 ? counts.get(callerOf(path)) : undefined;
    if (!caller) continue;
    caller.total += total;
    caller.remainder += isNew ? 0 : remainder;
    caller.explained += isNew ? all : explained;
  }
  const newSamples = (least: number) => calleesFirst.reduce((sum, [, { share = 0, remainder }]) => sum + (share >= least ? share * remainder : 0), 0);
  const least = newSamples(STRIKING_SHARE) >= STRIKING_PART * newSamples(0) ? STRIKING_SHARE : 0;
  const shares = new Map<number, number>();
  for (const [path, { share = -1 }] of calleesFirst.reverse()) shares.set(path, share >= least ? share : shares.get(callerOf(path)) ?? 0);
  return shares;
}

/** The time that each event stands for in a span, or the part of that which is new. */
export function valuesIn(baseline: Baseline, span: Span, onlyNew: boolean): (event: Event) => number {
  const shares = onlyNew ? newShares(baseline, baseline.events, span) : undefined;
  return (event) => event.value * partWithin(event, span) * (shares ? shares.get(event.path) ?? 0 : 1);
}

export interface News {
  /** In milliseconds. */
  total: number;
  /** The function under which most of it lies, and how much does. */
  main?: { label: string; total: number };
}

/** What is new in a span. Its function is the outermost that is about as rare elsewhere as any of its callees. */
export function newsOf(baseline: Baseline, span: Span): News {
  const { recording, events, samples } = baseline;
  const fresh = totalsOf(recording, events, valuesIn(baseline, span, true));
  const inside = totalsOf(recording, events, (event) => samplesOf(event) * partWithin(event, span));
  const total = fresh[0] ?? 0;
  const length = Math.min(span.to, recording.duration) - span.from;
  // At most one callee has over half, so these are one line of calls. The outermost is the process.
  const line = recording.paths.flatMap(({ caller }, path) => (caller > 0 && (fresh[path] ?? 0) > total / 2 ? [path] : []));
  const rarities = line.map((path) => 1 - (((samples[path] ?? 0) / (inside[path] ?? 1) - 1) * length) / (recording.duration - length));
  const rarest = rarities.reduce((most, rarity) => Math.max(most, rarity), 0);
  const outermost = rarities.findIndex((rarity) => rarity >= 0.9 * rarest);
  // If all of the line is rare, as where a service otherwise does nothing, only its end says much.
  const main = outermost === 0 ? line.at(-1) : line[outermost];
  return { total, main: main === undefined ? undefined : { label: labelOf(recording, main), total: fresh[main] ?? 0 } };
}
