/** Agents, what they profile, and how completely. */

import { useState } from "preact/hooks";
import { fetchTargets } from "../api";
import { podAndContainer } from "../capture/targets";
import { formatSeconds, formatShare } from "../flame/units";
import type { Agent, Target, Targets } from "../model";
import { Explained } from "../page/Empty";
import { FilterBox, filtered, More } from "../page/FilterBox";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { describeTime } from "../page/range";
import { selectorOf } from "../page/selector";
import { Cause, Figure, Heading, poorShares, SHARES } from "../page/Summary";
import { usePolled } from "../page/usePolled";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { explainWaiting } from "../page/waiting";
import { UnnamedFiles } from "../symbols/UnnamedFiles";
import "./targets.css";

const ROWS = 100;
const AGENT_ROWS = 8;
const LATELY = { query: "cpu", from: "15m", to: "now" };

/** A smaller difference between two clocks is not worth a word. */
const NOTABLE_SKEW_SECONDS = 5;

const isDown = ({ state }: Agent | Target) => state !== "running";
const isScraped = ({ labels }: Target) => labels.source === "scrape";
/** A scrape has no shares, only the reason that it failed. */
const isPoor = (target: Target) => (isScraped(target) ? target.completeness.reason !== null : poorShares(target.completeness).length > 0);

function queryOf(target: Target): string {
  const { node, labels: { namespace, pod, container, unit, component } } = target;
  const which = pod ? { namespace, pod, container } : container ? { node, container } : component ? { node, component } : { node, unit };
  return selectorOf(which, isScraped(target) ? "inuse_space" : undefined);
}

export function TargetsPage({ needsToken }: { needsToken: boolean }) {
  const loaded = usePolled(fetchTargets, true);
  const { data } = loaded;
  const poor = data?.targets.filter((target) => !isDown(target) && isPoor(target)).length ?? 0;
  const waiting = data?.targets.length === 0 && explainWaiting(data);
  return (
    <main>
      <Heading title={["Targets"]}>
        {data && (
          <dl>
            <Reporting name="Agents" all={data.agents} />
            <Reporting name="Targets" all={data.targets} />
            <Figure name="Incomplete" value={String(poor)} poor={poor > 0} />
          </dl>
        )}
      </Heading>
      <Progress of={loaded} what="the targets" />
      {data && data.agents.length > 0 && <Agents {...data} />}
      {data && !waiting && <UnnamedFiles of={LATELY} title="Which files have lacked names in the last 15 minutes?" />}
      {data && !waiting && <Containers {...data} />}
      {waiting && <Explained explanation={waiting} needsToken={needsToken} />}
    </main>
  );
}

function Reporting({ name, all }: { name: string; all: (Agent | Target)[] }) {
  const running = all.filter((one) => !isDown(one)).length;
  return running === all.length ? <Figure name={name} value={String(running)} /> : <Figure name={`${name} reporting`} value={`${running} of ${all.length}`} poor />;
}

function State({ state }: { state: Agent["state"] }) {
  const word = state === "running" ? "reporting" : state;
  return <span class="status" data-state={word}>{word}</span>;
}

function describeSkew({ clock_skew_seconds: skew }: Agent): string | undefined {
  if (skew === null || Math.abs(skew) < NOTABLE_SKEW_SECONDS) return undefined;
  return `its clock is ${formatSeconds(Math.abs(skew))} ${skew > 0 ? "ahead" : "behind"}`;
}

function Agents({ agents, targets }: Targets) {
  const [limit, setLimit] = useState(AGENT_ROWS);
  const concern = (agent: Agent) => 2 * Number(isDown(agent)) + Number(describeSkew(agent) !== undefined);
  return (
    <section>
      <div class="section-head"><h2>Agents</h2></div>
      <table class="list agents" aria-label="Agents">
        <thead>
          <tr><th scope="col">Node</th><th scope="col" class="agent-state">State</th><th scope="col" class="wide-only">Version</th><th scope="col" class="wide-only">Last heard from</th><th scope="col" class="number">Targets</th></tr>
        </thead>
        <tbody>
          {agents.toSorted((a, b) => concern(b) - concern(a)).slice(0, limit).map((agent) => (
            <tr key={agent.node}>
              <th scope="row"><bdi>{agent.node}</bdi></th>
              <td><State state={agent.state} /> <span class="agent-remark">{isDown(agent) ? `last heard ${formatSeconds(agent.silent_seconds)} ago` : describeSkew(agent)}</span></td>
              <td class="muted wide-only"><bdi>{agent.version}</bdi></td>
              <td class="muted wide-only">{describeTime(agent.last_seen)}</td>
              <td class="number">{targets.filter(({ node }) => node === agent.node).length}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <More left={agents.length - limit} onMore={() => setLimit(limit + ROWS)} />
    </section>
  );
}

function Containers({ targets }: Targets) {
  const view = useView();
  const [limit, setLimit] = useState(ROWS);
  const found = filtered(targets, view.filter, ({ node, labels }) => [node, ...Object.values(labels)].join(" "));
  const concern = (target: Target) => (isDown(target) ? 2 : Number(isPoor(target)));
  return (
    <section>
      <div class="section-head"><h2>Containers</h2><FilterBox label="Filter targets" /></div>
      <table class="list targets" aria-label="Containers">
        <thead>
          <tr>
            <th scope="col">Target</th>
            <th scope="col" class="short wide-only">Node</th>
            {SHARES.map(([key, name, help]) => <th key={key} scope="col" class="number" title={help}>{name.split(" ")[0]}</th>)}
            <th scope="col" class="why wide-only">What is missing</th>
            <td class="number wide-only" />
          </tr>
        </thead>
        <tbody>
          {found.toSorted((a, b) => concern(b) - concern(a)).slice(0, limit).map((target) => {
            const { node, labels, container_id, completeness } = target;
            const { namespace, pod, container, unit, component } = labels;
            const query = queryOf(target);
            const { reason } = completeness;
            return (
              <tr key={node + query + container_id}>
                <th scope="row">
                  <Link class="name" title={labels.image} to={pageOf(view, "explore", { query })}>
                    <bdi>{podAndContainer(pod, container) || (unit ?? component)}</bdi> <bdi class="muted">{namespace}</bdi>
                  </Link>
                </th>
                <td class="muted wide-only"><bdi>{node}</bdi></td>
                {isDown(target) ? (
                  <td class="number" colSpan={SHARES.length}><span class="status" data-state={target.state}>agent {target.state}</span></td>
                ) : isScraped(target) ? (
                  <td class="number" colSpan={SHARES.length}><span class="status" data-state={reason ? "failed" : "done"}>{reason ? "scrape failed" : "scraped"}</span></td>
                ) : SHARES.map(([key]) => {
                  const share = completeness[key];
                  return <td key={key} class={`number ${share === null ? "muted" : poorShares(completeness).includes(key) ? "poor" : ""}`}>{share === null ? "–" : formatShare(share, 1)}</td>;
                })}
                <td class="why">{reason && !isDown(target) && <details><summary><Cause reason={reason} /></summary><b>Remedy:</b> {reason.remedy}</details>}</td>
                <td class="number wide-only">{container_id && !isScraped(target) && !isDown(target) && <Link class="row-action" to={pageOf(view, "captures", { query })}>Capture</Link>}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
      {found.length === 0 && <p class="nothing">No target matches the filter.</p>}
      <More left={found.length - limit} onMore={() => setLimit(limit + 4 * ROWS)} />
    </section>
  );
}
