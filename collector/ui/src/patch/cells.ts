/** The cells of a heat map: how much time each holds, and how much of that is unusual. */

import { type Baseline, newShares } from "./novelty";
import { type Event, partWithin, type Span } from "./recording";

export const CELL_MILLIS = 20;
export const ROWS = 1000 / CELL_MILLIS;

/** Each moment is judged within windows of these lengths, which overlap by half. */
const WINDOW_CELLS = [30, 250];
/** Makes faint what is only a few times its average, as any burst of ordinary work is. */
const CONTRAST = 4;
/** A cell that is less unusual than this is in no moment. */
const NOTABLE = 0.3;
/** A moment goes on over so many cells that are not notable. */
const MAX_GAP_CELLS = 3;

export interface Cells {
  /** The milliseconds that each stands for. */
  values: Float64Array;
  /** The value that gets the deepest colour. A few cells have more. */
  full: number;
  /** From 0 to 1, where 1 is a thread's whole time in code that hardly runs elsewhere. */
  unusual: Float64Array;
}

export const spanOfCell = (cell: number): Span => ({ from: cell * CELL_MILLIS, to: (cell + 1) * CELL_MILLIS });

/** Adds an event's value to the cells that it lies in, of those from `first` on. */
function spread(event: Event, weight: number, cells: Float64Array, first: number) {
  const end = Math.min(first + cells.length, Math.ceil(event.to / CELL_MILLIS));
  for (let cell = Math.max(first, Math.floor(event.from / CELL_MILLIS)); cell < end; cell++) {
    cells[cell - first] = (cells[cell - first] ?? 0) + weight * event.value * partWithin(event, spanOfCell(cell));
  }
}

export function cellsOf(baseline: Baseline): Cells {
  const { recording, events } = baseline;
  const values = new Float64Array(Math.ceil(recording.duration / CELL_MILLIS));
  for (const event of events) spread(event, 1, values, 0);
  const used = values.filter((value) => value > 0).sort();
  const full = used[Math.floor(0.99 * used.length)] ?? CELL_MILLIS;

  const unusual = new Float64Array(values.length);
  for (const size of WINDOW_CELLS) {
    let within: Event[] = [];
    let next = 0;
    for (let first = 0; first < values.length; first += size / 2) {
      const span = { from: first * CELL_MILLIS, to: (first + size) * CELL_MILLIS };
      within = within.filter(({ to }) => to > span.from);
      for (let event = events[next]; event && event.from < span.to; event = events[++next]) within.push(event);
      const shares = newShares(baseline, within, span, Math.ceil(values.length / (size / 2)));
      const fresh = new Float64Array(Math.min(size, values.length - first));
      for (const event of within) {
        const share = shares.get(event.path) ?? 0;
        if (share > 0) spread(event, share ** CONTRAST, fresh, first);
      }
      for (const [i, value] of fresh.entries()) {
        unusual[first + i] = Math.max(unusual[first + i] ?? 0, Math.min(1, value / Math.min(full, CELL_MILLIS)));
      }
    }
  }
  return { values, full, unusual };
}

/** The runs of unusual cells, in the order of time. */
export function momentsOf({ unusual }: Cells): Span[] {
  const moments: Span[] = [];
  unusual.forEach((level, cell) => {
    if (level < NOTABLE) return;
    const span = spanOfCell(cell);
    const last = moments.at(-1);
    if (last && span.from - last.to <= MAX_GAP_CELLS * CELL_MILLIS) last.to = span.to;
    else moments.push(span);
  });
  return moments;
}
