/** The way from the root to the zoomed frame. */

import { shortName } from "./category";
import { type FlameNode, lineage } from "./tree";

/** A long path shows the root and this many of its last frames. */
const TAIL = 4;

export function Breadcrumb({ focus, label, onZoom }: { focus: FlameNode; label: string; onZoom: (node: FlameNode) => void }) {
  const path = lineage(focus);
  const hidden = path.length > TAIL + 2 ? path.splice(1, path.length - TAIL - 1) : [];
  const crumb = (node: FlameNode, text: string) => (
    <li key={node.index}>
      <button type="button" title={node.frame.label} aria-current={node === focus} onClick={() => onZoom(node)}>
        <bdi dir="ltr">{text}</bdi>
      </button>
    </li>
  );
  const crumbs = path.map((node) => crumb(node, shortName(node.frame.label)));
  const lastHidden = hidden.at(-1);
  if (lastHidden) crumbs.splice(1, 0, crumb(lastHidden, `${hidden.length} more`));
  return (
    <nav class="flame-breadcrumb" aria-label={label}>
      <ol>{crumbs}</ol>
    </nav>
  );
}
