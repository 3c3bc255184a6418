import { expect, test } from "vitest";
import { shorterNames } from "./category";

test.each([
  ["k8s.io/apiserver/pkg/handlers.(*patcher).patch.func2", ["handlers.(*patcher).patch.func2", "(*patcher).patch.func2", "patch.func2"]],
  ["java.util.HashMap.get", ["util.HashMap.get", "HashMap.get", "get"]],
  ["std::vector<a::b>::push_back(int)", ["vector<a::b>::push_back(int)"]],
  ["finish_task_switch.isra.0", []],
  ["[libc.so.6+0x1a2b]", []],
])("%s loses its qualifiers from the left", (name, shorter) => {
  expect([...shorterNames({ label: name, kind: "native" })]).toEqual([name, ...shorter]);
});
