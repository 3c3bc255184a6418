import { expect, test } from "vitest";
import { categoryOf, shorterNames } from "./category";

test.each([
  ["k8s.io/apiserver/pkg/handlers.(*patcher).patch.func2", ["handlers.(*patcher).patch.func2", "(*patcher).patch.func2", "patch.func2"]],
  ["java.util.HashMap.get", ["util.HashMap.get", "HashMap.get", "get"]],
  ["std::vector<a::b>::push_back(int)", ["vector<a::b>::push_back(int)"]],
  ["finish_task_switch.isra.0", []],
  ["[libc.so.6+0x1a2b]", []],
])("%s loses its qualifiers from the left", (name, shorter) => {
  expect([...shorterNames({ label: name, kind: "native" })]).toEqual([name, ...shorter]);
});

test("memory that has no stack is not taken for code that lacks a name", () => {
  expect(["[page cache]", "[libc.so.6+0x1a2b]"].map((name) => categoryOf({ name, kind: "unknown" }))).toEqual(["stackless", "unnamed"]);
});
