/** The answers of the collector's HTTP API. docs/api.md is their reference. */

import type { FlameData, Frame } from "./flame/tree";
import type { Measure } from "./flame/units";

export type Labels = Partial<Record<string, string>>;

export interface Selection {
  query: string;
  from: string;
  to: string;
}

/** Each share is from 0 to 1, or null when the source of the profile does not report it. */
export interface Completeness {
  sampled: number | null;
  whole: number | null;
  named: number | null;
  reason: { name: string; cause: string; remedy: string; files?: string[] } | null;
}

/** The time that an answer is of. */
export interface Span {
  /** The range that was really read. */
  from: string;
  to: string;
  /** The range that was asked for, by the collector's clock. A capture or a file has none. */
  asked_from: string | null;
  asked_to: string | null;
  /** How much of the range was recorded, if that is known. */
  recorded_seconds: number | null;
}

export interface Emptiness {
  cause: "no_data" | "no_type" | "other_time" | "no_labels" | "idle";
  message: string;
}

export interface Measured extends Measure, Span {
  /** `total` for each recorded second. */
  rate: number | null;
  empty: Emptiness | null;
  completeness: Completeness;
  warnings: string[];
}

export interface Profile extends Omit<FlameData, "base">, Measured {
  base?: Measured & { scale: number };
  /** Those that a file holds. */
  types?: string[];
}

export interface FunctionRow extends Omit<Frame, "hash"> {
  self: number;
  total: number;
  base_self?: number;
  base_total?: number;
}

export interface Functions extends Measured {
  base?: Profile["base"];
  functions: FunctionRow[];
  count: number;
  matched?: { total: number; base_total?: number; regex: boolean };
}

/** An amount each second, or a level. It is null where nothing was recorded. */
export type Rate = number | null;

export interface Line {
  labels: Labels;
  total: number;
  rate: Rate;
  /** One for each step. */
  rates: Rate[];
}

export interface Timelines extends Span {
  type: string;
  unit: string;
  /** Of the first point. */
  start: string;
  step_seconds: number;
  lines: Line[];
  rest: Line | null;
  warnings: string[];
}

/** A rate beside that of the period before. */
export interface Growth {
  rate: Rate;
  rate_before: Rate;
  /** 0.1 is a tenth more. It is null if the rate before is 0 or not known. */
  change: number | null;
}

export interface Overview extends Timelines, Growth {
  total: number;
  /** One for each workload. */
  lines: (Line & Growth)[];
  functions: { label: string; self: number; rate: Rate; labels: Labels }[];
}

export interface Known {
  types: { type: string }[];
  labels: Partial<Record<string, string[]>>;
}

export interface Rollout {
  time: string;
  namespace: string;
  workload: string;
  container: string;
  previous_image: string;
  image: string;
  previous_digest: string;
  digest: string;
}

export interface Agent {
  node: string;
  version: string;
  last_seen: string;
  state: "running" | "silent" | "stopped";
  silent_seconds: number;
  /** Positive if the node's clock is ahead of the collector's. */
  clock_skew_seconds: number | null;
}

export interface Target {
  node: string;
  state: Agent["state"];
  labels: Labels;
  container_id: string;
  completeness: Completeness;
}

export interface Targets {
  agents: Agent[];
  targets: Target[];
}

export interface CaptureTarget {
  index: number;
  node: string;
  namespace: string;
  workload: string;
  pod: string;
  container: string;
  state: "pending" | "sampling" | "finishing" | "done" | "partial" | "failed";
  cause: string;
  message: string;
  notes: string[];
  started: string | null;
  /** An event with an `error` has no profile. */
  results: { event: string; engine: string; error: string; samples: number }[];
  originals: { extension: string; size_bytes: number }[];
}

export interface CaptureRequest {
  namespace: string;
  selector: string;
  pods: string[];
  container: string;
  nodes: string[];
  events: string[];
  duration: string;
  engine: string;
  requested_by: string;
  reason: string;
}

export interface Capture {
  id: string;
  state: "running" | "finished";
  cancelled: boolean;
  request: CaptureRequest;
  /** Selects the continuous `cpu` profile of its targets' workloads. */
  selector: string;
  duration_nanos: number;
  created: string;
  counts: { total: number; done: number; partial: number; failed: number };
  warnings: string[];
  targets: CaptureTarget[];
}

export interface ShareChange {
  function: string;
  points: number;
  cores: number | null;
  bytes_per_second: number | null;
  confidence: number;
  /** A change in the code cannot be told from one in the traffic. */
  may_be_traffic: boolean;
  /** Outermost first, and last the function. */
  path: string[];
}

export interface JudgedRollout extends Rollout {
  /** The query string of its comparison. */
  link: string;
  /** Empty unless the previous image came back. */
  rolled_back_at: string;
  judgement: { verdict: string; type: string; changes: ShareChange[] };
}

export interface Session {
  login_required: boolean;
  logged_in: boolean;
  /** The browser has a login that the collector no longer takes. */
  login_ended: boolean;
  can_capture: boolean;
}
