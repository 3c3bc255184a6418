/** The list to pick from, ranked by CPU used. */

import { useMemo, useState } from "preact/hooks";
import { formatShare, formatValue } from "../flame/units";
import { type Choice, filterChoices } from "./containers";
import { type View, viewUrl } from "./view";

interface Props {
  root: Choice | undefined;
  error: string | undefined;
  view: View;
  /** The selected choice and the groups above it. */
  selected: Choice[];
  onPick: (query: string) => void;
}

/** How many namespaces, workloads of each, and containers of each are listed before "more". */
const FIRST_SHOWN = [30, 10, 4];
const MORE_SHOWN = 100;

export function ContainerList({ root, error, view, selected, onPick }: Props) {
  const [filter, setFilter] = useState("");
  const [limits, setLimits] = useState(new Map<string, number>());
  const groups = useMemo(() => filterChoices(root?.children ?? [], filter), [root, filter]);

  const link = ({ name, detail, query, total }: Choice) => (
    <a
      href={viewUrl({ ...view, query, zoom: "" })}
      aria-current={query === view.query}
      title={`${name} ${detail}\n${formatShare(total, root?.total ?? 0)} of all CPU time`}
      onClick={(event) => {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        onPick(query);
      }}
    >
      <bdi class="choice-name" dir="ltr">{name}</bdi> <span class="choice-total">{formatValue(total, "nanoseconds")}</span>{" "}
      {detail && <bdi class="choice-detail" dir="ltr">{detail}</bdi>}
      <i class="choice-bar" style={{ "--share": `${(100 * total) / Math.max(1, root?.total ?? 0)}%` }} />
    </a>
  );

  const list = (owner: string, choices: Choice[], level: number) => {
    const limit = limits.get(owner) ?? FIRST_SHOWN[level] ?? 0;
    const shown = choices.filter(({ query }, i) => i < limit || query === selected[level]?.query);
    return (
      <ul>
        {shown.map((choice) => (
          <li key={choice.query}>
            {link(choice)}
            {choice.children.length > 0 && list(choice.query, choice.children, level + 1)}
          </li>
        ))}
        {shown.length < choices.length && (
          <li>
            <button type="button" onClick={() => setLimits(new Map(limits).set(owner, limit + MORE_SHOWN))}>
              {choices.length - shown.length} more…
            </button>
          </li>
        )}
      </ul>
    );
  };

  return (
    <>
      <input
        type="search"
        aria-label="Filter containers"
        placeholder="Filter containers"
        spellcheck={false}
        value={filter}
        onInput={(event) => setFilter(event.currentTarget.value)}
      />
      <nav class="choices" aria-label="Containers">
        {root && link(root)}
        {root && list(root.query, groups, 0)}
        {root && groups.length === 0 && <p>{root.children.length > 0 ? "No container matches the filter." : "No samples in this range."}</p>}
        {error !== undefined ? <p title={error}>Cannot {root ? "refresh" : "load"} the list.</p> : !root && <p>Loading…</p>}
      </nav>
    </>
  );
}
