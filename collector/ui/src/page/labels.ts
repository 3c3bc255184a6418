/** The labels that the page knows by name. The collector lists those of series and of samples alike. */

import type { LabelList } from "../model";

/** These say where a series ran, and how it came. */
export const SERIES_LABELS = ["namespace", "workload", "pod", "container", "image", "node", "unit", "source"];

/** These tell apart the samples of one container. */
export const SAMPLE_LABELS = ["endpoint", "thread", "process", "memory", "wait", "waits_in", "neighbour", "throttled"];

/** The value that stands for those of a sample label that were too rare to keep. */
export const RARE = "[other]";
export const RARE_HELP = "values that were too rare to keep";

/** The collector completes neither of these, and cannot select the samples that lack one. */
const ID_DIGITS: Partial<Record<string, number>> = { span_id: 16, trace_id: 32 };

export const isIdLabel = (label: string) => Object.hasOwn(ID_DIGITS, label);

/** The label of which `text` could be a value, if it looks like the ID of a span or a trace. */
export function idLabelOf(text: string): string | undefined {
  return /^[\da-f]+$/i.test(text) ? Object.keys(ID_DIGITS).find((label) => ID_DIGITS[label] === text.length) : undefined;
}

/** The usual ones first. */
export function labelNames(known: LabelList | undefined): string[] {
  const names = Object.keys(known?.labels ?? {});
  const usual = [...SERIES_LABELS.slice(0, 4), ...SAMPLE_LABELS, ...SERIES_LABELS.slice(4)];
  return [...usual.filter((name) => names.includes(name)), ...names.filter((name) => !usual.includes(name))];
}
