/** One function's callers and callees, each merged over every place that it is called from. */

import { useMemo } from "preact/hooks";
import type { Parameters } from "../api";
import { FlameGraph } from "../flame/FlameGraph";
import type { Palette } from "../flame/palette";
import { searchTree, zoomsOf } from "../flame/search";
import type { FrameAction } from "../flame/Viewport";
import { Progress } from "../page/Progress";
import { useLoaded } from "../page/usePolled";
import { navigate } from "../page/useView";
import { NoStacks } from "./NoStacks";
import { cacheKeyOf, type Loaded, loadProfile, useZoomed } from "./useProfile";

/** The view's one `zoom` holds both graphs', with this between them. */
const SEPARATOR = ".";

export const isSandwichZoom = (zoom: string) => zoom.includes(SEPARATOR);
const joinZooms = (callers: string, callees: string) => (callers === "" && callees === "" ? "" : callers + SEPARATOR + callees);

async function loadCalls([pinned, wanted]: [Parameters, wanted: string, cacheKey: string], cancel: AbortSignal) {
  const load = (invert: string) => loadProfile({ ...pinned, function: wanted, invert }, cancel);
  const [callers, callees] = await Promise.all([load("true"), load("")]);
  return { callers, callees, wanted };
}

function useHalf(loaded: Loaded | undefined, zoom: string, search: string) {
  const { tree, awaited } = useZoomed(loaded, zoom);
  const matches = useMemo(() => (search === "" ? undefined : searchTree(tree, search)), [tree, search]);
  return { tree, awaited, matches, zoom };
}

/** Loads nothing if `wanted` is empty. */
export function useSandwich({ pinned, profile }: Loaded, wanted: string, zoom: string, search: string) {
  const polled = useLoaded(wanted === "" ? undefined : [pinned, wanted, cacheKeyOf(profile)], loadCalls);
  const data = polled.data?.wanted === wanted ? polled.data : undefined;
  const [callersZoom = "", calleesZoom = ""] = isSandwichZoom(zoom) ? zoom.split(SEPARATOR) : [];
  const callers = useHalf(data?.callers, callersZoom, search);
  const callees = useHalf(data?.callees, calleesZoom, search);
  const matchZooms = () => [...zoomsOf(callees.matches).map((id) => joinZooms("", id)), ...zoomsOf(callers.matches).map((id) => joinZooms(id, ""))];
  return { ...polled, data, callers, callees, matchZooms };
}

interface Props {
  sandwich: ReturnType<typeof useSandwich>;
  palette: Palette;
  actions: FrameAction[];
  onLeave: () => void;
}

export function Sandwich({ sandwich, palette, actions, onLeave }: Props) {
  const { data, callers, callees } = sandwich;
  if (data?.callees.tree.root.width === 0) return <NoStacks names={[data.wanted]} wayBack="Show the whole graph" onBack={onLeave} />;
  const common = { palette, actions, onEscape: () => navigate({ zoom: "" }) };
  return (
    <>
      <Progress of={sandwich} what="the calls" />
      {data && (
        <>
          <FlameGraph {...common} {...callers} title="Called by" measure={data.callers.profile} onZoom={(zoom) => navigate({ zoom: joinZooms(zoom, callees.zoom) })} />
          <FlameGraph {...common} {...callees} title="Calls" measure={data.callees.profile} onZoom={(zoom) => navigate({ zoom: joinZooms(callers.zoom, zoom) })} />
        </>
      )}
    </>
  );
}
