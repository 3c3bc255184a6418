/** What to show while something loads, or when it has failed. */

import type { ComponentChildren } from "preact";
import type { Polled } from "./usePolled";

/** `children` are other ways out of a failure. */
export function Progress({ of: { data, error, retry }, what, children }: { of: Polled<unknown>; what: string; children?: ComponentChildren }) {
  if (error === undefined) return data === undefined ? <div class="state loading" role="status"><p>Loading {what}…</p></div> : null;
  const button = <button type="button" class="button" onClick={retry}>Try again</button>;
  return data === undefined
    ? <div class="state failed" role="alert"><h2>Cannot show {what}</h2><p><bdi>{error}</bdi></p><div class="actions">{button}{children}</div></div>
    : <p class="notice failed" role="alert"><b>Not up to date:</b> <bdi>{error}</bdi> {button}</p>;
}
