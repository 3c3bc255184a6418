/** The profile on screen, in each format. */

import type { ComponentChildren } from "preact";
import { Popover } from "./Popover";

const FORMATS = [
  ["html", "HTML", "a flame graph to open offline"],
  ["svg", "SVG", "a flame graph to share"],
  ["pdf", "PDF", "a call graph"],
  ["pprof", "pprof", "for go tool pprof"],
  ["folded", "Folded", "one stack a line"],
  ["perf", "Perf", "stacks as bcc writes them"],
  ["top", "Top", "a table of functions"],
  ["json", "JSON", "for scripts"],
] as const;

interface Props {
  urlOf?: (format: string) => string;
  /** For a profile that has no URL. */
  onPick?: (format: string) => void;
  children?: ComponentChildren;
}

export function Downloads({ urlOf, onPick, children }: Props) {
  return (
    <Popover label="Download" button={{ class: "button", disabled: !urlOf && !onPick }}>
      {() => (
        <div class="menu downloads">
          {FORMATS.map(([format, name, use]) => urlOf
            ? <a key={format} href={urlOf(format)} download>{name} <span>{use}</span></a>
            : <button key={format} type="button" onClick={() => onPick?.(format)}>{name} <span>{use}</span></button>)}
          {children}
        </div>
      )}
    </Popover>
  );
}
