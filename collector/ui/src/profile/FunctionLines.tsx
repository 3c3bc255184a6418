/** One function's cost by line beside its source, and its callers and callees. */

import { useState } from "preact/hooks";
import { fetchFunction, fetchSource, type Parameters } from "../api";
import { formatShare, formatValue } from "../flame/units";
import type { Excerpt, FunctionReport, Version } from "../model";
import { Alert } from "../page/Alert";
import { Choice } from "../page/Choice";
import { Progress } from "../page/Progress";
import { useLoaded } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import { type LineRow, rowsOf } from "./lineRows";
import { cacheKeyOf, type Loaded } from "./useProfile";
import "./lines.css";

const ORDERS: [string, string][] = [["cost", "Hottest first"], ["file", "In order"]];
/** Of each table. */
const MAX_ROWS = 500;

async function loadFunction([asked]: [Parameters, cacheKey: string], cancel: AbortSignal) {
  return { ...(await fetchFunction(asked, cancel)), asked };
}

async function loadSource([asked]: [Parameters, cacheKey: string], cancel: AbortSignal) {
  return { ...(await fetchSource(asked, cancel)), of: JSON.stringify([asked.function, asked.revision]) };
}

export function FunctionLines({ loaded: { pinned, profile }, wanted }: { loaded: Loaded; wanted: string }) {
  const { revision } = useView();
  const report = useLoaded([{ ...pinned, function: wanted, revision }, cacheKeyOf(profile)], loadFunction);
  const { data } = report;
  // The source is asked for by the version of these very lines, and is shown with no others.
  const { query, from, to } = data?.asked ?? {};
  const label = data?.function.label;
  const id = data?.version?.id;
  const source = useLoaded(id !== undefined && data?.function.lines.length ? [{ query, from, to, function: label, revision: id }, cacheKeyOf(profile)] : undefined, loadSource);
  const files = source.data?.of === JSON.stringify([label, id]) ? source.data.files : [];
  return (
    <section class="function-lines" aria-label="Lines and calls" aria-busy={report.loading || source.loading}>
      <Progress of={report} what="the lines">
        {revision !== "" && <button type="button" class="button" onClick={() => navigate({ revision: "" })}>Show the costliest revision</button>}
      </Progress>
      {data && (
        <>
          {profile.base && <p class="muted">These are the new side’s figures.</p>}
          <Lines report={data} files={files} />
          <Alert title="Cannot load the source" error={source.error} />
          <div class="calls">
            <Calls title="Called by" calls={data.function.callers} report={data} />
            <Calls title="Calls" calls={data.function.callees} report={data} />
          </div>
        </>
      )}
    </section>
  );
}

function Lines({ report, files }: { report: FunctionReport; files: Excerpt[] }) {
  const [order, setOrder] = useState("cost");
  const { function: detail, version, versions, version_total: whole, unit } = report;
  const rows = rowsOf(detail.lines, files, order === "file");
  const hasOneFile = new Set(rows.map(({ file }) => file)).size === 1;
  const place = ({ file, line }: LineRow) => (hasOneFile ? line : `${file.split("/").at(-1) ?? ""}:${line}`);
  const figures = ({ self, total }: { self: number; total: number }) => (
    <>
      <td class="number muted">{self > 0 && formatValue(self, unit)}</td>
      <td class="number muted">{total > 0 && formatValue(total, unit)}</td>
      <td class="number bar" style={{ "--share": `${(100 * total) / whole}%` }}>{total > 0 && formatShare(total, whole)}</td>
    </>
  );
  return (
    <>
      <div class="lines-head">
        <h2>Lines</h2>
        {files.length === 0 && hasOneFile && <bdi class="muted">{rows[0]?.file}</bdi>}
        {files.map((file) => <FileLink key={file.file} excerpt={file} />)}
        {version && <Versions shown={version} all={versions} />}
        <Choice label="Order of lines" value={order} options={ORDERS} onPick={setOrder} />
      </div>
      <table class={hasOneFile ? "list lines" : "list lines several"} aria-label="Lines">
        <thead>
          <tr>
            <th scope="col" class="number">Self</th><th scope="col" class="number">Total</th><th scope="col" class="number">Share</th>
            <th scope="col" class="number place">Line</th><th scope="col">Source</th>
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, MAX_ROWS).map((row) => (
            <tr key={`${row.file}:${row.line}`} class={row.followsGap ? "after-gap" : undefined}>
              {figures(row)}
              <th scope="row" class="number place muted" title={row.file}>{place(row)}</th>
              <td class="text" title={row.text}><bdi dir="ltr">{row.text}</bdi></td>
            </tr>
          ))}
          {detail.without_line.total > 0 && <tr>{figures(detail.without_line)}<th scope="row" class="number place muted">unknown</th><td /></tr>}
        </tbody>
      </table>
      {rows.length > MAX_ROWS && <p class="muted">And {rows.length - MAX_ROWS} more.</p>}
      {[...new Set(files.map(({ problem }) => problem))].map((problem) => problem && <p key={problem} class="notice" role="note"><b>No source:</b> <bdi>{problem}</bdi></p>)}
      {!version && rows.length > 0 && <p class="muted">A capture or a file names no revision. <code>pilotlight convert --function</code> shows it beside a checkout.</p>}
      {report.caveat && <p class="muted">Note: {report.caveat}.</p>}
    </>
  );
}

function FileLink({ excerpt: { file, path, url } }: { excerpt: Excerpt }) {
  if (!url) return <bdi class="muted">{path ?? file}</bdi>;
  return <span><a href={url} target="_blank" rel="noreferrer"><bdi>{path ?? file}</bdi></a>{!path && <span class="muted"> (its path there is a guess)</span>}</span>;
}

const shortId = ({ id }: Version) => id.replace(/([0-9a-f]{12})[0-9a-f]{20,}/, "$1");

function Versions({ shown, all }: { shown: Version; all: Version[] }) {
  if (all.length === 1) return shown.revision ? <span class="muted">at {shortId(shown)}</span> : null;
  return (
    <label class="muted">
      in one of {all.length} revisions:{" "}
      <select value={shown.id} onChange={({ currentTarget }) => navigate({ revision: currentTarget.value })}>
        {all.map((version) => <option key={version.id} value={version.id}>{shortId(version)} ({formatShare(version.share, 1)})</option>)}
      </select>
    </label>
  );
}

function Calls({ title, calls, report }: { title: string; calls: FunctionReport["function"]["callers"]; report: FunctionReport }) {
  if (calls.length === 0) return null;
  const whole = report.function.total;
  return (
    <table class="list" aria-label={title}>
      <thead><tr><th scope="col">{title}</th><th scope="col" class="number">Total</th><th scope="col" class="number">Share</th></tr></thead>
      <tbody>
        {calls.slice(0, MAX_ROWS).map(({ label, value }) => (
          <tr key={label}>
            <th scope="row"><button type="button" class="name" title={label} onClick={() => navigate({ function: label, revision: "" })}><bdi dir="ltr">{label}</bdi></button></th>
            <td class="number muted">{formatValue(value, report.unit)}</td>
            <td class="number bar" style={{ "--share": `${(100 * value) / whole}%` }}>{formatShare(value, whole)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
