/** One frame's name, origin and cost, beside the pointer. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { type Category, CATEGORY_NAMES, categoryOf } from "./category";
import { compare } from "./change";
import { Swatch } from "./Swatch";
import type { FlameNode } from "./tree";
import { coresOf, formatCores, formatShare, formatValue, isCpuTime, type Measure } from "./units";
import type { FrameAction } from "./Viewport";

interface Props {
  node: FlameNode;
  swatch: string;
  measure: Measure;
  actions: FrameAction[];
  anchor: { x: number; y: number };
  bounds: { width: number; height: number };
}

const NOTES: Partial<Record<Category, string>> = {
  unnamed: "No symbol was found for this code.",
  stackless: "The container is charged for this memory, but no code can be named for it.",
  truncated: "These stacks were cut, so their outer callers are not known.",
  pruned: "Frames too small to show here. They count in every total.",
};

const CLEARANCE = 16;

export function Tooltip({ node, swatch, measure, actions, anchor, bounds }: Props) {
  const box = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!box.current) return;
    const { offsetWidth, offsetHeight, style } = box.current;
    const below = anchor.y + CLEARANCE;
    const x = Math.min(anchor.x + CLEARANCE, bounds.width - offsetWidth);
    const y = below + offsetHeight <= bounds.height ? below : anchor.y - CLEARANCE - offsetHeight;
    style.translate = `${Math.round(Math.max(0, x))}px ${Math.round(Math.max(0, y))}px`;
  });

  const { label, module, file } = node.frame;
  const category = categoryOf(node.frame);
  const hasCores = coresOf(0, measure) !== undefined;
  const heads = measure.base ? ["Base", "New", "Change"] : [isCpuTime(measure) ? "CPU time" : measure.type, ...(hasCores ? ["Cores"] : []), "Share"];
  const cells = (value: number, base: number) => {
    if (measure.base) {
      const { before, after, change } = compare(value, base, measure);
      return [before, after, change];
    }
    return [formatValue(value, measure.unit), ...(hasCores ? [formatCores(coresOf(value, measure) ?? 0)] : []), formatShare(value, measure.whole_total)];
  };
  const row = (title: string, value: number, base: number) => (
    <tr><th scope="row">{title}</th>{cells(value, base).map((cell, i) => <td key={i}>{cell}</td>)}</tr>
  );
  const place = file && node.line > 0 ? `${file}:${node.line}` : file;
  return (
    <div ref={box} class="flame-tooltip" role="tooltip">
      <bdi class="flame-tooltip-name" dir="ltr">{label}</bdi>
      {node.parent && (
        <p>
          <Swatch name={swatch} /> {CATEGORY_NAMES[category]}
          {[module, place].map((text) => text && <> · <bdi>{text}</bdi></>)}
        </p>
      )}
      {NOTES[category] && <p>{NOTES[category]}</p>}
      <table>
        <thead><tr><td />{heads.map((head) => <th key={head} scope="col">{head}</th>)}</tr></thead>
        <tbody>
          {row("Total", node.total, node.baseTotal)}
          {row("Self", node.self, node.baseSelf)}
        </tbody>
      </table>
      {node.parent && category !== "pruned" && actions.length > 0 && (
        <p class="flame-tooltip-keys">{actions.map(({ key, name: action }) => <span key={key}><kbd>{key}</kbd> {action}</span>)}</p>
      )}
    </div>
  );
}
