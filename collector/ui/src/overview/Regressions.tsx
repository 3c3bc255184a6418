/** The week's rollouts that made a function slower, whatever range the page shows. */

import { useState } from "preact/hooks";
import { fetchRegressions } from "../api";
import { describeBasis, formatMoney } from "../cost/money";
import { shortName } from "../flame/category";
import { formatCores, formatValue } from "../flame/units";
import type { JudgedRollout, ShareChange } from "../model";
import { Alert } from "../page/Alert";
import { More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { describeTime } from "../page/range";
import { admits } from "../page/selector";
import { useLoaded } from "../page/usePolled";
import { parseView } from "../page/view";
import { buildsOf } from "../timeline/marks";

const ROWS = 5;
const REFRESH_SECONDS = 30;
const TRAFFIC_HELP = "The samples cannot tell whether the code became slower or was asked to do more";

function sizeOf({ cores, threads, bytes_per_second: bytes }: ShareChange): string {
  if (cores !== null) return `+${formatCores(cores)} cores`;
  if (threads !== null) return `+${formatCores(threads)} threads`;
  return bytes === null ? "–" : `+${formatValue(bytes, "bytes")}/s`;
}

const isUndecided = ({ judgement }: JudgedRollout) => judgement.type === "cpu" && judgement.verdict === "too_little_data";

function tally(rollouts: JudgedRollout[]): string {
  const all = new Set(rollouts.map(({ time, namespace, workload, container }) => [time, namespace, workload, container].join())).size;
  const unknown = rollouts.filter(isUndecided).length;
  return `in the last 7 days, of ${all} rollout${all === 1 ? "" : "s"}${unknown > 0 ? `; ${unknown} with too little data` : ""}`;
}

/** Of the namespaces and workloads that `query` admits. */
export function Regressions({ query }: { query: string }) {
  const [limit, setLimit] = useState(ROWS);
  const { data, error, retry } = useLoaded({ from: "7d" }, fetchRegressions, true, REFRESH_SECONDS);
  const rollouts = data?.rollouts.filter(({ namespace, workload, container }) => admits(query, { namespace, workload, container })) ?? [];
  const slower = rollouts.filter(({ judgement }) => judgement.verdict === "regression");
  const failure = <Alert title={data ? "Regressions are not up to date" : "Cannot show regressions"} error={error} onRetry={retry} />;
  if (rollouts.length === 0) return failure;
  return (
    <section class="regressions">
      <div class="section-head"><h2>{slower.length > 0 ? "Regressions" : rollouts.some(isUndecided) ? "No regressions so far" : "No regressions"}</h2><span class="muted">{tally(rollouts)}</span></div>
      {failure}
      {slower.length > 0 && (
        <table class="list" aria-label="Regressions">
          <thead>
            <tr>
              <th scope="col" class="culprit">Function</th><th scope="col">Workload</th><th scope="col" class="wide-only">Image</th><th scope="col" class="when wide-only">Rolled out</th>
              <th scope="col" class="number">Share</th><th scope="col" class="number size" title="Those points of all that the new pods use">Share’s size</th><th scope="col" class="number size wide-only" title="An estimate of what that costs">A month</th><th scope="col" class="number size wide-only">Confidence</th>
            </tr>
          </thead>
          <tbody>{slower.slice(0, limit).map((rollout) => <Row key={rollout.link + rollout.judgement.type} rollout={rollout} />)}</tbody>
        </table>
      )}
      <More left={slower.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
    </section>
  );
}

function Row({ rollout }: { rollout: JudgedRollout }) {
  const { time, namespace, workload, link, rolled_back_at, judgement } = rollout;
  const { previous, next } = buildsOf(rollout);
  const { price } = judgement;
  const [change, ...others] = judgement.changes.filter(({ points }) => points > 0);
  if (!change) return null;
  const remark = [judgement.type !== "cpu" && judgement.type, others.length > 0 && `and ${others.length} more`].filter(Boolean).join(", ");
  return (
    <tr>
      <th scope="row">
        <Link class="name" title={change.path.join(" → ")} to={{ ...parseView(link), function: change.function }}>
          <bdi dir="ltr">{shortName(change.function)}</bdi>{" "}
          {rolled_back_at && <><span class="tag down" title={`${previous} came back at ${describeTime(rolled_back_at)}`}>rolled back</span>{" "}</>}
          {change.may_be_traffic && <><span class="tag coverage" title={TRAFFIC_HELP}>may be traffic</span>{" "}</>}
          <bdi class="muted">{remark}</bdi>
        </Link>
      </th>
      <td><bdi>{workload}</bdi> <bdi class="muted">{namespace}</bdi></td>
      <td class="wide-only" title={`${next}, after ${previous}`}><bdi>{next.split("/").at(-1)}</bdi></td>
      <td class="muted wide-only">{describeTime(time)}</td>
      <td class={rolled_back_at ? "number muted" : "number up"}>+{change.points.toFixed(1)} pt</td>
      <td class="number size">{sizeOf(change)}</td>
      <td class="number size wide-only" title={price ? describeBasis(price) : undefined}>{price && change.monthly_cost !== null ? `+${formatMoney(change.monthly_cost, price)}` : "–"}</td>
      <td class="number size muted wide-only">{Math.min(99.99, 100 * change.confidence).toFixed(2)}%</td>
    </tr>
  );
}
