/** How sure the account of a kill is. */

import type { KillAccount } from "../model";

export function Confidence({ of: { confidence } }: { of: KillAccount }) {
  return <span class="tag confidence" data-level={confidence}>{confidence === "none" ? "no culprit" : `${confidence} confidence`}</span>;
}
