/** The request for a capture of a range that has just passed. */

import type { Labels, NewCapture } from "../model";

/** How far back a node's flight recorder reaches. */
export const RECORDED_SECONDS = 300;

/** `from` and `to` are Unix milliseconds, by the same clock as `now`. `series` are the labels of what ran then. */
export function pastRequest(series: Labels[], from: number, to: number, now: number): NewCapture {
  const ago = Math.max(0, Math.floor((now - to) / 1000));
  const last = Math.min(RECORDED_SECONDS, Math.ceil((now - from) / 1000)) - ago;
  if (last < 1) throw new Error("Nodes keep only the last five minutes. Select a later range.");
  const containers = series.filter(({ container }) => container);
  const distinct = (label: string) => [...new Set(containers.map((labels) => labels[label] ?? ""))];
  const sole = (label: string) => (distinct(label).length === 1 ? distinct(label)[0] : undefined);
  const pods = distinct("pod").filter(Boolean);
  if (containers.length === 0) throw new Error("Only containers can be captured, and none is selected.");
  if (distinct("pod").includes("") && !sole("container")) throw new Error("Filter by one container, or by pods.");
  return { namespace: sole("namespace") ?? "*", pods, container: sole("container"), last: `${last}s`, ago: `${ago}s`, requested_by: "web page" };
}
