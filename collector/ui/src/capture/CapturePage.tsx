/** One capture: its targets and their progress on one side, their profile on the other. */

import { useEffect, useState } from "preact/hooks";
import { cancelCapture, fetchCapture, messageOf, url } from "../api";
import { formatValue } from "../flame/units";
import { AboutResident } from "../memory/AboutResident";
import { Account } from "../memory/Account";
import type { Capture, Labels } from "../model";
import { Alert } from "../page/Alert";
import { Choice } from "../page/Choice";
import { Downloads, formatsOf } from "../page/Downloads";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { describeTime, fixedRange } from "../page/range";
import { selectorOf, withLabels, withType } from "../page/selector";
import { Heading, Summary } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { TimePanel } from "../patch/TimePanel";
import { hasStacks, ProfilePanel } from "../profile/ProfilePanel";
import { useProfile } from "../profile/useProfile";
import { TargetList } from "./TargetList";
import { hasProfile, isKill, nameOf, notesOf, startOf, whyNoProfile } from "./targets";
import { describeCut, useRecording } from "./useRecording";
import "./capture.css";

const RUNNING_REFRESH_SECONDS = 1;
const HOUR = 3_600_000;
/** A Go heap is several profiles, which are asked for by these names. */
const HEAP_TYPES = ["alloc_space", "alloc_objects", "inuse_space", "inuse_objects"];
/** An OOM kill opens on this, which is listed before its events. */
const ACCOUNT = "account";

