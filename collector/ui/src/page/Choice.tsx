/** A row of buttons, of which one is pressed. */

import type { ComponentChildren } from "preact";

interface Props {
  label: string;
  value: string;
  options: [value: string, name: string][];
  onPick: (value: string) => void;
  children?: ComponentChildren;
}

export function Choice({ label, value, options, onPick, children }: Props) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([option, name]) => <button key={option} type="button" aria-pressed={option === value} onClick={() => onPick(option)}>{name}</button>)}
      {children}
    </div>
  );
}
