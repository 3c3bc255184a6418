/** The first page: which workloads and functions use the CPU and memory, and what has changed. */

import { useMemo } from "preact/hooks";
import { fetchOverview, fetchThrottling } from "../api";
import { AdviceList } from "../cost/AdviceList";
import { CostTable } from "../cost/CostTable";
import { QueryBar } from "../explore/QueryBar";
import { rateAsCores } from "../flame/units";
import { MemoryTable } from "../memory/MemoryTable";
import { RecentKills } from "../memory/RecentKills";
import type { Overview, Selection } from "../model";
import { Alert } from "../page/Alert";
import { Empty } from "../page/Empty";
import { Progress } from "../page/Progress";
import { askedRange, isLive } from "../page/range";
import { EVERYTHING, withLabels, withType } from "../page/selector";
import { CORES_HELP, Figure, Heading, Warnings } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { useMarks } from "../timeline/marks";
import { sumOf } from "../timeline/rates";
import { type Band, COLOURS, Timeline } from "../timeline/Timeline";
import { CostliestFunctions } from "./CostliestFunctions";
import { Regressions } from "./Regressions";
import { describeChange, Workloads } from "./WorkloadTable";
import { workloadOf } from "./workloads";
import "./overview.css";

async function loadOverview(selection: Selection, cancel: AbortSignal) {
  const overview = await fetchOverview({ ...selection }, cancel);
  return { overview, shown: { query: selection.query, ...askedRange(overview) } };
}

/** Only totals are shown, and a long step is quicker. */
const loadContention = (selection: Selection, cancel: AbortSignal) => fetchThrottling({ ...selection, step: "365d" }, cancel);

export function OverviewPage({ needsToken }: { needsToken: boolean }) {
  const view = useView();
  const selection = { query: withType(view.query, EVERYTHING), from: view.from, to: view.to };
  const live = isLive(view.from, view.to);
  const loaded = useLoaded(selection, loadOverview, live);
  const { overview, shown } = loaded.data ?? {};
  const hasUsage = overview !== undefined && shown !== undefined && overview.total > 0;
  const throttling = useLoaded(hasUsage ? shown : undefined, loadContention);
  return (
    <main aria-busy={loaded.loading}>
      <QueryBar selection={selection} onlyCpu onChange={(query) => navigate({ query })} />
      <Heading title={["Overview"]} range={overview} live={live && loaded.error === undefined}>
        {hasUsage && (
          <dl>
            <Figure name="Cores" value={rateAsCores(overview.rate)} help={CORES_HELP} />
            {overview.change !== null && <Figure name="Change" value={describeChange(overview.change)} help="Since the period before" />}
            <Figure name="Workloads" value={String(overview.lines.length)} />
          </dl>
        )}
      </Heading>
      {overview && <Warnings warnings={overview.warnings} />}
      {hasUsage && overview.rate_before === null && (
        <p class="notice slight" role="note">The period before was not recorded, so there is no change to show. A shorter range may have one.</p>
      )}
      {hasUsage && <Usage overview={overview} shown={shown} />}
      {overview && <RecentKills query={selection.query} />}
      {(overview ?? loaded.error) !== undefined && <Regressions query={selection.query} />}
      {hasUsage && <AdviceList selection={selection} live={live} />}
      {overview && <MemoryTable selection={selection} live={live} />}
      <Alert title="Cannot show CPU throttling" error={throttling.error} />
      <Progress of={loaded} what="the overview" />
      {hasUsage && (
        <div class="overview">
          <Workloads lines={overview.lines} total={overview.total} throttled={throttling.data?.workloads ?? []} query={shown.query} />
          <CostliestFunctions data={overview} query={shown.query} />
        </div>
      )}
      {hasUsage && <CostTable selection={selection} live={live} />}
      {shown && !hasUsage && <Empty shown={shown} needsToken={needsToken} />}
    </main>
  );
}

function Usage({ overview, shown }: { overview: Overview; shown: Selection }) {
  const view = useView();
  const marks = useMarks(shown);
  const bands = useMemo((): Band[] => {
    const { lines, rest } = overview;
    const first = lines.slice(0, COLOURS).map(({ labels, rates }) => {
      const workload = workloadOf(labels);
      return { name: workload.name, rates, link: pageOf(view, "explore", { query: withLabels(shown.query, workload.labels) }) };
    });
    const others = [...lines.slice(COLOURS), ...(rest ? [rest] : [])];
    return others.length > 0 ? [...first, { name: "others", rates: sumOf(others.map(({ rates }) => rates)), rest: true }] : first;
  }, [overview, shown.query, view]);
  return <Timeline label="Cores by workload" axes={overview} bands={bands} marks={marks} height={128} onBrush={navigate} />;
}
