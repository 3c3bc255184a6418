/** Names the workload of some labels. */

import type { Labels } from "../model";

export interface Workload {
  name: string;
  /** Its namespace, or what it is. */
  group: string;
  /** Those that select it. */
  labels: Labels;
}

/** Outside Kubernetes, a container or a service is a workload of its own. */
export function workloadOf({ namespace = "", workload = "", container, unit }: Labels): Workload {
  const inNamespace = namespace ? { namespace } : {};
  if (workload) return { name: workload, group: namespace, labels: { ...inNamespace, workload } };
  if (container) {
    const name = /^[0-9a-f]{64}$/.test(container) ? container.slice(0, 12) : container;
    return { name, group: namespace || "container", labels: { ...inNamespace, container } };
  }
  if (unit) return { name: unit, group: "host", labels: { unit } };
  return { name: "Other processes", group: namespace, labels: { namespace, workload: "", container: "", unit: "" } };
}
