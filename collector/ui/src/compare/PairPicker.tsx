/** Picks two values of one label, such as two endpoints. */

import { useState } from "preact/hooks";
import { FilterPicker } from "../explore/FilterPicker";
import type { Selection } from "../model";
import type { Matcher } from "../page/selector";

interface Props {
  selection: Selection;
  onPick: (label: string, values: [base: string, now: string]) => void;
}

export function PairPicker({ selection, onPick }: Props) {
  const [first, setFirst] = useState<Matcher>();
  if (!first) {
    return (
      <>
        <p class="picker-help">Pick an endpoint, a thread or any other value as the base.</p>
        <FilterPicker selection={selection} onlyEqual onPick={setFirst} />
      </>
    );
  }
  const [label, , base] = first;
  return (
    <>
      <p class="picker-help">Now pick what to compare with <bdi>{base}</bdi>.</p>
      <FilterPicker key="second" selection={selection} onlyEqual otherThan={first} onPick={([, , now]) => onPick(label, [base, now])} />
    </>
  );
}
