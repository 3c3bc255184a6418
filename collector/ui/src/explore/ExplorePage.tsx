/** One selection: its filters, its timeline and its profile. */

import { fetchLabels, url } from "../api";
import { AdviceList } from "../cost/AdviceList";
import { isCpuTime } from "../flame/units";
import { AboutResident } from "../memory/AboutResident";
import { Alert } from "../page/Alert";
import { Downloads, formatsOf } from "../page/Downloads";
import { Empty } from "../page/Empty";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { askedRange, isLive } from "../page/range";
import { fixedLabels, titleOf } from "../page/selector";
import { Summary } from "../page/Summary";
import { usePainted } from "../page/usePainted";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { cacheKeyOf, useProfile } from "../profile/useProfile";
import { UnnamedFiles } from "../symbols/UnnamedFiles";
import { isIdleWarning, isOfWaits } from "../waits/classes";
import { Findings } from "../waits/Findings";
import { hasThrottling, loadThrottling } from "../waits/throttling";
import { WaitChips } from "../waits/WaitChips";
import { QueryBar } from "./QueryBar";
import { Trend } from "./Trend";

/** Nearly every profile has a few unnamed frames, in a library of the distribution. */
const NEARLY_ALL = 0.99;
const isOfOneWorkload = (query: string) => ["workload", "pod", "container", "unit"].some((name) => fixedLabels(query)[name]);

export function ExplorePage({ needsToken }: { needsToken: boolean }) {
  const view = useView();
  const { query, from, to } = view;
  const live = isLive(from, to);
  const graph = useProfile({ query, from, to }, view, live);
  const loaded = graph.data;
  // The rest of the page is of the graph on screen, which is still the old one while the next loads.
  const shown = loaded && { query: String(loaded.asked.query), ...askedRange(loaded.profile) };
  const painted = usePainted(loaded !== undefined);
  const known = useLoaded(painted ? shown : undefined, fetchLabels).data;
  const cacheKey = loaded ? cacheKeyOf(loaded.profile) : "";
  const contention = useLoaded(painted && shown && hasThrottling(shown.query) ? [shown, cacheKey] : undefined, loadThrottling);
  const throttling = contention.data?.query === shown?.query ? contention.data : undefined;
  // The classes of waits say this one themselves.
  const warnings = loaded?.profile.warnings.filter((warning) => !isIdleWarning(warning)) ?? [];

  return (
    <main aria-busy={graph.loading}>
      <QueryBar selection={{ ...(shown ?? { from, to }), query }} types={known?.types} onChange={(next) => navigate({ query: next, zoom: "" })} />
      <Progress of={graph} what="this profile" />
      {loaded && shown && (
        <>
          <Summary title={titleOf(shown.query)} profile={{ ...loaded.profile, warnings }} live={live && graph.error === undefined}>
            <Link class="button" to={pageOf(view, "compare", { query })} title="With the period before">Compare</Link>
            <Link class="button" to={pageOf(view, "captures", { query })} title="Take a closer profile now">Capture</Link>
            <Downloads downloads={hasStacks(loaded) ? formatsOf((format) => url("profile", { ...shown, format })) : []} />
          </Summary>
          {(loaded.profile.completeness.named ?? 1) < NEARLY_ALL && <UnnamedFiles of={shown} title="Which files lack names?" />}
          <AboutResident type={loaded.profile.type} />
          {throttling && <Findings found={throttling} query={shown.query} />}
          <Alert title="Cannot show CPU throttling" error={contention.error} />
          {isOfWaits(shown.query) && <WaitChips shown={shown} cacheKey={cacheKey} />}
          {hasStacks(loaded)
            ? (
              <>
                {painted ? <Trend shown={shown} cacheKey={cacheKey} known={known} throttling={throttling} /> : <div class="timeline-space" aria-busy />}
                <ProfilePanel key={shown.query} loaded={loaded} />
                {painted && isCpuTime(loaded.profile) && isOfOneWorkload(shown.query) && <AdviceList selection={{ query: shown.query, from, to }} live={live} />}
              </>
            )
            : <Empty shown={shown} needsToken={needsToken} />}
        </>
      )}
    </main>
  );
}
