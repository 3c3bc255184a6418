/** Stands in for a view that has no samples, and says why. */

import type { ComponentChildren } from "preact";
import { fetchKnown, fetchTargets } from "../api";
import type { Selection } from "../model";
import { Link } from "./Link";
import { EVERYTHING } from "./selector";
import { useLoaded } from "./usePolled";
import { useView } from "./useView";
import { pageOf } from "./view";
import { explainEmpty, type Explanation } from "./waiting";

/** `shown` has times, where the view may have `now`. */
export function Empty({ shown, needsToken }: { shown: Selection; needsToken: boolean }) {
  const view = useView();
  const { data, error } = useLoaded(shown, load);
  if (!data) return <div class="state" role="status"><h2>No samples</h2><p>{error ?? "Finding out why…"}</p></div>;
  const types = data.known.types.map(({ type }) => type);
  const others = types.filter((type) => type !== shown.query).sort((a, b) => Number(b === EVERYTHING) - Number(a === EVERYTHING));
  const othersHaveSamples = shown.query !== EVERYTHING && others.length > 0;
  const explanation = explainEmpty(data.targets, { othersHaveSamples, now: view.to === "now" ? shown.to : undefined });
  return (
    <Explained explanation={explanation} needsToken={needsToken}>
      <div class="actions">
        {others.slice(0, 6).map((type) => (
          <Link key={type} class={type === EVERYTHING ? "button primary" : "button"} to={pageOf(view, "explore", { query: type })}>Show {type === EVERYTHING ? "everything" : type}</Link>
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

async function load({ from, to }: Selection, cancel: AbortSignal) {
  const [targets, known] = await Promise.all([fetchTargets(cancel), fetchKnown({ from, to, limit: "1" }, cancel)]);
  return { targets, known };
}
