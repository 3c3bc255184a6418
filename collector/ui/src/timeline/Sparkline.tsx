import { areaUnder } from "./rates";

/** The shape of a line, on a scale of its own. */
export function Sparkline({ points, colour }: { points: number[]; colour: number }) {
  const most = Math.max(1, ...points);
  return (
    <svg class="sparkline" viewBox={`0 0 ${points.length} 1`} preserveAspectRatio="none" aria-hidden>
      <path d={areaUnder(points.map((point) => point / most))} style={{ fill: `var(--series-${colour})` }} />
    </svg>
  );
}
