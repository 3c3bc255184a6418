/** Links to the profile on screen, in each format. */

import { downloadUrl, type Format, type Selection } from "../api";

const FORMATS: [Format, string, string][] = [
  ["html", "HTML", "this graph, to open offline"],
  ["svg", "SVG", "a flame graph to share"],
  ["pprof", "pprof", "for go tool pprof"],
  ["folded", "Folded", "one stack a line"],
  ["perf", "Perf", "folded, as bcc writes it"],
  ["top", "Top", "a table of functions"],
  ["json", "JSON", "for scripts"],
];

export function Downloads({ selection }: { selection: Selection | undefined }) {
  return (
    <>
      <button type="button" class="button" popovertarget="downloads" disabled={!selection}>Download</button>
      <ul id="downloads" popover="auto">
        {selection && FORMATS.map(([format, name, use]) => (
          <li key={format}>
            <a href={downloadUrl(selection, format)} download>{name} <span>{use}</span></a>
          </li>
        ))}
      </ul>
    </>
  );
}
