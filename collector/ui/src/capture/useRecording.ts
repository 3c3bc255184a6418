/** A capture's timeline on its page, and the profile that the reader has chosen of it. */

import { useMemo } from "preact/hooks";
import { fetchCaptureTimeline, type Parameters } from "../api";
import type { CaptureTarget } from "../model";
import { useLoaded } from "../page/usePolled";
import type { View } from "../page/view";
import { baselineOf } from "../patch/novelty";
import { activityOf, asSeconds, describeSpan, eventsOf, parsePatch, readRecording, STATES, typeOf } from "../patch/recording";

const loadRecording = async (asked: Parameters, cancel: AbortSignal) => readRecording(await fetchCaptureTimeline(asked, cancel));

/** `covered` are the targets on show, and `event` is the profile that is shown when there is no patch. */
export function useRecording(view: View, covered: CaptureTarget[], event: string) {
  const timed = covered.filter(({ timeline_nanos }) => timeline_nanos > 0);
  const [only] = timed.length === 1 ? timed : [];
  const loaded = useLoaded(only && { id: view.capture, target: String(only.index) }, loadRecording);
  const recording = loaded.loading ? undefined : loaded.data;
  const usual = activityOf(event);
  const activity = [...STATES, "waiting", "any"].includes(view.activity) ? view.activity : usual;
  const idle = view.idle !== "";
  const baseline = useMemo(() => recording && baselineOf(recording, eventsOf(recording, activity, idle)), [recording, activity, idle]);

  const patch = parsePatch(view.patch);
  const isCut = only !== undefined && (patch !== undefined || activity !== usual);
  const wait = activity !== "running" && STATES.includes(activity) ? activity : "";
  /** In place of the event's own profile. */
  const parameters = isCut ? { event: typeOf(activity), wait, patch_from: asSeconds(patch?.from ?? 0), patch_to: patch && asSeconds(patch.to), only_new: patch && view.only_new && "true" } : undefined;
  return { loaded, baseline, activity, parameters, timelines: timed.length };
}

/** The end of a profile's title, from what was asked for. */
export function describeCut({ wait, patch_from, patch_to, only_new }: Parameters): string[] {
  const patch = parsePatch(`${String(patch_from)}-${String(patch_to)}`);
  return [wait ?? [], patch ? `${only_new ? "new in " : ""}${describeSpan(patch)}` : []].flat().filter(Boolean);
}
