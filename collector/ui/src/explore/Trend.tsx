/** A selection's timeline, which a label can split. */

import { useMemo } from "preact/hooks";
import { fetchTimelines, type Parameters } from "../api";
import { sideBySide } from "../compare/sides";
import type { Known, Selection } from "../model";
import { isIdLabel, labelNames, RARE, RARE_HELP, SAMPLE_LABELS } from "../page/labels";
import { Link } from "../page/Link";
import { widen } from "../page/range";
import { withMatcher } from "../page/selector";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { useMarks } from "../timeline/marks";
import { type Band, COLOURS, Timeline } from "../timeline/Timeline";

const HEIGHT = 72;

const loadLines = async ([asked]: [Parameters, revision: string], cancel: AbortSignal) => ({ ...(await fetchTimelines(asked, cancel)), by: String(asked.by) });

function nameOf(label: string, value: string): string {
  if (value === "") return `no ${label}`;
  return value === RARE ? `${RARE}: ${RARE_HELP}` : value;
}

export function Trend({ shown, revision, known }: { shown: Selection; revision: string; known: Known | undefined }) {
  const view = useView();
  const { data, error, loading } = useLoaded([{ ...shown, by: view.split, limit: String(COLOURS) }, revision], loadLines);
  const marks = useMarks(shown);
  const bands = useMemo((): Band[] => {
    const { lines = [], rest, by = "", type = "" } = data ?? {};
    const named = lines.map(({ labels, rates }) => {
      if (by === "") return { name: type, rates };
      const value = labels[by] ?? "";
      const link = { ...view, query: withMatcher(view.query, [by, "=", value]), zoom: "" };
      return { name: nameOf(by, value), rates, link: value === "" && isIdLabel(by) ? undefined : link };
    });
    return rest ? [...named, { name: "others", rates: rest.rates, rest: true }] : named;
  }, [data, view]);

  if (!data) return <div class="timeline-space" aria-busy={loading}>{error !== undefined && <p class="notice failed" role="alert"><b>No timeline:</b> {error}</p>}</div>;
  const names = labelNames(known);
  const shortcuts = SAMPLE_LABELS.filter((name) => names.includes(name));
  const [largest, second] = data.lines.map(({ labels }) => labels[data.by] ?? "").filter((value) => value !== "" && value !== RARE);
  return (
    <Timeline label="Timeline" axes={data} bands={bands} marks={marks} height={HEIGHT} busy={loading} onBrush={navigate}>
      {largest !== undefined && second !== undefined && (
        <Link class="quiet" to={pageOf(view, "compare", sideBySide(view.query, data.by, [second, largest]))} title={`${largest} against ${second}`}>Compare the top two</Link>
      )}
      <button type="button" class="quiet" onClick={() => navigate(widen(shown))}>Zoom out</button>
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
