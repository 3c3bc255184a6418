/** Lets a flame graph reach the screen before the requests for what is around it compete with it. */

import { useLayoutEffect, useState } from "preact/hooks";

/** Whether the browser has drawn a frame since `isRendered` first held. A hidden tab draws none, and does not wait. */
export function usePainted(isRendered = true): boolean {
  const [painted, setPainted] = useState(document.hidden);
  useLayoutEffect(() => {
    if (!isRendered) return undefined;
    // A frame's callbacks run before it is drawn, so it is on the screen only by those of the next.
    let frame = requestAnimationFrame(() => { frame = requestAnimationFrame(() => setPainted(true)); });
    return () => cancelAnimationFrame(frame);
  }, [isRendered]);
  return painted;
}
