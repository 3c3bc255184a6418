/** Which two profiles a view compares, and the steps that choose both at once. */

import { fetchLabels, fetchTimelines } from "../api";
import type { Selection } from "../model";
import { isIdLabel } from "../page/labels";
import { periodBefore, type Range } from "../page/range";
import { withLabels, withMatcher, withoutLabel } from "../page/selector";
import type { View } from "../page/view";

/** Where one side of a comparison gets its profile. */
export interface Source extends Selection {
  /** A capture's ID. Unless it is empty, the selection is not used. */
  capture: string;
  target: string;
}

/** With nothing said about it, the base is the period before. With only a selector, it has the same range. */
export function sidesOf(view: View): [base: Source, now: Source] {
  const { query, from, to, capture, target } = view;
  const range = view.base_query || view.base_from ? { from: view.base_from || from, to: view.base_to || to } : periodBefore(view);
  return [{ ...range, query: view.base_query || query, capture: view.base_capture, target: view.base_target }, { query, from, to, capture, target }];
}

export function asBase({ query, from, to, capture, target }: Partial<Source>) {
  return { base_query: query, base_from: from, base_to: to, base_capture: capture, base_target: target };
}

/** The view that compares two values of a label, over the same range. */
export function sideBySide(query: string, label: string, [base, now]: [base: string, now: string]): Partial<View> {
  const baseSide = { query: withMatcher(query, [label, "=", base]), from: "", to: "", capture: "", target: "" };
  return { query: withMatcher(query, [label, "=", now]), ...asBase(baseSide), zoom: "" };
}

const labelsOf = async (query: string, { from, to }: Range) => (await fetchLabels({ query, from, to })).labels;

/** The first of `ranges` in which the selector has samples, or else the first of all. */
export async function rangeWithData(query: string, ranges: [Range, ...Range[]]): Promise<Range> {
  for (const range of ranges) {
    const { lines } = await fetchTimelines({ query, from: range.from, to: range.to });
    if (lines.some(({ total }) => total > 0)) return range;
  }
  return ranges[0];
}

/** What a value is set against: the others of its own workload. A sidecar's image is no older build. */
const SCOPES: Partial<Record<string, string[]>> = {
  pod: ["namespace", "workload"],
  image: ["namespace", "workload", "container"],
  image_digest: ["namespace", "workload", "container"],
  endpoint: ["namespace", "workload", "container"],
  thread: ["namespace", "workload", "container"],
};

/** The view that compares one value of a label with the others. */
export async function singleOut(now: Selection, label: string, value: string): Promise<Partial<View>> {
  if (isIdLabel(label)) throw new Error("A span or a trace cannot be set against the rest. Filter New by it, and the base by its endpoint.");
  const chosen = withMatcher(now.query, [label, "=", value]);
  const own = await labelsOf(chosen, now);
  const shared = (SCOPES[label] ?? []).filter((name) => own[name]?.length === 1);
  const scope = withLabels(withoutLabel(now.query, label), Object.fromEntries(shared.map((name) => [name, own[name]?.[0]])));
  const others = withMatcher(scope, [label, "!=", value]);
  // What runs outside any request, such as garbage collection, is not another endpoint.
  const rest = label === "endpoint" ? withMatcher(others, [label, "!=", ""]) : others;
  const range = await rangeWithData(rest, [now, periodBefore(now)]);
  const [only, ...more] = (await labelsOf(rest, range))[label] ?? [];
  return {
    query: withMatcher(scope, [label, "=", value]),
    base_query: only !== undefined && more.length === 0 ? withMatcher(scope, [label, "=", only]) : rest,
    ...(range === now ? { base_from: "", base_to: "" } : { base_from: range.from, base_to: range.to }),
    base_capture: "",
    base_target: "",
    zoom: "",
  };
}
