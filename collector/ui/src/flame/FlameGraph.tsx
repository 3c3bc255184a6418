/**
 * A flame graph that zooms. This folder takes data and nothing else: it imports nothing from the
 * page, and touches neither the network nor the URL.
 */

import { useMemo } from "preact/hooks";
import { Breadcrumb } from "./Breadcrumb";
import type { Palette } from "./palette";
import type { Matches } from "./search";
import { Swatch } from "./Swatch";
import { findPath, type FlameNode, OTHER, pathId, type Tree } from "./tree";
import { formatShare, type Measure } from "./units";
import { useKeys } from "./useKeys";
import { type FrameAction, Viewport } from "./Viewport";
import "./flame.css";

interface Props {
  tree: Tree;
  measure: Measure;
  palette: Palette;
  matches?: Matches;
  /** A node to scroll to. */
  spotlight?: FlameNode;
  /** What `onZoom` last gave, or "" for the whole graph. */
  zoom: string;
  /** Another tree is on its way, which may have the frame that is zoomed to. */
  awaited?: boolean;
  title?: string;
  actions?: FrameAction[];
  onZoom: (zoom: string) => void;
  /** What Escape does, if it is more than to leave this graph's zoom. */
  onEscape?: () => void;
}

export function FlameGraph({ tree, measure, palette, matches, spotlight, zoom, awaited = false, title, actions = [], onZoom, onEscape = () => onZoom("") }: Props) {
  const zoomed = useMemo(() => findPath(tree, zoom), [tree, zoom]);
  const focus = zoomed ?? tree.root;
  // What `[other]` stands for is seen from its caller.
  const zoomTo = (node: FlameNode) => onZoom(pathId(node.frame.name === OTHER ? node.parent ?? node : node));
  useKeys((key) => { if (key === "Escape") onEscape(); });
  return (
    <div class="flame">
      <div class="flame-bar">
        {title && <h2>{title}</h2>}
        {(!title || focus.parent) && <Breadcrumb focus={focus} label={title ? `Zoom of ${title}` : "Zoom"} onZoom={zoomTo} />}
        {!title && !focus.parent && <span class="flame-hint">Click a frame to zoom in</span>}
        {focus.parent && actions.map(({ name, help, run }) => (
          <button key={name} type="button" title={help} onClick={() => run(focus.frame.label)}>{name}</button>
        ))}
      </div>
      {!zoomed && !awaited && <p class="flame-note" role="status">The frame you zoomed to is not in this profile, so the whole graph is shown.</p>}
      <Viewport tree={tree} measure={measure} focus={focus} palette={palette} matches={matches} spotlight={spotlight} label={title ?? "Flame graph"} actions={actions} onZoom={zoomTo} />
    </div>
  );
}

export function Legend({ palette, total }: { palette: Palette; total: number }) {
  return (
    <ul class="flame-legend" aria-label="Legend">
      {palette.legend.map(({ swatch, name, self }) => (
        <li key={swatch}>
          <Swatch name={swatch} /> <bdi>{name}</bdi>{" "}
          {self > 0 && total > 0 && <span title="Share spent in these frames themselves">{formatShare(self, total)}</span>}
        </li>
      ))}
    </ul>
  );
}
