/** Loads a flame graph, and the detail that a zoom needs. */

import { useMemo } from "preact/hooks";
import { fetchProfile, type Parameters } from "../api";
import { buildTree, contains, findPath, isPruned, type Tree, withSelfOnTop } from "../flame/tree";
import type { Profile } from "../model";
import { type Polled, useLoaded } from "../page/usePolled";
import type { View } from "../page/view";

export interface Loaded {
  profile: Profile;
  tree: Tree;
  /** What was asked for. */
  asked: Parameters;
  /** The same with its times fixed, so that tables and detail are of the very same samples. */
  pinned: Parameters;
}

export async function loadProfile(asked: Parameters, cancel: AbortSignal): Promise<Loaded> {
  const profile = { ...(await fetchProfile(asked, cancel)), absolute: asked.compare === "absolute" };
  const { from, to, base } = profile;
  const pinned = { ...asked, ...(asked.query && { from, to }), ...(asked.base_query && { base_from: base?.from, base_to: base?.to }) };
  const nodes = asked.invert ? withSelfOnTop(profile.nodes) : profile.nodes;
  return { profile, tree: buildTree({ ...profile, nodes }), asked, pinned };
}

/** `source` is a selection, a capture or a file, with or without a base. */
export function useProfile(source: Parameters | undefined, view: View, live: boolean): Polled<Loaded | undefined> {
  const { focus, hide } = view;
  return useLoaded(source && { ...source, focus, hide, fold: view.fold && "true", invert: view.invert && "true" }, loadProfile, live);
}

async function loadDetail([asked, pinned, zoom]: [Parameters, Parameters, string], cancel: AbortSignal) {
  return { of: JSON.stringify(asked), zoom, tree: (await loadProfile({ ...pinned, zoom }, cancel)).tree };
}

/** The best tree at hand for a zoom. If the collector pruned it there, a better one follows. */
export function useZoomed({ tree, asked, pinned }: Loaded, zoom: string): { tree: Tree; awaited: boolean; error: string | undefined } {
  const node = useMemo(() => findPath(tree, zoom), [tree, zoom]);
  const wanted = useMemo(() => zoom !== "" && isPruned(tree, node ?? tree.root), [tree, node, zoom]);
  const { data: detail, loading, error } = useLoaded(wanted ? [asked, pinned, zoom] : undefined, loadDetail);
  const of = JSON.stringify(asked);
  const better = useMemo(() => {
    if (!wanted || detail?.of !== of) return undefined;
    const [outer, inner] = [findPath(detail.tree, detail.zoom), findPath(detail.tree, zoom)];
    return outer && inner && (!node || contains(outer, inner)) ? detail.tree : undefined;
  }, [wanted, detail, of, zoom, node]);
  return { tree: better ?? tree, awaited: wanted && loading, error };
}
