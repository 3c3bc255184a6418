/** Functions by their memory, and the stack of the one that is picked. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { shortName } from "../flame/category";
import { formatShare, formatValue } from "../flame/units";
import type { MemoryRanking } from "../model";
import { describeTime } from "../page/range";
import { describeGrowth } from "./words";

/** `children` go beside the title. */
export function Ranking({ title, ranking: { since, bytes, rows }, children }: { title: string; ranking: MemoryRanking; children?: ComponentChildren }) {
  const [index, setIndex] = useState(() => rows.findIndex(({ is_function }) => is_function));
  const picked = rows[index];
  return (
    <section>
      <div class="section-head"><h2>{title} <span class="muted">{since ? `since ${describeTime(since)}` : "all that was held"}</span></h2>{children}</div>
      {rows.length === 0 && <p>Nothing {since ? "grew" : "was held"}.</p>}
      {rows.length > 0 && (
        <table class="list" aria-label={title}>
          <thead>
            <tr><th scope="col">Function</th>{since && <th scope="col" class="number">Growth</th>}<th scope="col" class="number">Share</th><th scope="col" class="number">Held</th></tr>
          </thead>
          <tbody>
            {rows.map((row, i) => (
              <tr key={i}>
                <th scope="row">
                  <button type="button" class="name" title={row.function} aria-pressed={i === index} onClick={() => setIndex(i)}>
                    <bdi dir="ltr">{shortName(row.function)}</bdi> <bdi class="muted">{row.place}</bdi>
                  </button>
                </th>
                {since && <td class="number">{describeGrowth(row.bytes)}</td>}
                <td class="number bar" style={{ "--share": `${(100 * row.bytes) / bytes}%` }}>{formatShare(row.bytes, bytes)}</td>
                <td class="number">{formatValue(row.held_bytes, "bytes")}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      {picked && <Stack label={`Stack ${title.toLowerCase()}`} names={picked.stack} marked={picked.function} />}
    </section>
  );
}

/** From the root down, as in a flame graph. */
export function Stack({ label, names, marked }: { label: string; names: string[]; marked?: string }) {
  if (names.length === 0) return null;
  return <ol class="stack" aria-label={label}>{names.map((name, i) => <li key={i} aria-current={name === marked}><bdi dir="ltr">{name}</bdi></li>)}</ol>;
}
