/** Two profiles, and what changed from the one to the other. */

import { useState } from "preact/hooks";
import { fetchCaptures, messageOf, url } from "../api";
import { FilterPicker } from "../explore/FilterPicker";
import { compare } from "../flame/change";
import { AboutResident } from "../memory/AboutResident";
import type { Measured, Profile } from "../model";
import { Alert } from "../page/Alert";
import { Chip } from "../page/Chip";
import { Choice } from "../page/Choice";
import { Downloads, formatsOf } from "../page/Downloads";
import { Popover } from "../page/Popover";
import { Progress } from "../page/Progress";
import { fixedRange, isLive, millisecondsOf, type Range } from "../page/range";
import { fixedLabels } from "../page/selector";
import { Caveats, Figure, Heading, poorShares } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import type { View } from "../page/view";
import { describeEmpty } from "../page/words";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { podsDiffer, useProfile } from "../profile/useProfile";
import { PairPicker } from "./PairPicker";
import { describePods, Side, useTimelines } from "./Side";
import { asBase, rangeWithData, sideBySide, sidesOf, singleOut, type Source } from "./sides";
import "./compare.css";

const asked = ({ capture, target, ...selection }: Source) => (capture ? { capture, target } : selection);

const caveatsOf = ({ completeness, warnings }: Measured) => [poorShares(completeness).length > 0 && completeness.reason?.name, ...warnings].join();

/** From the earlier start to the later end. */
function spanning(a: Range, b: Range): Range {
  const times = [...millisecondsOf(a), ...millisecondsOf(b)];
  return fixedRange(Math.min(...times), Math.max(...times));
}

