/** One function's callers and callees, each merged over every place that it is called from. */

import { useMemo, useState } from "preact/hooks";
import { FlameGraph } from "../flame/FlameGraph";
import type { Palette } from "../flame/palette";
import { searchTree } from "../flame/search";
import { type FlameNode, type SelfCost, selfOfFunction } from "../flame/tree";
import type { FrameAction } from "../flame/Viewport";
import { Progress } from "../page/Progress";
import { useLoaded } from "../page/usePolled";
import { navigate } from "../page/useView";
import { NoStacks } from "./NoStacks";
import { type Loaded, loadProfile, useZoomed } from "./useProfile";

interface Props {
  name: string;
  loaded: Loaded;
  palette: Palette;
  search: string;
  actions: FrameAction[];
}

export function Sandwich(props: Props) {
  const { name, loaded: { pinned } } = props;
  const callers = useLoaded({ ...pinned, function: name, invert: "true" }, loadProfile);
  const callees = useLoaded({ ...pinned, function: name, invert: "" }, loadProfile);
  if ([callers, callees].some(({ data }) => data?.tree.root.width === 0)) {
    return <NoStacks names={[name]} wayBack="Show the whole graph" onBack={() => navigate({ view: "both", function: "" })} />;
  }
  // The callers add up to the function's total. Only its callees tell how much of that is its own.
  const selfOf = (node: FlameNode) => (node.row === 1 ? callees.data && selfOfFunction(callees.data.tree, node.frame) : node);
  return (
    <>
      <Progress of={callers} what="the calls" />
      {callers.data && <Graph {...props} title="Called by" loaded={callers.data} selfOf={selfOf} />}
      <Progress of={callees} what="the calls" />
      {callees.data && <Graph {...props} title="Calls" loaded={callees.data} />}
    </>
  );
}

function Graph({ loaded, palette, search, actions, title, selfOf }: Props & { title: string; selfOf?: (node: FlameNode) => SelfCost | undefined }) {
  const [zoom, setZoom] = useState("");
  const { tree, awaited } = useZoomed(loaded, zoom);
  const matches = useMemo(() => (search === "" ? undefined : searchTree(tree, search)), [tree, search]);
  return <FlameGraph title={title} tree={tree} measure={loaded.profile} palette={palette} matches={matches} zoom={zoom} awaited={awaited} actions={actions} selfOf={selfOf} onZoom={setZoom} />;
}
