/** Keeps the view and the browser's history in step. */

import { useLayoutEffect, useState } from "preact/hooks";
import { parseView, type View, viewUrl } from "./view";

let current = parseView(location.search);
const readers = new Set<(view: View) => void>();

function show(view: View) {
  current = view;
  for (const reader of readers) reader(view);
}

addEventListener("popstate", () => show(parseView(location.search)));

/** `replace` is for changes, such as each letter of a search, that Back should not stop at. */
export function navigate(change: Partial<View>, how: "push" | "replace" = "push"): void {
  const next = { ...current, ...change };
  if (viewUrl(next) === viewUrl(current)) return;
  history[`${how}State`](null, "", viewUrl(next));
  show(next);
}

export function useView(): View {
  const [, setView] = useState(current);
  useLayoutEffect(() => {
    readers.add(setView);
    return () => { readers.delete(setView); };
  }, []);
  return current;
}