export function ComparePage() {
  const view = useView();
  const [base, now] = sidesOf(view);
  const live = [base, now].some(({ capture, from, to }) => !capture && isLive(from, to));
  const graph = useProfile({ ...asked(now), ...asBase(asked(base)), event: view.event, compare: view.compare, warm_up: view.warm_up }, view, live);
  const captures = useLoaded({}, fetchCaptures).data?.captures ?? [];
  /** A step that asks the collector before it changes the view. */
  const [step, setStep] = useState<{ busy?: boolean; failure?: string }>({});
  const loaded = graph.data;
  const profile = loaded?.profile;
  const baseTimelines = useTimelines(loaded?.asked.base_query, profile?.base);
  const newTimelines = useTimelines(loaded?.asked.query, profile);
  const reach = Math.max(0, ...[baseTimelines, newTimelines].flatMap(({ data }) => data?.lines[0]?.rates.map((rate) => rate ?? 0) ?? []));
  // An idle base used nothing, but one that was not recorded is unknown.
  const lacksBase = (profile?.base?.empty?.cause ?? "idle") !== "idle";
  const overall = profile?.base && !lacksBase && profile.footing !== "share" ? compare(profile.total, profile.base.total, profile) : undefined;

  const follow = (next: Promise<Partial<View>>) => {
    setStep({ busy: true });
    next.then((change) => { setStep({}); navigate(change); }, (cause: unknown) => setStep({ failure: messageOf(cause) }));
  };
  // A base that follows the other side keeps doing so until it is changed itself.
  const baseView = (next: Source) => ({ ...asBase({ ...next, query: next.query === now.query ? "" : next.query }), zoom: "" });
  const setBase = (next: Source) => {
    if (next.query === base.query || now.capture) navigate(baseView(next));
    // What the base is filtered by may have run only in the other side's range.
    else follow(rangeWithData(next.query, [base, now]).catch(() => base).then(({ from, to }) => baseView({ ...next, from, to })));
  };
  const fixed = now.capture || view.base_query ? {} : fixedLabels(now.query);
  const common = { event: view.event, skipsWarmUp: loaded?.asked.warm_up === "skip", reach, captures };
  const canSave = loaded !== undefined && hasStacks(loaded) && !lacksBase;

  return (
    <main aria-busy={graph.loading || step.busy}>
      <Heading
        title={["Compare"]}
        actions={(
          <>
            {view.warm_up === "skip" && <Chip name="without" value="each pod's warm-up" onRemove={() => navigate({ warm_up: "", zoom: "" })} />}
            {["pod", "image", "endpoint", "thread"].map((label) => {
              const value = fixed[label];
              return value && <button key={label} type="button" class="button" onClick={() => follow(singleOut(now, label, value))}>Against the other {label}s</button>;
            })}
            {!now.capture && (
              <Popover label="One against the rest">
                {(close) => (
                  <>
                    <p class="picker-help">Pick an image, a pod or any other value. It becomes New, and the others become the base.</p>
                    <FilterPicker selection={now} onlyEqual onPick={([label, , value]) => { close(); follow(singleOut(now, label, value)); }} />
                  </>
                )}
              </Popover>
            )}
            {!now.capture && (
              <Popover label="Two side by side">
                {(close) => <PairPicker selection={now} onPick={(label, values) => { close(); navigate(sideBySide(now.query, label, values)); }} />}
              </Popover>
            )}
            <Choice
              label="Compare by"
              value={view.compare === "share" ? "share" : "absolute"}
              options={[["share", "Share"], ["absolute", "Absolute"]]}
              onPick={(by) => navigate({ compare: by })}
            />
            <button type="button" class="button" onClick={() => navigate({ ...base, ...asBase(now) })}>Swap</button>
            <Downloads downloads={canSave ? formatsOf((format) => url("profile", { ...loaded.pinned, focus: [], hide: [], fold: "", own: "", invert: "", format }), ["html", "svg"]) : []} />
          </>
        )}
      >
        {overall && <dl><Figure name={profile?.footing === "pod" ? "Change for each pod" : "Change in all"} value={overall.change} /></dl>}
      </Heading>
      <div class="sides">
        <Side {...common} name="Base" source={base} completeOver={now.capture ? base : spanning(base, now)} measured={profile?.base} timelines={baseTimelines} onChange={setBase} />
        <Side {...common} name="New" source={now} completeOver={now} measured={profile} timelines={newTimelines} onChange={(next) => navigate({ ...next, zoom: "" })} />
      </div>
      <Alert title="Cannot choose the sides" error={step.failure} />
      <Progress of={graph} what="this comparison" />
      {profile && <Remarks profile={profile} />}
      <AboutResident type={profile?.type} />
      {loaded && (hasStacks(loaded) && !lacksBase
        ? <ProfilePanel loaded={loaded} />
        : <div class="state" role="status"><h2>Nothing to compare</h2><p>{hasStacks(loaded) ? "The base was not recorded, so no change is known." : "Neither side has samples."} Pick other ranges or selectors.</p></div>)}
    </main>
  );
}

/** What a reader should know before trusting the comparison. */
function Remarks({ profile }: { profile: Profile }) {
  const { base, footing } = profile;
  if (!base) return null;
  const byPod = footing === "pod";
  return (
    <>
      {footing !== "share" && podsDiffer(profile) && (
        <p class="notice" role="note">
          Base has {describePods(base)} and New has {describePods(profile)}{byPod ? ", so these amounts are for each pod." : ". These amounts are their sums."}
          <button type="button" class="button" onClick={() => navigate({ compare: byPod ? "sum" : "absolute" })}>{byPod ? "Show their sums" : "Show each pod"}</button>
        </p>
      )}
      {caveatsOf(profile) === caveatsOf(base) ? <Caveats profile={profile} /> : <><Caveats of="Base: " profile={base} /><Caveats of="New: " profile={profile} /></>}
      {Object.entries({ Base: base, New: profile }).map(([name, side]) => side.whole_total === 0 && (
        <p key={name} class="notice" role="note"><b>{name}</b> has no samples. <bdi>{side.empty && describeEmpty(side.empty)}</bdi></p>
      ))}
    </>
  );
}
