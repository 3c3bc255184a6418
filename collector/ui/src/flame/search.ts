/** Finds frames by name, and adds up the stacks that pass through them. */

import { type FlameNode, type Frame, pathId, type Tree } from "./tree";

interface Search {
  frames: Set<Frame>;
  /** Why the text was not used as a regular expression, if it is not a valid one. */
  invalid?: string;
}

/**
 * `text` is a regular expression, in either letter case. It is plain text if it is not a valid one,
 * or is a frame's whole name: whoever pastes `[unknown]` does not mean a character class.
 * A function's label finds that function alone.
 */
function searchFrames(frames: Frame[], text: string): Search {
  const lower = text.toLowerCase();
  const plain = () => new Set(frames.filter(({ name }) => name.toLowerCase().includes(lower)));
  if (frames.some(({ name }) => name === text)) return { frames: plain() };
  const labelled = frames.filter(({ label }) => label === text);
  if (labelled.length > 0) return { frames: new Set(labelled) };
  try {
    const pattern = new RegExp(text, "i");
    return { frames: new Set(frames.filter(({ name }) => pattern.test(name))) };
  } catch (error) {
    // Browsers put the cause last, after the pattern.
    return { frames: plain(), invalid: String(error).split(": ").at(-1)?.toLowerCase() };
  }
}

export interface Matches extends Search {
  /** The outermost matches, costliest first. */
  nodes: FlameNode[];
  total: number;
  /** Only in a comparison whose base has samples. */
  base_total?: number;
}

export function searchTree(tree: Tree, text: string): Matches {
  return matchesOf(tree, searchFrames(tree.frames, text));
}

/** A label finds one function, and a bare name all that have it. */
export function findFunction(tree: Tree, wanted: string): Matches {
  return matchesOf(tree, { frames: new Set(tree.frames.filter(({ name, label }) => label === wanted || name === wanted)) });
}

/** The zoom that follows `zoom` among `zooms`, going round. */
export const nextZoom = (zooms: string[], zoom: string): string | undefined => zooms[(zooms.indexOf(zoom) + 1) % zooms.length];

export const zoomsOf = (matches: Matches | undefined) => matches?.nodes.map(pathId) ?? [];

function matchesOf(tree: Tree, search: Search): Matches {
  const nodes = outermostMatches(tree, search.frames);
  const sum = (key: "total" | "baseTotal") => nodes.reduce((all, node) => all + node[key], 0);
  return { ...search, nodes, total: sum("total"), base_total: tree.root.baseTotal > 0 ? sum("baseTotal") : undefined };
}

/** The matches with no match above them. No sample is in two of them. */
function outermostMatches(tree: Tree, frames: Set<Frame>): FlameNode[] {
  const found = [];
  let node = tree.nodes[1];
  while (node) {
    const matches = frames.has(node.frame);
    if (matches) found.push(node);
    node = tree.nodes[matches ? node.end : node.index + 1];
  }
  return found.sort((a, b) => b.width - a.width);
}
