/** The profile on screen, in each format. */

import { useState } from "preact/hooks";
import { fetchFile, messageOf } from "../api";
import { Alert } from "./Alert";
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

export interface Download {
  name: string;
  use: string;
  /** Its URL, or the way to get a file that has none. */
  source: string | (() => Promise<File>);
}

/** A profile in every format, or in those of `only`. */
export function formatsOf(sourceOf: (format: string) => Download["source"], only?: string[]): Download[] {
  return FORMATS.filter(([format]) => only?.includes(format) ?? true).map(([format, name, use]) => ({ name, use, source: sourceOf(format) }));
}

/** The page fetches the file itself, since a browser that follows a link would save an error as if it were the profile. */
async function save({ source }: Download) {
  const file = await (typeof source === "string" ? fetchFile(source) : source());
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = file.name;
  link.click();
  URL.revokeObjectURL(link.href);
}

export function Downloads({ downloads }: { downloads: Download[] }) {
  return <Popover label="Download" button={{ class: "button", disabled: downloads.length === 0 }}>{() => <Menu downloads={downloads} />}</Popover>;
}

function Menu({ downloads }: { downloads: Download[] }) {
  const [outcome, setOutcome] = useState<{ busy?: number; error?: string }>({});
  return (
    <>
      <div class="menu downloads">
        {downloads.map((download, i) => {
          const { name, use, source } = download;
          const onClick = (event: MouseEvent) => {
            event.preventDefault();
            setOutcome({ busy: i });
            save(download).then(() => setOutcome({}), (cause: unknown) => setOutcome({ error: messageOf(cause) }));
          };
          const text = <>{name} <span>{outcome.busy === i ? "preparing…" : use}</span></>;
          return typeof source === "string" ? <a key={i} href={source} onClick={onClick}>{text}</a> : <button key={i} type="button" onClick={onClick}>{text}</button>;
        })}
      </div>
      <Alert title="Not saved" error={outcome.error} />
    </>
  );
}
