/** Workloads by the cores that they used, with the change since the period before, and how much they were held back. */

import { useState } from "preact/hooks";
import { signed } from "../flame/change";
import { formatShare, rateAsCores } from "../flame/units";
import type { Contention, Growth, Overview, Throttling } from "../model";
import { FilterBox, filtered, More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { selectorOf, withLabels } from "../page/selector";
import { useView } from "../page/useView";
import { pageOf, type View } from "../page/view";
import { Sparkline } from "../timeline/Sparkline";
import { COLOURS } from "../timeline/Timeline";
import { PRESSURE_HELP } from "../waits/throttling";
import { workloadOf } from "./workloads";

const ROWS = 50;
/** A smaller change is not coloured. */
const NOTABLE_CHANGE = 0.1;
const NOTABLE_THROTTLING = 0.01;
const NOTABLE_PRESSURE = 0.1;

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

function HeldBack({ share, notable, unknown, link }: { share: number | null | undefined; notable: number; unknown: string; link: View }) {
  if (share === null || share === undefined) return <td class="number muted" title={unknown}>–</td>;
  return <td class={share >= notable ? "number poor" : "number muted"}><Link to={link}>{formatShare(share, 1)}</Link></td>;
}

interface Props {
  lines: Overview["lines"];
  total: number;
  throttled: Throttling["workloads"];
  query: string;
}

export function Workloads({ lines, total, throttled, query }: Props) {
  const view = useView();
  const [limit, setLimit] = useState(ROWS);
  const all = lines.map((line, rank) => ({ line, rank, ...workloadOf(line.labels) }));
  const rows = filtered(all, view.filter, ({ name, group }) => `${group} ${name}`);
  const contentions = new Map<string, Contention>(throttled.map(({ labels, contention }) => [selectorOf(labels), contention]));
  return (
    <section>
      <div class="section-head"><h2>Workloads</h2><FilterBox label="Filter workloads" /></div>
      <table class={contentions.size > 0 ? "list workloads held-back" : "list workloads"} aria-label="Workloads">
        <thead>
          <tr>
            <th scope="col">Workload</th>
            <th scope="col" class="trend">Trend</th>
            <th scope="col" class="number">Cores</th>
            <th scope="col" class="number wide-only">Share</th>
            <th scope="col" class="number" title="Since the period before">Change</th>
            {contentions.size > 0 && (
              <>
                <th scope="col" class="number" title="The share of its periods in which it ran out of its CPU limit">Throttled</th>
                <th scope="col" class="number" title={PRESSURE_HELP}>Pressure</th>
              </>
            )}
            <td class="number wide-only" />
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map(({ line, rank, name, group, labels }) => {
            const own = { query: withLabels(query, labels) };
            const contention = contentions.get(selectorOf(line.labels));
            return (
              <tr key={own.query}>
                <th scope="row"><Link class="name" to={pageOf(view, "explore", own)}><bdi>{name}</bdi> <bdi class="muted">{group}</bdi></Link></th>
                <td class="trend"><Sparkline rates={line.rates} colour={Math.min(rank, COLOURS)} /></td>
                <td class="number">{rateAsCores(line.rate)}</td>
                <td class="number muted wide-only">{formatShare(line.total, total)}</td>
                <td class="number"><Change growth={line} link={pageOf(view, "compare", { ...own, compare: "sum" })} /></td>
                {contentions.size > 0 && (
                  <>
                    <HeldBack share={contention?.throttled_share} notable={NOTABLE_THROTTLING} unknown="It has no CPU limit that is known" link={pageOf(view, "explore", own)} />
                    <HeldBack share={contention?.pressure} notable={NOTABLE_PRESSURE} unknown="Not known: its kernel or its agent gives no pressure" link={pageOf(view, "explore", own)} />
                  </>
                )}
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
