/** A capture's targets in words. */

import type { CaptureTarget } from "../api";

const MAX_REASONS = 5;

const resultOf = (target: CaptureTarget, event: string) => target.results.find((result) => result.event === event);

export function hasProfile(target: CaptureTarget, event: string): boolean {
  return resultOf(target, event)?.error === "";
}

export function nameOf({ pod, container }: CaptureTarget): string {
  return pod ? `${pod} / ${container}` : container;
}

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
