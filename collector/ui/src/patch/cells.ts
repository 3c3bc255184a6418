/** The cells of a heat map: how much time each holds, and how much of that is unusual. */

import { type Baseline, newShares } from "./novelty";
import { type Event, partWithin, type Span } from "./recording";

export const CELL_MILLIS = 20;
export const ROWS = 1000 / CELL_MILLIS;

/** Each moment is judged within windows of these lengths, which overlap by half. */
const WINDOW_CELLS = [30, 250];
/** So many times its usual rate gives a path the full colour. A burst of ordinary work, at a few times, stays faint. */
const FULL_RATIO = 20;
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

/** Gives `visit` each cell that an event lies in, of `count` from `first` on and numbered from there, with its value in it. */
function eachCell(event: Event, first: number, count: number, visit: (index: number, value: number) => void) {
  const end = Math.min(first + count, Math.ceil(event.to / CELL_MILLIS));
  for (let cell = Math.max(first, Math.floor(event.from / CELL_MILLIS)); cell < end; cell++) {
    visit(cell - first, event.value * partWithin(event, spanOfCell(cell)));
  }
}

export function cellsOf(baseline: Baseline): Cells {
  const { recording, events } = baseline;
  const values = new Float64Array(Math.ceil(recording.duration / CELL_MILLIS));
  for (const event of events) eachCell(event, 0, values.length, (i, value) => { values[i] = (values[i] ?? 0) + value; });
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
      // Many threads at once do not make a path any rarer.
      const rarest = new Float64Array(fresh.length);
      for (const event of within) {
        const share = shares.get(event.path) ?? 0;
        if (share === 0) continue;
        const rarity = Math.min(1, 1 / (1 - share) / FULL_RATIO) ** 2;
        eachCell(event, first, fresh.length, (i, value) => {
          fresh[i] = (fresh[i] ?? 0) + rarity * value;
          rarest[i] = Math.max(rarest[i] ?? 0, rarity);
        });
      }
      for (const [i, value] of fresh.entries()) {
        unusual[first + i] = Math.max(unusual[first + i] ?? 0, Math.min(rarest[i] ?? 0, value / Math.min(full, CELL_MILLIS)));
      }
    }
  }
  return { values, full, unusual };
}

/** The runs of unusual cells, in the order of time. One cell alone has too few samples to say what is new in it. */
export function momentsOf({ unusual }: Cells): Span[] {
  const moments: Span[] = [];
  unusual.forEach((level, cell) => {
    if (level < NOTABLE) return;
    const span = spanOfCell(cell);
    const last = moments.at(-1);
    if (last && span.from - last.to <= MAX_GAP_CELLS * CELL_MILLIS) last.to = span.to;
    else moments.push(span);
  });
  return moments.filter(({ from, to }) => to - from > CELL_MILLIS);
}
