/** Two profiles, and what changed from the one to the other. */

import { fetchCaptures } from "../api";
import { compare } from "../flame/change";
import type { Measured } from "../model";
import { Choice } from "../page/Choice";
import { Progress } from "../page/Progress";
import { isLive, periodBefore } from "../page/range";
import { Caveats, Figure, Heading } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import type { View } from "../page/view";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { useProfile } from "../profile/useProfile";
import { rateOf } from "../timeline/rates";
import { Side, type Source, useTimelines } from "./Side";
import "./compare.css";

/** With nothing said about it, the base is the period before. With only a selector, it has the same range. */
function sidesOf(view: View): [base: Source, now: Source] {
  const { query, from, to, capture, target } = view;
  const range = view.base_query || view.base_from ? { from: view.base_from || from, to: view.base_to || to } : periodBefore(view);
  return [{ ...range, query: view.base_query || query, capture: view.base_capture, target: view.base_target }, { query, from, to, capture, target }];
}

function asBase({ query, from, to, capture, target }: Partial<Source>) {
  return { base_query: query, base_from: from, base_to: to, base_capture: capture, base_target: target };
}

const asked = ({ capture, target, ...selection }: Source) => (capture ? { capture, target } : selection);

const caveatsOf = ({ completeness, warnings }: Measured) => [completeness.reason?.name, ...warnings].join();

export function ComparePage() {
  const view = useView();
  const [base, now] = sidesOf(view);
  const live = [base, now].some(({ capture, from, to }) => !capture && isLive(from, to));
  const graph = useProfile({ ...asked(now), ...asBase(asked(base)), event: view.event, compare: view.compare }, view, live);
  const captures = useLoaded({}, fetchCaptures).data?.captures ?? [];
  const timelines = [useTimelines(base), useTimelines(now)];
  const reach = Math.max(0, ...timelines.flatMap((side) => side?.lines[0]?.points.map((point) => point * rateOf(side)) ?? []));
  const loaded = graph.data;
  const profile = loaded?.profile;
  const empty = profile?.base && [profile.base.total === 0 && "Base", profile.total === 0 && "New"].filter(Boolean);
  const whyEmpty = loaded?.asked.focus?.length ? "has no stacks that pass through the focus." : "has no samples. Pick another range or selector for it.";
  const overall = profile?.base && profile.absolute ? compare(profile.total, profile.base.total, profile) : undefined;
  // A base that follows the other side keeps doing so until it is changed itself.
  const setBase = (next: Source) => navigate({ ...asBase({ ...next, query: next.query === now.query ? "" : next.query }), zoom: "" });

  return (
    <main aria-busy={graph.loading}>
      <Heading
        title={["Compare"]}
        actions={(
          <>
            <Choice label="Compare by" value={view.compare} options={[["share", "Share"], ["absolute", "Absolute"]]} onPick={(by) => navigate({ compare: by })} />
            <button type="button" class="button" onClick={() => navigate({ ...base, ...asBase(now) })}>Swap</button>
          </>
        )}
      >
        {overall && <dl><Figure name="Change in all" value={overall.change} /></dl>}
      </Heading>
      <div class="sides">
        <Side name="Base" source={base} event={view.event} measured={profile?.base} timelines={timelines[0]} reach={reach} captures={captures} onChange={setBase} />
        <Side name="New" source={now} event={view.event} measured={profile} timelines={timelines[1]} reach={reach} captures={captures} onChange={(next) => navigate({ ...next, zoom: "" })} />
      </div>
      <Progress of={graph} what="this comparison" />
      {profile?.base && (caveatsOf(profile) === caveatsOf(profile.base)
        ? <Caveats profile={profile} />
        : <><Caveats of="Base: " profile={profile.base} /><Caveats of="New: " profile={profile} /></>)}
      {empty?.length === 1 && <p class="notice" role="note"><b>{empty[0]}</b> {whyEmpty}</p>}
      {loaded && (hasStacks(loaded)
        ? <ProfilePanel loaded={loaded} />
        : <div class="state" role="status"><h2>Nothing to compare</h2><p>Neither side has samples. Pick other ranges or selectors.</p></div>)}
    </main>
  );
}
