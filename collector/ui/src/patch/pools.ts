/** A recording's threads by pool, and what they did in each column of a lane. */

import { type Event, overlap, partWithin, type Recording, type Span, STATES } from "./recording";

export interface Lane {
  /** Unique in its recording. */
  key: string;
  name: string;
  /** How many threads its events are of. */
  size: number;
  /** Those that touch the span. */
  events: Event[];
  /** The milliseconds that they stand for in the span, without idle waits. */
  active: number;
}

export interface Pool extends Lane {
  threads: Lane[];
}

const mostActiveFirst = (a: Lane, b: Lane) => b.active - a.active;

export function poolsOf({ threads, events }: Recording, span: Span): Pool[] {
  const lanes = threads.map(({ id, name }, index): Lane => ({ key: String(index), name: `${name} (${id})`, size: 1, events: [], active: 0 }));
  for (const event of events) {
    const lane = lanes[event.thread];
    if (!lane || overlap(event, span) === 0) continue;
    lane.events.push(event);
    if (event.state !== "idle") lane.active += event.value * partWithin(event, span);
  }
  const isOneProcess = threads.every(({ process }) => process === threads[0]?.process);
  const members = new Map<string, { name: string; threads: Lane[] }>();
  threads.forEach(({ process, pool }, index) => {
    const key = JSON.stringify([process, pool]);
    const found = members.get(key) ?? { name: isOneProcess || pool === process ? pool : `${process} / ${pool}`, threads: [] };
    found.threads.push(...lanes.slice(index, index + 1));
    members.set(key, found);
  });
  return [...members].map(([key, { name, threads: own }]) => ({
    key,
    name,
    size: own.length,
    events: own.flatMap((lane) => lane.events),
    active: own.reduce((sum, { active }) => sum + active, 0),
    threads: own.sort(mostActiveFirst),
  })).sort(mostActiveFirst);
}

/**
 * For each column and each of `STATES`, the share of its threads' time that is known to be in that state.
 * Events count by their own lengths, so what is left of 1 is not known.
 */
export function columnsOf({ events, size }: Lane, span: Span, count: number): Float32Array {
  const shares = new Float32Array(count * STATES.length);
  const perMilli = count / (span.to - span.from);
  for (const { from, to, state } of events) {
    const left = Math.max(0, (from - span.from) * perMilli);
    const right = Math.min(count, (to - span.from) * perMilli);
    const offset = STATES.indexOf(state);
    for (let column = Math.floor(left); column < right; column++) {
      const place = column * STATES.length + offset;
      shares[place] = (shares[place] ?? 0) + (Math.min(right, column + 1) - Math.max(left, column)) / size;
    }
  }
  return shares;
}
