/** The search text, and the share of the profile that it matches. */

import { useRef } from "preact/hooks";
import { compare } from "./change";
import type { Matches } from "./search";
import { formatShare, formatValue, type Measure } from "./units";
import { useKeys } from "./useKeys";

interface Props {
  search: string;
  matches: Matches | undefined;
  /** The value of every matching stack, if it is known: `matches` misses what was pruned. */
  exact: { total: number; base_total?: number } | undefined;
  measure: Measure;
  onSearch: (search: string) => void;
  /** Goes to the next match. */
  onEnter: () => void;
}

export function SearchBox({ search, matches, exact, measure, onSearch, onEnter }: Props) {
  const box = useRef<HTMLInputElement>(null);
  useKeys((key, event) => {
    if (key !== "/") return;
    event.preventDefault();
    box.current?.focus();
    box.current?.select();
  });

  const outcome = ({ total, base_total }: NonNullable<Props["exact"]>) => {
    if (base_total !== undefined && total + base_total > 0) {
      const { before, after } = compare(total, base_total, measure);
      return <>{before} → <b>{after}</b>{!exact && " among the frames shown"}</>;
    }
    if (total === 0) return exact ? "No match" : "No match among the frames shown";
    return <>{!exact && "At least "}<b>{formatShare(total, measure.whole_total)}</b> of all · {formatValue(total, measure.unit)}</>;
  };
  return (
    <div class="flame-search">
      <input
        ref={box}
        type="search"
        aria-label="Search frames"
        placeholder="Search functions (regex)"
        title="Enter zooms to each match in turn, costliest first"
        spellcheck={false}
        value={search}
        onInput={(event) => onSearch(event.currentTarget.value)}
        onKeyDown={(event) => { if (event.key === "Enter") onEnter(); }}
      />
      <output aria-label="Matched">{matches && outcome(exact ?? matches)}</output>
      {matches?.invalid && <p class="flame-note" role="status">Not a valid regular expression ({matches.invalid}), so it is plain text.</p>}
    </div>
  );
}
