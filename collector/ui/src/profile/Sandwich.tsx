/** One function's callers and callees, each merged over every place that it is called from. */

import { useMemo, useState } from "preact/hooks";
import { FlameGraph } from "../flame/FlameGraph";
import type { Palette } from "../flame/palette";
import { searchTree } from "../flame/search";
import type { FrameAction } from "../flame/Viewport";
import { Progress } from "../page/Progress";
import { useLoaded } from "../page/usePolled";
import { type Loaded, loadProfile, useZoomed } from "./useProfile";

interface Props {
  name: string;
  loaded: Loaded;
  palette: Palette;
  search: string;
  actions: FrameAction[];
}

export function Sandwich(props: Props) {
  return <><Half {...props} title="Called by" invert="true" /><Half {...props} title="Calls" invert="" /></>;
}

function Half({ invert, ...props }: Props & { title: string; invert: string }) {
  const half = useLoaded({ ...props.loaded.pinned, function: props.name, invert }, loadProfile);
  return <><Progress of={half} what="the calls" />{half.data && <Graph {...props} loaded={half.data} />}</>;
}

function Graph({ loaded, palette, search, actions, title }: Props & { title: string }) {
  const [zoom, setZoom] = useState("");
  const { tree, awaited } = useZoomed(loaded, zoom);
  const matches = useMemo(() => (search === "" ? undefined : searchTree(tree, search)), [tree, search]);
  return <FlameGraph title={title} tree={tree} measure={loaded.profile} palette={palette} matches={matches} zoom={zoom} awaited={awaited} actions={actions} onZoom={setZoom} />;
}
