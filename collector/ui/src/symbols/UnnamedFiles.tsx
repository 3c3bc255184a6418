/** The files whose frames have no names, with the build IDs to upload debug files for. */

import { useState } from "preact/hooks";
import { fetchMissingSymbols } from "../api";
import { formatShare, formatValue } from "../flame/units";
import type { MissingSymbols } from "../model";
import { More } from "../page/FilterBox";
import { Progress } from "../page/Progress";
import { Warnings } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import "./symbols.css";

const ROWS = 8;

/** It reads every stack of the selection, so it asks only once it is opened. */
export function UnnamedFiles({ of, title }: { of: { query: string; from: string; to: string }; title: string }) {
  const [open, setOpen] = useState(false);
  const loaded = useLoaded(open ? of : undefined, fetchMissingSymbols);
  return (
    <details class="unnamed-files" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{title}</summary>
      {open && <Progress of={loaded} what="the unnamed files" />}
      {open && loaded.data && <Files {...loaded.data} />}
    </details>
  );
}

function Files({ files, total, unit, warnings }: MissingSymbols) {
  const [limit, setLimit] = useState(ROWS);
  const share = (value: number) => <td class="number" title={formatValue(value, unit)}>{formatShare(value, total)}</td>;
  return (
    <>
      <Warnings warnings={warnings} />
      {files.length === 0 && total > 0 && <p>No program or library lacks names here.</p>}
      {files.length > 0 && (
        <>
          <p>Run <code>pilotlight symbols upload FILE_OR_DIR</code> with the debug files of these builds. That also names what is stored already.</p>
          <table class="list" aria-label="Unnamed files">
            <thead>
              <tr>
                <th scope="col">File</th>
                <th scope="col" class="number" title="Samples that end in one of its unnamed frames">Self</th>
                <th scope="col" class="number" title="Samples that have any of its unnamed frames">Total</th>
                <th scope="col" class="build-id">Build ID</th>
                <th scope="col" class="wide-only">Workloads</th>
              </tr>
            </thead>
            <tbody>
              {files.slice(0, limit).map(({ name, build_id, self_value, total_value, workloads, has_debug_file }) => (
                <tr key={`${build_id} ${name}`}>
                  <th scope="row"><bdi>{name || "–"}</bdi></th>
                  {share(self_value)}
                  {share(total_value)}
                  <td class="build-id">
                    {build_id ? <code>{build_id}</code> : <span class="muted">none: link it with -Wl,--build-id</span>}
                    {has_debug_file && <span class="muted"> Its debug file lacks these names.</span>}
                  </td>
                  <td class="muted wide-only" title={workloads.join(", ")}><bdi>{workloads.join(", ") || "–"}</bdi></td>
                </tr>
              ))}
            </tbody>
          </table>
          <More left={files.length - limit} onMore={() => setLimit(limit + 10 * ROWS)} />
        </>
      )}
    </>
  );
}
