/** The collector's HTTP API. Every request the page makes goes through `ask`. */

import { contentsOf } from "./file/opened";
import type { Advice, Capture, Captures, CaptureTimeline, Costs, Failure, FunctionReport, Functions, FunctionSource, Identity, JudgedRollouts, KillAccount, LabelList, MemoryOverview, MissingSymbols, NewCapture, Overview, Profile, Rollouts, SeriesList, Session, Targets, Throttling, Timelines } from "./model";

/** A list is a parameter that repeats. What is empty is left out. */
export type Parameters = Partial<Record<string, string | string[]>>;

const TIMEOUT_SECONDS = 60;
const SESSION = "api/v1/session";

export function url(route: string, parameters: Parameters): string {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().filter(Boolean).map((one) => [name, one]));
  return `api/v1/${route}?${new URLSearchParams(pairs).toString()}`;
}

/** Fires `denied` when the collector wants a login. */
export const access = new EventTarget();

/** The answer, if it is a success. */
async function ask(address: string, request: RequestInit): Promise<Response> {
  // Only the wait for the answer's start is limited, since a large file may be slow to arrive.
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_SECONDS * 1000);
  const signal = request.signal ? AbortSignal.any([request.signal, timeout.signal]) : timeout.signal;
  const response = await fetch(address, { ...request, signal }).catch((cause: unknown) => {
    const message = timeout.signal.aborted
      ? `The collector gave no answer in ${TIMEOUT_SECONDS} s. Try a shorter range or a single workload.`
      : "Cannot reach the collector. Check that it is running, and any port-forward or proxy in front of it.";
    throw new Error(message, { cause });
  }).finally(() => clearTimeout(timer));
  if (response.status === 401) access.dispatchEvent(new Event("denied"));
  if (response.ok) return response;
  const body = (await response.json().catch(() => null)) as Partial<Failure> | null;
  throw new Error(body?.error ?? notJson(response));
}

/** A proxy in front of the collector answers its own errors in HTML. */
const notJson = ({ status }: Response) => `Expected JSON from the collector, but got HTTP ${status}. Check any proxy in front of it.`;

async function send<T>(address: string, request: RequestInit): Promise<T> {
  const response = await ask(address, request);
  return response.json().catch((cause: unknown) => { throw new Error(notJson(response), { cause }); }) as Promise<T>;
}

const json = (body: object) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

const get = <T>(route: string) => (parameters: Parameters, signal?: AbortSignal) => send<T>(url(route, parameters), { signal });

/** The collector keeps no file, so one goes with each request whose parameter `file` has its ID. */
const analyse = <T>(route: string) => async ({ file, ...parameters }: Parameters, signal: AbortSignal) => {
  if (!file) return get<T>(route)(parameters, signal);
  return send<T>(url(`file/${route}`, parameters), { method: "POST", body: await contentsOf(String(file)), signal });
};

export const fetchProfile = analyse<Profile>("flamegraph");
export const fetchFunctions = analyse<Functions>("functions");
export const fetchFunction = analyse<FunctionReport>("function");
export const fetchSource = get<FunctionSource>("source");
export const fetchTimelines = get<Timelines>("timeline");
export const fetchOverview = get<Overview>("overview");
export const fetchMemory = get<MemoryOverview>("memory");
export const fetchThrottling = get<Throttling>("throttling");
export const fetchCosts = get<Costs>("costs");
export const fetchAdvice = get<Advice>("advice");
export const fetchMissingSymbols = get<MissingSymbols>("symbols/missing");
export const fetchLabels = get<LabelList>("labels");
export const fetchRollouts = get<Rollouts>("rollouts");
export const fetchRegressions = get<JudgedRollouts>("regressions");
export const fetchCaptures = get<Captures>("captures");
export const fetchCapture = get<Capture>("capture");
export const fetchCaptureTimeline = get<CaptureTimeline>("capture/timeline");
export const fetchSeries = get<SeriesList>("series");
export const fetchKillAccount = get<KillAccount>("capture/account");
export const fetchIdentity = (signal: AbortSignal) => get<Identity>("identity")({}, signal);
export const fetchTargets = (signal: AbortSignal) => get<Targets>("targets")({}, signal);

export const startCapture = (request: NewCapture) => send<Capture>("api/v1/captures", json(request));
export const cancelCapture = (id: string) => send<Capture>(url("capture/cancel", { id }), { method: "POST" });

export const fetchSession = () => send<Session>(SESSION, {});
export const logIn = (token: string) => send<Session>(SESSION, json({ token }));
export const logOut = () => send<Session>(SESSION, { method: "DELETE" });

/** The file at one of the API's URLs, under the name that the collector gives it. */
export async function fetchFile(address: string, request: RequestInit = {}): Promise<File> {
  const response = await ask(address, request);
  const name = /filename="([^"]+)"/.exec(response.headers.get("Content-Disposition") ?? "")?.[1];
  const contents = await response.blob();
  return new File([contents], name ?? "profile", { type: contents.type });
}

/** A file that was opened, in another format. */
export async function convertFile(id: string, parameters: Parameters): Promise<File> {
  return fetchFile(url("file/profile", parameters), { method: "POST", body: await contentsOf(id) });
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));
