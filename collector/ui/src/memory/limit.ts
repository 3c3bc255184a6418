/** What the timeline of `resident` has beside its lines: the working set, and the container's limit. */

import { fetchTimelines } from "../api";
import type { Selection, Timelines } from "../model";
import { SAMPLE_LABELS } from "../page/labels";
import { parseSelector } from "../page/selector";
import { sumOf } from "../timeline/rates";
import type { Band } from "../timeline/Timeline";

/** Whether the selector takes all of its containers' memory, which is what a limit is for. */
export function isWholeMemory(query: string): boolean {
  const parsed = parseSelector(query);
  return parsed?.type === "resident" && parsed.matchers.every(([label]) => !SAMPLE_LABELS.includes(label));
}

/** Of lines that are split by `memory`. */
export function workingSetBands(lines: Timelines["lines"]): Band[] {
  const sum = (isReclaimable: boolean) => sumOf(lines.filter(({ labels }) => (labels.memory === "reclaimable") === isReclaimable).map(({ rates }) => rates));
  return [{ name: "working set", rates: sum(false) }, { name: "reclaimable cache", rates: sum(true), rest: true }].filter(({ rates }) => rates.length > 0);
}

/** The sum of several limits would hide the one container that is full, so there is a limit only for one. */
export async function loadLimit(selection: Selection, cancel: AbortSignal): Promise<{ bytes?: number; remark?: string }> {
  const { lines: [first, second] } = await fetchTimelines({ ...selection, by: "namespace,pod,container,unit,memory_limit", limit: "2" }, cancel);
  if (!first) return {};
  if (!second) return first.labels.memory_limit ? { bytes: Number(first.labels.memory_limit) } : { remark: "It has no memory limit" };
  const isOne = ["namespace", "pod", "container", "unit"].every((label) => first.labels[label] === second.labels[label]);
  return { remark: isOne ? "Its limit changed in this range" : "Filter by one pod and container to see its limit" };
}
