/** Seconds across and the offset in each second up. A drag selects the time between two cells. */

import { useCallback, useState } from "preact/hooks";
import { CELL_MILLIS, type Cells, ROWS, spanOfCell } from "./cells";
import { Axis, type Painter, placeIn, Plot } from "./Plot";
import { describeSpan, formatMillis, overlap, type Span } from "./recording";

interface Props {
  cells: Cells;
  moments: Span[];
  patch: Span | undefined;
  onPatch: (patch: Span) => void;
}

/** Ordinary cells stay pale, so that unusual ones stand out among them. */
const [FAINTEST, DEEPEST] = [0.1, 0.55];
/** Columns of so many pixels are drawn with a gap between them. */
const WIDE_PIXELS = 6;

function paintCells({ values, full, unusual }: Cells, ...[context, colour]: Parameters<Painter>) {
  const { width, height } = context.canvas;
  const seconds = Math.ceil(values.length / ROWS);
  const gap = width / seconds >= WIDE_PIXELS ? 1 : 0;
  const leftOf = (second: number) => Math.round((second * width) / seconds);
  const bottomOf = (row: number) => Math.round(height - (row * height) / ROWS);
  const layer = (name: string, opacityOf: (cell: number) => number) => {
    context.fillStyle = colour(name);
    values.forEach((_, cell) => {
      const second = Math.floor(cell / ROWS);
      const top = bottomOf((cell % ROWS) + 1);
      context.globalAlpha = opacityOf(cell);
      context.fillRect(leftOf(second), top, Math.max(1, leftOf(second + 1) - leftOf(second) - gap), bottomOf(cell % ROWS) - top);
    });
  };
  layer("--hover", () => 1);
  layer("--heat-time", (cell) => (values[cell] ? FAINTEST + (DEEPEST - FAINTEST) * Math.min(1, (values[cell] ?? 0) / full) : 0));
  layer("--heat-unusual", (cell) => unusual[cell] ?? 0);
}

/** The corners of a span, which is the top of one column, some whole ones, and the bottom of another. Across is in seconds, and down in milliseconds. */
function outlineOf({ from, to }: Span): string {
  const first = Math.floor(from / 1000);
  const last = Math.ceil(to / 1000) - 1;
  const start = 1000 * (first + 1) - from;
  const end = 1000 * (last + 1) - to;
  const top = first === last ? [[first, end]] : [[first, 0], [last, 0], [last, end]];
  const bottom = first === last ? [[last + 1, start]] : [[last + 1, 1000], [first + 1, 1000], [first + 1, start]];
  return [[first, start], ...top, [last + 1, end], ...bottom].join(" ");
}

export function HeatMap({ cells, moments, patch, onPatch }: Props) {
  const [cursor, setCursor] = useState<{ at: number; anchor?: number }>();
  const paint = useCallback<Painter>((context, colour) => paintCells(cells, context, colour), [cells]);
  const seconds = Math.ceil(cells.values.length / ROWS);
  const cellAt = (event: PointerEvent & { currentTarget: Element }) => {
    const { x, y } = placeIn(event.currentTarget, event);
    return Math.min(cells.values.length - 1, Math.floor(x * seconds) * ROWS + ROWS - 1 - Math.floor(y * ROWS));
  };
  const between = (a: number, b: number) => ({ from: spanOfCell(Math.min(a, b)).from, to: spanOfCell(Math.max(a, b)).to });
  const dragged = cursor?.anchor === undefined ? undefined : between(cursor.anchor, cursor.at);
  const release = (at: number) => {
    if (cursor?.anchor === undefined) return;
    const second = 1000 * Math.floor(at / ROWS);
    const clicked = moments.find((moment) => overlap(moment, spanOfCell(at)) > 0) ?? { from: second, to: second + 1000 };
    onPatch(cursor.anchor === at ? clicked : between(cursor.anchor, at));
    setCursor({ at });
  };
  const outlined = dragged ?? patch;
  const pointed = cursor && `${describeSpan(spanOfCell(cursor.at))}: ${cells.values[cursor.at] ? `${formatMillis(cells.values[cursor.at] ?? 0)} of threads' time` : "no sample"}`;
  return (
    <div class="heat-map">
      <div class="heat-offsets" aria-hidden><span>+1000 ms</span><span>+500 ms</span><span>+0 ms</span></div>
      <div
        class="heat-cells"
        role="img"
        aria-label={`Heat map of ${seconds} seconds, in cells of ${CELL_MILLIS} ms`}
        onPointerDown={(event) => {
          if (event.button !== 0) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          setCursor({ at: cellAt(event), anchor: cellAt(event) });
        }}
        onPointerMove={(event) => setCursor({ ...cursor, at: cellAt(event) })}
        onPointerUp={(event) => release(cellAt(event))}
        onPointerLeave={() => setCursor(undefined)}
      >
        <Plot paint={paint} />
        {outlined && <svg viewBox={`0 0 ${seconds} 1000`} preserveAspectRatio="none"><polygon points={outlineOf(outlined)} /></svg>}
      </div>
      <Axis span={{ from: 0, to: 1000 * seconds }} leastStep={1000} />
      <p class="time-legend">
        <span><i class="heat-key" /> up to {formatMillis(cells.full)} of threads' time in a cell</span>
        <span><i style={{ background: "var(--heat-unusual)" }} /> stacks that are rare in the rest</span>
        <span><i style={{ background: "var(--hover)" }} /> no sample</span>
        <span class="readout">{dragged ? describeSpan(dragged) : pointed ?? "Click or drag to select a patch"}</span>
      </p>
    </div>
  );
}
