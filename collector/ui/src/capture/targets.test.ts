import { expect, test } from "vitest";
import type { CaptureTarget } from "../model";
import { detailOf, notesOf, stateOf } from "./targets";

function target(change: Partial<CaptureTarget>): CaptureTarget {
  const place = { node: "n1", namespace: "shop", workload: "web", pod: "web-1", container: "app", image: "web:1", container_id: "c1" };
  return { ...place, index: 0, state: "done", cause: "", message: "", notes: [], started: null, ended: null, results: [], originals: [], timeline_nanos: 0, ...change };
}

test.each([[0, "0 samples"], [1, "1 sample"], [2, "2 samples"]])("a result of %d reads %s", (samples, text) => {
  const results = [{ event: "cpu", engine: "ebpf", error: "", samples }];
  expect(detailOf(target({ results }), "cpu")).toBe(`${text} by ebpf · shop · n1`);
});

test("the notes of a capture's only pod show without picking it", () => {
  const app = target({ notes: ["No heap"] });
  expect(notesOf({ warnings: ["Late"], targets: [app] }, undefined)).toEqual(["Late", "No heap"]);
  expect(notesOf({ warnings: [], targets: [app, target({ container: "proxy" })] }, undefined)).toEqual(["app: No heap"]);
});

test("among several pods, only the picked one's notes show", () => {
  const first = target({ notes: ["No heap"] });
  const capture = { warnings: ["Late"], targets: [first, target({ pod: "web-2" })] };
  expect(notesOf(capture, undefined)).toEqual(["Late"]);
  expect(notesOf(capture, first)).toEqual(["No heap"]);
});

test("a note that every pod has shows without picking one", () => {
  const targets = [target({ notes: ["No heap", "Slow"] }), target({ pod: "web-2", notes: ["No heap"] })];
  expect(notesOf({ warnings: [], targets }, undefined)).toEqual(["No heap"]);
});

test.each([["oom-kill", "OOM kill"], ["web page", "done"]])("a whole capture by %s has the state %s", (requested_by, state) => {
  const request = { namespace: "", selector: "", pods: [], container: "", nodes: [], events: [], duration: "", frequency: 0, budget_percent: 0, engine: "", reason: "", last: "", ago: "", requested_by };
  expect(stateOf({ state: "finished", cancelled: false, counts: { total: 1, done: 1, partial: 0, failed: 0 }, request })).toBe(state);
});
