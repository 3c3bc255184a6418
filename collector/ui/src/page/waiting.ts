/** Works out why a profile is empty. */

import { count } from "../flame/units";
import type { Emptiness, Targets } from "../model";
import { describeTime } from "./range";
import { describeEmpty } from "./words";

export interface Explanation {
  title: string;
  text: string;
  /** Whether the remedy is to start an agent. */
  needsAgent?: boolean;
}

const TITLES: Record<Emptiness["cause"], string> = {
  no_data: "Nothing was recorded in this range",
  no_type: "No profile of this type",
  other_time: "Nothing in this range",
  no_labels: "Nothing matches this selector",
  idle: "Idle or not running in this range",
};

/** `targets` is given if nothing at all has been recorded up to now. They then tell what is being waited for. */
export function explainEmpty(empty: Emptiness, targets?: Targets): Explanation {
  return targets ? explainWaiting(targets) : { title: TITLES[empty.cause], text: describeEmpty(empty) };
}

export function explainWaiting(all: Targets): Explanation {
  const agents = all.agents.filter(({ state }) => state === "running");
  const targets = all.targets.filter(({ state }) => state === "running");
  const latest = all.agents.toSorted((a, b) => a.silent_seconds - b.silent_seconds)[0];
  if (!latest && all.namespaces) {
    return { title: "Nothing is profiled in your namespaces", text: `You may read ${all.namespaces.join(", ")}, and no agent reports a container there.` };
  }
  if (!latest) {
    return {
      title: "Waiting for an agent",
      text: "No agent is connected to this collector. Start one on each node, with an address at which the node can reach the collector:",
      needsAgent: true,
    };
  }
  if (agents.length === 0) {
    return {
      title: "The agents have gone quiet",
      text: `The last to report was on ${latest.node}, at ${describeTime(latest.last_seen)}. Check that it is running and can reach the collector.`,
    };
  }
  if (targets.length === 0) {
    return {
      title: "Waiting for a container",
      text: `${count(agents.length, "agent")} connected, but found no running container. Start one, or give the agent --host to profile the host's own processes.`,
    };
  }
  return {
    title: "Waiting for the first samples",
    text: `Profiling ${count(targets.length, "target")} with ${count(agents.length, "agent")}. Samples arrive within seconds of any of them using the CPU; an idle one gives none.`,
  };
}
