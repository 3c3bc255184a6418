/** Writes Prometheus-style selectors. */

export const EVERYTHING = "cpu";

/** An empty value matches the series that lack the label. */
export type Matcher = [label: string, operator: "=" | "!=", value: string];

export function selector(matchers: Matcher[]): string {
  // Every escape that JSON writes is also one of Prometheus's.
  const terms = matchers.map(([label, operator, value]) => `${label}${operator}${JSON.stringify(value)}`);
  return `${EVERYTHING}{${terms.join(", ")}}`;
}
