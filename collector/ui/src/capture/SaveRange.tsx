/** Offers to save the range that was selected on a timeline as a capture, while the nodes still have it. */

import { useState } from "preact/hooks";
import { fetchSeries, fetchTimelines, messageOf, startCapture } from "../api";
import { isLive, millisecondsOf } from "../page/range";
import { navigate, useView } from "../page/useView";
import { pageOf } from "../page/view";
import { pastRequest, RECORDED_SECONDS } from "./pastRequest";

export function SaveRange() {
  const view = useView();
  const { query, from, to } = view;
  const [outcome, setOutcome] = useState<{ of?: typeof view; busy?: boolean; error?: string }>({});
  const [start, end] = millisecondsOf(view);
  const error = outcome.of === view ? outcome.error : undefined;
  if (isLive(from, to) || (Date.now() - start > 1000 * RECORDED_SECONDS && error === undefined)) return null;

  const save = async () => {
    setOutcome({ busy: true });
    try {
      const { series } = await fetchSeries({ query, from, to });
      // The range is by the collector's clock, which may not be the browser's.
      const { asked_to: now } = await fetchTimelines({ query, from: "1s", to: "now" });
      const { id } = await startCapture(pastRequest(series.map(({ labels }) => labels), start, end, now ? Date.parse(now) : Date.now()));
      navigate(pageOf(view, "capture", { capture: id }));
    } catch (cause) {
      setOutcome({ of: view, error: messageOf(cause) });
    }
  };
  return (
    <>
      {error !== undefined && <span class="notice failed" role="alert"><b>Not saved:</b> <bdi>{error}</bdi></span>}
      <button type="button" class="button" disabled={outcome.busy} title="See this range to the millisecond, thread by thread" onClick={() => void save()}>Save as a capture</button>
    </>
  );
}
