/** Who asked for a capture and why, and its targets to pick from. */

import { formatValue } from "../flame/units";
import type { Capture, CaptureTarget } from "../model";
import { Link } from "../page/Link";
import { describeTime } from "../page/range";
import type { View } from "../page/view";
import { askerOf, detailOf, isKill, nameOf, startOf, stateOf } from "./targets";

export function TargetList({ capture, event, view }: { capture: Capture; event: string; view: View }) {
  const { reason } = capture.request;
  const who = askerOf(capture);
  const killed = isKill(capture.request);
  const progressOf = ({ state, started }: CaptureTarget) => {
    const sampled = ((Date.now() - Date.parse(started ?? capture.created)) * 1e6) / capture.duration_nanos;
    return ({ pending: 0, sampling: Math.min(1, Math.max(0, sampled)), finishing: 1 } as Partial<Record<string, number>>)[state];
  };
  const link = (target: string, name: string, state: string, detail: string, progress?: number) => (
    <Link to={{ ...view, target, zoom: "", patch: "", only_new: "" }} aria-current={killed || target === view.target} title={`${name}\n${detail}`}>
      <bdi class="choice-name" dir="ltr">{name}</bdi> <span class="status" data-state={state}>{state}</span>{" "}
      <bdi class="choice-detail" dir="ltr">{detail}</bdi>
      {progress !== undefined && <progress value={progress} aria-hidden />}
    </Link>
  );
  const { total, done, partial, failed } = capture.counts;
  return (
    <aside>
      <div class="capture-about">
        <p><b>{killed ? "Last profiles" : "Capture"}</b> <span class="status" data-state={stateOf(capture)}>{stateOf(capture)}</span></p>
        {reason && !killed && <p><bdi>{reason}</bdi></p>}
        <p class="muted">
          {formatValue(capture.duration_nanos, "nanoseconds")} {killed ? `before ${describeTime(capture.created)}` : `from ${describeTime(new Date(startOf(capture)).toISOString())}`}{who && !killed && <>, by <bdi>{who}</bdi></>}
        </p>
        <p class="muted">{capture.id}</p>
      </div>
      <nav class="choices" aria-label="Targets">
        {!killed && link("", "All targets", String(total), `${done} done, ${partial} partial, ${failed} failed`)}
        <ul>
          {capture.targets.map((target) => (
            <li key={target.index}>{link(String(target.index), nameOf(target), killed ? "killed" : target.state, detailOf(target, event), progressOf(target))}</li>
          ))}
        </ul>
      </nav>
    </aside>
  );
}
