/** Keeps the view and the browser's history in step. */

import { useLayoutEffect, useState } from "preact/hooks";
import { parseView, type View, viewUrl } from "./view";

let current = parseView(location.search);
const readers = new Set<(view: View) => void>();

function show(view: View) {
  current = view;
  for (const reader of readers) reader(view);
}

/** The field that the latest step of the history is still being typed into. */
let typing: keyof View | undefined;

addEventListener("popstate", () => {
  typing = undefined;
  show(parseView(location.search));
});
// Enter, or leaving the box, ends what was typed.
addEventListener("change", () => { typing = undefined; });

function go(change: Partial<View>, how: "pushState" | "replaceState"): boolean {
  const next = { ...current, ...change };
  if (viewUrl(next) === viewUrl(current)) return false;
  history[how](null, "", viewUrl(next));
  show(next);
  return true;
}

/** Takes a step that Back undoes. */
export function navigate(change: Partial<View>): void {
  if (go(change, "pushState")) typing = undefined;
}

/** The same for a letter typed into a field: all that is typed at one go is one step. */
export function navigateByTyping(field: "search" | "filter", text: string, more: Partial<View> = {}): void {
  const continues = typing === field && text !== "";
  if (go({ ...more, [field]: text }, continues ? "replaceState" : "pushState")) typing = text === "" ? undefined : field;
}

export function useView(): View {
  const [, setView] = useState(current);
  useLayoutEffect(() => {
    readers.add(setView);
    return () => { readers.delete(setView); };
  }, []);
  return current;
}
