/**
 * A flame graph that zooms and searches. This folder takes data and nothing else: it imports nothing
 * from the page, and touches neither the network nor the URL.
 */

import { useEffect, useMemo, useRef } from "preact/hooks";
import { Breadcrumb } from "./Breadcrumb";
import { CATEGORY_NAMES, selfByCategory } from "./category";
import { searchTree } from "./search";
import { buildTree, findPath, type FlameData, type FlameNode, pathId } from "./tree";
import { formatShare, formatValue } from "./units";
import { Viewport } from "./Viewport";
import "./flame.css";

interface Props {
  data: FlameData;
  /** What `onZoom` last gave, or "" for the whole graph. */
  zoom: string;
  search: string;
  onZoom: (zoom: string) => void;
  onSearch: (search: string) => void;
}

export function FlameGraph({ data, zoom, search, onZoom, onSearch }: Props) {
  const searchBox = useRef<HTMLInputElement>(null);
  const tree = useMemo(() => buildTree(data), [data]);
  const legend = useMemo(() => selfByCategory(tree), [tree]);
  const zoomed = useMemo(() => findPath(tree, zoom), [tree, zoom]);
  const focus = zoomed ?? tree.root;
  const text = search.trim();
  const found = useMemo(() => (text === "" ? undefined : searchTree(tree, text)), [tree, text]);

  const zoomTo = (node: FlameNode) => onZoom(pathId(node));

  useEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      const typing = event.target instanceof HTMLInputElement && (event.key !== "Escape" || event.target.value !== "");
      if (typing || event.defaultPrevented || document.querySelector(":popover-open")) return;
      if (event.key === "Escape") onZoom("");
      if (event.key === "/") {
        event.preventDefault();
        searchBox.current?.focus();
        searchBox.current?.select();
      }
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, [onZoom]);

  // A match may be hidden among the frames that the collector merged.
  const pruned = legend.has("pruned");
  return (
    <section class="flame">
      <div class="flame-toolbar">
        <Breadcrumb focus={focus} onZoom={zoomTo} />
        <output class="flame-matched" aria-label="Matched">
          {found?.total === 0 && (pruned ? "No match among the frames shown" : "No match")}
          {found && found.total > 0 && (
            <>
              {pruned && "At least "}
              <b>{formatShare(found.total, data.total)}</b> of all · {formatValue(found.total, data.unit)}
            </>
          )}
        </output>
        <input
          ref={searchBox}
          type="search"
          aria-label="Search frames"
          placeholder="Search frames (regex)"
          title="Enter zooms to each match in turn, costliest first"
          spellcheck={false}
          value={search}
          onInput={(event) => onSearch(event.currentTarget.value)}
          onKeyDown={(event) => {
            const next = found?.nodes[(found.nodes.indexOf(focus) + 1) % found.nodes.length];
            if (event.key === "Enter" && next) zoomTo(next);
          }}
        />
      </div>
      <div role="status">
        {found?.invalid && <p class="flame-note">Not a valid regular expression ({found.invalid}), so it is searched for as plain text.</p>}
        {!zoomed && <p class="flame-note">The frame you zoomed to is not in this profile, so the whole graph is shown.</p>}
      </div>
      <Viewport tree={tree} measure={data} focus={focus} matches={found} onZoom={zoomTo} />
      <div class="flame-footer">
        <ul aria-label="Legend">
          {[...legend].map(([category, self]) => (
            <li key={category}>
              <i class="flame-swatch" data-category={category} /> {CATEGORY_NAMES[category]}{" "}
              {self > 0 && <span title="Share spent in these frames themselves">{formatShare(self, data.total)}</span>}
            </li>
          ))}
        </ul>
        <p>
          Click to zoom · <kbd>Esc</kbd> shows all · <kbd>/</kbd> searches
        </p>
      </div>
    </section>
  );
}
