/** Says what has kept a selection from the CPU: its limit, or its neighbours. */

import { shortName } from "../flame/category";
import { formatShare } from "../flame/units";
import type { Throttling } from "../model";
import { Link } from "../page/Link";
import { withMatcher } from "../page/selector";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { asSentence } from "../page/words";
import { ofContainers } from "./throttling";
import "./waits.css";

export function Findings({ found: { findings, functions, neighbours }, query }: { found: Throttling; query: string }) {
  const view = useView();
  if (findings.length === 0) return null;
  const throttled = pageOf(view, "explore", { query: withMatcher(ofContainers(query, "cpu"), ["throttled", "=", "true"]) });
  const ready = pageOf(view, "explore", { query: withMatcher(ofContainers(query, "offcpu"), ["wait", "=", "runqueue"]), split: "neighbour" });
  // The collector puts the sentence about neighbours last.
  const aboutLimits = neighbours.length > 0 ? findings.slice(0, -1) : findings;
  return (
    <div class="notice findings" role="note" aria-label="Throttling and neighbours">
      {aboutLimits.map((finding) => <p key={finding}><bdi>{asSentence(finding)}</bdi></p>)}
      {functions.length > 0 && (
        <p>
          The quota went to{" "}
          {functions.map(({ name, share }, i) => (
            <span key={name}>{i > 0 && ", "}<Link to={{ ...throttled, function: name }} title={name}><bdi dir="ltr">{shortName(name)}</bdi></Link> ({formatShare(share, 1)})</span>
          ))}
          . <Link to={throttled}>See what ran in throttled periods</Link>
        </p>
      )}
      {neighbours.length > 0 && <p><bdi>{asSentence(findings.at(-1) ?? "")}</bdi> <Link to={ready}>See those waits by neighbour</Link></p>}
    </div>
  );
}
