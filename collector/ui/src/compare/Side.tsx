/** One side of a comparison: a selector and a range, or a capture. */

import { useMemo } from "preact/hooks";
import { fetchKnown, fetchTimelines, url } from "../api";
import { describeTargets } from "../capture/targets";
import { QueryBar } from "../explore/QueryBar";
import { coresOf, formatCores, formatValue } from "../flame/units";
import type { Capture, Measured, Selection, Timelines } from "../model";
import { Downloads } from "../page/Downloads";
import { describeRange, describeTime, isLive } from "../page/range";
import { RangePicker } from "../page/RangePicker";
import { useLoaded } from "../page/usePolled";
import { Timeline } from "../timeline/Timeline";

export interface Source extends Selection {
  /** In place of the selection. */
  capture: string;
  target: string;
}

export function useTimelines({ query, from, to, capture }: Source): Timelines | undefined {
  return useLoaded(capture ? undefined : { query, from, to }, fetchTimelines, isLive(from, to)).data;
}

interface Props {
  name: string;
  source: Source;
  event: string;
  measured: Measured | undefined;
  timelines: Timelines | undefined;
  /** The highest rate of either side. */
  reach: number;
  captures: Capture[];
  onChange: (source: Source) => void;
}

export function Side({ name, source, event, measured, timelines, reach, captures, onChange }: Props) {
  const { query, from, to, capture, target } = source;
  const [selection, live] = [capture ? undefined : { query, from, to }, isLive(from, to)];
  const known = useLoaded(selection, fetchKnown, live).data;
  const bands = useMemo(() => timelines?.lines.map(({ points }) => ({ name: timelines.type, points })) ?? [], [timelines]);
  const change = (part: Partial<Source>) => onChange({ ...source, ...part });
  const cores = measured && coresOf(measured.total, measured);
  const urlOf = (format: string) => (capture ? url("capture/profile", { id: capture, target, event, format }) : url("profile", { ...selection, format }));

  return (
    <section class="side-card" aria-label={name}>
      <div class="toolbar">
        <h2>{name}</h2>
        <select aria-label="Source" value={capture} onChange={({ currentTarget }) => change({ capture: currentTarget.value, target: "" })}>
          <option value="">Continuous profile</option>
          {capture && !captures.some(({ id }) => id === capture) && <option value={capture}>Capture {capture}</option>}
          {captures.map(({ id, created, request }) => <option key={id} value={id}>Capture of {describeTargets(request)}, {describeTime(created)}</option>)}
        </select>
        <Downloads urlOf={measured?.total ? urlOf : undefined} />
        {!capture && <RangePicker range={source} onPick={change} />}
      </div>
      {!capture && <QueryBar query={query} known={known} onChange={(next) => change({ query: next })} />}
      {!capture && timelines && <Timeline label={`${name} timeline`} axes={timelines} bands={bands} height={40} reach={reach} onBrush={change} />}
      {measured && (
        <p class="side-total">
          <span class="muted">{describeRange(measured.from, measured.to)}</span>
          <b>{formatValue(measured.total, measured.unit)}{cores !== undefined && ` · ${formatCores(cores)} cores`}</b>
        </p>
      )}
    </section>
  );
}
