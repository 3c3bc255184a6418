/** Sorts frames into the groups that share a colour. flame.css has a `--flame-*` for each. */

import type { Frame, Tree } from "./tree";

export const CATEGORY_NAMES = {
  process: "Process",
  native: "Native",
  go: "Go",
  python: "Python",
  jvm: "JVM",
  js: "JavaScript",
  kernel: "Kernel",
  unknown: "Other code",
  unnamed: "Unnamed",
  truncated: "Callers missing",
  pruned: "Small frames, merged",
} as const;

export type Category = keyof typeof CATEGORY_NAMES;

export const CATEGORIES = Object.keys(CATEGORY_NAMES) as Category[];

export function categoryOf({ name, kind }: Frame): Category {
  if (kind === "process") return kind;
  if (name === "[truncated]") return "truncated";
  if (name === "[other]") return "pruned";
  if (name.startsWith("[")) return "unnamed";
  return kind in CATEGORY_NAMES ? kind : "unknown";
}

/** The self value of each category that the graph has, in the legend's order. */
export function selfByCategory(tree: Tree): Map<Category, number> {
  const sums = new Map<Category, number>();
  for (const node of tree.nodes) {
    const category = categoryOf(node.frame);
    sums.set(category, (sums.get(category) ?? 0) + node.self);
  }
  return new Map([...sums].sort(([a], [b]) => CATEGORIES.indexOf(a) - CATEGORIES.indexOf(b)));
}
