/** One capture: its targets and their states on one side, a flame graph on the other. */

import { useCallback, useEffect, useState } from "preact/hooks";
import { captureDownloadUrl, fetchCapture, fetchCaptureProfile } from "../api";
import { FlameGraph } from "../flame/FlameGraph";
import { formatValue } from "../flame/units";
import logo from "../logo.svg";
import { Downloads } from "../page/Downloads";
import { Summary } from "../page/Summary";
import { usePolled } from "../page/usePolled";
import { useView } from "../page/useView";
import { TargetList } from "./TargetList";
import { hasProfile, nameOf, whyNoProfile } from "./targets";
import "./capture.css";

const RUNNING_REFRESH_SECONDS = 1;

export function CapturePage({ onLogOut }: { onLogOut: (() => void) | undefined }) {
  const [view, navigate] = useView();
  const id = view.capture;
  const [running, setRunning] = useState(true);
  const loadCapture = useCallback((cancel: AbortSignal) => fetchCapture(id, cancel), [id]);
  const { data: capture, error, retry } = usePolled(loadCapture, running, RUNNING_REFRESH_SECONDS);
  const finished = capture ? capture.state === "finished" : error !== undefined;
  useEffect(() => setRunning(!finished), [finished]);

  const events = capture?.request.events ?? [];
  const event = events.find((name) => name === view.event) ?? events[0] ?? "";
  const picked = capture?.targets.find(({ index }) => String(index) === view.target);
  const target = picked ? view.target : "";
  const covered = picked ? [picked] : capture?.targets ?? [];
  // The merged graph grows as results come in.
  const results = covered.filter((it) => hasProfile(it, event)).length;
  const name = picked ? nameOf(picked) : "All targets";
  const loadProfile = useCallback(
    async (cancel: AbortSignal) => results === 0 ? undefined : { ...(await fetchCaptureProfile({ id, target, event }, cancel)), title: [name, event] },
    [id, target, event, name, results],
  );
  const graph = usePolled(loadProfile, false);
  const profile = results > 0 ? graph.data : undefined;

  const tabTitle = `${name} / capture ${id} · Pilotlight`;
  useEffect(() => { document.title = tabTitle; }, [tabTitle]);
  const failure = error ?? graph.error;
  const retryButton = <button type="button" class="button" onClick={() => { retry(); graph.retry(); }}>Try again</button>;

  return (
    <>
      <header>
        <a class="brand" href="./"><img src={logo} alt="" width={20} height={20} /> Pilotlight</a>
        <p class="capture-name">
          <b>Capture</b> <bdi>{id}</bdi>
          {capture && ` · ${formatValue(capture.duration_nanos, "nanoseconds")} · ${capture.cancelled ? "cancelled" : capture.state}`}
        </p>
        {events.length > 1 && (
          <div class="ranges" role="group" aria-label="Event">
            {events.map((it) => (
              <button key={it} type="button" aria-pressed={it === event} onClick={() => navigate({ event: it, zoom: "" })}>{it}</button>
            ))}
          </div>
        )}
        <Downloads urlOf={profile && ((format) => captureDownloadUrl({ id, target, event }, format))} />
        {onLogOut && <button type="button" class="button" onClick={onLogOut}>Log out</button>}
      </header>
      <aside class="open">
        {capture && <TargetList capture={capture} event={event} view={{ ...view, target }} onPick={(next) => navigate({ target: next, zoom: "" })} />}
      </aside>
      <main aria-busy={graph.loading}>
        {profile && <Summary title={profile.title} profile={profile} live={false} />}
        {(picked?.notes ?? capture?.warnings)?.map((note) => <p key={note} class="notice" role="note">{note}</p>)}
        {failure !== undefined && <p class="notice failed" role="alert"><b>Cannot load the capture:</b> {failure} {retryButton}</p>}
        {profile && profile.total > 0 && (
          <FlameGraph
            key={profile.title.join()}
            data={profile}
            zoom={view.zoom}
            search={view.search}
            onZoom={(zoom) => navigate({ zoom })}
            onSearch={(search) => navigate({ search }, "replace")}
          />
        )}
        {profile?.total === 0 && <div class="state" role="status"><h2>No samples</h2><p>Nothing of this kind happened during the capture.</p></div>}
        {capture && results === 0 && (
          <div class="state" role="status">
            <h2>No {event} profile{!finished && " yet"}</h2>
            {whyNoProfile(covered, event).map((reason) => <p key={reason}>{reason}</p>)}
          </div>
        )}
      </main>
    </>
  );
}
