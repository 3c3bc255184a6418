/** Workloads by the cores that they used, with the change since the period before. */

import { useState } from "preact/hooks";
import { signed } from "../flame/change";
import { formatShare, rateAsCores } from "../flame/units";
import type { Growth, Overview } from "../model";
import { FilterBox, filtered, More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { withLabels } from "../page/selector";
import { useView } from "../page/useView";
import { pageOf, type View } from "../page/view";
import { Sparkline } from "../timeline/Sparkline";
import { COLOURS } from "../timeline/Timeline";
import { workloadOf } from "./workloads";

const ROWS = 50;
/** A smaller change is not coloured. */
const NOTABLE_CHANGE = 0.1;

export function describeChange(change: number): string {
  if (change >= 9) return `×${Math.round(change + 1)}`;
  const percent = Math.round(100 * change);
  return signed(percent, `${Math.abs(percent)}%`);
}

function Change({ growth: { rate_before, change }, link }: { growth: Growth; link: View }) {
  if (rate_before === null) return <span class="muted" title="The period before was not recorded">–</span>;
  const tone = change === null || change >= NOTABLE_CHANGE ? "up" : change <= -NOTABLE_CHANGE ? "down" : "muted";
  return <Link class={tone} title="See what changed" to={link}>{change === null ? "new" : describeChange(change)}</Link>;
}

export function Workloads({ lines, total, query }: { lines: Overview["lines"]; total: number; query: string }) {
  const view = useView();
  const [limit, setLimit] = useState(ROWS);
  const all = lines.map((line, rank) => ({ line, rank, ...workloadOf(line.labels) }));
  const rows = filtered(all, view.filter, ({ name, group }) => `${group} ${name}`);
  return (
    <section>
      <div class="section-head"><h2>Workloads</h2><FilterBox label="Filter workloads" /></div>
      <table class="list workloads" aria-label="Workloads">
        <thead>
          <tr>
            <th scope="col">Workload</th>
            <th scope="col" class="trend">Trend</th>
            <th scope="col" class="number">Cores</th>
            <th scope="col" class="number wide-only">Share</th>
            <th scope="col" class="number" title="Since the period before">Change</th>
            <td class="number wide-only" />
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map(({ line, rank, name, group, labels }) => {
            const own = { query: withLabels(query, labels) };
            return (
              <tr key={own.query}>
                <th scope="row"><Link class="name" to={pageOf(view, "explore", own)}><bdi>{name}</bdi> <bdi class="muted">{group}</bdi></Link></th>
                <td class="trend"><Sparkline rates={line.rates} colour={Math.min(rank, COLOURS)} /></td>
                <td class="number">{rateAsCores(line.rate)}</td>
                <td class="number muted wide-only">{formatShare(line.total, total)}</td>
                <td class="number"><Change growth={line} link={pageOf(view, "compare", { ...own, compare: "sum" })} /></td>
                <td class="number wide-only">
                  {(line.labels.workload ?? line.labels.container) && <Link class="row-action" to={pageOf(view, "captures", own)}>Capture</Link>}
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      {rows.length === 0 && <p class="nothing">No workload matches the filter.</p>}
      <More left={rows.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
    </section>
  );
}
