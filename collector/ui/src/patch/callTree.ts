/** The flame graph of a patch, for a report that has no collector to ask. */

import type { FlameData } from "../flame/tree";
import { type Baseline, totalsOf, valuesIn } from "./novelty";
import { labelOf, type Span } from "./recording";

const NANOS_PER_MILLI = 1e6;

/** Its values are nanoseconds. */
export function callTreeOf(baseline: Baseline, span: Span, onlyNew: boolean): FlameData {
  const { recording, events } = baseline;
  const valueOf = valuesIn(baseline, span, onlyNew);
  const totals = totalsOf(recording, events, (event) => Math.round(valueOf(event) * NANOS_PER_MILLI));
  const callees = recording.paths.map((): number[] => []);
  recording.paths.forEach(({ caller }, path) => { if (path > 0 && totals[path]) callees[caller]?.push(path); });
  const nodes = { depth: [] as number[], frame: [] as number[], total: [] as number[], self: [] as number[] };
  const waiting = [{ path: 0, depth: -1 }];
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const { path, depth } = next;
    const own = callees[path]?.sort((a, b) => (labelOf(recording, a) < labelOf(recording, b) ? 1 : -1)) ?? [];
    for (const callee of own) waiting.push({ path: callee, depth: depth + 1 });
    if (path === 0) continue;
    nodes.depth.push(depth);
    nodes.frame.push(recording.paths[path]?.frame ?? -1);
    nodes.total.push(totals[path] ?? 0);
    nodes.self.push(own.reduce((rest, callee) => rest - (totals[callee] ?? 0), totals[path] ?? 0));
  }
  return { frames: recording.frames, nodes };
}
