/** Starts a capture of a workload's running pods. */

import { useMemo, useState } from "preact/hooks";
import { fetchTargets, messageOf, startCapture } from "../api";
import type { Target } from "../model";
import { workloadOf } from "../overview/workloads";
import { fixedLabels } from "../page/selector";
import { usePolled } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";

const EVENTS = [
  ["cpu", "Where CPU time goes"],
  ["offcpu", "Where threads wait"],
  ["wall", "Running and waiting together"],
  ["alloc", "What allocates memory"],
  ["lock", "What waits for locks"],
] as const;
const DURATIONS = ["5s", "10s", "30s", "1m", "2m", "5m"];

/** `query` picks the workload, and the pod if it names one. */
export function CaptureForm({ query }: { query: string }) {
  const view = useView();
  const { data, error } = usePolled(fetchTargets, true);
  const [chosen, setChosen] = useState<{ workload?: string; pod?: string }>({});
  const [events, setEvents] = useState<string[]>(["cpu"]);
  const [duration, setDuration] = useState("30s");
  const [reason, setReason] = useState("");
  const [outcome, setOutcome] = useState<{ busy?: boolean; error?: string }>({});

  const workloads = useMemo(() => {
    const found = new Map<string, { name: string; targets: Target[] }>();
    for (const target of data?.targets.filter(({ container_id }) => container_id !== "") ?? []) {
      const { name, group, query: key } = workloadOf(target.labels);
      found.set(key, { name: `${group} / ${name}`, targets: [...(found.get(key)?.targets ?? []), target] });
    }
    return [...found].sort(([, a], [, b]) => a.name.localeCompare(b.name));
  }, [data]);
  const wanted = fixedLabels(query);
  const isWanted = ({ labels }: Target) => Object.entries(wanted).every(([name, value]) => (labels[name] ?? "") === value);
  const fitting = workloads.filter(([, { targets }]) => targets.some(isWanted));
  const workload = chosen.workload ?? (fitting.length === 1 ? fitting[0]?.[0] : undefined) ?? "";
  const targets = workloads.find(([key]) => key === workload)?.[1].targets ?? [];
  const pods = [...new Set(targets.flatMap(({ labels }) => labels.pod ?? []))];
  const pod = chosen.pod ?? (workload === "" ? undefined : wanted.pod) ?? "";
  // A pod that has gone stays chosen, so that the capture does not widen to all of them unasked.
  const podIsGone = pod !== "" && !pods.includes(pod);

  const start = async () => {
    setOutcome({ busy: true });
    const { namespace, container } = targets[0]?.labels ?? {};
    const which = pods.length > 0 ? { pods: pod ? [pod] : pods } : { container };
    try {
      const { id } = await startCapture({ namespace, ...which, events, duration, reason, requested_by: "web page" });
      navigate(pageOf(view, "capture", { capture: id }));
    } catch (cause) {
      setOutcome({ error: messageOf(cause) });
    }
  };
  const failure = outcome.error ?? error;
  const isGone = data && Object.keys(wanted).length > 0 && fitting.length === 0 && workload === "";
  return (
    <form class="capture-form" aria-label="New capture" onSubmit={(event) => { event.preventDefault(); void start(); }}>
      <label>
        Workload
        <select required value={workload} onChange={(event) => setChosen({ workload: event.currentTarget.value, pod: "" })}>
          <option value="">{data && workloads.length === 0 ? "No container is running" : "Choose…"}</option>
          {workloads.map(([key, { name }]) => <option key={key} value={key}>{name}</option>)}
        </select>
      </label>
      {(pods.length > 1 || podIsGone) && (
        <label>
          Pods
          <select value={pod} onChange={(event) => setChosen({ workload, pod: event.currentTarget.value })}>
            <option value="">All {pods.length}</option>
            {podIsGone && <option value={pod}>{pod} (gone)</option>}
            {pods.map((name) => <option key={name} value={name}>{name}</option>)}
          </select>
        </label>
      )}
      <div>
        Events
        <div class="segments" role="group" aria-label="Events">
          {EVENTS.map(([name, help]) => {
            const on = events.includes(name);
            return <button key={name} type="button" title={help} aria-pressed={on} onClick={() => setEvents(on ? events.filter((it) => it !== name) : [...events, name])}>{name}</button>;
          })}
        </div>
      </div>
      <label>
        Length
        <select value={duration} onChange={(event) => setDuration(event.currentTarget.value)}>{DURATIONS.map((it) => <option key={it} value={it}>{it}</option>)}</select>
      </label>
      <label class="reason">Reason <input value={reason} placeholder="Optional" onInput={(event) => setReason(event.currentTarget.value)} /></label>
      <button type="submit" class="button primary" disabled={outcome.busy === true || targets.length === 0 || podIsGone || events.length === 0}>Start capture</button>
      {isGone && <p class="notice" role="note">No running container matches <bdi>{query}</bdi>. Only containers can be captured.</p>}
      {podIsGone && <p class="notice" role="note"><bdi>{pod}</bdi> is no longer running. Choose another pod.</p>}
      {failure !== undefined && <p class="notice failed" role="alert"><b>Cannot start:</b> <bdi>{failure}</bdi></p>}
    </form>
  );
}
