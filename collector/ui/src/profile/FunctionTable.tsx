/** Functions by cost, or by change. The collector sorts them, since the page has only the first. */

import { useEffect, useRef } from "preact/hooks";
import { shortName } from "../flame/category";
import { compare } from "../flame/change";
import type { Palette } from "../flame/palette";
import { Swatch } from "../flame/Swatch";
import { type Footing, formatShare, formatValue } from "../flame/units";
import type { FunctionRow, Functions } from "../model";
import { More } from "../page/FilterBox";
import { navigate, useView } from "../page/useView";
import { WaitTag } from "../waits/WaitTag";

interface Props {
  table: Functions;
  palette: Palette;
  footing: Footing | undefined;
  selected: string;
  /** The function that the graph is zoomed to. */
  marked: string | undefined;
  onPick: (label: string) => void;
  onMore: () => void;
}

function describeWait({ wait, waits_in: call, self }: FunctionRow): string | undefined {
  if (!wait) return undefined;
  return self > 0 ? `Its own waits are mostly ${wait}${call ? `, in ${call}` : ""}` : `Its callees' waits are mostly ${wait}`;
}

export function FunctionTable({ table, palette, footing, selected, marked, onPick, onMore }: Props) {
  const view = useView();
  const measure = { ...table, footing };
  const changeOf = (row: FunctionRow, key: "self" | "total") => compare(row[key], row[`base_${key}`] ?? 0, measure);
  const sorted = view.sort === "total" ? "total" : "self";
  const largest = (key: "self" | "total") => table.functions.reduce((most, row) => Math.max(most, Math.abs(changeOf(row, key).size)), 1);
  const hasWaits = table.functions.some(({ wait }) => wait);
  const scales = { self: largest("self"), total: largest("total") };

  // A link can select a function far down the table. Only the table scrolls to it, and not the page.
  const scroller = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = scroller.current;
    if (!element) return undefined;
    // The card takes room from the table as it loads, so the row is kept in view while the size changes.
    const observer = new ResizeObserver(() => {
      const row = element.querySelector("tr.selected")?.getBoundingClientRect();
      const box = element.getBoundingClientRect();
      if (row && (row.top < box.top + row.height || row.bottom > box.bottom)) element.scrollTop += row.top - box.top - box.height / 2;
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [selected]);

  const head = (sort: string, name: string) => (
    <th scope="col" class={sort === "name" ? undefined : "number"} aria-sort={view.sort === sort ? (sort === "name" ? "ascending" : "descending") : undefined}>
      <button type="button" onClick={() => navigate({ sort })}>{name}</button>
    </th>
  );
  const cell = (row: FunctionRow, key: "self" | "total") => {
    const { change, size } = changeOf(row, key);
    const style = { "--share": `${(100 * Math.abs(size)) / scales[key]}%` };
    return table.base
      ? <td class={`number bar ${size > 0 ? "up" : size < 0 ? "down" : ""}`} style={style}>{change}</td>
      : <td class="number bar" style={style}><span class="muted">{formatValue(row[key], table.unit)}</span> <span class="share">{formatShare(row[key], table.whole_total)}</span></td>;
  };
  return (
    <div ref={scroller} class="scrolls">
      <table class="list functions" aria-label="Functions">
        <thead>
          <tr>
            {head("name", "Function")}
            {hasWaits && <th scope="col" class="wait">Wait</th>}
            {view.view === "table" && <th scope="col" class="wide-only">Where</th>}
            {table.base && <><th scope="col" class="number side">Base {sorted}</th><th scope="col" class="number side">New {sorted}</th></>}
            {head("self", table.base ? "Δ self" : "Self")}
            {head("total", table.base ? "Δ total" : "Total")}
          </tr>
        </thead>
        <tbody>
          {table.functions.map((row) => {
            const { label } = row;
            const tag = row.total === 0 ? "gone" : row.base_total === 0 && "new";
            return (
              <tr key={label} class={label === selected ? "selected" : label === marked ? "marked" : undefined} onClick={() => onPick(label)}>
                <th scope="row">
                  <button type="button" class="name" title={label} aria-pressed={label === selected}>
                    {!table.base && <Swatch name={palette.swatchOf({ frame: row, total: row.total, width: row.total })} />}
                    <bdi dir="ltr">{view.view === "table" ? label : shortName(label)}</bdi>
                    {tag && <> <span class={`tag ${tag === "new" ? "up" : "down"}`}>{tag}</span></>}
                  </button>
                </th>
                {hasWaits && (
                  <td class={row.self > 0 ? "wait" : "wait muted"} title={describeWait(row)}>
                    {row.wait && <WaitTag wait={row.wait} />}
                    {row.waits_in && <> <bdi class="call muted">in {row.waits_in}</bdi></>}
                  </td>
                )}
                {view.view === "table" && <td class="muted wide-only"><bdi>{[row.module, row.file].filter(Boolean).join(" · ")}</bdi></td>}
                {table.base && <><td class="number side muted">{changeOf(row, sorted).before}</td><td class="number side">{changeOf(row, sorted).after}</td></>}
                {cell(row, "self")}
                {cell(row, "total")}
              </tr>
            );
          })}
        </tbody>
      </table>
      {table.count === 0 && <p class="nothing">No function matches.</p>}
      <More left={table.count - table.functions.length} onMore={onMore} />
    </div>
  );
}
