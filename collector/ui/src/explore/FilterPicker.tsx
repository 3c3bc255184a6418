/** Completes a filter: pick a label and then a value, or type any part of either. */

import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { fetchLabels } from "../api";
import type { LabelList, Selection } from "../model";
import { filtered } from "../page/FilterBox";
import { idLabelOf, labelNames, RARE, RARE_HELP } from "../page/labels";
import { type Matcher, parseSelector, withoutLabel } from "../page/selector";
import { useLoaded } from "../page/usePolled";

const MAX_OPTIONS = 100;

/** A label that the selector has already is offered with the values that it could have instead. */
async function loadCompletions({ query, from, to }: Selection, cancel: AbortSignal): Promise<LabelList> {
  const taken = [...new Set(parseSelector(query)?.matchers.map(([label]) => label))];
  const othersOf = async (label: string) => [label, (await fetchLabels({ query: withoutLabel(query, label), from, to }, cancel)).labels[label]] as const;
  const [known, others] = await Promise.all([fetchLabels({ query, from, to }, cancel), Promise.all(taken.map(othersOf))]);
  return { ...known, labels: { ...known.labels, ...Object.fromEntries(others.flatMap(([label, values]) => (values ? [[label, values]] : []))) } };
}

interface Props {
  selection: Selection;
  /** There is no choice of operator. */
  onlyEqual?: boolean;
  /** Only the other values of this matcher's label can be picked. */
  otherThan?: Matcher;
  onPick: (matcher: Matcher) => void;
}

export function FilterPicker({ selection, onlyEqual = false, otherThan, onPick }: Props) {
  // As it was when the picker opened, so that a refresh does not move the options.
  const [opened] = useState(selection);
  const { data: known, error, loading } = useLoaded(opened, loadCompletions);
  const id = useId();
  const input = useRef<HTMLInputElement>(null);
  const [{ label, text, active }, setState] = useState({ label: otherThan?.[0] ?? "", text: "", active: 0 });
  const [operator, setOperator] = useState("=");
  // It takes the place of another picker, in a panel that is open already.
  useLayoutEffect(() => { if (otherThan) input.current?.focus(); }, [otherThan]);

  const valuesOf = (name: string) => (known?.labels[name] ?? []).filter((value) => value !== otherThan?.[2]).map((value) => ({ name, value }));
  const all = label ? valuesOf(label) : text ? labelNames(known).flatMap(valuesOf) : labelNames(known).map((name) => ({ name, value: "" }));
  const found = filtered(all, operator === "=~" ? "" : text, ({ name, value }) => (label ? value : `${name} ${value}`)).slice(0, MAX_OPTIONS);
  // The collector lists only so many values, so what is typed is offered too.
  const typed = label && text && !found.some(({ value }) => value === text) ? [{ name: label, value: text }] : [];
  const idLabel = label ? undefined : idLabelOf(text.trim());
  const pasted = idLabel ? [{ name: idLabel, value: text.trim().toLowerCase() }] : [];
  const options = operator === "=~" ? [...typed, ...found, ...pasted] : [...found, ...typed, ...pasted];
  const hintOf = ({ name, value }: { name: string; value: string }) => {
    if (value === "") return known?.labels[name]?.length;
    return [!label && name, value === RARE && RARE_HELP].filter(Boolean).join(": ");
  };

  const pick = ({ name, value }: { name: string; value: string }) => {
    if (value) onPick([name, operator, value]);
    else setState({ label: name, text: "", active: 0 });
    input.current?.focus();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const [move, option] = [{ ArrowUp: -1, ArrowDown: 1 }[event.key], options[active]];
    if (move) {
      const next = (active + move + options.length) % Math.max(1, options.length);
      setState({ label, text, active: next });
      document.getElementById(`${id}-${next}`)?.scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" && option) pick(option);
    else if (event.key === "Backspace" && text === "" && !otherThan) setState({ label: "", text, active: 0 });
    else return;
    event.preventDefault();
  };

  return (
    <div class="picker" aria-busy={loading}>
      <div>
        {label && <bdi>{label}</bdi>}
        {label && !onlyEqual && (
          <select aria-label="Operator" value={operator} onChange={(event) => setOperator(event.currentTarget.value)}>
            <option value="=">is</option><option value="!=">is not</option><option value="=~">matches</option>
          </select>
        )}
        <input
          ref={input}
          role="combobox"
          aria-label="Label or value"
          aria-expanded
          aria-controls={id}
          aria-activedescendant={options[active] && `${id}-${active}`}
          placeholder={label ? "Value" : "A label, any value, or a span's ID"}
          spellcheck={false}
          value={text}
          onInput={(event) => setState({ label, text: event.currentTarget.value, active: 0 })}
          onKeyDown={onKeyDown}
        />
      </div>
      <ul id={id} class="menu" role="listbox" aria-label="Completions">
        {options.map((option, i) => (
          <li key={i} id={`${id}-${i}`} role="option" aria-selected={i === active} onClick={() => pick(option)}>
            <bdi>{option.value || option.name}</bdi> <span>{hintOf(option)}</span>
          </li>
        ))}
      </ul>
      {options.length === 0 && <p class="nothing">{known ? "Nothing like that in this range." : error ?? "Loading…"}</p>}
    </div>
  );
}
