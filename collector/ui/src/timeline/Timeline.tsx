/** Stacked values over time. A drag, or Shift with the arrow keys, selects a range. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { CORE, isCpuTime, isWaitTime } from "../flame/units";
import type { Rate } from "../model";
import { Link } from "../page/Link";
import { describeRange, fixedRange, type Range } from "../page/range";
import { navigate } from "../page/useView";
import type { View } from "../page/view";
import { MarkKeys, MarkRow } from "./MarkRow";
import type { Marks } from "./marks";
import { areaUnder, type Axes, bandAt, ceilingOf, formatRate, gapsOf, sumOf, ticksOf } from "./rates";
import { LimitLine, StripRow } from "./TrackRows";
import { describeAt, peakOf, type Strip, type Track } from "./tracks";
import "./timeline.css";

/** One series of the stacked chart. */
export interface Band {
  name: string;
  rates: Rate[];
  /** Where a click on it, or on its name, leads. */
  link?: View;
  /** Stands for all the others. */
  rest?: boolean;
  /** By default, its position among the bands chooses one. */
  colour?: string;
}

interface Props {
  label: string;
  axes: Axes;
  /** From the bottom up. */
  bands: Band[];
  marks?: Marks;
  height: number;
  /** The axis reaches at least this rate, so that two timelines can share a scale. */
  reach?: number;
  /** A level that is drawn as a line, and that the axis reaches. */
  limit?: number;
  /** The same for one that changes with time. */
  limits?: Track;
  strips?: Strip[];
  /** It is of the last request, and the next is on its way. */
  busy?: boolean;
  onBrush: (range: Range) => void;
  /** Goes at the end of the legend. */
  children?: ComponentChildren;
}

/** How many bands have a colour of their own. */
export const COLOURS = 7;
const PIXELS_A_TICK = 90;
/** A label that the right edge would cut is left out. */
const PIXELS_A_LETTER = 8;
/** Keeps a limit's line off the top edge. */
const LIMIT_HEADROOM = 1.05;

const colourOf = (band: Band, index: number) => band.colour ?? `var(--series-${band.rest ? COLOURS : index})`;

