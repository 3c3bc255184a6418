import { createHash } from "node:crypto";
import { assert, expect, test } from "vitest";
import { categoryOf, moduleOf } from "./category";
import { findFunction, searchTree } from "./search";
import { buildTree, findPath, type FlameNode, type Frame, lineage, nodeAt, pathId, rowCount, step, type Tree } from "./tree";

type Row = [depth: number, name: string, total: number];

/** The hash stands in for the collector's. */
function frameOf(name: string, label = name): Frame {
  const digest = createHash("sha256").update(label).digest();
  return { name, label, kind: "unknown", hash: [digest.readUInt32LE(0), digest.readUInt32LE(4)] };
}

function treeOf(rows: Row[]): Tree {
  const indexes = new Map([...new Set(rows.map((row) => row[1]))].map((name, i) => [name, i]));
  return buildTree({
    frames: [...indexes.keys()].map((name) => frameOf(name)),
    nodes: {
      depth: rows.map((row) => row[0]),
      frame: rows.map((row) => indexes.get(row[1]) ?? -1),
      total: rows.map((row) => row[2]),
      self: rows.map(() => 0),
    },
  });
}

const pathOf = (node?: FlameNode) => node && lineage(node).slice(1).map(({ frame }) => frame.name).join(";");

function at(tree: Tree, path: string): FlameNode {
  const node = tree.nodes.find((candidate) => pathOf(candidate) === path);
  assert(node, path);
  return node;
}

const ROWS: Row[] = [
  [0, "api", 70],
  [1, "[unknown]", 10],
  [1, "parse", 50],
  [2, "parse", 30],
  [0, "db", 30],
  [1, "(*Pool).Get", 5],
  [1, "parse", 20],
];
const tree = treeOf(ROWS);

test("a node starts where its elder sibling ends, or where its parent starts", () => {
  expect(tree.nodes.map(({ start }) => start)).toEqual([0, 0, 0, 10, 10, 70, 70, 75]);
});

test("a point finds the node under it, and nothing under self time", () => {
  expect(pathOf(nodeAt(tree, tree.root, 2, 0.3))).toBe("api;parse");
  expect(nodeAt(tree, tree.root, 2, 0.65)).toBeUndefined();
  expect(nodeAt(tree, tree.root, 9, 0.3)).toBeUndefined();
});

test("a zoom spreads the frame and its callers over the whole width", () => {
  expect(pathOf(nodeAt(tree, at(tree, "db"), 2, 0.3))).toBe("db;parse");
  expect(pathOf(nodeAt(tree, at(tree, "db;parse"), 1, 0.01))).toBe("db");
  expect(rowCount(tree, at(tree, "db"))).toBe(3);
});

test("a zoom finds its path again in a profile that has changed", () => {
  const later = treeOf([[0, "added", 9], [1, "parse", 9], ...ROWS.slice(4)]);
  expect(pathOf(findPath(later, pathId(at(tree, "db;parse"))))).toBe("db;parse");
  expect(findPath(later, pathId(at(tree, "api;parse")))).toBeUndefined();
  expect(findPath(later, "not an id")).toBeUndefined();
});

test("arrow keys follow the costliest callee and stay inside the zoom", () => {
  const parse = at(tree, "api;parse");
  expect(step(tree, tree.root, at(tree, "api"), "callee")).toBe(parse);
  expect(pathOf(step(tree, tree.root, parse, "right"))).toBe("db;(*Pool).Get");
  expect(step(tree, at(tree, "api"), parse, "right")).toBe(parse);
  expect(pathOf(step(tree, at(tree, "db;parse"), tree.root, "callee"))).toBe("db");
  expect(step(tree, tree.root, tree.root, "caller")).toBe(tree.root);
});

test("a node with no parent is refused", () => {
  expect(() => treeOf([[0, "a", 1], [2, "b", 1]])).toThrow("node 1");
});

test("every path of a graph 10,000 deep with 200,000 nodes has its own id", () => {
  const large = treeOf(Array.from({ length: 200_000 }, (_, i) => [i % 10_000, i % 10_000 ? "recurse" : `p${i}`, 1]));
  expect(rowCount(large, large.root)).toBe(10_001);
  expect(new Set(large.nodes.map(pathId)).size).toBe(200_001);
  expect(searchTree(large, "recurse").total).toBe(20);
}, 60_000);

test.each([
  ["recursion counts once", "parse", 70],
  ["a match inside a match counts once", "^(API|parse)$", 90],
  ["a frame's whole name is plain text", "[unknown]", 10],
  ["the root is not a frame", "all", 0],
])("search: %s", (_, text, total) => {
  expect(searchTree(tree, text).total).toBe(total);
});

test("a search in a comparison counts a function that vanished", () => {
  const compared = buildTree({
    base: { scale: 1 },
    frames: [frameOf("kept"), frameOf("gone")],
    nodes: { depth: [0, 0], frame: [0, 1], total: [10, 0], self: [10, 0], base_total: [8, 2], base_self: [8, 2] },
  });
  expect(searchTree(compared, "gone")).toMatchObject({ total: 0, base_total: 2 });
  expect(searchTree(tree, "parse").base_total).toBeUndefined();
});

test("a label finds one function, and a bare name all that share it", () => {
  const namesakes = buildTree({
    frames: [frameOf("handle", "handle (a.py)"), frameOf("handle", "handle (b.py)")],
    nodes: { depth: [0, 0], frame: [0, 1], total: [75, 25], self: [75, 25] },
  });
  for (const find of [findFunction, searchTree]) {
    expect(["handle (b.py)", "handle"].map((text) => find(namesakes, text).total)).toEqual([25, 100]);
  }
});

test("an invalid regular expression is searched for as text, and says why", () => {
  expect(searchTree(tree, "(*pool")).toMatchObject({ total: 5, invalid: "nothing to repeat" });
});

test("frames that are not real names have their own categories", () => {
  const names = ["main", "[truncated]", "[libz.so+0x1a]", "[other]"];
  expect(names.map((name) => categoryOf({ name, kind: "go" }))).toEqual(["go", "truncated", "unnamed", "pruned"]);
});

test.each([
  ["go", "k8s.io/apiserver/pkg/server.(*Handler).ServeHTTP", "k8s.io/apiserver"],
  ["go", "github.com/google/cel-go/cel.Eval[go.shape.a/b]", "github.com/google/cel-go"],
  ["go", "net/http.(*conn).serve", "net"],
  ["jvm", "java/util/HashMap.get", "java.util"],
  ["native", "malloc", "libc.so.6"],
] as const)("a %s frame %s is of the module %s", (kind, name, module) => {
  expect(moduleOf({ name, kind, module: "/lib/libc.so.6" })).toBe(module);
});
