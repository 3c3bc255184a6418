/** A selector, as a type and filters to pick, and as text to edit. */

import { useLayoutEffect, useState } from "preact/hooks";
import type { LabelList, Selection } from "../model";
import { Chip } from "../page/Chip";
import { Popover } from "../page/Popover";
import { EVERYTHING, fromPasted, parseSelector, withMatcher, writeSelector } from "../page/selector";
import { FilterPicker } from "./FilterPicker";

interface Props {
  /** The selector, and the range whose labels complete it. */
  selection: Selection;
  /** The types of the range. */
  types?: LabelList["types"];
  /** There is no choice of type. */
  onlyCpu?: boolean;
  onChange: (query: string) => void;
}

export function QueryBar({ selection, types = [], onlyCpu = false, onChange }: Props) {
  const { query } = selection;
  const parsed = parseSelector(query);
  const names = new Set([parsed?.type ?? EVERYTHING, ...types.map(({ type }) => type)]);
  return (
    <div class="toolbar query">
      {parsed && (
        <>
          {!onlyCpu && (
            <select aria-label="Profile type" value={parsed.type} onChange={(event) => onChange(writeSelector({ ...parsed, type: event.currentTarget.value }))}>
              {[...names].sort().map((type) => <option key={type} value={type}>{type}</option>)}
            </select>
          )}
          {parsed.matchers.map((matcher, i) => (
            <Chip
              key={i}
              name={matcher[1] === "=" ? matcher[0] : `${matcher[0]} ${matcher[1]}`}
              value={matcher[2] || "(none)"}
              onRemove={() => onChange(writeSelector({ ...parsed, matchers: parsed.matchers.toSpliced(i, 1) }))}
            />
          ))}
          <Popover label="+ Filter">
            {(close) => <FilterPicker selection={selection} onPick={(matcher) => { close(); onChange(withMatcher(query, matcher)); }} />}
          </Popover>
        </>
      )}
      <SelectorBox query={query} onSubmit={onChange} />
    </div>
  );
}

function SelectorBox({ query, onSubmit }: { query: string; onSubmit: (query: string) => void }) {
  const [draft, setDraft] = useState(query);
  useLayoutEffect(() => setDraft(query), [query]);
  return (
    <form
      class="selector"
      onSubmit={(event) => {
        event.preventDefault();
        const next = fromPasted(draft, query);
        setDraft(next);
        if (next !== query) onSubmit(next);
      }}
    >
      <input
        aria-label="Selector"
        placeholder={'cpu{namespace="shop"}'}
        spellcheck={false}
        autocapitalize="off"
        autocomplete="off"
        value={draft}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onKeyDown={(event) => { if (event.key === "Escape" && draft !== query) setDraft(query); }}
      />
      {draft !== query && <button type="submit" class="button primary">Run</button>}
    </form>
  );
}
