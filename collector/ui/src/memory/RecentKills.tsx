/** The last day's OOM kills, each with its answer, whatever range the page shows. */

import { useState } from "preact/hooks";
import { fetchCaptures, fetchKillAccount } from "../api";
import { isKill, podAndContainer } from "../capture/targets";
import type { Capture } from "../model";
import { Alert } from "../page/Alert";
import { More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { describeTime } from "../page/range";
import { admits, fixedLabels } from "../page/selector";
import { useLoaded, usePolled } from "../page/usePolled";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { Confidence } from "./Confidence";
import { Sentence } from "./Sentence";
import "./memory.css";

const ROWS = 3;
const DAY = 86_400_000;
const PAGE = 200;
const MAX_CAPTURES = 1000;

/** With a selector, the collector would read a day's series for each page. So the page does the choosing. */
async function loadKills(cancel: AbortSignal): Promise<{ kills: Capture[]; isCut: boolean }> {
  const all: Capture[] = [];
  const isRecent = ({ created }: Capture) => Date.parse(created) > Date.now() - DAY;
  for (;;) {
    const { captures } = await fetchCaptures({ limit: String(PAGE), before: all.at(-1)?.id }, cancel);
    all.push(...captures);
    const isWhole = captures.length < PAGE || !captures.every(isRecent);
    if (isWhole || all.length >= MAX_CAPTURES) return { kills: all.filter((one) => isRecent(one) && isKill(one.request) && one.state === "finished"), isCut: !isWhole };
  }
}

/** Of the containers that `query` admits. */
export function RecentKills({ query }: { query: string }) {
  const [limit, setLimit] = useState(ROWS);
  const { data, error } = usePolled(loadKills, true);
  const kills = data?.kills.filter(({ selector, request }) => admits(query, { ...fixedLabels(selector), pod: request.pods[0] ?? "", node: request.nodes[0] })) ?? [];
  if (error !== undefined && !data) return <Alert title="Cannot show OOM kills" error={error} />;
  if (kills.length === 0) return null;
  return (
    <section class="kills">
      <div class="section-head"><h2>OOM kills</h2><span class="muted">{data?.isCut && "at least "}{kills.length} in the last 24 hours</span></div>
      <Alert title="OOM kills are not up to date" error={error} />
      <table class="list" aria-label="OOM kills">
        <thead><tr><th scope="col" class="where">Container</th><th scope="col">What filled the memory</th><th scope="col" class="when wide-only">Killed</th></tr></thead>
        <tbody>{kills.slice(0, limit).map((kill) => <Row key={kill.id} kill={kill} />)}</tbody>
      </table>
      <More left={kills.length - limit} onMore={() => setLimit(limit + 2 * ROWS)} />
    </section>
  );
}

function Row({ kill: { id, created, request } }: { kill: Capture }) {
  const link = pageOf(useView(), "capture", { capture: id });
  const { data: account, error, loading } = useLoaded({ id }, fetchKillAccount);
  return (
    <tr aria-busy={loading}>
      <th scope="row"><Link class="name" to={link}><bdi>{podAndContainer(request.pods[0], request.container)}</bdi> <bdi class="muted">{request.namespace}</bdi></Link></th>
      <td>
        {account
          ? <Link class="name" title={account.headline} to={link}><Sentence text={account.headline} /> <Confidence of={account} /></Link>
          : <bdi class="muted">{error ?? "…"}</bdi>}
      </td>
      <td class="muted wide-only">{describeTime(created)}</td>
    </tr>
  );
}
