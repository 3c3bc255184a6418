/** Keeps the view and the browser's history in step. */

import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { parseView, type View, viewUrl } from "./view";

/** `replace` is for changes, such as each letter of a search, that Back should not stop at. */
export type Navigate = (change: Partial<View>, how?: "push" | "replace") => void;

export function useView(): [View, Navigate] {
  const [view, setView] = useState(() => parseView(location.search));
  const latest = useRef(view);

  useEffect(() => {
    const onPopState = () => {
      latest.current = parseView(location.search);
      setView(latest.current);
    };
    addEventListener("popstate", onPopState);
    return () => removeEventListener("popstate", onPopState);
  }, []);

  const navigate = useCallback<Navigate>((change, how = "push") => {
    const next = { ...latest.current, ...change };
    if (viewUrl(next) === viewUrl(latest.current)) return;
    latest.current = next;
    setView(next);
    history[`${how}State`](null, "", viewUrl(next));
  }, []);

  return [view, navigate];
}
