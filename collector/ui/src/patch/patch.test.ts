import { expect, test } from "vitest";
import { buildTree } from "../flame/tree";
import { callTreeOf } from "./callTree";
import { cellsOf, momentsOf } from "./cells";
import { baselineOf, newsOf } from "./novelty";
import { columnsOf, poolsOf } from "./pools";
import { type Event, eventsOf, parsePatch, type Recording, spellPatch, STATES } from "./recording";

const LEAVES = 500;
const [SERVE, SPIKE] = [3, 4];

/** The paths are `web`, `main`, `serve` and `spike`, and then the same leaves under each of those two. */
function recordingOf(pools: string[], events: Event[]): Recording {
  const leaves = Array.from({ length: LEAVES }, (_, i) => i);
  const names = ["web", "main", "serve", "spike", ...leaves.map((i) => `f${i}`)];
  return {
    start: "2026-01-31T09:00:00Z",
    duration: 120_000,
    thinning: 1,
    threads: pools.map((pool, id) => ({ id, process: "web", name: pool.replace("N", String(id)), pool })),
    frames: names.map((name, i) => ({ name, label: name, hash: [i, i], kind: "native" })),
    paths: [...[0, 0, 1, 2, 2].map((caller, i) => ({ caller, frame: i - 1 })), ...[SERVE, SPIKE].flatMap((caller) => leaves.map((i) => ({ caller, frame: 4 + i })))],
    events,
    states: STATES,
  };
}

/** Threads that never stop, at 99 Hz. With `spikes`, the first runs `spike` for 300 ms every 20 s. */
function busy(threads: number, spikes: boolean) {
  const events: Event[] = [];
  const tick = 1000 / 99;
  let random = 1;
  for (let from = 0; from < 120_000 - tick; from += tick) {
    for (let thread = 0; thread < threads; thread++) {
      random = (random * 48_271) % 2_147_483_647;
      const inSpike = spikes && thread === 0 && from % 20_000 >= 5000 && from % 20_000 < 5300;
      events.push({ from, to: from + tick, value: tick, state: "running", thread, path: 5 + (inSpike ? LEAVES : 0) + (random % LEAVES) });
    }
  }
  return baselineOf(recordingOf(Array<string>(threads).fill("worker-N"), events), events);
}

test.each([1, 16])("a spike among %d busy threads is marked, and is what is new in its patch", (threads) => {
  const baseline = busy(threads, true);
  const cells = cellsOf(baseline);
  expect(cells.values[260]).toBeCloseTo(cells.values[100] ?? 0);
  const long = momentsOf(cells).filter(({ from, to }) => to - from > 100);
  expect(long.map(({ from, to }) => [from, to].map((millis) => Math.round(millis / 100)))).toEqual([0, 1, 2, 3, 4, 5].map((n) => [200 * n + 50, 200 * n + 53]));
  const patch = { from: 24_800, to: 25_600 };
  const { total, main } = newsOf(baseline, patch);
  expect(main?.label).toBe("spike");
  expect((main?.total ?? 0) / total).toBeGreaterThan(0.9);
  expect(buildTree(callTreeOf(baseline, patch, true)).root.total / 1e6).toBeCloseTo(total);
  expect(buildTree(callTreeOf(baseline, patch, false)).root.total / 1e6).toBeCloseTo(800 * threads);
});

test.each([1, 16])("chance makes no moment among %d busy threads", (threads) => {
  expect(momentsOf(cellsOf(busy(threads, false)))).toEqual([]);
});

test("bursts of common work are not marked, and give way to a spike beside them", () => {
  const tick = (thread: number, from: number, path: number) => ({ thread, from, to: from + 10, value: 10, state: "running", path });
  const events = Array.from({ length: 12_000 }, (_, i) => [tick(0, 10 * i, i % 200 < 30 ? 5 : 6), tick(1, 10 * i, i < 30 ? SPIKE : 6)]).flat();
  const baseline = baselineOf(recordingOf(["worker-N", "worker-N"], events), events);
  expect(momentsOf(cellsOf(baseline))).toEqual([{ from: 0, to: 300 }]);
  expect(newsOf(baseline, { from: 0, to: 300 })).toEqual({ total: 300, main: { label: "spike", total: 300 } });
  expect(newsOf(baseline, { from: 2000, to: 2300 }).main?.label).toBe("f0");
});

const wait = (thread: number, from: number, to: number, state: string, weight = 1) => ({ thread, from, to, state, value: weight * (to - from), path: SERVE });

test("pools and threads are in the order of their time that is not idle, in the patch", () => {
  const recording = recordingOf(["spare-N", "http-N", "http-N", "gc"], [wait(0, 0, 9000, "idle"), wait(1, 0, 100, "lock"), wait(2, 0, 50, "disk", 4), wait(3, 500, 900, "sleep")]);
  const order = (to: number) => poolsOf(recording, { from: 0, to }).map(({ threads }) => threads.map(({ name }) => name).join());
  expect(order(1000)).toEqual(["gc (3)", "http-2 (2),http-1 (1)", "spare-0 (0)"]);
  expect(order(200)[0]).toBe("http-2 (2),http-1 (1)");
  expect(["waiting", "idle", "any"].map((activity) => eventsOf(recording, activity, false).length)).toEqual([3, 1, 4]);
});

test("a lane has only the time that was seen, whatever its events stand for", () => {
  const shares = columnsOf({ key: "", name: "", size: 2, active: 0, events: [wait(0, 50, 200, "lock", 10)] }, { from: 0, to: 400 }, 4);
  expect([...shares].filter((_, i) => STATES[i % STATES.length] === "lock")).toEqual([0.25, 0.5, 0, 0]);
  expect(shares.reduce((sum, share) => sum + share)).toBe(0.75);
});

test("a patch in a URL is two rising numbers of seconds", () => {
  expect(spellPatch(parsePatch("12.3-12.6"))).toBe("12.3-12.6");
  expect(["", "5", "2-1", "a-b", "1-Infinity"].map(parsePatch).filter(Boolean)).toEqual([]);
});
