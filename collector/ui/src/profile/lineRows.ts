/** Sets a function's lines beside their source. */

import type { Excerpt, LineCost } from "../model";

export interface LineRow extends LineCost {
  text: string;
  /** In the order of the file, lines are left out before it. */
  followsGap?: boolean;
}

/** `costs` come hottest first. In the order of the file, the lines around them are there too. */
export function rowsOf(costs: LineCost[], files: Excerpt[], inOrder: boolean): LineRow[] {
  const key = (file: string, line: number) => `${line}:${file}`;
  const source = files.flatMap(({ file, lines }) => lines.map((line) => ({ file, ...line, self: 0, total: 0 })));
  const texts = new Map(source.map(({ file, line, text }) => [key(file, line), text]));
  const rows = costs.map((cost) => ({ ...cost, text: texts.get(key(cost.file, cost.line)) ?? "" }));
  if (!inOrder) return rows.map((row) => ({ ...row, text: row.text.trimStart() }));
  const all = [...new Map([...source, ...rows].map((row) => [key(row.file, row.line), row])).values()];
  all.sort((a, b) => a.file.localeCompare(b.file) || a.line - b.line);
  return all.map((row, index) => {
    const before = all[index - 1];
    return { ...row, followsGap: before && (before.file !== row.file || before.line + 1 !== row.line) };
  });
}
