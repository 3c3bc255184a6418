/** Preset ranges, and a form for any other. */

import { useState } from "preact/hooks";
import { Choice } from "./Choice";
import { Popover } from "./Popover";
import { fromLocalInput, millisecondsOf, PRESETS, type Range, toLocalInput } from "./range";

interface Props {
  range: Range;
  onPick: (range: Range) => void;
}

export function RangePicker({ range, onPick }: Props) {
  const preset = range.to === "now" && PRESETS.includes(range.from) ? range.from : "";
  return (
    <Choice label="Time range" value={preset} options={PRESETS.map((ago) => [ago, ago])} onPick={(from) => onPick({ from, to: "now" })}>
      <Popover label="Custom" button={{ "aria-pressed": !preset }}>
        {(close) => <CustomRange range={range} onPick={(picked) => { close(); onPick(picked); }} />}
      </Popover>
    </Choice>
  );
}

function CustomRange({ range, onPick }: Props) {
  const [draft, setDraft] = useState(() => {
    const [from = "", to = ""] = millisecondsOf(range).map((time) => toLocalInput(new Date(time || Date.now())));
    return { from, to };
  });
  const backwards = draft.from !== "" && draft.to !== "" && new Date(draft.from) >= new Date(draft.to);
  const field = (label: string, end: keyof Range) => (
    <label>
      {label}
      <input
        type="datetime-local"
        step={1}
        max="9999-12-31T23:59:59"
        required
        value={draft[end]}
        onInput={(event) => setDraft({ ...draft, [end]: event.currentTarget.value })}
      />
    </label>
  );
  return (
    <form
      class="fields"
      onSubmit={(event) => {
        event.preventDefault();
        onPick({ from: fromLocalInput(draft.from), to: fromLocalInput(draft.to) });
      }}
    >
      {field("From", "from")}
      {field("To", "to")}
      {backwards ? <p role="alert">The start must be before the end.</p> : <p>Times are in {Intl.DateTimeFormat().resolvedOptions().timeZone}.</p>}
      <button type="submit" class="button primary" disabled={backwards}>Apply</button>
    </form>
  );
}
