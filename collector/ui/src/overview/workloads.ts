/** Names the workload of some labels. */

import type { Labels } from "../model";
import { selectorOf } from "../page/selector";

export interface Workload {
  name: string;
  /** Its namespace, or what it is. */
  group: string;
  query: string;
}

/** Outside Kubernetes, a container or a service is a workload of its own. */
export function workloadOf({ namespace = "", workload = "", container, unit }: Labels): Workload {
  const inNamespace = namespace ? { namespace } : {};
  if (workload) return { name: workload, group: namespace, query: selectorOf({ ...inNamespace, workload }) };
  if (container) {
    const name = /^[0-9a-f]{64}$/.test(container) ? container.slice(0, 12) : container;
    return { name, group: namespace || "container", query: selectorOf({ ...inNamespace, container }) };
  }
  if (unit) return { name: unit, group: "host", query: selectorOf({ unit }) };
  return { name: "Other processes", group: namespace, query: selectorOf({ namespace, workload: "", container: "", unit: "" }) };
}
