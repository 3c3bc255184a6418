/** Links to the profile on screen, in each format. */

import type { Format } from "../api";

const FORMATS: [Format, string, string][] = [
  ["html", "HTML", "this graph, to open offline"],
  ["svg", "SVG", "a flame graph to share"],
  ["pprof", "pprof", "for go tool pprof"],
  ["folded", "Folded", "one stack a line"],
  ["perf", "Perf", "stacks as bcc writes them"],
  ["top", "Top", "a table of functions"],
  ["json", "JSON", "for scripts"],
];

export function Downloads({ urlOf }: { urlOf: ((format: Format) => string) | undefined }) {
  return (
    <>
      <button type="button" class="button" popovertarget="downloads" disabled={!urlOf}>Download</button>
      <ul id="downloads" popover="auto">
        {urlOf && FORMATS.map(([format, name, use]) => (
          <li key={format}>
            <a href={urlOf(format)} download>{name} <span>{use}</span></a>
          </li>
        ))}
      </ul>
    </>
  );
}
