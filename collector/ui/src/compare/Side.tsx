/** One side of a comparison: a selector and a range, or a capture. */

import { useMemo } from "preact/hooks";
import { fetchLabels, fetchTimelines, type Parameters, url } from "../api";
import { describeTargets } from "../capture/targets";
import { QueryBar } from "../explore/QueryBar";
import { count, formatValue, isCpuTime, rateAsCores } from "../flame/units";
import type { Capture, Measured, Timelines } from "../model";
import { Downloads, formatsOf } from "../page/Downloads";
import { askedRange, describeTime, isLive, type Range } from "../page/range";
import { RangePicker } from "../page/RangePicker";
import { Coverage } from "../page/Summary";
import { type Polled, useLoaded } from "../page/usePolled";
import { Timeline } from "../timeline/Timeline";
import type { Source } from "./sides";

/** Of the very range that the side's profile was asked for. A capture has no `query`, and no timeline. */
export function useTimelines(query: Parameters["query"], measured: Measured | undefined): Polled<Timelines | undefined> {
  return useLoaded(query && measured ? { query, ...askedRange(measured) } : undefined, fetchTimelines);
}

/** The number is a mean over the range. */
export const describePods = ({ pods }: Measured) => count(Number((pods ?? 0).toFixed((pods ?? 0) < 1 ? 2 : 1)), "pod");

interface Props {
  name: string;
  source: Source;
  /** The range whose labels complete a filter. */
  completeOver: Range;
  event: string;
  skipsWarmUp: boolean;
  measured: Measured | undefined;
  timelines: Polled<Timelines | undefined>;
  /** The highest rate of either side. */
  reach: number;
  captures: Capture[];
  onChange: (source: Source) => void;
}

export function Side({ name, source, completeOver, event, skipsWarmUp, measured, timelines: { data: timelines, loading }, reach, captures, onChange }: Props) {
  const { query, from, to, capture, target } = source;
  const known = useLoaded(capture ? undefined : { query, from, to, limit: "1" }, fetchLabels, isLive(from, to)).data;
  const bands = useMemo(() => timelines?.lines.map(({ rates }) => ({ name: timelines.type, rates })) ?? [], [timelines]);
  const change = (part: Partial<Source>) => onChange({ ...source, ...part });
  const downloadsOf = (side: Measured) =>
    formatsOf((format) => (capture ? url("capture/profile", { id: capture, target, event, format }) : url("profile", { query, ...askedRange(side), format })));

  return (
    <section class="side-card" aria-label={name} aria-busy={loading}>
      <div class="toolbar">
        <h2>{name}</h2>
        <select aria-label="Source" value={capture} onChange={({ currentTarget }) => change({ capture: currentTarget.value, target: "" })}>
          <option value="">Continuous profile</option>
          {capture && !captures.some(({ id }) => id === capture) && <option value={capture}>Capture {capture}</option>}
          {captures.map(({ id, created, request }) => <option key={id} value={id}>Capture of {describeTargets(request)}, {describeTime(created)}</option>)}
        </select>
        <Downloads downloads={measured?.whole_total ? downloadsOf(measured) : []} />
        {!capture && <RangePicker range={source} onPick={change} />}
      </div>
      {!capture && <QueryBar selection={{ query, from: completeOver.from, to: completeOver.to }} types={known?.types} onChange={(next) => change({ query: next })} />}
      {!capture && timelines && <Timeline label={`${name} timeline`} axes={timelines} bands={bands} height={40} reach={reach} onBrush={change} />}
      {measured && (
        <p class="side-total">
          <span class="muted"><Coverage span={measured} skipsWarmUp={skipsWarmUp} /></span>
          <b>
            {formatValue(measured.total, measured.unit)}
            {isCpuTime(measured) && measured.rate !== null && ` · ${rateAsCores(measured.rate)} cores`}
            {!!measured.pods && ` · ${describePods(measured)}`}
          </b>
        </p>
      )}
    </section>
  );
}
