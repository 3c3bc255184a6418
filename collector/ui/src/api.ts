/** The collector's HTTP API. Every request the page makes goes through `ask`. */

import type { Capture, CaptureRequest, Functions, JudgedRollout, Known, Overview, Profile, Rollout, Session, Targets, Timelines } from "./model";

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
  const timeout = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  const signal = request.signal ? AbortSignal.any([request.signal, timeout]) : timeout;
  const response = await fetch(address, { ...request, signal }).catch((cause: unknown) => {
    const message = timeout.aborted
      ? `The collector gave no answer in ${TIMEOUT_SECONDS} s. Try a shorter range or a single workload.`
      : "Cannot reach the collector. Check that it is running, and any port-forward or proxy in front of it.";
    throw new Error(message, { cause });
  });
  if (response.status === 401) access.dispatchEvent(new Event("denied"));
  if (response.ok) return response;
  const body = (await response.json().catch(() => null)) as { error?: string } | null;
  throw new Error(body?.error ?? notJson(response));
}

/** A proxy in front of the collector answers its own errors in HTML. */
const notJson = ({ status }: Response) => `Expected JSON from the collector, but got HTTP ${status}. Check any proxy in front of it.`;

async function send<T>(address: string, request: RequestInit): Promise<T> {
  const response = await ask(address, request);
  return response.json().catch((cause: unknown) => { throw new Error(notJson(response), { cause }); }) as Promise<T>;
}

const json = (body: object) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

const get = <T>(route: string) => (parameters: Parameters, signal: AbortSignal) => send<T>(url(route, parameters), { signal });

/** The last file that was opened. The collector keeps none, so it goes with each request that has the parameter `file`. */
export const opened: { file?: File } = {};

/** The collector's limit. A browser reports a refusal in mid-upload as a broken connection. */
const MAX_FILE_MEBIBYTES = 64;

const analyse = <T>(route: string) => async ({ file, ...parameters }: Parameters, signal: AbortSignal) => {
  if (!file) return get<T>(route)(parameters, signal);
  if ((opened.file?.size ?? 0) > MAX_FILE_MEBIBYTES * 2 ** 20) {
    throw new Error(`The file is over the limit of ${MAX_FILE_MEBIBYTES} MiB. Make a smaller one of it with pilotlight convert.`);
  }
  return send<T>(url(`file/${route}`, parameters), { method: "POST", body: opened.file, signal });
};

export const fetchProfile = analyse<Profile>("flamegraph");
export const fetchFunctions = analyse<Functions>("functions");
export const fetchTimelines = get<Timelines>("timeline");
export const fetchOverview = get<Overview>("overview");
export const fetchKnown = get<Known>("labels");
export const fetchRollouts = get<{ rollouts: Rollout[] }>("rollouts");
export const fetchRegressions = get<{ rollouts: JudgedRollout[] }>("regressions");
export const fetchCaptures = get<{ captures: Capture[] }>("captures");
export const fetchCapture = get<Capture>("capture");
export const fetchTargets = (signal: AbortSignal) => get<Targets>("targets")({}, signal);

export const startCapture = (request: Partial<CaptureRequest>) => send<Capture>("api/v1/captures", json(request));
export const cancelCapture = (id: string) => send<Capture>(url("capture/cancel", { id }), { method: "POST" });

export const fetchSession = () => send<Session>(SESSION, {});
export const logIn = (token: string) => send<Session>(SESSION, json({ token }));
export const logOut = () => send<Session>(SESSION, { method: "DELETE" });

/** The file that was opened, in another format. */
export async function convertFile(parameters: Parameters): Promise<Blob> {
  return (await ask(url("file/profile", parameters), { method: "POST", body: opened.file })).blob();
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));
