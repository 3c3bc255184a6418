/** What CPU time and memory cost in a month, by workload or by any label. */

import { useState } from "preact/hooks";
import { fetchCosts, fetchLabels } from "../api";
import { formatCores, formatValue } from "../flame/units";
import type { Cost, Price, Selection } from "../model";
import { workloadOf } from "../overview/workloads";
import { Alert } from "../page/Alert";
import { More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { withLabels } from "../page/selector";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { describeBasis, formatMoney } from "./money";
import "./cost.css";

const ROWS = 10;
const MAX_ROWS = 1000;
const REFRESH_SECONDS = 60;
const POD_LABEL = "label_";

async function loadCosts(asked: Selection & { by: string }, cancel: AbortSignal) {
  return { ...(await fetchCosts({ ...asked, limit: String(MAX_ROWS) }, cancel)), by: asked.by };
}

export function CostTable({ selection, live }: { selection: Selection; live: boolean }) {
  const view = useView();
  const [limit, setLimit] = useState(ROWS);
  const [wantsLabels, setWantsLabels] = useState(false);
  const { data, error, loading } = useLoaded({ ...selection, by: view.cost_by }, loadCosts, live, REFRESH_SECONDS);
  const known = useLoaded(wantsLabels ? { ...selection } : undefined, fetchLabels).data;
  const podLabels = Object.keys(known?.labels ?? {}).filter((name) => name.startsWith(POD_LABEL));
  const choices = [...new Set(["namespace", "node", ...podLabels, view.cost_by])].filter(Boolean);
  const offerLabels = () => setWantsLabels(true);
  return (
    <section class="costs" aria-busy={loading}>
      <div class="section-head">
        <h2>Cost</h2>
        <select aria-label="Add up by" value={view.cost_by} onFocus={offerLabels} onPointerEnter={offerLabels} onChange={(event) => navigate({ cost_by: event.currentTarget.value })}>
          <option value="">by workload</option>
          {choices.map((name) => <option key={name} value={name}>by {name}</option>)}
        </select>
      </div>
      <Alert title="Cannot show costs" error={error} />
      {data && (
        <>
          <table class="list" aria-label="Cost">
            <thead>
              <tr>
                <th scope="col"><bdi>{data.by || "Workload"}</bdi></th>
                <th scope="col" class="number wide-only">Cores</th><th scope="col" class="number wide-only">Working set</th>
                <th scope="col" class="number wide-only">CPU</th><th scope="col" class="number wide-only">Memory</th><th scope="col" class="number">A month</th>
              </tr>
            </thead>
            <tbody>
              {data.rows.slice(0, limit).map((row) => {
                const value = row.labels[data.by] ?? "";
                const { name, group, labels } = data.by ? { name: value || "(none)", group: "", labels: { [data.by]: value } } : workloadOf(row.labels);
                const query = withLabels(selection.query, labels);
                return (
                  <tr key={query}>
                    <th scope="row"><Link class="name" to={pageOf(view, "explore", { query })}><bdi>{name}</bdi> <bdi class="muted">{group}</bdi></Link></th>
                    <Figures row={row} price={data.core_price} most={data.rows[0]?.monthly_cost} />
                  </tr>
                );
              })}
            </tbody>
            <tfoot><tr><th scope="row">All</th><Figures row={data.total} price={data.core_price} /></tr></tfoot>
          </table>
          <More left={data.rows.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
          <p class="muted basis"><bdi>{describeBasis(data.core_price, data.gib_price)}</bdi>. It is of what is used, and not of what is reserved.</p>
        </>
      )}
    </section>
  );
}

function Figures({ row, price, most }: { row: Cost; price: Price; most?: number }) {
  const money = (amount: number | null) => (amount === null ? "–" : formatMoney(amount, price));
  return (
    <>
      <td class="number muted wide-only">{row.cores === null ? "–" : formatCores(row.cores)}</td>
      <td class="number muted wide-only">{row.bytes === null ? "–" : formatValue(row.bytes, "bytes")}</td>
      <td class="number wide-only">{money(row.cpu_monthly_cost)}</td>
      <td class="number wide-only">{money(row.memory_monthly_cost)}</td>
      <td class="number bar" style={{ "--share": `${most ? (100 * row.monthly_cost) / most : 0}%` }}>{money(row.monthly_cost)}</td>
    </>
  );
}
