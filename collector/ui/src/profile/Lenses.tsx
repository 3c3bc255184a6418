/** The switches that change how stacks are drawn, and the functions that are hidden or in focus. */

import { shortName } from "../flame/category";
import { useKeys } from "../flame/useKeys";
import { Chip } from "../page/Chip";
import { Choice } from "../page/Choice";
import { navigate, useView } from "../page/useView";

const SWITCHES = [
  { field: "own", key: "o", name: "Own code", help: "Give the time of the kernel, runtimes and libraries to the application’s nearest function" },
  { field: "invert", key: "i", name: "Invert", help: "Start from the functions that were running, with their callers under them" },
  { field: "fold", key: "r", name: "Fold recursion", help: "Draw a function that calls itself once" },
] as const;

export function Lenses({ colours }: { colours: string | undefined }) {
  const view = useView();
  const flip = (field: (typeof SWITCHES)[number]["field"]) => navigate({ [field]: view[field] ? "" : "1", zoom: "" });
  useKeys((pressed) => {
    for (const { field, key } of SWITCHES) if (key === pressed) flip(field);
  });
  return (
    <>
      {(["focus", "hide"] as const).flatMap((field) => view[field].map((name) => (
        <Chip key={field + name} name={field} value={shortName(name)} onRemove={() => navigate({ [field]: view[field].filter((it) => it !== name), zoom: "" })} />
      )))}
      {SWITCHES.map(({ field, name, help }) => (
        <button key={field} type="button" class="button" title={help} aria-pressed={view[field] !== ""} onClick={() => flip(field)}>{name}</button>
      ))}
      {colours && <Choice label="Colour by" value={colours} options={[["language", "Language"], ["module", "Module"]]} onPick={(colour) => navigate({ colour })} />}
    </>
  );
}
