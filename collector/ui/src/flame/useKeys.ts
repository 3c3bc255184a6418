/** Keys that work anywhere on the page, except while typing. */

import { useLayoutEffect, useRef } from "preact/hooks";

export function useKeys(onKey: (key: string, event: KeyboardEvent) => void): void {
  const latest = useRef(onKey);
  latest.current = onKey;
  useLayoutEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      const { target, key } = event;
      const typing = target instanceof HTMLSelectElement || (target instanceof HTMLInputElement && (key !== "Escape" || target.value !== ""));
      const chord = event.altKey || event.ctrlKey || event.metaKey;
      if (!typing && !chord && !event.defaultPrevented && !document.querySelector(":popover-open")) latest.current(key, event);
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
}
