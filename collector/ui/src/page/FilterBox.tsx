/** Narrows a list to the rows that have each of some words. */

import { navigateByTyping, useView } from "./useView";

export function FilterBox({ label }: { label: string }) {
  const { filter } = useView();
  return (
    <input type="search" aria-label={label} placeholder={label} spellcheck={false} value={filter} onInput={(event) => navigateByTyping("filter", event.currentTarget.value)} />
  );
}

export function filtered<T>(rows: T[], filter: string, textOf: (row: T) => string): T[] {
  const words = filter.toLowerCase().match(/\S+/g) ?? [];
  return rows.filter((row) => words.every((word) => textOf(row).toLowerCase().includes(word)));
}

/** The end of a list that may have been cut. */
export function More({ left, onMore }: { left: number; onMore: () => void }) {
  return left > 0 ? <button type="button" class="more" onClick={onMore}>{left.toLocaleString("en")} more…</button> : null;
}
