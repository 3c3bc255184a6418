/** Loads a flame graph, and the detail that a zoom needs. */

import { useCallback, useMemo, useRef, useState } from "preact/hooks";
import { fetchProfile, type Parameters } from "../api";
import { buildTree, contains, findPath, isPruned, type Tree } from "../flame/tree";
import type { Footing, Measure } from "../flame/units";
import type { Profile } from "../model";
import { askedRange } from "../page/range";
import { usePainted } from "../page/usePainted";
import { type Polled, useLoaded } from "../page/usePolled";
import type { View } from "../page/view";

/** A flame graph, with the request that it answers. */
export interface Loaded {
  profile: Profile;
  tree: Tree;
  /** What was asked for. */
  asked: Parameters;
  /** The same with its times and footing fixed, so that all else on the screen is of the very same samples. */
  pinned: Parameters;
  /** It has fewer nodes than a graph usually has, and the usual one is to follow. */
  isOutline?: boolean;
}

/** The flame graph that is on the screen. */
export interface Shown extends Loaded {
  /** Takes another answer to `pinned`. Samples can arrive late for a range, and if that answer has more the graph is loaded again. */
  catchUpWith: (answer: Measure) => void;
  /** The graph that is to replace an outline is on its way. */
  isFillingIn: boolean;
}

/** Sides whose numbers of pods are closer than this are taken to have as many. */
const SAME_PODS = 0.03;

export function podsDiffer({ pods, base }: Measure): boolean {
  return !!pods && !!base?.pods && Math.abs(pods - base.pods) > SAME_PODS * Math.max(pods, base.pods);
}

/** The footing that each `compare` of a view starts from. */
const FOOTINGS: Partial<Record<string, Footing>> = { absolute: "absolute", sum: "absolute", pod: "pod" };

/** `asked.compare` is the API's. */
export async function loadProfile(asked: Parameters, cancel: AbortSignal): Promise<Loaded> {
  const answer = await fetchProfile(asked, cancel);
  const wanted = FOOTINGS[String(asked.compare)] ?? "share";
  // The collector warns that it has compared plain totals.
  const lacksPods = wanted === "pod" && [answer, answer.base].some((side) => side?.whole_total && !side.pods);
  const profile = { ...answer, footing: lacksPods ? "absolute" : wanted };
  const base = profile.base && askedRange(profile.base);
  const pinned = { ...asked, ...(asked.query && askedRange(profile)), ...(asked.base_query && { base_from: base?.from, base_to: base?.to }) };
  return { profile, tree: buildTree(profile), asked, pinned };
}

/** `asked.compare` is the view's, whose `absolute` goes by pod if the sides have different numbers of them. */
async function loadView(asked: Parameters, cancel: AbortSignal): Promise<Loaded> {
  const first = await loadProfile({ ...asked, compare: FOOTINGS[String(asked.compare)] }, cancel);
  const byPod = asked.compare === "absolute" && podsDiffer(first.profile);
  return { ...(byPod ? await loadProfile({ ...first.pinned, compare: "pod" }, cancel) : first), asked };
}

/** A quarter of the usual nodes. Those that it lacks are mostly narrower than a pixel. */
const OUTLINE_NODES = 4096;

async function loadOutline(asked: Parameters, cancel: AbortSignal): Promise<Loaded> {
  const outline = await loadProfile({ ...asked, max_nodes: String(OUTLINE_NODES) }, cancel);
  return { ...outline, asked, pinned: { ...outline.pinned, max_nodes: undefined }, isOutline: isPruned(outline.tree, outline.tree.root) };
}

/**
 * Equal for two answers to one request, unless samples arrived between them. It is never sent: as a part of
 * the key of a `useLoaded`, it has that load again when the graph has gained samples.
 */
export const cacheKeyOf = ({ whole_total, base }: Measure) => [whole_total, base?.whole_total].join();

async function loadAgain([pinned]: [Parameters, cacheKey: string], cancel: AbortSignal) {
  return { ...(await loadProfile(pinned, cancel)), of: JSON.stringify(pinned) };
}

/** `source` is a selection, a capture or a file, with or without a base. */
export function useProfile(source: Parameters | undefined, view: View, live: boolean): Polled<Shown | undefined> {
  const { focus, hide } = view;
  // While there is nothing to look at, a selection starts with its outline. A zoom fetches its own detail.
  const wantsOutline = useRef(view.page === "explore" && view.zoom === "");
  const load = useCallback(async (asked: Parameters, cancel: AbortSignal) => {
    const loaded = await (wantsOutline.current ? loadOutline : loadView)(asked, cancel);
    wantsOutline.current = false;
    return loaded;
  }, []);
  const polled = useLoaded(source && { ...source, focus, hide, fold: view.fold && "true", own: view.own && "true", invert: view.invert && "true" }, load, live);
  const first = polled.data;
  const [late, setLate] = useState<{ first: Loaded; cacheKey: string }>();
  const isLate = first !== undefined && late?.first === first;
  const painted = usePainted(first !== undefined);
  const isStale = isLate || (painted && first?.isOutline === true);
  const { data: again, error } = useLoaded(isStale ? [first.pinned, isLate ? late.cacheKey : ""] : undefined, loadAgain);
  const data = useMemo(() => {
    if (!first) return undefined;
    const newer = isStale && again?.of === JSON.stringify(first.pinned) ? again : undefined;
    const { profile, tree } = newer ?? first;
    const catchUpWith = (answer: Measure) => {
      if (cacheKeyOf(answer) !== cacheKeyOf(profile)) setLate({ first, cacheKey: cacheKeyOf(answer) });
    };
    return { ...first, profile, tree, catchUpWith, isFillingIn: first.isOutline === true && !newer && error === undefined };
  }, [first, isStale, again, error]);
  return { ...polled, data };
}

async function loadDetail([asked, pinned, zoom]: [Parameters, Parameters, zoom: string, cacheKey: string], cancel: AbortSignal) {
  return { of: JSON.stringify(asked), zoom, tree: (await loadProfile({ ...pinned, zoom }, cancel)).tree };
}

export interface Zoomed {
  tree: Tree;
  /** A better tree is on its way. */
  awaited: boolean;
  error: string | undefined;
}

const NO_TREE = buildTree({ frames: [], nodes: { depth: [], frame: [], total: [], self: [] } });

/** The best tree at hand for a zoom. If the collector pruned it there, a better one follows. */
export function useZoomed(loaded: Loaded | undefined, zoom: string): Zoomed {
  const tree = loaded?.tree ?? NO_TREE;
  const node = useMemo(() => findPath(tree, zoom), [tree, zoom]);
  const wanted = useMemo(() => zoom !== "" && isPruned(tree, node ?? tree.root), [tree, node, zoom]);
  const { data: detail, loading, error } = useLoaded(loaded && wanted ? [loaded.asked, loaded.pinned, zoom, cacheKeyOf(loaded.profile)] : undefined, loadDetail);
  const of = JSON.stringify(loaded?.asked);
  const better = useMemo(() => {
    if (!wanted || detail?.of !== of) return undefined;
    const outer = findPath(detail.tree, detail.zoom);
    const inner = findPath(detail.tree, zoom);
    return outer && inner && (!node || contains(outer, inner)) ? detail.tree : undefined;
  }, [wanted, detail, of, zoom, node]);
  return { tree: better ?? tree, awaited: wanted && loading, error };
}
