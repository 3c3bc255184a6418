/** Stands in for a view that has no samples, and says why. */

import type { ComponentChildren } from "preact";
import { fetchFunctions, fetchLabels, fetchTargets } from "../api";
import type { Selection } from "../model";
import { Link } from "./Link";
import { widen } from "./range";
import { EVERYTHING } from "./selector";
import { useLoaded } from "./usePolled";
import { useView } from "./useView";
import { pageOf } from "./view";
import { explainEmpty, type Explanation } from "./waiting";

/** `shown` has times, where the view may have `now`. */
export function Empty({ shown, needsToken }: { shown: Selection; needsToken: boolean }) {
  const view = useView();
  const { data, error, loading } = useLoaded(shown, load);
  if (!data?.empty) return <div class="state" role="status" aria-busy={loading}><h2>No samples</h2><p>{error ?? (loading && "Finding out why…")}</p></div>;
  const { cause } = data.empty;
  const types = data.known.types.map(({ type }) => type);
  const others = types.filter((type) => type !== shown.query).sort((a, b) => Number(b === EVERYTHING) - Number(a === EVERYTHING));
  const isWaiting = view.to === "now" && (cause === "no_data" || (cause === "other_time" && shown.query === EVERYTHING));
  const needsTime = cause === "other_time" || cause === "idle" || (cause === "no_data" && view.to !== "now");
  return (
    <Explained explanation={explainEmpty(data.empty, isWaiting ? data.targets : undefined)} needsToken={needsToken}>
      <div class="actions" aria-busy={loading}>
        {needsTime && <Link class="button primary" to={{ ...view, ...widen(shown) }}>Widen the range</Link>}
        {others.slice(0, 6).map((type) => (
          <Link key={type} class={type === EVERYTHING && !needsTime ? "button primary" : "button"} to={pageOf(view, "explore", { query: type })}>Show {type === EVERYTHING ? "everything" : type}</Link>
        ))}
      </div>
    </Explained>
  );
}

export function Explained({ explanation, needsToken, children }: { explanation: Explanation; needsToken: boolean; children?: ComponentChildren }) {
  const collectorUrl = new URL(".", location.href).href.replace(/\/$/, "");
  return (
    <div class="state" role="status">
      <h2>{explanation.title}</h2>
      <p>{explanation.text}</p>
      {explanation.needsAgent && <code>sudo pilotlight agent --collector {collectorUrl}{needsToken && " --token-file FILE"}</code>}
      {children}
    </div>
  );
}

async function load(selection: Selection, cancel: AbortSignal) {
  const { from, to } = selection;
  const [{ empty }, targets, known] = await Promise.all([
    fetchFunctions({ ...selection, limit: "1" }, cancel),
    fetchTargets(cancel),
    fetchLabels({ from, to, limit: "1" }, cancel),
  ]);
  return { empty, targets, known };
}
