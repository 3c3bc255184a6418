/** An HTML report: the flame graph of the profile that its file holds. A server may sandbox it, so it leaves the URL alone. */

import { render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { FlameGraph, Legend } from "../flame/FlameGraph";
import { BY_CHANGE, byLanguage } from "../flame/palette";
import { nextZoom, searchTree, zoomsOf } from "../flame/search";
import { SearchBox } from "../flame/SearchBox";
import { setTheme } from "../flame/theme";
import { buildTree, isPruned, type Tree } from "../flame/tree";
import type { Measure } from "../flame/units";
import type { CaptureTimeline, Profile } from "../model";
import { Summary } from "../page/Summary";
import { describeEmpty } from "../page/words";
import { callTreeOf } from "../patch/callTree";
import { baselineOf } from "../patch/novelty";
import { activityOf, describeSpan, eventsOf, formatMillis, parsePatch, readRecording, type Recording, typeOf } from "../patch/recording";
import { type TimeChoice, TimePanel } from "../patch/TimePanel";
import "../flame/theme.css";
import "../page/page.css";
import "../page/controls.css";

const profile = JSON.parse(document.getElementById("profile")?.textContent ?? "") as Profile & { title: string; timeline?: CaptureTimeline };
const whole = { tree: buildTree(profile), measure: profile, why: profile.empty ? describeEmpty(profile.empty) : undefined };

/** `why` says why the tree is empty, if it is. */
function Graph({ tree, measure, why }: { tree: Tree; measure: Measure; why: string | undefined }) {
  const [zoom, setZoom] = useState("");
  const [search, setSearch] = useState("");
  const text = search.trim();
  const matches = useMemo(() => (text === "" ? undefined : searchTree(tree, text)), [tree, text]);
  const palette = useMemo(() => (measure.base ? BY_CHANGE : byLanguage(tree)), [tree, measure.base]);
  const pruned = useMemo(() => isPruned(tree, tree.root), [tree]);
  if (tree.root.width === 0) return <div class="state" role="status"><h2>No samples</h2>{why && <p>{why}</p>}</div>;
  return (
    <>
      <div class="toolbar">
        <SearchBox search={search} matches={matches} exact={pruned ? undefined : matches} measure={measure} onSearch={setSearch} onEnter={() => setZoom(nextZoom(zoomsOf(matches), zoom) ?? zoom)} />
      </div>
      <FlameGraph tree={tree} measure={measure} palette={palette} matches={matches} zoom={zoom} onZoom={setZoom} />
      <Legend palette={palette} total={measure.whole_total} />
    </>
  );
}

/** The heat map and the lanes, over the graph of their patch or else of the whole profile. */
function OverTime({ recording }: { recording: Recording }) {
  const usual = activityOf(profile.type);
  const [choice, setChoice] = useState<TimeChoice>({ time: "heat", activity: usual, patch: "", only_new: "" });
  const { activity, patch, only_new } = choice;
  const baseline = useMemo(() => baselineOf(recording, eventsOf(recording, activity, false)), [recording, activity]);
  const cut = useMemo(() => {
    if (patch === "" && activity === usual) return undefined;
    const span = parsePatch(patch) ?? { from: 0, to: recording.duration };
    const tree = buildTree(callTreeOf(baseline, span, only_new !== ""));
    const { total } = tree.root;
    const measure = { type: typeOf(activity), unit: "nanoseconds", total, whole_total: total, recorded_seconds: (span.to - span.from) / 1000 };
    const caption = `The graph is of ${describeSpan(span)}: ${formatMillis(total / 1e6)} of ${measure.type}${activity === "waiting" ? ", without idle waits" : ""}.`;
    return { tree, measure, caption, why: only_new ? "Nothing is new in this patch." : "Nothing of this kind was sampled in this time." };
  }, [recording, baseline, usual, activity, patch, only_new]);
  return (
    <>
      <TimePanel baseline={baseline} choice={choice} onChange={(change) => setChoice({ ...choice, ...change })} />
      {cut && <p class="notice slight" role="note">{cut.caption}</p>}
      <Graph {...cut ?? whole} />
    </>
  );
}

setTheme(null);
render(
  <main>
    <Summary title={[profile.title]} profile={profile} />
    {profile.timeline ? <OverTime recording={readRecording(profile.timeline)} /> : <Graph {...whole} />}
  </main>,
  document.body,
);
