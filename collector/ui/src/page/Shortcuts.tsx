/** The list of keys. */

import { useKeys } from "../flame/useKeys";
import { Popover } from "./Popover";

const KEYS = [
  ["1 – 5", "Go to a page"],
  ["/", "Search; Enter zooms to each match"],
  ["← ↑ ↓ →", "Move in the graph or the timeline"],
  ["Enter", "Zoom in"],
  ["Backspace", "Zoom out one level"],
  ["Esc", "Show all"],
  ["Shift ← →", "Select time, for Enter to zoom to"],
  ["c", "Callers and callees of the frame pointed at"],
  ["l", "Its lines and source"],
  ["f", "Focus on its stacks"],
  ["h", "Hide it"],
  ["o", "Own code"],
  ["i", "Invert"],
  ["r", "Fold recursion"],
];

export function Shortcuts() {
  useKeys((key) => { if (key === "?") document.getElementById("shortcuts")?.click(); });
  return (
    <Popover label="?" button={{ id: "shortcuts", class: "quiet", "aria-label": "Keys", title: "Keys" }}>
      {() => <dl class="keys">{KEYS.map(([key, use]) => <div key={key}><dt><kbd>{key}</kbd></dt><dd>{use}</dd></div>)}</dl>}
    </Popover>
  );
}
