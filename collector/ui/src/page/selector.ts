/** Reads and writes Prometheus-style selectors. */

import type { Labels } from "../model";
import { idLabelOf, isIdLabel } from "./labels";

export const EVERYTHING = "cpu";

/** One condition of a selector. An empty value matches the series that lack the label. */
export type Matcher = [label: string, operator: string, value: string];

export interface Selector {
  type: string;
  matchers: Matcher[];
}

export function writeSelector({ type, matchers }: Selector): string {
  // Every escape that JSON writes is also one of Prometheus's.
  const name = (label: string) => (/^[a-z_]\w*$/i.test(label) ? label : JSON.stringify(label));
  const terms = matchers.map(([label, operator, value]) => `${name(label)}${operator}${JSON.stringify(value)}`);
  return terms.length === 0 ? type : `${type}{${terms.join(", ")}}`;
}

const MATCHER = /\s*(\w+|"(?:[^"\\]|\\.)*")\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'[^'\\]*'|`[^`]*`)\s*(?:,\s*|$)/gy;

/** The collector has the last word: a selector that is not understood here is still sent as it is. */
export function parseSelector(query: string): Selector | undefined {
  const [whole, type = "", inside = ""] = /^([^{}\s]*)\s*(?:\{(.*)\})?$/s.exec(query.trim()) ?? [];
  const found = [...inside.matchAll(MATCHER)];
  if (whole === undefined || found.map(([text]) => text).join("").trim() !== inside.trim()) return undefined;
  const unquote = (text = "") => (text.startsWith('"') ? (JSON.parse(text) as string) : text.replace(/^['`](.*).$/s, "$1"));
  try {
    return { type: type || EVERYTHING, matchers: found.map(([, label, operator = "", value]) => [unquote(label), operator, unquote(value)]) };
  } catch {
    return undefined;
  }
}

/** The selector that typed or pasted text stands for. Bare matchers, or a span's or trace's bare ID, keep the type of `current`. */
export function fromPasted(pasted: string, current: string): string {
  // A selector copied from a command line comes with the shell's quotes.
  const text = pasted.trim().replace(/^'(.*)'$/, "$1");
  if (text === "") return EVERYTHING;
  const idLabel = idLabelOf(text);
  const matchers = idLabel ? [[idLabel, "=", text.toLowerCase()] satisfies Matcher] : parseSelector(`{${text}}`)?.matchers;
  return matchers ? writeSelector({ type: parseSelector(current)?.type ?? EVERYTHING, matchers }) : text;
}

/** An `=` takes the place of every matcher on its label. */
export function withMatcher(query: string, matcher: Matcher): string {
  const { type, matchers } = parseSelector(query) ?? { type: EVERYTHING, matchers: [] };
  return writeSelector({ type, matchers: [...matchers.filter(([label]) => matcher[1] !== "=" || label !== matcher[0]), matcher] });
}

export function withoutLabel(query: string, label: string): string {
  const parsed = parseSelector(query);
  return parsed ? writeSelector({ ...parsed, matchers: parsed.matchers.filter(([name]) => name !== label) }) : query;
}

/** `query`, with each of these labels fixed. */
export function withLabels(query: string, labels: Labels): string {
  return Object.entries(labels).reduce((narrowed, [label, value]) => withMatcher(narrowed, [label, "=", value ?? ""]), query);
}

export function withType(query: string, type: string): string {
  const parsed = parseSelector(query);
  return parsed ? writeSelector({ ...parsed, type }) : query;
}

export function selectorOf(labels: Labels, type = EVERYTHING): string {
  return writeSelector({ type, matchers: Object.entries(labels).map(([label, value]) => [label, "=", value ?? ""]) });
}

/** The labels that a selector fixes. */
export function fixedLabels(query: string): Labels {
  const equal = parseSelector(query)?.matchers.filter(([, operator]) => operator === "=") ?? [];
  return Object.fromEntries(equal.map(([label, , value]) => [label, value]));
}

/** What to call a selector's profile. */
export function titleOf(query: string): string[] {
  const matchers = parseSelector(query)?.matchers;
  if (!matchers) return [query];
  const describe = ([label, operator, value]: Matcher) => {
    if (label + operator + value === "wait=~.*") return "with idle waits";
    if (operator !== "=") return label + operator + value;
    return isIdLabel(label) ? `${label.replace("_id", "")} ${value}` : value;
  };
  const parts = matchers.filter(([, , value]) => value !== "").map(describe);
  return parts.length > 0 ? parts : [matchers.length > 0 ? query : "Everything"];
}

/** Whether a selector allows these labels. Its matchers on any others are passed over. */
export function admits(query: string, labels: Labels): boolean {
  return (parseSelector(query)?.matchers ?? []).every(([label, operator, wanted]) => {
    const value = labels[label];
    if (value === undefined) return true;
    try {
      const matches = operator.endsWith("~") ? new RegExp(`^(?:${wanted})$`).test(value) : value === wanted;
      return matches !== operator.startsWith("!");
    } catch {
      // The pattern is in the collector's dialect. Showing too much is the lesser harm.
      return true;
    }
  });
}
