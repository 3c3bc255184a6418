/** The applications' own functions that use the most CPU, across every workload, and what they spend it on. */

import { describeBasis, monthOf } from "../cost/money";
import { shortName } from "../flame/category";
import { formatShare, rateAsCores } from "../flame/units";
import type { Overview } from "../model";
import { Link } from "../page/Link";
import { withLabels } from "../page/selector";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { workloadOf } from "./workloads";

const PARTS = [["collection", "collection"], ["system_calls", "system calls"], ["libraries", "libraries"]] as const;
/** A smaller part is left out. */
const LEAST_PART = 0.005;

/** Such as "52% system calls, 20% libraries". */
function describeSpending({ self, spent }: Overview["functions"][number]): string {
  const parts = PARTS.filter(([key]) => spent[key] >= LEAST_PART * self).sort(([a], [b]) => spent[b] - spent[a]);
  return parts.map(([key, name]) => `${Math.round((100 * spent[key]) / self)}% ${name}`).join(", ");
}

export function CostliestFunctions({ data, query }: { data: Overview; query: string }) {
  const { total, functions, price } = data;
  const view = useView();
  return (
    <section>
      <div class="section-head"><h2>Costliest functions</h2><span class="muted" title="The time of the kernel, runtimes and libraries is given to the application’s nearest function">by own code</span></div>
      <table class="list costliest" aria-label="Costliest functions">
        <thead>
          <tr><th scope="col">Function</th><th scope="col" class="where">Mostly in</th><th scope="col" class="number">Cores</th><th scope="col" class="number">Share</th><th scope="col" class="number wide-only" title={price ? describeBasis(price) : undefined}>A month</th></tr>
        </thead>
        <tbody>
          {functions.map((row) => {
            const { label, self, rate, labels } = row;
            // The store keeps costs by workload, so what has none is known only by its namespace.
            const { namespace = "" } = labels;
            const main = labels.workload ? workloadOf(labels) : { name: namespace || "the host", labels: { namespace, workload: "" } };
            const inMain = withLabels(query, main.labels);
            const spending = describeSpending(row);
            return (
              <tr key={label + inMain}>
                <th scope="row">
                  <Link class="name" title={label} to={pageOf(view, "explore", { query: label.startsWith("[") ? inMain : query, function: label, view: "callers", own: label.startsWith("[") ? "1" : "" })}><bdi dir="ltr">{shortName(label)}</bdi></Link>
                  {spending && <small class="muted" title={spending}> {spending}</small>}
                </th>
                <td class="where muted">
                  <Link to={pageOf(view, "explore", { query: inMain, function: label, own: "1" })}><bdi>{main.name}</bdi></Link>
                </td>
                <td class="number">{rateAsCores(rate)}</td>
                <td class="number bar" style={{ "--share": `${(100 * self) / (functions[0]?.self ?? self)}%` }}>{formatShare(self, total)}</td>
                <td class="number wide-only">{monthOf(self, total, data) ?? "–"}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </section>
  );
}
