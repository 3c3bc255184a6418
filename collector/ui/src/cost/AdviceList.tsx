/** Well-known ways in which the selected workloads waste CPU time. Each opens on its evidence and its remedy. */

import { useState } from "preact/hooks";
import { fetchAdvice } from "../api";
import { shortName } from "../flame/category";
import { count, formatCores } from "../flame/units";
import type { Finding, Price, Selection } from "../model";
import { workloadOf } from "../overview/workloads";
import { Alert } from "../page/Alert";
import { More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { useLoaded } from "../page/usePolled";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { asSentence } from "../page/words";
import { describeBasis, formatMoney } from "./money";
import "./cost.css";

const ROWS = 5;
/** It reads the stacks of each workload, and seldom changes. */
const REFRESH_SECONDS = 300;

export function AdviceList({ selection, live }: { selection: Selection; live: boolean }) {
  const [limit, setLimit] = useState(ROWS);
  const { data, error, loading } = useLoaded({ ...selection }, fetchAdvice, live, REFRESH_SECONDS);
  if (error !== undefined) return <Alert title="Cannot show advice" error={error} />;
  if (loading || !data || data.findings.length === 0) return null;
  return (
    <section class="advice" aria-label="Advice">
      <div class="section-head">
        <h2>Advice</h2>
        <span class="muted" title={data.warnings.map(asSentence).join(" ")}>{count(data.findings.length, "finding")}{data.workloads > 1 && `, among the ${data.workloads} largest workloads`}</span>
      </div>
      {data.findings.slice(0, limit).map((finding) => <Item key={finding.selector + finding.evidence} finding={finding} price={data.price} />)}
      <More left={data.findings.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
    </section>
  );
}

function Item({ finding, price }: { finding: Finding; price: Price }) {
  const view = useView();
  const { name, group } = workloadOf(finding.labels);
  const query = finding.selector;
  return (
    <details>
      <summary>
        <b>{finding.title}</b>
        <span class="where"><bdi>{name}</bdi> <bdi class="muted">{group}</bdi></span>
        {finding.cores !== null && <span class="muted wide-only">{formatCores(finding.cores)} cores</span>}
        {finding.monthly_cost !== null && <bdi title={describeBasis(price)}>{formatMoney(finding.monthly_cost, price)} a month</bdi>}
      </summary>
      <p><bdi>{finding.evidence}</bdi></p>
      <p><b>Remedy:</b> {finding.remedy}</p>
      <p class="links">
        <Link to={pageOf(view, "explore", finding.function ? { query, function: finding.function, view: "callers" } : { query })}>See it in the profile</Link>
        {finding.callers.map((caller) => (
          <Link key={caller} title={caller} to={pageOf(view, "explore", { query, function: caller, view: "lines" })}>Lines of <bdi dir="ltr">{shortName(caller)}</bdi></Link>
        ))}
      </p>
    </details>
  );
}
