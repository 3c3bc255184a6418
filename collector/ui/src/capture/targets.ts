/** A capture's targets in words. */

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
  const outcome = result?.error === "" ? `${result.samples} samples by ${result.engine}` : target.cause.replaceAll("_", " ");
  return [outcome, target.namespace, target.node].filter(Boolean).join(" · ");
}

/** Each distinct reason, for targets that have no profile of the event. */
export function whyNoProfile(targets: CaptureTarget[], event: string): string[] {
  const reason = (target: CaptureTarget) => resultOf(target, event)?.error ?? (target.message || "It is still being captured.");
  return [...new Set(targets.map(reason))].slice(0, MAX_REASONS);
}

/** What a capture was asked to find, in a few words. */
export function describeTargets({ namespace, selector, pods, container, nodes }: CaptureRequest): string {
  const few = (names: string[]) => (names.length > 1 ? `${names[0] ?? ""} and ${names.length - 1} more` : names.join(", "));
  return [namespace, selector, few(pods), container, nodes.length > 0 && `on ${few(nodes)}`].filter(Boolean).join(" / ") || "the control plane";
}

/** Whether it holds the last profiles before an OOM kill. */
export const isKill = ({ requested_by }: CaptureRequest) => requested_by === "oom-kill";

export const stateOf = ({ state, cancelled, counts }: Capture) =>
  state === "running" ? state : cancelled ? "cancelled" : counts.done === counts.total ? "done" : counts.failed === counts.total ? "failed" : "partial";
