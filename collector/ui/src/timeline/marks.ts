/** The rollouts, captures and OOM kills of a selection, to mark on its timeline. */

import { fetchCaptures, fetchRollouts } from "../api";
import { describeTargets, isKill } from "../capture/targets";
import type { Capture, Rollout, Selection } from "../model";
import { SAMPLE_LABELS } from "../page/labels";
import { describeTime } from "../page/range";
import { fixedLabels, parseSelector, selectorOf } from "../page/selector";
import { useLoaded } from "../page/usePolled";
import { HOME, type View } from "../page/view";

export interface Mark {
  id: string;
  kind: "rollout" | "capture" | "kill";
  time: string;
  text: string;
  link: View;
}

/** The latest are marked. */
const MAX_CAPTURES = 1000;
/** The most that the collector lists at once. */
const PAGE = 200;

/** Two builds under one tag are told apart by the start of their digests. */
export function buildsOf({ image, previous_image, digest, previous_digest }: Rollout): { previous: string; next: string } {
  const short = (whole: string) => (image === previous_image ? `@${whole.replace(/^\w+:/, "").slice(0, 8)}` : "");
  return { previous: previous_image + short(previous_digest), next: image + short(digest) };
}

function markOfRollout(rollout: Rollout, { query, from, to }: Selection): Mark {
  const { time, namespace, workload, container } = rollout;
  const sameTag = rollout.image === rollout.previous_image;
  // An endpoint or a thread that was being looked at is compared across the rollout too.
  const ofSamples = Object.fromEntries(Object.entries(fixedLabels(query)).filter(([label]) => SAMPLE_LABELS.includes(label)));
  const select = (image: string, image_digest: string) =>
    selectorOf({ namespace, workload, container, image, ...(sameTag && { image_digest }), ...ofSamples }, parseSelector(query)?.type);
  const base = { base_query: select(rollout.previous_image, rollout.previous_digest), base_from: from, base_to: time };
  const link = { ...HOME, page: "compare", query: select(rollout.image, rollout.digest), from: time, to, ...base, warm_up: "skip" };
  const { previous, next } = buildsOf(rollout);
  return { id: time + link.query, kind: "rollout", time, link, text: `${workload} rolled out ${next} at ${describeTime(time)}. Compare it with ${previous}.` };
}

function markOfCapture({ id, created, request }: Capture): Mark {
  return {
    id,
    kind: isKill(request) ? "kill" : "capture",
    time: created,
    link: { ...HOME, page: "capture", capture: id },
    text: `${isKill(request) ? "OOM kill in" : "Capture of"} ${describeTargets(request)} at ${describeTime(created)}`,
  };
}

export interface Marks {
  marks: Mark[];
  /** What to say if there may be more. */
  remark?: string;
}

async function loadCaptures(selection: Selection, cancel: AbortSignal): Promise<Capture[]> {
  const all: Capture[] = [];
  for (;;) {
    const { captures } = await fetchCaptures({ ...selection, limit: String(PAGE), before: all.at(-1)?.id }, cancel);
    all.push(...captures);
    if (captures.length < PAGE || all.length >= MAX_CAPTURES) return all;
  }
}

async function loadMarks(selection: Selection, cancel: AbortSignal): Promise<Marks> {
  const [{ rollouts }, captures] = await Promise.all([fetchRollouts({ ...selection }, cancel), loadCaptures(selection, cancel)]);
  const marks = [...rollouts.map((rollout) => markOfRollout(rollout, selection)), ...captures.map(markOfCapture)];
  return { marks, remark: captures.length === MAX_CAPTURES ? `Only the latest ${MAX_CAPTURES} captures and kills are marked` : undefined };
}

/** The marks of a selection whose times are fixed. */
export function useMarks(selection: Selection): Marks {
  const { data, error } = useLoaded(selection, loadMarks);
  return error === undefined ? data ?? { marks: [] } : { marks: [], remark: `No marks: ${error}` };
}
