/** The functions that use the most CPU themselves, across every workload. */

import { shortName } from "../flame/category";
import { formatCores, formatShare } from "../flame/units";
import type { Overview } from "../model";
import { Link } from "../page/Link";
import { selectorOf } from "../page/selector";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { workloadOf } from "./workloads";

export function CostliestFunctions({ data: { total, functions }, nanoseconds }: { data: Overview; nanoseconds: number }) {
  const view = useView();
  return (
    <section>
      <div class="section-head"><h2>Costliest functions</h2><span class="muted">by their own CPU time</span></div>
      <table class="list costliest" aria-label="Costliest functions">
        <thead>
          <tr><th scope="col">Function</th><th scope="col" class="where">Mostly in</th><th scope="col" class="number">Cores</th><th scope="col" class="number">Share</th></tr>
        </thead>
        <tbody>
          {functions.map(({ name, self, labels }) => {
            // The store keeps costs by workload, so what has none is known only by its namespace.
            const { namespace = "" } = labels;
            const main = labels.workload ? workloadOf(labels) : { name: namespace || "the host", query: selectorOf({ namespace, workload: "" }) };
            return (
              <tr key={name}>
                <th scope="row">
                  <Link class="name" title={name} to={pageOf(view, "explore", { function: name, view: "callers" })}><bdi dir="ltr">{shortName(name)}</bdi></Link>
                </th>
                <td class="where muted">
                  <Link to={pageOf(view, "explore", { query: main.query, function: name })}><bdi>{main.name}</bdi></Link>
                </td>
                <td class="number">{formatCores(self / nanoseconds)}</td>
                <td class="number bar" style={{ "--share": `${(100 * self) / (functions[0]?.self ?? self)}%` }}>{formatShare(self, total)}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </section>
  );
}
