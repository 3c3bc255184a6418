/** A lane for each pool and each thread, which shows what is known of its states. A drag selects the time between two places. */

import { useCallback, useMemo, useState } from "preact/hooks";
import { count } from "../flame/units";
import { Axis, type Painter, placeIn, Plot } from "./Plot";
import { columnsOf, type Lane, poolsOf } from "./pools";
import { asSeconds, describeSpan, formatMillis, labelOf, type Recording, type Span, STATES } from "./recording";

/** A pool that is not opened shows its most active threads. */
const FOLDED_THREADS = 2;
const MAX_THREADS = 500;
const MAX_POOLS = 200;
/** A drag over less of the width than this is a click. */
const MIN_DRAG = 0.004;

/** Each column is a stack of its states' shares, from the bottom. What is not known stays clear. */
function paintLane(lane: Lane, span: Span, ...[context, colour]: Parameters<Painter>) {
  const { width, height } = context.canvas;
  const shares = columnsOf(lane, span, width);
  const colours = STATES.map((state) => colour(`--wait-${state}`));
  for (let column = 0; column < width; column++) {
    const own = shares.subarray(column * STATES.length, (column + 1) * STATES.length);
    // A tick can overlap the wait that follows it.
    const whole = Math.max(1, own.reduce((sum, share) => sum + share, 0));
    let top = height;
    own.forEach((share, state) => {
      if (share === 0) return;
      top -= (height * share) / whole;
      context.fillStyle = colours[state] ?? "";
      context.fillRect(column, top, 1, (height * share) / whole);
    });
  }
}

function describeAt(recording: Recording, { name, size, events }: Lane, at: number): string {
  const found = events.filter(({ from, to }) => from <= at && at < to);
  const event = found.at(-1);
  const where = `${name} at ${asSeconds(at)} s`;
  if (!event) return `${where}: not known`;
  if (size > 1) {
    const counts = STATES.map((state) => [new Set(found.filter((it) => it.state === state).map(({ thread }) => thread)).size, state] as const);
    return `${where}: ${counts.filter(([threads]) => threads > 0).map((pair) => pair.join(" ")).join(", ")}, of ${size}`;
  }
  const length = event.state === "running" ? "" : ` for ${formatMillis(event.to - event.from)}`;
  return `${where}: ${event.state}${length} in ${labelOf(recording, event.path)}`;
}

interface Cursor {
  lane: Lane;
  at: number;
  anchor?: number;
}

interface TrackProps {
  lane: Lane;
  span: Span;
  onCursor: (change: (cursor: Cursor | undefined) => Cursor | undefined) => void;
  onRelease: () => void;
}

function Track({ lane, span, onCursor, onRelease }: TrackProps) {
  const paint = useCallback<Painter>((context, colour) => paintLane(lane, span, context, colour), [lane, span]);
  const timeAt = (event: PointerEvent & { currentTarget: Element }) => span.from + placeIn(event.currentTarget, event).x * (span.to - span.from);
  return (
    <div
      class="track"
      onPointerDown={(event) => {
        if (event.button !== 0) return;
        event.currentTarget.setPointerCapture(event.pointerId);
        const at = timeAt(event);
        onCursor(() => ({ lane, at, anchor: at }));
      }}
      onPointerMove={(event) => {
        const at = timeAt(event);
        onCursor((cursor) => ({ ...cursor, lane, at }));
      }}
      onPointerUp={onRelease}
      onPointerLeave={() => onCursor(() => undefined)}
    >
      <Plot paint={paint} />
    </div>
  );
}

export function Lanes({ recording, patch, onPatch }: { recording: Recording; patch: Span | undefined; onPatch: (patch: Span) => void }) {
  const from = patch && patch.from < recording.duration ? patch.from : 0;
  const to = Math.min(patch?.to ?? Infinity, recording.duration);
  const span = useMemo(() => ({ from, to }), [from, to]);
  const pools = useMemo(() => poolsOf(recording, span), [recording, span]);
  const [opened, setOpened] = useState<string[]>([]);
  const [cursor, setCursor] = useState<Cursor>();
  const isDrag = cursor?.anchor !== undefined && Math.abs(cursor.at - cursor.anchor) >= MIN_DRAG * (to - from);
  const dragged = isDrag ? { from: Math.floor(Math.min(cursor.at, cursor.anchor ?? 0)), to: Math.ceil(Math.max(cursor.at, cursor.anchor ?? 0)) } : undefined;
  const release = () => {
    setCursor(undefined);
    if (dragged) onPatch(dragged);
  };
  const cells = (lane: Lane) => (
    <>
      <span class="lane-time">{lane.active > 0 ? formatMillis(lane.active) : "–"}</span>
      <Track lane={lane} span={span} onCursor={setCursor} onRelease={release} />
    </>
  );
  const threadRow = (lane: Lane, kind: string) => <li key={lane.key} class={kind}><bdi class="lane-name" dir="ltr" title={lane.name}>{lane.name}</bdi>{cells(lane)}</li>;
  const percent = (millis: number) => `${(100 * millis) / (to - from)}%`;
  return (
    <div class="lanes">
      <div class="lane lane-head"><span class="lane-name">{count(recording.threads.length, "thread")}</span><span class="lane-time">not idle</span><Axis span={span} /></div>
      <div class="lane-rows" role="group" aria-label="Threads" tabIndex={0}>
        <ul>
          {pools.slice(0, MAX_POOLS).map((pool) => {
            const { key, name, size, threads } = pool;
            if (size === 1) return threads.map((lane) => threadRow(lane, "lane lone"));
            const isOpen = opened.includes(key);
            const shown = isOpen ? threads.slice(0, MAX_THREADS) : threads.slice(0, FOLDED_THREADS).filter(({ active }) => active > 0);
            return [
              <li key={key} class="lane pool">
                <button type="button" class="lane-name" aria-expanded={isOpen} title={`${name}: ${isOpen ? "show only the most active threads" : "show each thread"}`} onClick={() => setOpened(isOpen ? opened.filter((other) => other !== key) : [...opened, key])}>
                  <bdi dir="ltr">{name}</bdi> <span class="muted">×{size}</span>
                </button>
                {cells(pool)}
              </li>,
              ...shown.map((lane) => threadRow(lane, "lane thread")),
              isOpen && size > MAX_THREADS && <li key={`${key} rest`} class="lane-rest">and {size - MAX_THREADS} that were less active, which the pool's lane includes</li>,
            ];
          })}
          {pools.length > MAX_POOLS && <li class="lane-rest">and {pools.length - MAX_POOLS} pools that were less active</li>}
        </ul>
      </div>
      {dragged && <div class="lane-cover"><i class="patch-outline" style={{ left: percent(dragged.from - from), width: percent(dragged.to - dragged.from) }} /></div>}
      <p class="time-legend">
        {recording.states.map((state) => <span key={state}><i style={{ background: `var(--wait-${state})` }} /> {state}</span>)}
        <span title="Waits are sampled, so nothing is known of a thread between its events"><i class="unknown" /> not known</span>
        <bdi class="readout" dir="ltr">{dragged ? describeSpan(dragged) : cursor ? describeAt(recording, cursor.lane, cursor.at) : "Drag to zoom in. Click a pool for all of its threads"}</bdi>
      </p>
    </div>
  );
}
