/** A capture's targets in words. */

import { count } from "../flame/units";
import type { Capture, CaptureRequest, CaptureTarget } from "../model";

const MAX_REASONS = 5;

const resultOf = (target: CaptureTarget, event: string) => target.results.find((result) => result.event === event);

export function hasProfile(target: CaptureTarget, event: string): boolean {
  return resultOf(target, event)?.error === "";
}

/** A container that its pod is named after goes without saying. */
export function podAndContainer(pod = "", container = ""): string {
  return pod.startsWith(`${container}-`) ? pod : [pod, container].filter(Boolean).join(" / ");
}

export const nameOf = ({ node, pod, container }: CaptureTarget) => podAndContainer(pod || node, container);

export function detailOf(target: CaptureTarget, event: string): string {
  const result = resultOf(target, event);
  const outcome = result?.error === "" ? `${count(result.samples, "sample")} by ${result.engine}` : target.cause.replaceAll("_", " ");
  return [outcome, target.namespace, target.node].filter(Boolean).join(" · ");
}

/** The notes to show: the picked target's, or else the capture's with those of its one pod, or those that all of its targets have. */
export function notesOf({ warnings, targets }: Pick<Capture, "warnings" | "targets">, picked: CaptureTarget | undefined): string[] {
  if (picked) return picked.notes;
  const pods = new Set(targets.map(({ node, namespace, pod, container }) => [node, namespace, pod || container].join("/")));
  if (pods.size > 1) return [...warnings, ...(targets[0]?.notes ?? []).filter((note) => targets.every(({ notes }) => notes.includes(note)))];
  const notes = targets.flatMap(({ container, notes: own }) => own.map((note) => (targets.length > 1 ? `${container}: ${note}` : note)));
  return [...new Set([...warnings, ...notes])];
}

/** Each distinct reason, for targets that have no profile of the event. */
export function whyNoProfile(targets: CaptureTarget[], event: string): string[] {
  const reason = (target: CaptureTarget) => resultOf(target, event)?.error ?? (target.message || "It is still being captured.");
  return [...new Set(targets.map(reason))].slice(0, MAX_REASONS);
}

/** What a capture was asked to find, in a few words. */
export function describeTargets({ namespace, selector, pods, container, nodes }: CaptureRequest): string {
  const few = (names: string[]) => (names.length > 1 ? `${names[0] ?? ""} and ${names.length - 1} more` : names.join(", "));
  const what = [namespace, selector, few(pods), container].filter(Boolean).join(" / ");
  return [what, nodes.length > 0 && `on ${few(nodes)}`].filter(Boolean).join(" ") || "the control plane";
}

/** Whether it holds the last profiles before an OOM kill. */
export const isKill = ({ requested_by }: CaptureRequest) => requested_by === "oom-kill";

/** When the time of its profiles began, in Unix milliseconds. That of a kill, or of the past alone, lies before the request. */
export function startOf({ created, duration_nanos, ago_nanos, request }: Capture): number {
  const looksBack = isKill(request) || request.duration === "";
  return Date.parse(created) - (looksBack ? (duration_nanos + ago_nanos) / 1e6 : 0);
}

export function stateOf({ state, cancelled, counts, request }: Pick<Capture, "state" | "cancelled" | "counts" | "request">): string {
  if (isKill(request)) return "OOM kill";
  if (state === "running") return state;
  if (cancelled) return "cancelled";
  if (counts.done === counts.total) return "done";
  return counts.failed === counts.total ? "failed" : "partial";
}

/** Who has proved to have asked for a capture, or else whom its client has named. */
export const askerOf = ({ user, request }: Capture) => user || request.requested_by;
