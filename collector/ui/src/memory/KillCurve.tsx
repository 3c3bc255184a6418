/** The working set up to a kill, against the limit. */

import { useMemo } from "preact/hooks";
import { formatValue } from "../flame/units";
import type { KillAccount, Rate } from "../model";
import { navigate } from "../page/useView";
import { HOME } from "../page/view";
import { Timeline } from "../timeline/Timeline";

export function KillCurve({ account }: { account: KillAccount }) {
  const { limit_bytes, working_set_bytes } = account;
  const chart = useMemo(() => chartOf(account), [account]);
  const limit = limit_bytes === null ? "no limit that is known" : `a limit of ${formatValue(limit_bytes, "bytes")}`;
  if (!chart && working_set_bytes === null) return null;
  return (
    <section aria-label="Working set">
      <div class="section-head">
        <h2>Working set {working_set_bytes !== null && <span class="muted">{formatValue(working_set_bytes, "bytes")} at the kill, with {limit}</span>}</h2>
      </div>
      {chart
        ? <Timeline label="Working set" {...chart} limit={limit_bytes ?? undefined} height={96} onBrush={(range) => navigate({ ...HOME, page: "explore", query: account.selector, ...range })} />
        : <p class="muted">There is no curve, as this run of the container has no earlier reading. It may have been too short.</p>}
    </section>
  );
}

/** The last reading is a band of its own, in the step of the kill. */
function chartOf({ curve, curve_step_seconds, time, working_set_bytes }: KillAccount) {
  const start = curve[0]?.time;
  if (start === undefined) return undefined;
  const stepOf = (at: string) => Math.floor((Date.parse(at) - Date.parse(start)) / 1000 / curve_step_seconds);
  const last = stepOf(time);
  const line = (levels: Map<number, Rate>) => Array.from({ length: last + 1 }, (_, step) => levels.get(step) ?? null);
  const to = new Date(Date.parse(start) + 1000 * curve_step_seconds * (last + 1)).toISOString();
  const axes = { type: "resident", unit: "bytes", start, from: start, to, step_seconds: curve_step_seconds, asked_from: null, asked_to: null, recorded_seconds: null, warnings: [] };
  const before = { name: "before the kill", rates: line(new Map(curve.map((level) => [stepOf(level.time), level.bytes]))) };
  return { axes, bands: working_set_bytes === null ? [before] : [before, { name: "at the kill", rates: line(new Map([[last, working_set_bytes]])) }] };
}
