/** Who is logged in. It says when that is not every namespace, so that a part is never taken for the whole. */

import { useEffect, useState } from "preact/hooks";
import { fetchIdentity } from "../api";
import type { Identity } from "../model";

function describe(namespaces: string[] | null): string {
  return namespaces === null ? "every namespace" : namespaces.join(", ") || "no namespace";
}

export function Reader() {
  const [identity, setIdentity] = useState<Identity>();
  useEffect(() => {
    const controller = new AbortController();
    // The page's own requests fail in the same way, and say why.
    fetchIdentity(controller.signal).then(setIdentity, () => undefined);
    return () => controller.abort();
  }, []);

  if (!identity) return null;
  const { user, read, capture } = identity;
  const scope = read && (read.length > 2 ? `${read.length} namespaces` : describe(read));
  if (!user && !scope) return null;
  return (
    <span class="reader" title={`${user || "You"} may read ${describe(read)}, and take captures in ${describe(capture)}.`}>
      {user && <bdi class="wide-only">{user}</bdi>} {scope && <b>only {scope}</b>}
    </span>
  );
}
