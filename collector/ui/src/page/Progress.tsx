/** What to show while something loads, or when it has failed. */

import type { Polled } from "./usePolled";

export function Progress({ of: { data, error, retry }, what }: { of: Polled<unknown>; what: string }) {
  if (error === undefined) return data === undefined ? <div class="state loading" role="status"><p>Loading {what}…</p></div> : null;
  const button = <button type="button" class="button" onClick={retry}>Try again</button>;
  return data === undefined
    ? <div class="state failed" role="alert"><h2>Cannot show {what}</h2><p><bdi>{error}</bdi></p>{button}</div>
    : <p class="notice failed" role="alert"><b>Not up to date:</b> <bdi>{error}</bdi> {button}</p>;
}
