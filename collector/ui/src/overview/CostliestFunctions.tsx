/** The functions that use the most CPU themselves, across every workload. */

import { shortName } from "../flame/category";
import { formatShare, rateAsCores } from "../flame/units";
import type { Overview } from "../model";
import { Link } from "../page/Link";
import { withLabels } from "../page/selector";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { workloadOf } from "./workloads";

export function CostliestFunctions({ data: { total, functions }, query }: { data: Overview; query: string }) {
  const view = useView();
  return (
    <section>
      <div class="section-head"><h2>Costliest functions</h2><span class="muted">by their own CPU time</span></div>
      <table class="list costliest" aria-label="Costliest functions">
        <thead>
          <tr><th scope="col">Function</th><th scope="col" class="where">Mostly in</th><th scope="col" class="number">Cores</th><th scope="col" class="number">Share</th></tr>
        </thead>
        <tbody>
          {functions.map(({ label, self, rate, labels }) => {
            // The store keeps costs by workload, so what has none is known only by its namespace.
            const { namespace = "" } = labels;
            const main = labels.workload ? workloadOf(labels) : { name: namespace || "the host", labels: { namespace, workload: "" } };
            return (
              <tr key={label}>
                <th scope="row">
                  <Link class="name" title={label} to={pageOf(view, "explore", { query, function: label, view: "callers" })}><bdi dir="ltr">{shortName(label)}</bdi></Link>
                </th>
                <td class="where muted">
                  <Link to={pageOf(view, "explore", { query: withLabels(query, main.labels), function: label })}><bdi>{main.name}</bdi></Link>
                </td>
                <td class="number">{rateAsCores(rate)}</td>
                <td class="number bar" style={{ "--share": `${(100 * self) / (functions[0]?.self ?? self)}%` }}>{formatShare(self, total)}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </section>
  );
}
