/** A selection's timeline, which a label can split. */

import { useMemo } from "preact/hooks";
import { fetchTimelines, type Parameters } from "../api";
import { SaveRange } from "../capture/SaveRange";
import { sideBySide } from "../compare/sides";
import { isCpuTime, isLevel } from "../flame/units";
import { isWholeMemory, loadLimit, workingSetBands } from "../memory/limit";
import { growthBetween } from "../memory/words";
import type { LabelList, Selection, Throttling, Timelines } from "../model";
import { Alert } from "../page/Alert";
import { isIdLabel, labelNames, RARE, RARE_HELP, SAMPLE_LABELS } from "../page/labels";
import { Link } from "../page/Link";
import { widen } from "../page/range";
import { withMatcher } from "../page/selector";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { useMarks } from "../timeline/marks";
import { sumOf } from "../timeline/rates";
import { type Band, COLOURS, Timeline } from "../timeline/Timeline";
import { peakOf } from "../timeline/tracks";
import { CLASSES, colourOfWait, isOfWaits } from "../waits/classes";
import { describeLimit, limitOf, stripsOf } from "../waits/throttling";

const HEIGHT = 72;
/** A CPU limit that is more times the peak than this would flatten the rest, and is only written. */
const FAR_LIMIT = 5;

/** Memory that is not split by anything else is split by its kinds, to tell the working set from the rest. */
async function loadLines([asked]: [Parameters, cacheKey: string], cancel: AbortSignal) {
  const hasKinds = asked.by === "" && isWholeMemory(String(asked.query));
  return { ...(await fetchTimelines(hasKinds ? { ...asked, by: "memory" } : asked, cancel)), by: String(asked.by), hasKinds };
}

/** Waits that are not split by anything else are split by their classes, each of which has a colour of its own. */
function splitOf(query: string, split: string, known: LabelList | undefined) {
  const by = split === "" && isOfWaits(query) && known?.labels.wait ? "wait" : split;
  return { by, limit: String(by === "wait" ? Object.keys(CLASSES).length + 1 : COLOURS) };
}

/** A level's last recorded step against its first. */
function growthOf(query: string, timelines: Timelines) {
  const levels = sumOf(timelines.lines.map(({ rates }) => rates));
  const first = levels.findIndex((level) => level !== null);
  const last = levels.findLastIndex((level) => level !== null);
  const middleOf = (step: number) => new Date(Date.parse(timelines.start) + 1000 * timelines.step_seconds * (step + 0.5)).toISOString();
  return isLevel(timelines) && first < last ? growthBetween(query, middleOf(first), middleOf(last), timelines.step_seconds) : undefined;
}

function nameOf(label: string, value: string): string {
  if (value === "") return `no ${label}`;
  return value === RARE ? `${RARE}: ${RARE_HELP}` : value;
}

interface Props {
  shown: Selection;
  cacheKey: string;
  known: LabelList | undefined;
  throttling: Throttling | undefined;
}

export function Trend({ shown, cacheKey, known, throttling }: Props) {
  const view = useView();
  const { data, error, loading } = useLoaded([{ ...shown, ...splitOf(shown.query, view.split, known) }, cacheKey], loadLines);
  const marks = useMarks(shown);
  const limit = useLoaded(isWholeMemory(shown.query) ? shown : undefined, loadLimit);
  const bands = useMemo((): Band[] => {
    const { lines = [], rest, by = "", type = "" } = data ?? {};
    if (data?.hasKinds) return workingSetBands(lines);
    const named = lines.map(({ labels, rates }) => {
      if (by === "") return { name: type, rates };
      const value = labels[by] ?? "";
      const link = { ...view, query: withMatcher(view.query, [by, "=", value]), zoom: "" };
      return { name: nameOf(by, value), rates, link: value === "" && isIdLabel(by) ? undefined : link, colour: by === "wait" ? colourOfWait(value) : undefined };
    });
    return rest ? [...named, { name: "others", rates: rest.rates, rest: true }] : named;
  }, [data, view]);
  const cpuLimit = useMemo(() => {
    const track = throttling && data && isCpuTime(data) ? limitOf(throttling) : undefined;
    const peak = Math.max(0, ...sumOf(bands.map(({ rates }) => rates)).map((rate) => rate ?? 0));
    return track && peakOf(track) <= FAR_LIMIT * peak ? track : undefined;
  }, [throttling, data, bands]);

  if (!data) return <div class="timeline-space" aria-busy={loading}><Alert title="No timeline" error={error} /></div>;
  const names = labelNames(known);
  const shortcuts = SAMPLE_LABELS.filter((name) => names.includes(name) && name !== "wait");
  const [largest, second] = data.lines.map(({ labels }) => labels[data.by] ?? "").filter((value) => value !== "" && value !== RARE);
  const growth = growthOf(shown.query, data);
  const remark = limit.error === undefined ? limit.data?.remark ?? (throttling && describeLimit(throttling)) : `No limit is drawn: ${limit.error}`;
  return (
    <Timeline label="Timeline" axes={data} bands={bands} marks={marks} height={HEIGHT} limit={limit.data?.bytes} limits={cpuLimit} strips={throttling && stripsOf(throttling)} busy={loading} onBrush={navigate}>
      {remark !== undefined && <span class="timeline-key">{cpuLimit && <i class="timeline-dashes" />}{remark}</span>}
      {growth && <Link class="quiet" to={growth} title="The end of the range against its start">See what grew</Link>}
      {data.by !== "wait" && largest !== undefined && second !== undefined && (
        <Link class="quiet" to={pageOf(view, "compare", sideBySide(view.query, data.by, [second, largest]))} title={`${largest} against ${second}`}>Compare the top two</Link>
      )}
      <button type="button" class="quiet" onClick={() => navigate(widen(shown))}>Zoom out</button>
      <SaveRange />
      {shortcuts.length > 0 && (
        <div class="segments" role="group" aria-label="Split samples">
          {shortcuts.map((name) => (
            <button key={name} type="button" aria-pressed={view.split === name} onClick={() => navigate({ split: view.split === name ? "" : name })}>by {name}</button>
          ))}
        </div>
      )}
      <select aria-label="Split by" value={view.split} onChange={(event) => navigate({ split: event.currentTarget.value })}>
        <option value="">Split by…</option>
        {[...new Set([...names, view.split])].filter(Boolean).map((name) => <option key={name} value={name}>by {name}</option>)}
      </select>
    </Timeline>
  );
}
