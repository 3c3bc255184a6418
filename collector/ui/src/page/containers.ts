/** Groups series into the list that people pick from: namespace, workload, container. */

import type { Labels, Series } from "../api";
import { EVERYTHING, type Matcher, selector } from "./selector";

export interface Choice {
  name: string;
  detail: string;
  query: string;
  total: number;
  /** What the filter looks in, in lower case. */
  words: Set<string>;
  /** Costliest first. */
  children: Choice[];
}

interface Level {
  name: string;
  detail?: string;
  matchers: Matcher[];
}

const is = (label: string, value: string): Matcher => [label, "=", value];

/** The groups that a series belongs to, outermost first. */
function levelsOf({ node = "", namespace = "", workload, pod, container, image, unit }: Labels): Level[] {
  const inNamespace = is("namespace", namespace);
  if (!namespace && !container) {
    const onHost = [inNamespace, is("container", "")];
    const rest = { name: "Other processes", detail: node, matchers: [is("node", node), ...onHost, is("unit", "")] };
    return [{ name: "Host", matchers: onHost }, unit ? { name: unit, matchers: [is("unit", unit)] } : rest];
  }
  const levels: Level[] = [
    namespace ? { name: namespace, matchers: [inNamespace] } : { name: "Containers", matchers: [inNamespace, ["container", "!=", ""]] },
  ];
  const scope = namespace ? [inNamespace] : [];
  if (workload) levels.push({ name: workload, matchers: [...scope, is("workload", workload)] });
  if (container && pod) {
    levels.push({ name: container, detail: pod, matchers: [...scope, is("pod", pod), is("container", container)] });
  } else if (container) {
    const name = /^[0-9a-f]{64}$/.test(container) ? container.slice(0, 12) : container;
    const owner = workload ? [is("workload", workload)] : [];
    levels.push({ name, detail: image?.split("/").at(-1), matchers: [...scope, ...owner, is("container", container)] });
  }
  return levels;
}

/** The root of the list, which selects everything. */
export function groupSeries(series: Series[]): Choice {
  const root: Choice = { name: "Everything", detail: "", query: EVERYTHING, total: 0, words: new Set(), children: [] };
  const byPath = new Map<string, Choice>();
  for (const { labels, total } of series) {
    root.total += total;
    let parent = root;
    for (const { name, detail = "", matchers } of levelsOf(labels)) {
      const query = selector(matchers);
      const path = parent.query + query;
      let choice = byPath.get(path);
      if (!choice) {
        choice = { name, detail, query, total: 0, words: new Set([name.toLowerCase()]), children: [] };
        byPath.set(path, choice);
        parent.children.push(choice);
      }
      choice.total += total;
      parent = choice;
    }
    for (const label of ["node", "pod", "container", "image"]) parent.words.add(labels[label]?.toLowerCase() ?? "");
  }
  for (const { children } of [root, ...byPath.values()]) {
    children.sort((a, b) => b.total - a.total || a.query.localeCompare(b.query));
  }
  return root;
}

/** Keeps the choices for which each word of `text` is in them or in a group above them. Totals stay whole. */
export function filterChoices(choices: Choice[], text: string): Choice[] {
  const keep = (choice: Choice, wanted: string[]): Choice[] => {
    const missing = wanted.filter((word) => ![...choice.words].some((own) => own.includes(word)));
    if (missing.length === 0) return [choice];
    const children = choice.children.flatMap((child) => keep(child, missing));
    return children.length > 0 ? [{ ...choice, children }] : [];
  };
  const words = text.toLowerCase().match(/\S+/g) ?? [];
  return choices.flatMap((choice) => keep(choice, words));
}

/** The choices from below `root` down to the one that has this query. Empty if there is none. */
export function findChoice(root: Choice, query: string): Choice[] {
  for (const child of root.children) {
    const below = findChoice(child, query);
    if (child.query === query || below.length > 0) return [child, ...below];
  }
  return [];
}
