/** Lays a profile's call tree out in rows. Nothing here recurses, so depth is no limit. */

export type FrameKind = "unknown" | "process" | "native" | "kernel" | "go" | "python" | "jvm" | "js" | "php" | "ruby" | "dotnet";

export interface Frame {
  name: string;
  /** The name, and its place too if another function shares it. The collector takes it back as one function. */
  label: string;
  /** The collector's hash of the function's identity. It is the same in every profile. */
  hash: [number, number];
  kind: FrameKind;
  module?: string | null;
  file?: string | null;
}

/** Everything a flame graph is drawn from. */
export interface FlameData {
  /** What it is compared with. `scale` brings the base's values to the profile's footing. */
  base?: { scale: number };
  frames: Frame[];
  /** Columns of the nodes in pre-order. Depth 0 is a stack's first frame. */
  nodes: { depth: number[]; frame: number[]; total: number[]; self: number[]; line?: number[]; base_total?: number[]; base_self?: number[] };
}

export interface FlameNode {
  readonly frame: Frame;
  readonly parent: FlameNode | undefined;
  readonly row: number;
  /** The left edge, in the profile's unit. */
  readonly start: number;
  /** The total, and in a comparison the base's too, so that what vanished has room. */
  readonly width: number;
  readonly total: number;
  readonly self: number;
  readonly baseTotal: number;
  readonly baseSelf: number;
  /** The line with the most samples, or 0. */
  readonly line: number;
  /** The subtree is `nodes[index..end]`. */
  readonly index: number;
  end: number;
  /** Two halves of a hash of the frames from the root to here. */
  readonly hashA: number;
  readonly hashB: number;
}

export interface Tree {
  /** Stands above every stack, in row 0. */
  root: FlameNode;
  /** In pre-order, the root first. */
  nodes: FlameNode[];
  /** Each row from left to right. */
  rows: FlameNode[][];
  frames: Frame[];
}

/** Stands for the frames that the collector merged. */
export const OTHER = "[other]";

// The collector finds a zoom by the same hash, in report/src/analysis/path.rs.
const mixA = (hash: number, value: number) => Math.imul(hash ^ (hash >>> 15) ^ value, 0x2c1b3c6d);
const mixB = (hash: number, value: number) => Math.imul((hash ^ (hash >>> 13)) + value, 0x297a2d39);

export function buildTree(data: FlameData): Tree {
  const { depth, frame, total, self, line = [], base_total = [], base_self = [] } = data.nodes;
  const scale = data.base?.scale ?? 0;
  const sum = (column: number[]) => column.reduce((all, value, i) => (depth[i] === 0 ? all + value : all), 0);
  const root: FlameNode = {
    frame: { name: "all", label: "all", hash: [0, 0], kind: "process" },
    parent: undefined,
    row: 0,
    start: 0,
    width: sum(total) + scale * sum(base_total),
    total: sum(total),
    self: 0,
    baseTotal: sum(base_total),
    baseSelf: 0,
    line: 0,
    index: 0,
    end: depth.length + 1,
    hashA: 0,
    hashB: 0,
  };
  const nodes = [root];
  const rows = [[root]];
  let last = root;
  depth.forEach((parentRow, i) => {
    let parent = last;
    let start = last.start;
    while (parent.row > parentRow && parent.parent) {
      parent.end = nodes.length;
      start = parent.start + parent.width;
      parent = parent.parent;
    }
    const own = data.frames[frame[i] ?? -1];
    if (!own || parent.row !== parentRow) throw new Error(`node ${i} of the flame graph is malformed`);
    last = {
      frame: own,
      parent,
      row: parentRow + 1,
      start,
      width: (total[i] ?? 0) + scale * (base_total[i] ?? 0),
      total: total[i] ?? 0,
      self: self[i] ?? 0,
      baseTotal: base_total[i] ?? 0,
      baseSelf: base_self[i] ?? 0,
      line: line[i] ?? 0,
      index: nodes.length,
      end: root.end,
      hashA: mixA(parent.hashA, own.hash[0]),
      hashB: mixB(parent.hashB, own.hash[1]),
    };
    nodes.push(last);
    (rows[last.row] ??= []).push(last);
  });
  return { root, nodes, rows, frames: data.frames };
}

/**
 * A short name for a call path, the same in every profile that has that path. It lets a zoom
 * outlive a refresh, and fit in a URL at any depth. The root's is empty.
 */
export function pathId(node: FlameNode): string {
  if (!node.parent) return "";
  return [node.hashA, node.hashB].map((half) => (half >>> 0).toString(36)).join("-");
}

export function findPath(tree: Tree, id: string): FlameNode | undefined {
  if (id === "") return tree.root;
  const [a, b] = id.split("-").map((half) => parseInt(half, 36) | 0);
  return tree.nodes.find((node) => node.parent && node.hashA === a && node.hashB === b);
}

/** The nodes from the root down to `node`. */
export function lineage(node: FlameNode): FlameNode[] {
  const path = [];
  for (let at: FlameNode | undefined = node; at; at = at.parent) path.push(at);
  return path.reverse();
}

export function contains(outer: FlameNode, inner: FlameNode): boolean {
  return outer.index <= inner.index && inner.index < outer.end;
}

/** Whether the collector merged any frames under `node`. */
export function isPruned(tree: Tree, node: FlameNode): boolean {
  const other = tree.frames.find(({ name }) => name === OTHER);
  return other !== undefined && tree.nodes.slice(node.index, node.end).some(({ frame }) => frame === other);
}

/** What a row shows when zoomed to `focus`: its one ancestor there, or its descendants. */
export function visibleRow(tree: Tree, focus: FlameNode, row: number): FlameNode[] {
  const nodes = tree.rows[row] ?? [];
  if (row > focus.row) return nodes.slice(countBefore(nodes, focus.index), countBefore(nodes, focus.end));
  const after = countBefore(nodes, focus.index + 1);
  return nodes.slice(after - 1, after);
}

function countBefore(row: FlameNode[], index: number): number {
  let low = 0;
  let high = row.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((row[middle]?.index ?? index) < index) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function rowCount(tree: Tree, focus: FlameNode): number {
  let deepest = focus.row;
  for (let i = focus.index; i < focus.end; i++) deepest = Math.max(deepest, tree.nodes[i]?.row ?? 0);
  return deepest + 1;
}

/** The node in `row` at `fraction` of the graph's width. */
export function nodeAt(tree: Tree, focus: FlameNode, row: number, fraction: number): FlameNode | undefined {
  const nodes = visibleRow(tree, focus, row);
  if (row <= focus.row) return nodes[0];
  const at = focus.start + fraction * focus.width;
  return nodes.find((node) => node.start <= at && at < node.start + node.width);
}

export type Direction = "caller" | "callee" | "left" | "right";

/** Where an arrow key leads. Going down follows the costliest callee; an edge stays put. */
export function step(tree: Tree, focus: FlameNode, from: FlameNode, direction: Direction): FlameNode {
  if (direction === "caller") return from.parent ?? from;
  if (direction === "callee") {
    const callees = visibleRow(tree, contains(from, focus) ? focus : from, from.row + 1);
    return callees.reduce((best, node) => (node.width > best.width ? node : best), callees[0] ?? from);
  }
  const row = visibleRow(tree, focus, from.row);
  return row[row.indexOf(from) + (direction === "left" ? -1 : 1)] ?? from;
}
