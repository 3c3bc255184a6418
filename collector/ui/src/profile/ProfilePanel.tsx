/** A profile's graph, table and callers, with the controls that they share. */

import { useMemo, useState } from "preact/hooks";
import { fetchFunctions, type Parameters } from "../api";
import { FlameGraph, Legend } from "../flame/FlameGraph";
import { BY_CHANGE, byLanguage, byModule, tellingColours } from "../flame/palette";
import { findFunction, searchTree } from "../flame/search";
import { SearchBox } from "../flame/SearchBox";
import { findPath, isPruned } from "../flame/tree";
import type { FrameAction } from "../flame/Viewport";
import { Choice } from "../page/Choice";
import { Progress } from "../page/Progress";
import { useLoaded, useSettled } from "../page/usePolled";
import { navigate, useView } from "../page/useView";
import type { View } from "../page/view";
import { FunctionCard } from "./FunctionCard";
import { FunctionTable } from "./FunctionTable";
import { Lenses } from "./Lenses";
import { NoStacks } from "./NoStacks";
import { Sandwich } from "./Sandwich";
import { type Loaded, useZoomed } from "./useProfile";
import "./profile.css";

const VIEWS: [string, string][] = [["both", "Both"], ["graph", "Graph"], ["table", "Table"], ["callers", "Callers"]];
const ROWS = 100;

const loadTable = async (asked: Parameters, cancel: AbortSignal) => ({ ...(await fetchFunctions(asked, cancel)), search: asked.search });

function actionsOn({ focus, hide }: View): FrameAction[] {
  const add = (names: string[], name: string) => [...new Set([...names, name])];
  return [
    { name: "Callers", key: "c", help: "Who calls it, and what it calls", run: (name) => navigate({ view: "callers", function: name }) },
    { name: "Focus", key: "f", help: "Keep only the stacks that pass through it", run: (name) => navigate({ focus: add(focus, name), zoom: "" }) },
    { name: "Hide", key: "h", help: "Take it out of every stack", run: (name) => navigate({ hide: add(hide, name), zoom: "", function: "" }) },
  ];
}

export function ProfilePanel({ loaded }: { loaded: Loaded }) {
  const view = useView();
  const { profile, pinned } = loaded;
  const { tree, awaited, error } = useZoomed(loaded, view.zoom);
  const [limit, setLimit] = useState(ROWS);
  const text = view.search.trim();
  const table = useLoaded({ ...pinned, invert: "", sort: view.sort, search: useSettled(text), limit: String(limit) }, loadTable);

  // Chosen once, so that a refresh does not change it.
  const [usualColours] = useState(() => tellingColours(loaded.tree));
  const colouring = profile.base ? "change" : view.colour || usualColours;
  const palette = useMemo(() => (colouring === "change" ? BY_CHANGE : (colouring === "module" ? byModule : byLanguage)(loaded.tree)), [loaded.tree, colouring]);
  const matches = useMemo(() => (text === "" ? undefined : searchTree(tree, text)), [tree, text]);
  const picked = useMemo(() => (view.function === "" ? undefined : findFunction(tree, view.function)), [tree, view.function]);
  const pruned = useMemo(() => isPruned(tree, tree.root), [tree]);
  const zoomedName = useMemo(() => findPath(tree, view.zoom)?.frame.name, [tree, view.zoom]);
  // The collector takes what its dialect lacks, such as lookahead, as plain text, and then finds less than the graph shows.
  const counted = table.data?.search === text ? table.data.matched : undefined;
  const foundAll = counted && counted.total >= (matches?.total ?? 0) && (counted.base_total ?? 0) >= (matches?.base_total ?? 0);
  const trusted = counted?.regex || foundAll ? counted : undefined;

  const shown = VIEWS.find(([name]) => name === view.view)?.[0] ?? "both";
  const actions = actionsOn(view);
  const selected = view.function || (shown === "callers" ? table.data?.functions[0]?.name ?? "" : "");
  const onZoom = (zoom: string) => navigate({ zoom });
  // Back skips the letters of a search, but stops before its first.
  const onSearch = (search: string) => navigate({ search, function: shown === "callers" ? view.function : "" }, view.search === "" ? "push" : "replace");
  const focused = [loaded.asked.focus ?? []].flat();
  const isEmpty = loaded.tree.root.width === 0;
  return (
    <section class="profile" data-view={shown} data-compared={profile.base && ""} aria-label="Profile">
      <div class="toolbar">
        <Choice label="View" value={shown} options={VIEWS} onPick={(next) => navigate({ view: next })} />
        <SearchBox
          search={view.search}
          matches={matches}
          exact={trusted ?? (pruned ? undefined : matches)}
          measure={profile}
          zoom={view.zoom}
          onSearch={onSearch}
          onZoom={onZoom}
        />
        <Lenses colours={profile.base ? undefined : colouring} />
      </div>
      <div class="panes">
        {isEmpty && <NoStacks names={focused} wayBack="Remove the focus" onBack={() => navigate({ focus: [], zoom: "" })} />}
        {!isEmpty && shown !== "graph" && (
          <div class="pane-table">
            <Progress of={table} what="the functions" />
            {table.data && (
              <FunctionTable
                table={table.data}
                palette={palette}
                absolute={profile.absolute ?? false}
                selected={selected}
                marked={zoomedName}
                onMore={() => setLimit(limit + 4 * ROWS)}
              />
            )}
            {selected !== "" && <FunctionCard name={selected} row={table.data?.functions.find(({ name }) => name === selected)} loaded={loaded} actions={actions.filter(({ key }) => key !== "c" || shown !== "callers")} />}
          </div>
        )}
        {!isEmpty && shown !== "table" && (
          <div class="pane-graph" aria-busy={awaited}>
            {error !== undefined && <p class="notice failed" role="alert"><b>Cannot load the detail:</b> {error}</p>}
            {shown === "callers"
              ? selected !== "" && <Sandwich key={selected} name={selected} loaded={loaded} palette={palette} search={text} actions={actions} />
              : <FlameGraph tree={tree} measure={profile} palette={palette} matches={picked ?? matches} zoom={view.zoom} awaited={awaited} actions={actions} onZoom={onZoom} />}
            <Legend palette={palette} total={shown === "callers" ? 0 : profile.total} />
          </div>
        )}
      </div>
    </section>
  );
}

/** Whether there is a graph to draw, or a focus to take back. */
export function hasStacks({ profile, asked }: Loaded): boolean {
  return profile.total + (profile.base?.total ?? 0) > 0 || (asked.focus?.length ?? 0) > 0;
}
