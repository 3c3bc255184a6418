/** A selector, as a type and filters to pick, and as text to edit. */

import { useLayoutEffect, useState } from "preact/hooks";
import type { Known } from "../model";
import { Chip } from "../page/Chip";
import { Popover } from "../page/Popover";
import { EVERYTHING, parseSelector, withMatcher, writeSelector } from "../page/selector";
import { FilterPicker } from "./FilterPicker";

interface Props {
  query: string;
  /** The types of the range, and the labels of the series that `query` selects. */
  known: Known | undefined;
  onChange: (query: string) => void;
}

export function QueryBar({ query, known, onChange }: Props) {
  const parsed = parseSelector(query);
  const types = new Set([parsed?.type ?? EVERYTHING, ...(known?.types.map(({ type }) => type) ?? [])]);
  return (
    <div class="toolbar query">
      {parsed && (
        <>
          <select aria-label="Profile type" value={parsed.type} onChange={(event) => onChange(writeSelector({ ...parsed, type: event.currentTarget.value }))}>
            {[...types].sort().map((type) => <option key={type} value={type}>{type}</option>)}
          </select>
          {parsed.matchers.map((matcher, i) => (
            <Chip
              key={i}
              name={matcher[1] === "=" ? matcher[0] : `${matcher[0]} ${matcher[1]}`}
              value={matcher[2] || "(none)"}
              onRemove={() => onChange(writeSelector({ ...parsed, matchers: parsed.matchers.toSpliced(i, 1) }))}
            />
          ))}
          <Popover label="+ Filter">
            {(close) => <FilterPicker known={known} onPick={(matcher) => { close(); onChange(withMatcher(query, matcher)); }} />}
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
        // A selector copied from a command line comes with the shell's quotes.
        const next = draft.trim().replace(/^'(.*)'$/, "$1") || EVERYTHING;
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
