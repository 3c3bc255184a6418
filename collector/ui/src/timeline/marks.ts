/** The rollouts, captures and OOM kills of a selection, to mark on its timeline. */

import { fetchCaptures, fetchRollouts } from "../api";
import { describeTargets, isKill } from "../capture/targets";
import type { Capture, Selection } from "../model";
import { describeTime } from "../page/range";
import { fixedLabels, parseSelector, selectorOf } from "../page/selector";
import { HOME } from "../page/view";
import type { Mark } from "./Timeline";

/** The latest of each kind are marked. */
const MAX_MARKS = 40;

export async function loadMarks({ query, from, to }: Selection, cancel: AbortSignal): Promise<Mark[]> {
  const [{ rollouts }, { captures }] = await Promise.all([fetchRollouts({ query, from, to }, cancel), fetchCaptures({}, cancel)]);
  const type = parseSelector(query)?.type;
  const ofRollouts = rollouts.slice(-MAX_MARKS).map(({ time, namespace, workload, container, previous_image, image }): Mark => {
    const of = (which: string) => selectorOf({ namespace, workload, container, image: which }, type);
    const link = { ...HOME, page: "compare", query: of(image), from: time, to, base_query: of(previous_image), base_from: from, base_to: time };
    return { kind: "rollout", time, link, text: `${workload} rolled out ${image} at ${describeTime(time)}. Compare it with ${previous_image}.` };
  });

  const wanted = fixedLabels(query);
  const isRelevant = ({ created, request: { namespace, pods } }: Capture) =>
    Date.parse(created) >= Date.parse(from) && Date.parse(created) < Date.parse(to)
    && (!namespace || !wanted.namespace || namespace === wanted.namespace)
    && (pods.length === 0 || pods.some((pod) => pod.startsWith(wanted.pod ?? wanted.workload ?? "")));
  const ofCaptures = captures.filter(isRelevant).slice(0, MAX_MARKS).map(({ id, created, request }): Mark => ({
    kind: isKill(request) ? "kill" : "capture",
    time: created,
    link: { ...HOME, page: "capture", capture: id },
    text: `${isKill(request) ? "OOM kill in" : "Capture of"} ${describeTargets(request)} at ${describeTime(created)}`,
  }));
  return [...ofRollouts, ...ofCaptures];
}
