/** A form to start a capture, and those that were taken. */

import { useState } from "preact/hooks";
import { fetchCaptures } from "../api";
import { formatValue } from "../flame/units";
import { Link } from "../page/Link";
import { Progress } from "../page/Progress";
import { describeTime } from "../page/range";
import { Heading } from "../page/Summary";
import { useLoaded } from "../page/usePolled";
import { useView } from "../page/useView";
import { pageOf } from "../page/view";
import { CaptureForm } from "./CaptureForm";
import { askerOf, describeTargets, stateOf } from "./targets";

const ROWS = 50;
const REFRESH_SECONDS = 3;

export function CapturesPage({ canCapture }: { canCapture: boolean }) {
  const view = useView();
  const [before, setBefore] = useState("");
  const loaded = useLoaded({ limit: String(ROWS), before }, fetchCaptures, true, REFRESH_SECONDS);
  const captures = loaded.data?.captures;
  return (
    <main>
      <Heading title={["Captures"]} />
      <CaptureForm key={view.query} query={view.query} allowed={canCapture} />
      <Progress of={loaded} what="the captures" />
      {captures?.length === 0 && before === "" && (
        <div class="state" role="status">
          <h2>No captures yet</h2>
          <p>A capture takes a closer look at a workload for a few seconds: its waits, allocations and locks, as well as its CPU time.</p>
        </div>
      )}
      {captures && captures.length > 0 && (
        <table class="list captures" aria-label="Captures">
          <thead>
            <tr>
              <th scope="col">Capture of</th>
              <th scope="col" class="state-column">State</th>
              <th scope="col" class="events wide-only">Events</th>
              <th scope="col" class="number wide-only">Length</th>
              <th scope="col" class="number wide-only">Targets</th>
              <th scope="col" class="when">When</th>
              <th scope="col" class="wide-only">Reason</th>
            </tr>
          </thead>
          <tbody>
            {captures.map((capture) => {
              const { id, request, counts } = capture;
              return (
                <tr key={id}>
                  <th scope="row"><Link class="name" to={pageOf(view, "capture", { capture: id })}><bdi>{describeTargets(request)}</bdi></Link></th>
                  <td><span class="status" data-state={stateOf(capture)}>{stateOf(capture)}</span></td>
                  <td class="wide-only">{request.events.join(", ")}</td>
                  <td class="number wide-only">{formatValue(capture.duration_nanos, "nanoseconds")}</td>
                  <td class="number wide-only">{counts.done + counts.partial} of {counts.total}</td>
                  <td class="when muted">{describeTime(capture.created)}</td>
                  <td class="muted wide-only"><bdi>{[request.reason, askerOf(capture)].filter(Boolean).join(" · ")}</bdi></td>
                </tr>
              );
            })}
          </tbody>
        </table>
      )}
      <div class="actions">
        {before !== "" && <button type="button" class="button" onClick={() => setBefore("")}>Newest</button>}
        {captures?.length === ROWS && <button type="button" class="button" onClick={() => setBefore(captures.at(-1)?.id ?? "")}>Older</button>}
      </div>
    </main>
  );
}
