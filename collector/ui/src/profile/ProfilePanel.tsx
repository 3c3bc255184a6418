/** A profile's graph, table and callers, with the controls that they share. */

import { useMemo, useState } from "preact/hooks";
import { FlameGraph, Legend } from "../flame/FlameGraph";
import { BY_CHANGE, byLanguage, byModule, tellingColours } from "../flame/palette";
import { findFunction, nextZoom, searchTree, zoomsOf } from "../flame/search";
import { SearchBox } from "../flame/SearchBox";
import { findPath, isPruned } from "../flame/tree";
import type { FrameAction } from "../flame/Viewport";
import { Alert } from "../page/Alert";
import { Choice } from "../page/Choice";
import { Progress } from "../page/Progress";
import { navigate, navigateByTyping, useView } from "../page/useView";
import type { View } from "../page/view";
import { FunctionCard } from "./FunctionCard";
import { FunctionLines } from "./FunctionLines";
import { FunctionTable } from "./FunctionTable";
import { Lenses } from "./Lenses";
import { NoStacks } from "./NoStacks";
import { isSandwichZoom, Sandwich, useSandwich } from "./Sandwich";
import { useSelected, useTable } from "./useFunctions";
import { type Loaded, type Shown, useZoomed } from "./useProfile";
import "./profile.css";

const VIEWS: [string, string][] = [["both", "Both"], ["graph", "Graph"], ["table", "Table"], ["callers", "Callers"], ["lines", "Lines"]];
const ROWS = 100;

/** The zoom to keep when another function is selected. That of the callers belongs to the old one. */
const graphZoomOf = ({ zoom }: View) => (isSandwichZoom(zoom) ? "" : zoom);

function actionsOn(view: View): FrameAction[] {
  const add = (labels: string[], label: string) => [...new Set([...labels, label])];
  return [
    { name: "Callers", key: "c", help: "Who calls it, and what it calls", run: (label) => navigate({ view: "callers", function: label, zoom: graphZoomOf(view) }) },
    { name: "Lines", key: "l", help: "Its cost by line, beside its source", run: (label) => navigate({ view: "lines", function: label, revision: "", zoom: graphZoomOf(view) }) },
    { name: "Focus", key: "f", help: "Keep only the stacks that pass through it", run: (label) => navigate({ focus: add(view.focus, label), zoom: "" }) },
    { name: "Hide", key: "h", help: "Take it out of every stack", run: (label) => navigate({ hide: add(view.hide, label), zoom: "", function: label === view.function ? "" : view.function }) },
  ];
}

