/** The selected function: where it is, what can be done with it, and its cost over time. */

import { useMemo } from "preact/hooks";
import { fetchTimelines, type Parameters } from "../api";
import { describeBasis, monthOf, type Priced } from "../cost/money";
import { compare } from "../flame/change";
import { formatShare, formatValue, type Measure } from "../flame/units";
import type { FrameAction } from "../flame/Viewport";
import type { FunctionRow, Timelines } from "../model";
import { useLoaded } from "../page/usePolled";
import { navigate } from "../page/useView";
import { type Band, Timeline } from "../timeline/Timeline";
import type { Selected } from "./useFunctions";
import { cacheKeyOf, type Loaded } from "./useProfile";

interface Props {
  /** A function's label, or a bare name. */
  wanted: string;
  selected: Selected | undefined;
  /** Why `selected` could not be loaded. */
  failure: string | undefined;
  loaded: Loaded;
  actions: FrameAction[];
  onClose: () => void;
}

/** The costliest are offered. */
const MAX_NAMESAKES = 5;

async function loadHistory([asked]: [Parameters, cacheKey: string], cancel: AbortSignal) {
  return { ...(await fetchTimelines(asked, cancel)), wanted: asked.function };
}

function bandsOf(history: Timelines | undefined): Band[] {
  const ratesOf = (value: string) => history?.lines.find(({ labels }) => labels.value === value)?.rates ?? [];
  const self = ratesOf("self");
  const callees = ratesOf("total").map((total, i) => (total === null ? null : Math.max(0, total - (self[i] ?? 0))));
  return [{ name: "Self", rates: self }, { name: "Callees", rates: callees }];
}

export function FunctionCard({ wanted, selected, failure, loaded: { pinned, profile }, actions, onClose }: Props) {
  const { query, from, to, focus, hide, fold, own } = pinned;
  const asked = { query, from, to, focus, hide, fold, own, function: wanted };
  const history = useLoaded(query && !profile.base ? [asked, cacheKeyOf(profile)] : undefined, loadHistory);
  const bands = useMemo(() => bandsOf(history.data), [history.data]);
  const rows = selected?.rows ?? [];
  const row = rows.length === 1 ? rows[0] : undefined;
  const place = [row?.module, row?.file].filter(Boolean).join(" · ");
  const error = failure ?? history.error;
  return (
    <section class="function-card" aria-label="Selected function" aria-busy={history.loading}>
      <h2><bdi dir="ltr">{row?.label ?? wanted}</bdi></h2>
      {place && <p class="muted"><bdi>{place}</bdi></p>}
      {selected && row && <Cost row={row} measure={{ ...selected.table, footing: profile.footing }} />}
      {selected && rows.length === 0 && <p class="muted">It has no samples in what is selected.</p>}
      {rows.length > 1 && (
        <div class="namesakes">
          <p class="muted">{rows.length} functions have this name:</p>
          {rows.slice(0, MAX_NAMESAKES).map(({ label }) => <button key={label} type="button" onClick={() => navigate({ function: label })}><bdi dir="ltr">{label}</bdi></button>)}
        </div>
      )}
      <div class="actions">
        {actions.map((action) => <button key={action.name} type="button" class="button" title={action.help} onClick={() => action.run(wanted)}>{action.name}</button>)}
        <button type="button" class="quiet" onClick={onClose}>Close</button>
      </div>
      {history.data?.wanted === wanted && rows.length > 0 && <Timeline label="The function's cost over time" axes={history.data} bands={bands} height={64} onBrush={navigate} />}
      {error !== undefined && <p class="notice failed" role="alert">{error}</p>}
    </section>
  );
}

function Cost({ row, measure }: { row: FunctionRow; measure: Measure & Priced }) {
  const write = (value: number, base = 0) => {
    if (!measure.base) return <><b>{formatShare(value, measure.whole_total)}</b> <span class="muted">{formatValue(value, measure.unit)}</span></>;
    const { before, after, change } = compare(value, base, measure);
    return <>{before} → <b>{after}</b> <span class="muted">({change})</span></>;
  };
  const { price } = measure;
  const [self, total] = [row.self, row.total].map((value) => monthOf(value, measure.whole_total, measure));
  return (
    <>
      <p class="cost"><span>Self {write(row.self, row.base_self)}</span> <span>Total {write(row.total, row.base_total)}</span></p>
      {price && total && !measure.base && <p class="muted" title={describeBasis(price)}>An estimated <bdi>{total}</bdi> a month, of which <bdi>{self}</bdi> in itself</p>}
    </>
  );
}
