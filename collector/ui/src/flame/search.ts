/** Finds frames by name, and adds up the stacks that pass through them. */

import type { FlameNode, Frame, Tree } from "./tree";

export interface Search {
  frames: Set<Frame>;
  /** Why the text was not used as a regular expression, if it is not a valid one. */
  invalid?: string;
}

/**
 * `text` is a regular expression, in either letter case. It is plain text if it is not a valid one,
 * or is a frame's whole name: whoever pastes `[unknown]` does not mean a character class.
 */
export function searchFrames(frames: Frame[], text: string): Search {
  const lower = text.toLowerCase();
  const plain = () => new Set(frames.filter(({ name }) => name.toLowerCase().includes(lower)));
  if (frames.some(({ name }) => name === text)) return { frames: plain() };
  try {
    const pattern = new RegExp(text, "i");
    return { frames: new Set(frames.filter(({ name }) => pattern.test(name))) };
  } catch (error) {
    // Browsers put the cause last, after the pattern.
    return { frames: plain(), invalid: String(error).split(": ").at(-1)?.toLowerCase() };
  }
}

/** The matches with no match above them, costliest first. No sample is in two of them. */
export function outermostMatches(tree: Tree, frames: Set<Frame>): FlameNode[] {
  const found = [];
  let node = tree.nodes[1];
  while (node) {
    const matches = frames.has(node.frame);
    if (matches) found.push(node);
    node = tree.nodes[matches ? node.end : node.index + 1];
  }
  return found.sort((a, b) => b.total - a.total);
}
