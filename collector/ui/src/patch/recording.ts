/**
 * A capture's timeline, as the heat map and the lanes use it. Times are milliseconds from its start.
 * HTML reports have this folder too, so it touches neither the network nor the URL.
 */

import type { Frame } from "../flame/tree";
import { formatValue } from "../flame/units";
import type { CaptureTimeline } from "../model";

export interface Span {
  from: number;
  to: number;
}

/** A tick or a wait. */
export interface Event extends Span {
  /** The time that it stands for, with that of the events that were not sampled. */
  value: number;
  state: string;
  thread: number;
  path: number;
}

export interface Recording {
  start: string;
  duration: number;
  thinning: number;
  threads: CaptureTimeline["threads"];
  frames: Frame[];
  /** By number. The first is the empty path, and each comes after its caller. */
  paths: { caller: number; frame: number }[];
  /** In the order of their starts. */
  events: Event[];
  /** Those that its events have, in the order of `STATES`. */
  states: string[];
}

export const STATES = ["running", "throttled", "runqueue", "lock", "network", "disk", "sleep", "other", "idle"];

export function readRecording({ start, duration_micros, thinning, threads, frames, paths, events, states }: CaptureTimeline): Recording {
  let micros = 0;
  return {
    start,
    duration: duration_micros / 1000,
    thinning,
    threads,
    frames,
    paths: [{ caller: 0, frame: -1 }, ...paths.caller.map((caller, i) => ({ caller, frame: paths.frame[i] ?? -1 }))],
    events: events.delay_micros.map((delay, i) => {
      micros += delay;
      return {
        from: micros / 1000,
        to: (micros + Math.max(1, events.length_micros[i] ?? 0)) / 1000,
        value: (events.value_micros[i] ?? 0) / 1000,
        state: states[events.state[i] ?? -1] ?? "other",
        thread: events.thread[i] ?? 0,
        path: events.path[i] ?? 0,
      };
    }),
    states: STATES.filter((state) => states.includes(state)),
  };
}

/** An activity is a state, or `waiting`, or `any`. This is what a profile of that event or type holds. */
export const activityOf = (event: string) => ({ offcpu: "waiting", wall: "any" } as Partial<Record<string, string>>)[event] ?? "running";

/** The type of an activity's profiles. */
export const typeOf = (activity: string) => ({ running: "cpu", any: "wall" } as Partial<Record<string, string>>)[activity] ?? "offcpu";

/** `waiting` has idle waits only if `idle`. */
export function eventsOf({ events }: Recording, activity: string, idle: boolean): Event[] {
  if (activity === "any") return events;
  return events.filter(({ state }) => (activity === "waiting" ? state !== "running" && (idle || state !== "idle") : state === activity));
}

export const overlap = (a: Span, b: Span) => Math.max(0, Math.min(a.to, b.to) - Math.max(a.from, b.from));

/** From 0 to 1. */
export const partWithin = (event: Event, span: Span) => overlap(event, span) / (event.to - event.from);

/** The label of the function in which a path ends. */
export const labelOf = ({ frames, paths }: Recording, path: number) => frames[paths[path]?.frame ?? -1]?.label ?? "";

export const formatMillis = (millis: number) => formatValue(millis * 1e6, "nanoseconds");

/** As a number of seconds, to the millisecond. */
export const asSeconds = (millis: number) => String(Math.round(millis) / 1000);

export const describeSpan = ({ from, to }: Span) => `${asSeconds(from)} s to ${asSeconds(to)} s`;

/** As a URL has it, such as `12.3-12.6`. */
export const spellPatch = (patch: Span | undefined) => (patch ? `${asSeconds(patch.from)}-${asSeconds(patch.to)}` : "");

export function parsePatch(text: string): Span | undefined {
  const [from = NaN, to = NaN] = text.split("-").map((seconds) => Math.round(Number(seconds) * 1000));
  return from < to && Number.isFinite(to) ? { from, to } : undefined;
}
