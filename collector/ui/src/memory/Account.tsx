/** The account of an OOM kill: the answer first, and then what it rests on. */

import { fetchKillAccount } from "../api";
import { formatValue } from "../flame/units";
import type { KillAccount } from "../model";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { withMatcher } from "../page/selector";
import { Warnings } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { useView } from "../page/useView";
import { HOME, pageOf } from "../page/view";
import { Confidence } from "./Confidence";
import { KillCurve } from "./KillCurve";
import { Ranking, Stack } from "./Ranking";
import { Sentence } from "./Sentence";
import { describeGrowth, KINDS, stepAround } from "./words";
import "./memory.css";

export function Account({ id }: { id: string }) {
  const view = useView();
  const loaded = useLoaded({ id }, fetchKillAccount);
  const account = loaded.data;
  if (!account) return <Progress of={loaded} what="its account" />;
  const { first_touch, heap, selector } = account;
  const before = first_touch?.since ? stepAround(first_touch.since, account.curve_step_seconds) : undefined;
  const growth = before && { ...HOME, page: "compare", capture: id, event: "resident", query: selector, base_from: before.from, base_to: before.to, compare: "sum" };
  return (
    <div class="account">
      <section class="answer" aria-label="Answer">
        <h2><Sentence text={account.headline} /> <Confidence of={account} /></h2>
        <ul>{account.reasons.map((reason) => <li key={reason}><Sentence text={reason} /></li>)}</ul>
      </section>
      <Warnings warnings={account.warnings} />
      <KillCurve account={account} />
      <div class="account-columns">
        <div>
          {first_touch && (
            <Ranking title="By first touch" ranking={first_touch}>
              <Link class="button" to={growth ?? { ...view, event: "resident" }}>Flame graph</Link>
            </Ranking>
          )}
          {heap && <Ranking title="In the heap" ranking={heap} />}
          <Victim victim={account.victim} />
        </div>
        <div>
          <section class="next-steps" aria-label="Next steps">
            <div class="section-head"><h2>Next steps</h2></div>
            {account.next_steps.map(({ purpose, command }) => <div key={command}><p class="muted">{purpose}</p><code dir="ltr">{command}</code></div>)}
          </section>
          <Kinds kinds={account.kinds} />
          <section>
            <div class="section-head"><h2>Replicas</h2></div>
            <p>{account.replicas_summary}</p>
            {account.replicas.length > 0 && (
              <table class="list" aria-label="Replicas">
                <thead><tr><th scope="col">Pod</th><th scope="col" class="number">Working set</th><th scope="col" class="number">Growth</th></tr></thead>
                <tbody>
                  {account.replicas.map(({ pod, image, working_set_bytes, grown_bytes }) => (
                    <tr key={pod + image}>
                      <th scope="row">
                        <Link class="name" to={pageOf(view, "explore", { query: withMatcher(selector, ["pod", "=", pod]), ...stepAround(account.time, 1800) })}>
                          <bdi>{pod}</bdi> <bdi class="muted">{image.split("/").at(-1)}</bdi>
                        </Link>
                      </th>
                      <td class="number">{formatValue(working_set_bytes, "bytes")}</td>
                      <td class="number">{describeGrowth(grown_bytes)}</td>
                    </tr>
                  ))}
                </tbody>
              </table>
            )}
          </section>
        </div>
      </div>
    </div>
  );
}

function Kinds({ kinds }: Pick<KillAccount, "kinds">) {
  if (kinds.length === 0) return null;
  return (
    <section>
      <div class="section-head"><h2>Kinds of memory</h2></div>
      <table class="list" aria-label="Kinds of memory">
        <thead><tr><th scope="col">Kind</th><th scope="col" class="number">At the kill</th><th scope="col" class="number">Growth</th></tr></thead>
        <tbody>
          {kinds.map(({ kind, bytes, grown_bytes }) => (
            <tr key={kind}>
              <th scope="row"><span class="name"><bdi>{kind}</bdi> <bdi class="muted">{KINDS.get(kind)}</bdi></span></th>
              <td class="number bar" style={{ "--share": `${(100 * bytes) / (kinds[0]?.bytes ?? bytes)}%` }}>{formatValue(bytes, "bytes")}</td>
              <td class="number">{describeGrowth(grown_bytes)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}

function Victim({ victim }: Pick<KillAccount, "victim">) {
  return (
    <section aria-label="Victim">
      <div class="section-head"><h2>Victim</h2></div>
      {victim
        ? (
          <p>
            The kernel killed {victim.process ? <b><bdi>{victim.process}</bdi></b> : "a process"}{victim.pid !== null && `, PID ${victim.pid} on its node`}.
            {victim.stack.length > 0 && " It was last seen to touch new memory here, which need not be what filled it:"}
          </p>
        )
        : <p>Which process the kernel killed is not known.</p>}
      {victim && <Stack label="Last stack" names={victim.stack} />}
    </section>
  );
}
