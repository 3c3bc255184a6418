import { expect, test } from "vitest";
import { cut, pixelAt } from "./paint";
import { buildTree } from "./tree";

const pen = { measureText: (text: string) => ({ width: 10 * text.length }) };

test("an empty tree takes up no pixels", () => {
  const { root } = buildTree({ frames: [], nodes: { depth: [], frame: [], total: [], self: [] } });
  expect(pixelAt(root.start + root.width, root, 800)).toBe(0);
});

test("a name is cut to its room", () => {
  expect(cut(pen, "render", 60)).toBe("render");
  expect(cut(pen, "render", 40)).toBe("ren…");
});

test.each([0, -5, Number.NaN])("cutting a name ends when the room is %d", (room) => {
  expect(cut(pen, "render", room)).toBeTypeOf("string");
});
