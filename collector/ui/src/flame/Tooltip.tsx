/** One frame's name, origin and cost, beside the pointer. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { type Category, CATEGORY_NAMES, categoryOf } from "./category";
import type { FlameNode } from "./tree";
import { coresOf, formatCores, formatShare, formatValue, type Measure } from "./units";

interface Props {
  node: FlameNode;
  measure: Measure;
  anchor: { x: number; y: number };
  bounds: { width: number; height: number };
}

const NOTES: Partial<Record<Category, string>> = {
  unnamed: "No symbol was found for this code.",
  truncated: "These stacks were cut, so their outer callers are not known.",
  pruned: "Frames too small to show. Pick a single container or a shorter range to see them.",
};

const CLEARANCE = 16;

export function Tooltip({ node, measure, anchor, bounds }: Props) {
  const box = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!box.current) return;
    const { offsetWidth, offsetHeight, style } = box.current;
    const below = anchor.y + CLEARANCE;
    const x = Math.min(anchor.x + CLEARANCE, bounds.width - offsetWidth);
    const y = below + offsetHeight <= bounds.height ? below : anchor.y - CLEARANCE - offsetHeight;
    style.translate = `${Math.round(Math.max(0, x))}px ${Math.round(Math.max(0, y))}px`;
  });

  const { name, module, file } = node.frame;
  const category = categoryOf(node.frame);
  const isCpu = coresOf(0, measure) !== undefined;
  const row = (title: string, value: number) => (
    <tr>
      <th scope="row">{title}</th>
      <td>{formatValue(value, measure.unit)}</td>
      {isCpu && <td>{formatCores(coresOf(value, measure) ?? 0)}</td>}
      <td>{formatShare(value, measure.total)}</td>
    </tr>
  );
  return (
    <div ref={box} class="flame-tooltip" role="tooltip">
      <bdi class="flame-tooltip-name" dir="ltr">{name}</bdi>
      {node.parent && (
        <p>
          <i class="flame-swatch" data-category={category} /> {CATEGORY_NAMES[category]}
          {[module, file].map((text) => text && <> · <bdi>{text}</bdi></>)}
        </p>
      )}
      {NOTES[category] && <p>{NOTES[category]}</p>}
      <table>
        <thead>
          <tr>
            <td />
            <th scope="col">{isCpu ? "CPU time" : measure.type}</th>
            {isCpu && <th scope="col">Cores</th>}
            <th scope="col">Share</th>
          </tr>
        </thead>
        <tbody>
          {row("Total", node.total)}
          {row("Self", node.self)}
        </tbody>
      </table>
    </div>
  );
}
