/** Draws tracks from and to a timeline's times. */

import { areaUnder, gapsOf } from "./rates";
import { lineAlong, peakOf, type Strip, type Track } from "./tracks";

interface Times {
  from: number;
  to: number;
}

const boxOf = ({ start, step }: Track, { from, to }: Times) => `${(from - start) / step} 0 ${(to - from) / step} 1`;

/** A dashed line over the plot, on its scale. */
export function LimitLine({ track, times, ceiling }: { track: Track; times: Times; ceiling: number }) {
  return (
    <svg class="timeline-line" viewBox={boxOf(track, times)} preserveAspectRatio="none" aria-hidden>
      <path d={lineAlong(track.values.map((value) => (value === null ? null : value / ceiling)))} style={{ stroke: track.colour }} />
    </svg>
  );
}

/** A low chart under the plot. Stripes stand for what is not known. */
export function StripRow({ strip, times }: { strip: Strip; times: Times }) {
  const { name, help, colour, start, step, values, ceiling, format } = strip;
  const fractionOf = (index: number) => Math.min(1, Math.max(0, (start + index * step - times.from) / (times.to - times.from)));
  return (
    <div class="timeline-strip" title={help}>
      {gapsOf(values).map(([first, end]) => (
        <div key={first} class="timeline-gap" style={{ left: `${100 * fractionOf(first)}%`, width: `${100 * (fractionOf(end) - fractionOf(first))}%` }} />
      ))}
      <svg viewBox={boxOf(strip, times)} preserveAspectRatio="none" aria-hidden>
        <path d={areaUnder(values.map((value) => (value ?? 0) / ceiling))} style={{ fill: colour }} />
      </svg>
      <span>{name}: {peakOf(strip) > 0 ? `up to ${format(peakOf(strip))}` : "none"}</span>
    </div>
  );
}
