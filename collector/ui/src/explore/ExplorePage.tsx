/** One selection: its filters, its timeline and its profile. */

import { useMemo } from "preact/hooks";
import { fetchKnown, fetchTimelines, type Parameters, url } from "../api";
import type { Known, Selection } from "../model";
import { Downloads, formatsOf } from "../page/Downloads";
import { Empty } from "../page/Empty";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { askedRange, isLive, widen } from "../page/range";
import { titleOf, withMatcher } from "../page/selector";
import { Summary } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { revisionOf, useProfile } from "../profile/useProfile";
import { useMarks } from "../timeline/marks";
import { type Band, COLOURS, Timeline } from "../timeline/Timeline";
import { labelNames } from "./FilterPicker";
import { QueryBar } from "./QueryBar";

export function ExplorePage({ needsToken }: { needsToken: boolean }) {
  const view = useView();
  const { query, from, to } = view;
  const live = isLive(from, to);
  const graph = useProfile({ query, from, to }, view, live);
  const loaded = graph.data;
  // The rest of the page is of the graph on screen, which is still the old one while the next loads.
  const shown = loaded && { query: String(loaded.asked.query), ...askedRange(loaded.profile) };
  const known = useLoaded(shown, fetchKnown).data;

  return (
    <main aria-busy={graph.loading}>
      <QueryBar selection={{ ...(shown ?? { from, to }), query }} types={known?.types} onChange={(next) => navigate({ query: next, zoom: "" })} />
      <Progress of={graph} what="this profile" />
      {loaded && shown && (
        <>
          <Summary title={titleOf(shown.query)} profile={loaded.profile} live={live && graph.error === undefined}>
            <Link class="button" to={pageOf(view, "compare", { query })} title="With the period before">Compare</Link>
            <Link class="button" to={pageOf(view, "captures", { query })} title="Take a closer profile now">Capture</Link>
            <Downloads downloads={hasStacks(loaded) ? formatsOf((format) => url("profile", { ...shown, format })) : []} />
          </Summary>
          {hasStacks(loaded)
            ? <><Trend shown={shown} revision={revisionOf(loaded.profile)} known={known} /><ProfilePanel key={shown.query} loaded={loaded} /></>
            : <Empty shown={shown} needsToken={needsToken} />}
        </>
      )}
    </main>
  );
}

const HEIGHT = 72;

const loadLines = async ([asked]: [Parameters, revision: string], cancel: AbortSignal) => ({ ...(await fetchTimelines(asked, cancel)), by: String(asked.by) });

function Trend({ shown, revision, known }: { shown: Selection; revision: string; known: Known | undefined }) {
  const view = useView();
  const { data, error, loading } = useLoaded([{ ...shown, by: view.split, limit: String(COLOURS) }, revision], loadLines);
  const marks = useMarks(shown);
  const bands = useMemo((): Band[] => {
    const { lines = [], rest, by = "", type = "" } = data ?? {};
    const named = lines.map(({ labels, rates }) => by === "" ? { name: type, rates } : {
      name: (labels[by] ?? "") || `no ${by}`,
      rates,
      link: { ...view, query: withMatcher(view.query, [by, "=", labels[by] ?? ""]), zoom: "" },
    });
    return rest ? [...named, { name: "others", rates: rest.rates, rest: true }] : named;
  }, [data, view]);

  if (!data) return <div class="timeline-space" aria-busy={loading}>{error !== undefined && <p class="notice failed" role="alert"><b>No timeline:</b> {error}</p>}</div>;
  return (
    <Timeline label="Timeline" axes={data} bands={bands} marks={marks} height={HEIGHT} busy={loading} onBrush={navigate}>
      <button type="button" class="quiet" onClick={() => navigate(widen(shown))}>Zoom out</button>
      <select aria-label="Split by" value={view.split} onChange={(event) => navigate({ split: event.currentTarget.value })}>
        <option value="">Split by…</option>
        {[...new Set([...labelNames(known), view.split])].filter(Boolean).map((name) => <option key={name} value={name}>by {name}</option>)}
      </select>
    </Timeline>
  );
}
