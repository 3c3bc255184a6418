import type { Rate } from "../model";
import { areaUnder, gapsOf } from "./rates";

/** The shape of a line, on a scale of its own. */
export function Sparkline({ rates, colour }: { rates: Rate[]; colour: number }) {
  const most = Math.max(1, ...rates.map((rate) => rate ?? 0));
  const percentOf = (steps: number) => `${(100 * steps) / rates.length}%`;
  return (
    <div class="sparkline">
      {gapsOf(rates).map(([start, end]) => <div key={start} class="timeline-gap" style={{ left: percentOf(start), width: percentOf(end - start) }} />)}
      <svg viewBox={`0 0 ${rates.length} 1`} preserveAspectRatio="none" aria-hidden>
        <path d={areaUnder(rates.map((rate) => (rate ?? 0) / most))} style={{ fill: `var(--series-${colour})` }} />
      </svg>
    </div>
  );
}
