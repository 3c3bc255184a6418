/** Preset ranges, and a form for any other. */

import { useRef, useState } from "preact/hooks";
import { fromLocalInput, PRESETS, toLocalInput } from "./range";

interface Range {
  from: string;
  to: string;
}

interface Props extends Range {
  /** The times that the range on screen stands for, where the form starts from. */
  resolved: Range | undefined;
  onPick: (range: Range) => void;
}

export function RangePicker({ from, to, resolved, onPick }: Props) {
  const form = useRef<HTMLFormElement>(null);
  const [draft, setDraft] = useState({ from: "", to: "" });
  const preset = to === "now" && PRESETS.includes(from) ? from : undefined;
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
    <div class="ranges" role="group" aria-label="Time range">
      {PRESETS.map((ago) => (
        <button key={ago} type="button" title={`The last ${ago}`} aria-pressed={ago === preset} onClick={() => onPick({ from: ago, to: "now" })}>
          {ago}
        </button>
      ))}
      <button
        type="button"
        popovertarget="custom-range"
        aria-pressed={!preset}
        onClick={() => {
          setDraft({
            from: toLocalInput(new Date(resolved?.from ?? Date.now() - 3_600_000)),
            to: toLocalInput(new Date(resolved?.to ?? Date.now())),
          });
        }}
      >
        Custom
      </button>
      <form
        ref={form}
        id="custom-range"
        popover="auto"
        onSubmit={(event) => {
          event.preventDefault();
          form.current?.hidePopover();
          onPick({ from: fromLocalInput(draft.from), to: fromLocalInput(draft.to) });
        }}
      >
        {field("From", "from")}
        {field("To", "to")}
        {backwards ? <p role="alert">The start must be before the end.</p> : <p>Times are in {Intl.DateTimeFormat().resolvedOptions().timeZone}.</p>}
        <button type="submit" class="button" disabled={backwards}>Apply</button>
      </form>
    </div>
  );
}