export function ProfilePanel({ loaded }: { loaded: Shown }) {
  const view = useView();
  const { profile } = loaded;
  const shown = VIEWS.find(([name]) => name === view.view)?.[0] ?? "both";
  const inCallers = shown === "callers";
  const inLines = shown === "lines";
  const needsFunction = inCallers || inLines;
  const zoom = graphZoomOf(view);
  const { tree, awaited, error } = useZoomed(loaded, zoom);
  const [limit, setLimit] = useState(ROWS);
  const text = view.search.trim();
  const table = useTable(loaded, view.sort, text, limit);
  const topLabel = table.data?.functions[0]?.label ?? "";
  const wanted = view.function || (needsFunction ? topLabel : "");
  const card = useSelected(loaded, table.data, wanted);
  const selectedLabel = card.selected?.rows.length === 1 ? card.selected.rows[0]?.label ?? wanted : wanted;
  const sandwich = useSandwich(loaded, inCallers ? wanted : "", view.zoom, text);

  const usualColours = useMemo(() => tellingColours(loaded.tree), [loaded.tree]);
  // Chosen once for each request, so that a refresh does not change it.
  const request = JSON.stringify(loaded.asked);
  const [colours, setColours] = useState({ request, usual: usualColours });
  if (colours.request !== request) setColours({ request, usual: usualColours });
  const colouring = profile.base ? "change" : view.colour || colours.usual;
  const palette = useMemo(() => (colouring === "change" ? BY_CHANGE : (colouring === "module" ? byModule : byLanguage)(loaded.tree)), [loaded.tree, colouring]);
  const matches = useMemo(() => (text === "" ? undefined : searchTree(tree, text)), [tree, text]);
  const picked = useMemo(() => (selectedLabel === "" ? undefined : findFunction(tree, selectedLabel)), [tree, selectedLabel]);
  const pruned = useMemo(() => isPruned(tree, tree.root), [tree]);
  const zoomedLabel = useMemo(() => findPath(tree, zoom)?.frame.label, [tree, zoom]);
  // The collector takes what its dialect lacks, such as lookahead, as plain text, and then finds less than the graph shows.
  const counted = table.data?.search === text ? table.data.matched : undefined;
  const foundAll = counted && counted.total >= (matches?.total ?? 0) && (counted.base_total ?? 0) >= (matches?.base_total ?? 0);
  const trusted = counted?.regex || foundAll ? counted : undefined;

  const actions = actionsOn(view);
  const select = (label: string) => navigate({ function: label, revision: "", zoom: label === wanted ? view.zoom : zoom });
  const close = () => navigate({ function: "", revision: "", zoom, view: needsFunction ? "both" : view.view });
  const onEnter = () => {
    const next = nextZoom(inCallers ? sandwich.matchZooms() : zoomsOf(matches), view.zoom);
    // A match that neither calls the function nor is called by it takes its place.
    const elsewhere = inCallers ? matches?.nodes[0]?.frame.label : undefined;
    if (next !== undefined) navigate({ zoom: next });
    else if (elsewhere !== undefined) select(elsewhere);
  };
  const isEmpty = loaded.tree.root.width === 0;
  return (
    <section class="profile" data-view={shown} data-compared={profile.base && profile.footing} aria-label="Profile">
      <div class="toolbar">
        <Choice label="View" value={shown} options={VIEWS} onPick={(next) => navigate({ view: next, function: next === "callers" || next === "lines" ? wanted || topLabel : view.function })} />
        <SearchBox
          search={view.search}
          matches={matches}
          exact={trusted ?? (pruned ? undefined : matches)}
          measure={profile}
          onSearch={(search) => navigateByTyping("search", search, { function: needsFunction ? wanted : "" })}
          onEnter={onEnter}
        />
        <Lenses colours={profile.base ? undefined : colouring} />
      </div>
      <div class="panes" aria-busy={table.loading || card.loading || sandwich.loading}>
        {isEmpty && <NoStacks names={[loaded.asked.focus ?? []].flat()} wayBack="Remove the focus" onBack={() => navigate({ focus: [], zoom: "" })} />}
        {!isEmpty && shown !== "graph" && (
          <div class="pane-table">
            <Progress of={table} what="the functions" />
            {table.data && (
              <FunctionTable
                table={table.data}
                palette={palette}
                footing={profile.footing}
                selected={selectedLabel}
                marked={zoomedLabel}
                onPick={(label) => (label === selectedLabel && !needsFunction ? close() : select(label))}
                onMore={() => setLimit(limit + 4 * ROWS)}
              />
            )}
            {wanted !== "" && (
              <FunctionCard wanted={wanted} selected={card.selected} failure={card.error} loaded={loaded} actions={actions.filter(({ name }) => name.toLowerCase() !== shown)} onClose={close} />
            )}
          </div>
        )}
        {!isEmpty && inLines && wanted !== "" && <div class="pane-graph"><FunctionLines key={wanted} loaded={loaded} wanted={wanted} /></div>}
        {!isEmpty && shown !== "table" && !inLines && (
          <div class="pane-graph" aria-busy={awaited || loaded.isFillingIn || sandwich.callers.awaited || sandwich.callees.awaited}>
            <Alert title="Cannot load the detail" error={error} />
            {inCallers ? wanted !== "" && <Sandwich key={wanted} sandwich={sandwich} palette={palette} actions={actions} onLeave={close} /> : (
              <FlameGraph
                tree={tree}
                measure={profile}
                palette={palette}
                matches={picked ?? matches}
                spotlight={picked?.nodes[0]}
                zoom={zoom}
                awaited={awaited}
                actions={actions}
                onZoom={(next) => navigate({ zoom: next })}
              />
            )}
            <Legend palette={palette} total={inCallers ? 0 : profile.whole_total} />
          </div>
        )}
      </div>
    </section>
  );
}

/** Whether there is a graph to draw, or a focus to take back. */
export function hasStacks({ profile }: Loaded): boolean {
  return profile.whole_total + (profile.base?.whole_total ?? 0) > 0;
}
