/** The selector in use, open to editing. */

import { useLayoutEffect, useState } from "preact/hooks";
import { EVERYTHING } from "./selector";

export function SelectorBox({ query, onSubmit }: { query: string; onSubmit: (query: string) => void }) {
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
      {draft !== query && <button type="submit" class="button">Run</button>}
    </form>
  );
}
