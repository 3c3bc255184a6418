/** The first page: which workloads and functions use the CPU, and what has changed. */

import { useMemo, useState } from "preact/hooks";
import { fetchOverview } from "../api";
import { signed } from "../flame/change";
import { formatCores, formatShare } from "../flame/units";
import type { Overview } from "../model";
import { Empty } from "../page/Empty";
import { FilterBox, filtered, More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { isLive } from "../page/range";
import { EVERYTHING } from "../page/selector";
import { Figure, Heading } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { loadMarks } from "../timeline/marks";
import { Sparkline } from "../timeline/Sparkline";
import { type Band, COLOURS, Timeline } from "../timeline/Timeline";
import { CostliestFunctions } from "./CostliestFunctions";
import { Regressions } from "./Regressions";
import { workloadOf } from "./workloads";
import "./overview.css";

const ROWS = 50;
/** A smaller change is not coloured. */
const NOTABLE_CHANGE = 0.1;

function describeChange(total: number, before: number): string {
  if (before === 0) return "new";
  if (total >= 10 * before) return `×${Math.round(total / before)}`;
  const percent = Math.round((100 * (total - before)) / before);
  return signed(percent, `${Math.abs(percent)}%`);
}

export function OverviewPage({ needsToken }: { needsToken: boolean }) {
  const view = useView();
  const live = isLive(view.from, view.to);
  const loaded = useLoaded({ from: view.from, to: view.to }, fetchOverview, live);
  const { data } = loaded;
  const shown = data && { query: EVERYTHING, from: data.from, to: data.to };
  return (
    <main aria-busy={loaded.loading}>
      {!data && loaded.error !== undefined && <Regressions />}
      <Progress of={loaded} what="the overview" />
      {data && shown && (data.total > 0
        ? <Usage data={data} live={live && loaded.error === undefined} />
        : <><Heading title={["Overview"]} range={shown} live={live} /><Regressions /><Empty shown={shown} needsToken={needsToken} /></>)}
    </main>
  );
}

function Usage({ data, live }: { data: Overview; live: boolean }) {
  const { total } = data;
  const before = data.before_is_whole ? data.total_before : 0;
  const usage = useMemo(() => data.lines.map((line, i) => ({ ...line, ...workloadOf(line.labels), before: data.before[i] ?? 0 })), [data]);
  const view = useView();
  const [limit, setLimit] = useState(ROWS);
  const shown = { query: EVERYTHING, from: data.from, to: data.to };
  const marks = useLoaded(shown, loadMarks).data;
  const nanoseconds = (Date.parse(data.to) - Date.parse(data.from)) * 1e6;
  const bands = useMemo((): Band[] => {
    const first = usage.slice(0, COLOURS).map(({ name, points, query }) => ({ name, points, link: pageOf(view, "explore", { query }) }));
    const others = [...usage.slice(COLOURS), ...(data.rest ? [data.rest] : [])];
    const points = others[0]?.points.map((_, i) => others.reduce((all, line) => all + (line.points[i] ?? 0), 0));
    return points ? [...first, { name: "others", points, rest: true }] : first;
  }, [data, usage, view]);
  const rows = filtered(usage.map((row, rank) => ({ ...row, rank })), view.filter, ({ name, group }) => `${group} ${name}`);

  return (
    <>
      <Heading title={["Overview"]} range={data} live={live}>
        <dl>
          <Figure name="Cores" value={formatCores(total / nanoseconds)} help="The average over the whole range" />
          {before > 0 && <Figure name="Change" value={describeChange(total, before)} help="Since the period before" />}
          <Figure name="Workloads" value={String(usage.length)} />
        </dl>
      </Heading>
      {!data.before_is_whole && (
        <p class="notice slight" role="note">
          {data.total_before === 0 ? "Recording began in this range, so averages over it read low." : "Recording began in the period before."} A shorter range can show what changed.
        </p>
      )}
      <Timeline label="Cores by workload" axes={data} bands={bands} marks={marks} height={128} onBrush={navigate} />
      <Regressions />
      <div class="overview">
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
              {rows.slice(0, limit).map((row) => {
                const { name, group, query } = row;
                const notable = Math.abs(row.total - row.before) >= NOTABLE_CHANGE * row.before;
                return (
                  <tr key={query}>
                    <th scope="row"><Link class="name" to={pageOf(view, "explore", { query })}><bdi>{name}</bdi> <bdi class="muted">{group}</bdi></Link></th>
                    <td class="trend"><Sparkline points={row.points} colour={Math.min(row.rank, COLOURS)} /></td>
                    <td class="number">{formatCores(row.total / nanoseconds)}</td>
                    <td class="number muted wide-only">{formatShare(row.total, total)}</td>
                    <td class="number">
                      {before === 0 ? <span class="muted" title="The period before was not recorded in full">–</span> : (
                        <Link class={notable ? (row.total > row.before ? "up" : "down") : "muted"} title="See what changed" to={pageOf(view, "compare", { query, compare: "absolute" })}>
                          {describeChange(row.total, row.before)}
                        </Link>
                      )}
                    </td>
                    <td class="number wide-only">
                      {(row.labels.workload ?? row.labels.container) && <Link class="row-action" to={pageOf(view, "captures", { query })}>Capture</Link>}
                    </td>
                  </tr>
                );
              })}
            </tbody>
          </table>
          {rows.length === 0 && <p class="nothing">No workload matches the filter.</p>}
          <More left={rows.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
        </section>
        <CostliestFunctions data={data} nanoseconds={nanoseconds} />
      </div>
    </>
  );
}