export function Timeline({ label, axes, bands, marks: { marks, remark } = { marks: [] }, height, reach = 0, limit, limits, strips = [], busy = false, onBrush, children }: Props) {
  const plot = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  /** The point under the pointer or keys, and the one where a selection began. */
  const [cursor, setCursor] = useState<{ at: number; anchor?: number }>();
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setWidth(plot.current?.clientWidth ?? 0));
    if (plot.current) observer.observe(plot.current);
    return () => observer.disconnect();
  }, []);

  const start = Date.parse(axes.start);
  const step = axes.step_seconds * 1000;
  // The range that was read can reach a little past the steps. Drawn there, it would look idle.
  const from = Math.max(Date.parse(axes.from), start);
  const to = Math.min(Date.parse(axes.to), start + (bands[0]?.rates.length ?? Infinity) * step);
  const last = Math.max(0, Math.ceil((to - start) / step) - 1);
  const { ceiling, areas, gaps } = useMemo(() => {
    let sums: number[] = [];
    const tops = bands.map(({ rates }) => (sums = rates.map((rate, i) => (rate ?? 0) + (sums[i] ?? 0))));
    const top = ceilingOf(Math.max(reach, limit ?? 0, limits ? LIMIT_HEADROOM * peakOf(limits) : 0, ...sums) || (isCpuTime(axes) || isWaitTime(axes) ? CORE : 1), axes.unit);
    const heights = tops.map((row) => row.map((sum) => sum / top));
    return { ceiling: top, areas: heights.map((row, i) => areaUnder(row, heights[i - 1])), gaps: gapsOf(sumOf(bands.map(({ rates }) => rates))) };
  }, [bands, reach, limit, limits, axes]);

  const fractionOf = (time: number) => Math.min(1, Math.max(0, (time - from) / (to - from)));
  const percentOf = (time: number) => `${100 * fractionOf(time)}%`;
  const pointAt = ({ clientX }: PointerEvent) => {
    const time = from + ((clientX - (plot.current?.getBoundingClientRect().left ?? 0)) / width) * (to - from);
    return Math.min(last, Math.max(0, Math.floor((time - start) / step)));
  };
  const ends = cursor && [Math.min(cursor.at, cursor.anchor ?? last), Math.max(cursor.at, cursor.anchor ?? 0) + 1].map((point) => start + point * step);
  const [left = 0, right = 0] = ends ?? [];
  const picked = fixedRange(left, right);
  const brush = () => { setCursor(undefined); onBrush(picked); };
  const followBand = (event: PointerEvent) => {
    const box = plot.current?.getBoundingClientRect();
    // A finger has no other way to ask for the tooltip, so a tap leads nowhere.
    if (!box || event.pointerType === "touch" || event.button !== 0) return;
    const at = pointAt(event);
    const values = bands.map(({ rates }) => rates[at] ?? 0);
    const link = bands[bandAt(values, (ceiling * (box.bottom - event.clientY)) / box.height)]?.link;
    if (link) navigate(link);
  };
  const onPointerUp = (event: PointerEvent) => {
    if (cursor?.anchor === undefined) return;
    if (cursor.anchor === cursor.at) {
      setCursor({ at: cursor.at });
      followBand(event);
    } else brush();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move && !event.altKey) {
      const at = cursor ? Math.min(last, Math.max(0, cursor.at + move)) : last;
      setCursor({ at, anchor: event.shiftKey ? cursor?.anchor ?? cursor?.at ?? at : undefined });
    } else if (event.key === "Enter" && cursor) brush();
    else if (event.key === "Escape" && cursor) setCursor(undefined);
    else return;
    event.preventDefault();
  };
  const swatch = (band: Band, i: number) => <i class="flame-swatch" style={{ background: colourOf(band, i) }} />;

  return (
    <div class="timeline" aria-busy={busy}>
      <div class="timeline-chart" style={{ "--height": `${height}px` }}>
        <div
          ref={plot}
          class="timeline-plot"
          role="application"
          aria-label={`${label}. Arrow keys move, with Shift they select, and Enter zooms in.`}
          tabIndex={0}
          onKeyDown={onKeyDown}
          onBlur={() => setCursor(undefined)}
          onPointerDown={(event) => {
            event.currentTarget.setPointerCapture(event.pointerId);
            setCursor({ at: pointAt(event), anchor: pointAt(event) });
          }}
          onPointerMove={(event) => setCursor({ at: pointAt(event), anchor: event.buttons ? cursor?.anchor : undefined })}
          onPointerUp={onPointerUp}
          onPointerLeave={() => setCursor(undefined)}
        >
          {gaps.map(([first, end]) => {
            const part = fractionOf(start + end * step) - fractionOf(start + first * step);
            return (
              <div key={first} class="timeline-gap" style={{ left: percentOf(start + first * step), width: `${100 * part}%` }}>
                {part * width > PIXELS_A_TICK && <span>not recorded</span>}
              </div>
            );
          })}
          <svg viewBox={`${(from - start) / step} 0 ${(to - from) / step} 1`} preserveAspectRatio="none" aria-hidden>
            {bands.map((band, i) => <path key={i} d={areas[i]} style={{ fill: colourOf(band, i) }} />)}
          </svg>
          {limit !== undefined && <div class="timeline-limit" style={{ bottom: `${(100 * limit) / ceiling}%` }}><span>limit {formatRate(limit, axes)}</span></div>}
          {limits && <LimitLine track={limits} times={{ from, to }} ceiling={ceiling} />}
          <span class="timeline-ceiling">{formatRate(ceiling, axes).replace(/\.?0+( cores| threads)/, (end, unit: string) => (ceiling < 100 * CORE ? unit : end))}</span>
          {cursor && <div class="timeline-brush" style={{ left: percentOf(left), width: `${100 * (fractionOf(right) - fractionOf(left))}%` }} />}
        </div>
        {strips.map((strip) => <StripRow key={strip.name} strip={strip} times={{ from, to }} />)}
        <MarkRow marks={marks} width={width} fractionOf={fractionOf} />
        <div aria-live="polite">
          {cursor && (
            <div class="timeline-tip" role="tooltip" style={fractionOf(left) < 0.5 ? { left: percentOf(right) } : { right: `${100 - 100 * fractionOf(left)}%` }}>
              <p class="muted">{describeRange(picked.from, picked.to)}</p>
              {cursor.anchor === undefined && bands.map((band, i) => (
                <p key={i}>{swatch(band, i)} <bdi>{band.name}</bdi> <b>{formatRate(band.rates[cursor.at] ?? null, axes)}</b></p>
              ))}
              {cursor.anchor === undefined && [...(limits ? [limits] : []), ...strips].map((track) => (
                <p key={track.name}>{track === limits ? <i class="timeline-dashes" /> : <i class="flame-swatch" style={{ background: track.colour }} />} {track.name} <b>{describeAt(track, start + (cursor.at + 0.5) * step)}</b></p>
              ))}
            </div>
          )}
        </div>
      </div>
      <div class="timeline-ticks" aria-hidden>
        {ticksOf(from, to, width / PIXELS_A_TICK)
          .filter(([time, text]) => (1 - fractionOf(time)) * width > text.length * PIXELS_A_LETTER)
          .map(([time, text]) => <span key={time} style={{ left: percentOf(time) }}>{text}</span>)}
      </div>
      {(bands.length > 1 || marks.length > 0 || remark !== undefined || children) && (
        <div class="timeline-footer">
          <ul aria-label="Series">
            {bands.map((band, i) => (
              <li key={i}>{swatch(band, i)} {band.link ? <Link to={band.link}><bdi>{band.name}</bdi></Link> : <bdi>{band.name}</bdi>}</li>
            ))}
          </ul>
          <MarkKeys marks={marks} />
          {remark !== undefined && <span class="coverage" role="note">{remark}</span>}
          {children}
        </div>
      )}
    </div>
  );
}
