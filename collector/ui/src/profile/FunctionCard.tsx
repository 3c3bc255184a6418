/** The selected function: where it is, what can be done with it, and its cost over time. */

import { fetchTimelines } from "../api";
import { compare } from "../flame/change";
import { formatShare, formatValue } from "../flame/units";
import type { FrameAction } from "../flame/Viewport";
import type { FunctionRow } from "../model";
import { useLoaded } from "../page/usePolled";
import { navigate } from "../page/useView";
import { Timeline } from "../timeline/Timeline";
import type { Loaded } from "./useProfile";

interface Props {
  name: string;
  row: FunctionRow | undefined;
  loaded: Loaded;
  actions: FrameAction[];
}

export function FunctionCard({ name, row, loaded: { pinned, profile }, actions }: Props) {
  const { query, from, to } = pinned;
  const { data, error } = useLoaded(query && !profile.base ? { query, from, to, function: name } : undefined, fetchTimelines);
  const [self, total] = ["self", "total"].map((value) => data?.lines.find(({ labels }) => labels.value === value)?.points ?? []);
  const bands = [{ name: "Self", points: self ?? [] }, { name: "Callees", points: total?.map((point, i) => point - (self?.[i] ?? 0)) ?? [] }];
  const place = [row?.module, row?.file].filter(Boolean).join(" · ");
  const cost = (value: number) => <><b>{formatShare(value, profile.total)}</b> <span class="muted">{formatValue(value, profile.unit)}</span></>;
  const moved = (value: number, base = 0) => {
    const { before, after, change } = compare(value, base, profile);
    return <>{before} → <b>{after}</b> <span class="muted">({change})</span></>;
  };
  return (
    <section class="function-card" aria-label="Selected function">
      <h2><bdi dir="ltr">{name}</bdi></h2>
      {place && <p class="muted"><bdi>{place}</bdi></p>}
      {row && !profile.base && <p>Self {cost(row.self)} · total {cost(row.total)}</p>}
      {row && profile.base && <p>Self {moved(row.self, row.base_self)} · total {moved(row.total, row.base_total)}</p>}
      <div class="actions">
        {actions.map((action) => <button key={action.name} type="button" class="button" title={action.help} onClick={() => action.run(name)}>{action.name}</button>)}
        <button type="button" class="quiet" onClick={() => navigate({ function: "" })}>Close</button>
      </div>
      {data && <Timeline label="The function's cost over time" axes={data} bands={bands} height={64} onBrush={navigate} />}
      {error !== undefined && <p class="notice failed" role="alert">{error}</p>}
    </section>
  );
}
