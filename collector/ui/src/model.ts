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
  reason: { name: string; cause: string; remedy: string } | null;
}

export interface Measured extends Measure {
  completeness: Completeness;
  warnings: string[];
}

export interface Profile extends Omit<FlameData, "base">, Measured {
  base?: Measured & { scale: number };
  /** Those that a file holds. */
  types?: string[];
}

export interface FunctionRow extends Frame {
  self: number;
  total: number;
  base_self?: number;
  base_total?: number;
}

export interface Functions extends Measured {
  functions: FunctionRow[];
  count: number;
  matched?: { total: number; base_total?: number; regex: boolean };
}

export interface Line {
  labels: Labels;
  total: number;
  points: number[];
}

export interface Timelines {
  type: string;
  unit: string;
  from: string;
  to: string;
  /** Of the first point. */
  start: string;
  step_seconds: number;
  lines: Line[];
  rest: Line | null;
}

/** A line for each workload. */
export interface Overview extends Timelines {
  total: number;
  total_before: number;
  before: number[];
  before_is_whole: boolean;
  functions: { name: string; self: number; labels: Labels }[];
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
}

export interface Target {
  node: string;
  labels: Labels;
  container_id: string;
  completeness: Completeness;
}

export interface Targets {
  agents: { node: string; version: string; last_seen: string }[];
  targets: Target[];
}

export interface CaptureTarget {
  index: number;
  node: string;
  namespace: string;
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
  requested_by: string;
  reason: string;
}

export interface Capture {
  id: string;
  state: "running" | "finished";
  cancelled: boolean;
  request: CaptureRequest;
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
  /** Outermost first, and last the function. */
  path: string[];
}

export interface JudgedRollout extends Rollout {
  /** The query string of its comparison. */
  link: string;
  judgement: { verdict: string; type: string; changes: ShareChange[] };
}

export interface Session {
  login_required: boolean;
  logged_in: boolean;
}
