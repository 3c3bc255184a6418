/** The ways to colour a graph. A swatch is the end of a `--flame-*` in theme.css. */

import { CATEGORIES, CATEGORY_NAMES, categoryOf, moduleOf } from "./category";
import type { Frame, Tree } from "./tree";

export interface Palette {
  swatchOf: (node: { frame: Omit<Frame, "hash">; total: number; width: number }) => string;
  /** Whether neighbours of one colour differ a little. */
  shaded: boolean;
  legend: { swatch: string; name: string; self: number }[];
}

export const HATCHED = new Set(["unnamed", "truncated", "gone"]);
const MODULE_COLOURS = 8;
/** How far a value has moved, as a part of the larger side, for each of the deeper colours. */
const CHANGES = [0.03, 0.15, 0.35, 0.6];

function selfBy(tree: Tree, keyOf: (frame: Frame) => string): Map<string, number> {
  const keys = new Map(tree.frames.map((frame) => [frame, keyOf(frame)]));
  const sums = new Map<string, number>();
  for (const { frame, self } of tree.nodes) {
    const key = keys.get(frame) ?? keyOf(frame);
    sums.set(key, (sums.get(key) ?? 0) + self);
  }
  return sums;
}

export function byLanguage(tree: Tree): Palette {
  const sums = selfBy(tree, categoryOf);
  const legend = CATEGORIES.filter((it) => sums.has(it)).map((it) => ({ swatch: it, name: CATEGORY_NAMES[it], self: sums.get(it) ?? 0 }));
  return { swatchOf: ({ frame }) => categoryOf(frame), shaded: true, legend };
}

/** The modules that take the most room get a colour each, in the order of their names so that a refresh keeps them. */
export function byModule(tree: Tree): Palette {
  const isCode = (frame: Omit<Frame, "hash">) => !["process", "stackless", "truncated", "pruned"].includes(categoryOf(frame));
  const modules = new Map<Omit<Frame, "hash">, string>(tree.frames.map((frame) => [frame, isCode(frame) ? moduleOf(frame) : ""]));
  const room = new Map<string, number>();
  for (const { frame, width } of tree.nodes) {
    const module = modules.get(frame);
    if (module) room.set(module, (room.get(module) ?? 0) + width);
  }
  const largest = [...room].sort((a, b) => b[1] - a[1]).slice(0, MODULE_COLOURS).map(([name]) => name).sort();
  const names = new Map([...largest.map((name, i) => [`module-${i}`, name] as const), ["process", "Others"], ["stackless", CATEGORY_NAMES.stackless], ["pruned", CATEGORY_NAMES.pruned]]);
  const swatchOf = (frame: Omit<Frame, "hash">) => {
    if (!isCode(frame)) return categoryOf(frame);
    const place = largest.indexOf(modules.get(frame) ?? moduleOf(frame));
    return place < 0 ? "process" : `module-${place}`;
  };
  const sums = selfBy(tree, swatchOf);
  const legend = [...names].filter(([swatch]) => sums.has(swatch)).map(([swatch, name]) => ({ swatch, name, self: sums.get(swatch) ?? 0 }));
  return { swatchOf: ({ frame }) => swatchOf(frame), shaded: true, legend };
}

/** A program in one language that has packages would be all one colour by language. */
export function tellingColours(tree: Tree): "language" | "module" {
  const sums = selfBy(tree, categoryOf);
  const sum = (categories: string[]) => categories.reduce((all, it) => all + (sums.get(it) ?? 0), 0);
  const packaged = ["go", "jvm", "python", "js", "php", "ruby", "dotnet"];
  return packaged.some((it) => sum([it]) > 0.9 * sum([...packaged, "native", "unnamed", "unknown"])) ? "module" : "language";
}

/** Orange and blue, which every common kind of colour blindness tells apart. */
export const BY_CHANGE: Palette = {
  swatchOf: ({ total, width }) => {
    if (total === 0) return "gone";
    const base = width - total;
    const level = CHANGES.filter((least) => Math.abs(total - base) >= least * Math.max(total, base)).length;
    return level === 0 ? "same" : `${total > base ? "up" : "down"}-${level}`;
  },
  shaded: false,
  legend: [["up-4", "Much more, or new"], ["up-2", "More"], ["same", "The same"], ["down-2", "Less"], ["down-4", "Much less"], ["gone", "Gone"]]
    .map(([swatch = "", name = ""]) => ({ swatch, name, self: 0 })),
};
