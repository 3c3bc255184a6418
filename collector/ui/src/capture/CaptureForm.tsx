/** Starts a capture of a workload's running pods. */

import { useMemo, useState } from "preact/hooks";
import { fetchTargets, messageOf, startCapture } from "../api";
import type { Target } from "../model";
import { workloadOf } from "../overview/workloads";
import { Alert } from "../page/Alert";
import { SERIES_LABELS } from "../page/labels";
import { fixedLabels, selectorOf } from "../page/selector";
import { usePolled } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";

const EVENTS = {
  cpu: "Where CPU time goes",
  offcpu: "Where threads wait",
  wall: "Running and waiting together",
  leaks: "What allocates memory and keeps it",
  alloc: "What allocates memory",
  lock: "What waits for locks",
};
const GO_EVENTS = {
  cpu: "Where CPU time goes",
  heap: "What has allocated memory, and what holds it now",
  mutex: "What others wait for at locks",
  block: "Where goroutines wait",
  goroutine: "Where each goroutine is",
};
/** Go's own profiles are fetched from a port, where the others are recorded by an engine. */
const GO = "pprof";
const ENGINES = [["auto", "Automatic"], ["ebpf", "eBPF"], ["async-profiler", "async-profiler (JVM)"], ["jfr", "Flight Recorder (JVM)"], [GO, "/debug/pprof (Go)"]] as const;
const DURATIONS = ["5s", "10s", "30s", "1m", "2m", "5m"];

/** `query` picks the workload, and the pod if it names one. `allowed` is whether the reader's token may start a capture. */
export function CaptureForm({ query, allowed }: { query: string; allowed: boolean }) {
  const view = useView();
  const { data, error } = usePolled(fetchTargets, true);
  const [chosen, setChosen] = useState<{ workload?: string; pod?: string }>({});
  const [engine, setEngine] = useState("auto");
  const [port, setPort] = useState("pprof");
  const [pressed, setPressed] = useState<string[]>(["cpu"]);
  const offered = Object.entries(engine === GO ? GO_EVENTS : EVENTS);
  const events = pressed.filter((event) => offered.some(([name]) => name === event));
  const [duration, setDuration] = useState("30s");
  const [reason, setReason] = useState("");
  const [outcome, setOutcome] = useState<{ busy?: boolean; error?: string }>({});

  const workloads = useMemo(() => {
    const found = new Map<string, { name: string; targets: Target[] }>();
    for (const target of data?.targets.filter(({ container_id, state }) => container_id !== "" && state === "running") ?? []) {
      const { name, group, labels } = workloadOf(target.labels);
      const key = selectorOf(labels);
      found.set(key, { name: `${group} / ${name}`, targets: [...(found.get(key)?.targets ?? []), target] });
    }
    return [...found].sort(([, a], [, b]) => a.name.localeCompare(b.name));
  }, [data]);
  // A label of samples, such as a thread or a span's ID, says nothing of which container is meant.
  const isOfTargets = (name: string) => SERIES_LABELS.includes(name) || (data?.targets.some(({ labels }) => Object.hasOwn(labels, name)) ?? false);
  const fixed = Object.entries(fixedLabels(query));
  const wanted = Object.fromEntries(fixed.filter(([name]) => isOfTargets(name)));
  const passedOver = fixed.map(([name]) => name).filter((name) => !isOfTargets(name));
  const isWanted = ({ labels }: Target) => Object.entries(wanted).every(([name, value]) => (labels[name] ?? "") === value);
  const fitting = workloads.filter(([, { targets }]) => targets.some(isWanted));
  const workload = chosen.workload ?? (fitting.length === 1 ? fitting[0]?.[0] : undefined) ?? "";
  const targets = workloads.find(([key]) => key === workload)?.[1].targets ?? [];
  const pods = [...new Set(targets.flatMap(({ labels }) => labels.pod ?? []))];
  const pod = chosen.pod ?? (workload === "" ? undefined : wanted.pod) ?? "";
  // A pod that has gone stays chosen, so that the capture does not widen to all of them unasked.
  const podIsGone = pod !== "" && !pods.includes(pod);
  const workloadIsGone = workload !== "" && targets.length === 0;

  const start = async () => {
    setOutcome({ busy: true });
    const { namespace, container } = targets[0]?.labels ?? {};
    const which = pods.length > 0 ? { pods: pod ? [pod] : pods } : { container };
    try {
      const how = engine === GO ? { port } : { engine };
      const { id } = await startCapture({ namespace, ...which, ...how, events, duration, reason, requested_by: "web page" });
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
          <option value="">{data && workloads.length === 0 ? "No container is running (for a process, use pilotlight record)" : "Choose…"}</option>
          {workloadIsGone && <option value={workload}>{workload} (gone)</option>}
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
      <label>
        Engine
        <select value={engine} onChange={(event) => setEngine(event.currentTarget.value)}>{ENGINES.map(([value, name]) => <option key={value} value={value}>{name}</option>)}</select>
      </label>
      {engine === GO && (
        <label>
          Port <input class="port" required title="The name or number of a port that the pods declare" value={port} onInput={(event) => setPort(event.currentTarget.value)} />
        </label>
      )}
      <div>
        Events
        <div class="segments" role="group" aria-label="Events">
          {offered.map(([name, help]) => {
            const on = events.includes(name);
            return <button key={name} type="button" title={help} aria-pressed={on} onClick={() => setPressed(on ? events.filter((other) => other !== name) : [...events, name])}>{name}</button>;
          })}
        </div>
      </div>
      <label>
        Length
        <select value={duration} onChange={(event) => setDuration(event.currentTarget.value)}>{DURATIONS.map((it) => <option key={it} value={it}>{it}</option>)}</select>
      </label>
      <label class="reason">Reason <input value={reason} placeholder="Optional" onInput={(event) => setReason(event.currentTarget.value)} /></label>
      <button type="submit" class="button primary" disabled={!allowed || outcome.busy === true || targets.length === 0 || podIsGone || events.length === 0}>Start capture</button>
      {!allowed && <p class="notice" role="note">Your token can only read. To start a capture, log out, and log in with one that has the role <code>capture</code>.</p>}
      {isGone && <p class="notice" role="note">No running container matches <bdi>{query}</bdi>. Only containers can be captured.</p>}
      {data && passedOver.length > 0 && <p class="notice" role="note">A capture records whole containers, so the filter on <bdi>{passedOver.join(" and ")}</bdi> is not used.</p>}
      {workloadIsGone && <p class="notice" role="note">That workload has no running container now. Choose another.</p>}
      {podIsGone && !workloadIsGone && <p class="notice" role="note"><bdi>{pod}</bdi> is no longer running. Choose another pod.</p>}
      <Alert title="Cannot start" error={failure} />
    </form>
  );
}
