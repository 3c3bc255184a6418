/** Workloads by their memory or by its growth, with the time left until a limit. */

import { useState } from "preact/hooks";
import { fetchMemory } from "../api";
import { podAndContainer } from "../capture/targets";
import { count, formatShare, formatValue } from "../flame/units";
import type { Selection, WorkloadMemory } from "../model";
import { workloadOf } from "../overview/workloads";
import { Alert } from "../page/Alert";
import { Choice } from "../page/Choice";
import { More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { selectorOf } from "../page/selector";
import { Warnings } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { Sparkline } from "../timeline/Sparkline";
import { byUrgency, describeGrowth, describeOutlook, growthBetween } from "./words";
import "./memory.css";

const ROWS = 5;
/** The agent reads memory this often. */
const REFRESH_SECONDS = 30;
const SOON_SECONDS = 6 * 3600;
const NEARLY_FULL = 0.9;

export function MemoryTable({ selection, live }: { selection: Selection; live: boolean }) {
  const view = useView();
  const [limit, setLimit] = useState(ROWS);
  const { data, error, loading, retry } = useLoaded({ ...selection }, fetchMemory, live, REFRESH_SECONDS);
  const failure = <Alert title={data ? "Memory is not up to date" : "Cannot show memory"} error={error} onRetry={retry} />;
  if (!data?.workloads.length) return failure;
  const bySize = view.memory === "size";
  const rows = (bySize ? data.workloads : data.workloads.toSorted(byUrgency)).map((memory) => ({ memory, ...workloadOf(memory.labels) }));
  return (
    <section class="memory" aria-busy={loading}>
      <div class="section-head">
        <h2>Memory</h2>
        <Choice label="Order of memory" value={bySize ? "size" : "growth"} options={[["growth", "By growth"], ["size", "By size"]]} onPick={(memory) => navigate({ memory })} />
      </div>
      {failure}
      <Warnings warnings={data.warnings} />
      <table class="list" aria-label="Memory">
        <thead>
          <tr>
            <th scope="col">Workload</th>
            <th scope="col" class="trend wide-only">Trend</th>
            <th scope="col" class="number" title="All memory but the page cache that is not in use, in all of its containers">Working set</th>
            <th scope="col" class="worst wide-only" title="The columns after this are of this container">Container to watch</th>
            <th scope="col" class="number wide-only">Of its limit</th>
            <th scope="col" class="number" title="In the range, or since it last restarted">Growth</th>
            <th scope="col" class="number outlook">Time left</th>
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map(({ memory, name, group, labels }) => (
            <tr key={selectorOf(labels)}>
              <th scope="row"><Link class="name" to={pageOf(view, "explore", { query: selectorOf(labels, "resident") })}><bdi>{name}</bdi> <bdi class="muted">{group}</bdi></Link></th>
              <td class="trend wide-only"><Sparkline rates={memory.rates} colour={0} /></td>
              <td class="number" title={`In ${count(memory.containers, "container")}`}>{formatValue(memory.bytes, "bytes")}</td>
              <Worst container={memory.worst} stepSeconds={data.step_seconds} />
            </tr>
          ))}
        </tbody>
      </table>
      <More left={rows.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
    </section>
  );
}

function Worst({ container, stepSeconds }: { container: WorkloadMemory["worst"]; stepSeconds: number }) {
  const view = useView();
  const { labels, bytes, limit_bytes, grown_bytes, since, until, seconds_to_limit } = container;
  const query = selectorOf(labels, "resident");
  const outlook = describeOutlook(container);
  return (
    <>
      <td class="worst muted wide-only"><Link to={pageOf(view, "explore", { query })}><bdi>{podAndContainer(labels.pod, labels.container) || labels.unit}</bdi></Link></td>
      {limit_bytes === null
        ? <td class="number muted wide-only">no limit</td>
        : <td class={bytes >= NEARLY_FULL * limit_bytes ? "number wide-only poor" : "number wide-only"} title={`${formatValue(bytes, "bytes")} of ${formatValue(limit_bytes, "bytes")}`}>{formatShare(bytes, limit_bytes)}</td>}
      <td class="number">
        {since === until ? "–" : <Link title="See what grew" to={growthBetween(query, since, until, stepSeconds)}>{describeGrowth(grown_bytes)}</Link>}
      </td>
      <td class={seconds_to_limit === null ? "number outlook muted" : seconds_to_limit < SOON_SECONDS ? "number outlook poor" : "number outlook"} title={outlook.help}>{outlook.text}</td>
    </>
  );
}