export function CapturePage({ canCapture }: { canCapture: boolean }) {
  const view = useView();
  const id = view.capture;
  const [running, setRunning] = useState(true);
  const [refusal, setRefusal] = useState<string>();
  const loaded = useLoaded({ id }, fetchCapture, running, RUNNING_REFRESH_SECONDS);
  const capture = loaded.data;
  const finished = capture ? capture.state === "finished" : loaded.error !== undefined;
  useEffect(() => setRunning(!finished), [finished]);

  const [killed] = capture && isKill(capture.request) ? capture.targets : [];
  const names = [...(killed ? [ACCOUNT] : []), ...capture?.request.events ?? []];
  const events = names.flatMap((name) => (name === "heap" ? HEAP_TYPES : name));
  const usualHeap = killed ? "inuse_space" : HEAP_TYPES[0];
  const wanted = (view.event || names[0]) === "heap" ? usualHeap : view.event;
  const event = events.find((name) => name === wanted) ?? events[0] ?? "";
  const recorded = HEAP_TYPES.includes(event) ? "heap" : event;
  const picked = capture?.targets.find(({ index }) => String(index) === view.target);
  const target = picked ? view.target : "";
  const covered = picked ? [picked] : capture?.targets ?? [];
  const results = covered.filter((it) => hasProfile(it, recorded)).length;
  const time = useRecording(view, covered, event);
  const hasGraph = results > 0 || time.parameters !== undefined;
  const chosen = { target, event, idle: view.idle && "true", ...time.parameters };
  // The merged graph grows as results come in, so their number is part of the request.
  const graph = useProfile(hasGraph ? { capture: id, ...chosen, results: String(results) } : undefined, view, false);
  const shown = hasGraph ? graph.data : undefined;
  const whole = killed ? nameOf(killed) : "All targets";
  const titleOf = (index: unknown, of: unknown) => [capture?.targets.filter((it) => String(it.index) === index).map(nameOf)[0] ?? whole, String(of)];

  /** With the hour before it in the continuous profile: of the pod that is picked, or else of the targets' workloads. */
  const comparison = (of: Capture) => {
    const { request, selector, targets } = of;
    // A profile of the past has the samples of the continuous one, which must not be in its base too.
    const end = startOf(of);
    const { from, to } = fixedRange(end - HOUR, end);
    const given = (labels: Labels) => Object.fromEntries(Object.entries(labels).filter(([, value]) => value));
    const container = targets.every((other) => other.container === targets[0]?.container) ? targets[0]?.container : request.container;
    const query = picked && !killed ? selectorOf(given({ namespace: picked.namespace, pod: picked.pod, container: picked.container })) : withLabels(selector, given({ container }));
    return pageOf(view, "compare", { capture: id, target, event, query: withType(query, shown?.profile.type ?? "cpu"), base_from: from, base_to: to });
  };
  const originals = picked?.originals.map(({ extension, size_bytes }, i) => ({
    name: `.${extension}`,
    use: `as it was recorded, ${formatValue(size_bytes, "bytes")}`,
    source: url("capture/original", { id, target, original: String(i) }),
  }));
  const trace = time.timelines === 1 ? [{ name: "Trace", use: "the timeline, for Perfetto", source: url("capture/trace", { id, target }) }] : [];
  const actions = capture && (
    <>
      {events.length > 1 && <Choice label="Event" value={event} options={events.map((it) => [it, it])} onPick={(next) => navigate({ event: next, activity: "", zoom: "" })} />}
      {chosen.event === "offcpu" && !time.parameters?.wait && (
        <button type="button" class="button" aria-pressed={view.idle !== ""} title="Also the threads that waited for work" onClick={() => navigate({ idle: view.idle ? "" : "1", zoom: "" })}>Show idle</button>
      )}
      {!finished && canCapture && <button type="button" class="button" onClick={() => void cancelCapture(id).catch((cause: unknown) => setRefusal(messageOf(cause)))}>Stop now</button>}
      {shown && event !== "last_fault" && !time.parameters && <Link class="button" to={comparison(capture)}>Compare</Link>}
      {(event !== ACCOUNT || time.timelines > 0) && <Downloads downloads={[...shown ? formatsOf((format) => url("capture/profile", { id, ...chosen, format })) : [], ...trace, ...shown ? originals ?? [] : []]} />}
    </>
  );

  return (
    <div class="capture">
      {capture && <TargetList capture={capture} event={recorded} view={{ ...view, target }} />}
      <main aria-busy={graph.loading}>
        <Progress of={loaded} what="this capture" />
        {shown
          ? <Summary title={[...titleOf(shown.asked.target, shown.asked.event), ...describeCut(shown.asked)]} profile={shown.profile}>{actions}</Summary>
          : capture && <Heading title={titleOf(target, event)} actions={actions} />}
        {capture && killed && (
          <p class="notice failed" role="note"><b>Out of memory:</b> the container was killed at {describeTime(capture.created)}.{event !== ACCOUNT && " These are its last profiles from before that."}</p>
        )}
        {event === ACCOUNT && finished && <Account id={id} />}
        {event === "resident" && <AboutResident type={event} />}
        {capture && notesOf(capture, picked).map((note) => <p key={note} class="notice" role="note">{note}</p>)}
        <Alert title="Not stopped" error={refusal} />
        {time.timelines > 1 && <p class="notice slight" role="note">Pick a target to see its heat map and its threads.</p>}
        <Alert title="No heat map" error={time.loaded.error} />
        {time.timelines === 1 && time.loaded.loading && <div class="time-space" aria-busy />}
        {time.baseline && <TimePanel baseline={time.baseline} choice={{ ...view, activity: time.activity }} onChange={(change) => navigate("time" in change ? change : { ...change, zoom: "" })} />}
        {hasGraph && <Progress of={graph} what="its profile" />}
        {shown && (hasStacks(shown)
          ? <ProfilePanel key={[shown.asked.target, shown.asked.event].join()} loaded={shown} />
          : <div class="state" role="status"><h2>No samples</h2><p>{shown.asked.only_new ? "Nothing is new in this patch." : `Nothing of this kind ${shown.asked.patch_from ? "was sampled in this time" : "happened during the capture"}.`}</p></div>)}
        {capture && !hasGraph && event !== ACCOUNT && (
          <div class="state" role="status">
            <h2>No {event} profile{!finished && " yet"}</h2>
            {whyNoProfile(covered, recorded).map((reason) => <p key={reason}>{reason}</p>)}
          </div>
        )}
      </main>
    </div>
  );
}
