/** The time of each class of wait in a selection. A click keeps only that class. */

import { fetchTimelines } from "../api";
import { formatValue } from "../flame/units";
import type { Selection } from "../model";
import { Alert } from "../page/Alert";
import { Link } from "../page/Link";
import { admits, fixedLabels, withMatcher, withoutLabel } from "../page/selector";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { CLASSES, namesWait, withEveryWait } from "./classes";
import { WaitTag } from "./WaitTag";

async function loadClasses([selection]: [Selection, cacheKey: string], cancel: AbortSignal) {
  const { lines, unit } = await fetchTimelines({ ...selection, by: "wait", step: "365d" }, cancel);
  const classes = lines.flatMap(({ labels: { wait }, total }) => (wait && total > 0 ? [{ wait, total }] : []));
  return { unit, classes: classes.toSorted((a, b) => Number(a.wait === "idle") - Number(b.wait === "idle")) };
}

export function WaitChips({ shown, cacheKey }: { shown: Selection; cacheKey: string }) {
  const view = useView();
  const { query } = shown;
  const { data, error, loading } = useLoaded([{ ...shown, query: withEveryWait(query) }, cacheKey], loadClasses);
  if (error !== undefined && !data) return <Alert title="Cannot show the classes of waits" error={error} />;
  if (!data?.classes.length) return loading ? <div class="waits" aria-busy /> : null;
  const chosen = fixedLabels(query).wait;
  const counts = (wait: string) => (namesWait(query) ? admits(query, { wait }) : wait !== "idle");
  const usual = withoutLabel(query, "wait");
  return (
    <div class="waits" role="group" aria-label="Classes of waits" aria-busy={loading}>
      {data.classes.map(({ wait, total }) => (
        <button
          key={wait}
          type="button"
          class={counts(wait) ? "button" : "button left-out"}
          title={Object.hasOwn(CLASSES, wait) ? CLASSES[wait] : undefined}
          aria-pressed={wait === chosen}
          onClick={() => navigate({ query: wait === chosen ? usual : withMatcher(query, ["wait", "=", wait]), zoom: "" })}
        >
          <WaitTag wait={wait} /> <b>{formatValue(total, data.unit)}</b>
        </button>
      ))}
      {data.classes.some(({ wait }) => wait === "idle") && !namesWait(query) && (
        <p>Idle waits, of threads that wait for work, are left out. <Link to={{ ...view, query: withEveryWait(query), zoom: "" }}>Include them</Link></p>
      )}
    </div>
  );
}
