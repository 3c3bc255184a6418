/** Stands in for a graph that has no samples, and says why. */

import { fetchTargets } from "../api";
import { usePolled } from "./usePolled";
import { explainEmpty } from "./waiting";

interface Props {
  needsToken: boolean;
  othersHaveSamples: boolean;
  now: string | undefined;
  onShowEverything: () => void;
}

export function Empty({ needsToken, othersHaveSamples, now, onShowEverything }: Props) {
  const targets = usePolled(fetchTargets, now !== undefined);
  const collectorUrl = new URL(".", location.href).href.replace(/\/$/, "");
  const { title, text, command } = targets.data
    ? explainEmpty(targets.data, { othersHaveSamples, now, collectorUrl })
    : { title: "No samples", text: targets.error ?? "Finding out why…", command: undefined };
  return (
    <div class="state" role="status">
      <h2>{title}</h2>
      <p>{text}</p>
      {command && <code>{command}{needsToken && " --token-file FILE"}</code>}
      {othersHaveSamples && <button type="button" class="button" onClick={onShowEverything}>Show everything</button>}
    </div>
  );
}
