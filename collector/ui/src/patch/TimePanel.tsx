/** The time inside a capture: its heat map and its lanes, and the patch that they select. */

import { useMemo } from "preact/hooks";
import { count, formatShare } from "../flame/units";
import { Choice } from "../page/Choice";
import { describeTime } from "../page/range";
import { cellsOf, momentsOf } from "./cells";
import { HeatMap } from "./HeatMap";
import { Lanes } from "./Lanes";
import { type Baseline, newsOf } from "./novelty";
import { asSeconds, describeSpan, formatMillis, parsePatch, type Span, spellPatch } from "./recording";
import "./patch.css";

/** What the reader has chosen, as the page's URL has it. */
export interface TimeChoice {
  /** `heat`, `threads` or `both`. */
  time: string;
  activity: string;
  patch: string;
  only_new: string;
}

interface Props {
  /** Of the chosen activity. */
  baseline: Baseline;
  choice: TimeChoice;
  onChange: (change: Partial<TimeChoice>) => void;
}

const VIEWS: [string, string][] = [["heat", "Heat map"], ["threads", "Threads"], ["both", "Together"]];
const NAMES: Partial<Record<string, string>> = { running: "On a CPU", waiting: "All waits", any: "Running and waiting" };
/** The longest are listed. */
const MAX_MOMENTS = 50;

export function TimePanel({ baseline, choice, onChange }: Props) {
  const { recording } = baseline;
  const view = VIEWS.find(([name]) => name === choice.time)?.[0] ?? "heat";
  const patch = useMemo(() => parsePatch(choice.patch), [choice.patch]);
  const cells = useMemo(() => cellsOf(baseline), [baseline]);
  const moments = useMemo(() => momentsOf(cells), [cells]);
  const listed = moments.toSorted((a, b) => b.to - b.from - (a.to - a.from)).slice(0, MAX_MOMENTS).sort((a, b) => a.from - b.from);
  const news = useMemo(() => patch && newsOf(baseline, patch), [baseline, patch]);
  const select = (next: Span | undefined) => onChange({ patch: spellPatch(next), ...(!next && { only_new: "" }) });
  const activities = [...new Set(["running", "waiting", ...recording.states, "any"])];
  const edge = (name: string, end: keyof Span) => (
    <input
      type="number"
      aria-label={name}
      min={0}
      step="any"
      placeholder={asSeconds(end === "from" ? 0 : recording.duration)}
      value={patch ? asSeconds(patch[end]) : ""}
      onChange={({ currentTarget: { valueAsNumber } }) => {
        const at = Math.min(recording.duration, Math.max(0, 1000 * valueAsNumber));
        const typed = { from: 0, to: recording.duration, ...patch, [end]: at };
        // An end that passes the other takes that one to the edge of the recording.
        const span = typed.from < typed.to ? typed : { from: 0, to: recording.duration, [end]: at };
        select(span.from < span.to ? span : undefined);
      }}
    />
  );
  return (
    <section class="time-panel" aria-label="Time">
      <div class="toolbar">
        <Choice label="Time view" value={view} options={VIEWS} onPick={(time) => onChange({ time })} />
        <select aria-label="Activity" value={choice.activity} onChange={(event) => onChange({ activity: event.currentTarget.value })}>
          {activities.map((activity) => <option key={activity} value={activity}>{NAMES[activity] ?? `Waits: ${activity}`}</option>)}
        </select>
        <select aria-label="Unusual moments" disabled={moments.length === 0} value={listed.map(spellPatch).find((it) => it === choice.patch) ?? ""} onChange={(event) => select(parsePatch(event.currentTarget.value))}>
          <option value="">{moments.length === 0 ? "Nothing unusual" : count(moments.length, "unusual moment")}</option>
          {listed.map((moment) => <option key={moment.from} value={spellPatch(moment)}>{describeSpan(moment)}</option>)}
        </select>
        <span class="patch-edges" title={`Seconds after ${describeTime(recording.start)}`}>{edge("Patch from", "from")} to {edge("Patch to", "to")} s</span>
        {patch
          ? <button type="button" class="quiet" onClick={() => select(undefined)}>Clear the patch</button>
          : <span class="muted">after {describeTime(recording.start)}</span>}
      </div>
      {recording.thinning > 1 && <p class="notice" role="note">This timeline is large, so only one of its events in {recording.thinning} is drawn, and more of each lane is not known.</p>}
      {view !== "threads" && <HeatMap cells={cells} moments={moments} patch={patch} onPatch={select} />}
      {view !== "heat" && <Lanes recording={recording} patch={patch} onPatch={select} />}
      {patch && news && (
        <div class="toolbar">
          <Choice label="Of the patch" value={choice.only_new && "1"} options={[["", "All of the patch"], ["1", "Only what is new"]]} onPick={(only_new) => onChange({ only_new })} />
          <p role="status" aria-label="New in the patch">
            {news.total === 0 ? "Nothing here is clearly more than in the rest of the capture." : `${formatMillis(news.total)} is new here, against the rest of the capture`}
            {news.main && <>: {formatShare(Math.round(news.main.total), Math.round(news.total))} of it in <b><bdi>{news.main.label}</bdi></b></>}
          </p>
        </div>
      )}
    </section>
  );
}
