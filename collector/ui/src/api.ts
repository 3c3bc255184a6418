/** The collector's HTTP API. Every request the page makes goes through `send`. */

import type { FlameData } from "./flame/tree";

export type Labels = Partial<Record<string, string>>;

export interface Series {
  type: string;
  unit: string;
  labels: Labels;
  total: number;
}

/** Each share is from 0 to 1, or null when the source of the profile does not report it. */
export interface Completeness {
  sampled: number | null;
  whole: number | null;
  named: number | null;
  reason: { name: string; cause: string; remedy: string } | null;
}

export interface Profile extends FlameData {
  completeness: Completeness;
  warnings: string[];
}

export interface Targets {
  agents: { node: string; version: string; last_seen: string }[];
  targets: { node: string; labels: Labels }[];
}

export interface Selection {
  query: string;
  from: string;
  to: string;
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
  /** An event with an `error` has no profile. */
  results: { event: string; engine: string; error: string; samples: number }[];
}

export interface Capture {
  state: "running" | "finished";
  cancelled: boolean;
  request: { events: string[]; requested_by: string; reason: string };
  duration_nanos: number;
  created: string;
  counts: { total: number; done: number; partial: number; failed: number };
  warnings: string[];
  targets: CaptureTarget[];
}

/** `target` is an index, or "" for all of them, merged. */
export interface CaptureSelection {
  id: string;
  target: string;
  event: string;
}

export interface Session {
  login_required: boolean;
  logged_in: boolean;
}

export type Format = "html" | "svg" | "pprof" | "folded" | "perf" | "top" | "json";

/** The collector merges the smallest frames of a larger graph, which bounds each refresh. */
const MAX_NODES = 50_000;
const TIMEOUT_SECONDS = 60;
const SESSION = "api/v1/session";

function url(route: string, parameters: Record<string, string>): string {
  return `api/v1/${route}?${new URLSearchParams(parameters).toString()}`;
}

/** Fires `denied` when the collector wants a login. */
export const access = new EventTarget();

function get<T>(route: string, parameters: Record<string, string>, cancel: AbortSignal): Promise<T> {
  return send(url(route, parameters), { signal: cancel });
}

async function send<T>(address: string, request: RequestInit): Promise<T> {
  const timeout = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  const signal = request.signal ? AbortSignal.any([request.signal, timeout]) : timeout;
  const response = await fetch(address, { ...request, signal }).catch((cause: unknown) => {
    const message = timeout.aborted
      ? `The collector gave no answer in ${TIMEOUT_SECONDS} s. Try a shorter range or a single workload.`
      : "Cannot reach the collector. Check that it is running, and any port-forward or proxy in front of it.";
    throw new Error(message, { cause });
  });
  if (response.status === 401) access.dispatchEvent(new Event("denied"));
  // A proxy in front of the collector answers its own errors in HTML.
  const body = (await response.json().catch(() => null)) as (T & { error?: string }) | null;
  if (response.ok && body) return body;
  throw new Error(body?.error ?? `Expected JSON from the collector, but got HTTP ${response.status}. Check any proxy in front of it.`);
}

export async function fetchSeries({ query, from, to }: Selection, cancel: AbortSignal): Promise<Series[]> {
  return (await get<{ series: Series[] }>("series", { query, from, to }, cancel)).series;
}

export function fetchProfile({ query, from, to }: Selection, cancel: AbortSignal): Promise<Profile> {
  return get("flamegraph", { query, from, to, max_nodes: String(MAX_NODES) }, cancel);
}

export function fetchTargets(cancel: AbortSignal): Promise<Targets> {
  return get("targets", {}, cancel);
}

export function fetchCapture(id: string, cancel: AbortSignal): Promise<Capture> {
  return get("capture", { id }, cancel);
}

const ofCapture = ({ id, target, event }: CaptureSelection) => ({ id, event, ...(target !== "" && { target }) });

export function fetchCaptureProfile(selection: CaptureSelection, cancel: AbortSignal): Promise<Profile> {
  return get("capture/flamegraph", { ...ofCapture(selection), max_nodes: String(MAX_NODES) }, cancel);
}

export function fetchSession(): Promise<Session> {
  return send(SESSION, {});
}

export function logIn(token: string): Promise<Session> {
  return send(SESSION, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ token }) });
}

export function logOut(): Promise<Session> {
  return send(SESSION, { method: "DELETE" });
}

export function downloadUrl({ query, from, to }: Selection, format: Format): string {
  return url("profile", { query, from, to, format });
}

export function captureDownloadUrl(selection: CaptureSelection, format: Format): string {
  return url("capture/profile", { ...ofCapture(selection), format });
}
