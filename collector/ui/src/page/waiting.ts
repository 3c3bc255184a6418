/** Works out why a profile is empty. */

import { count } from "../flame/units";
import type { Targets } from "../model";
import { describeTime } from "./range";

export interface Explanation {
  title: string;
  text: string;
  /** Whether the remedy is to start an agent. */
  needsAgent?: boolean;
}

interface Situation {
  /** The selector leaves out samples that the range does have. */
  othersHaveSamples: boolean;
  /** The collector's clock, if the range ends now. */
  now: string | undefined;
}

/** Several missed reports. */
const SILENT_MILLISECONDS = 60_000;

export const isSilent = (lastSeen: string, now: string) => Date.parse(now) - Date.parse(lastSeen) > SILENT_MILLISECONDS;

export function explainEmpty({ agents, targets }: Targets, { othersHaveSamples, now }: Situation): Explanation {
  if (othersHaveSamples) {
    return {
      title: "Nothing matches this selector",
      text: "This range has samples, but none that the selector matches. What it selects may have been idle or not running then, so try a wider range. If that is empty too, check its labels.",
    };
  }
  if (now === undefined) {
    return { title: "No samples in this range", text: "Nothing was recorded then, or it is older than the collector keeps. Try another range." };
  }
  const latest = agents.toSorted((a, b) => Date.parse(b.last_seen) - Date.parse(a.last_seen))[0];
  if (!latest) {
    return {
      title: "Waiting for an agent",
      text: "No agent is connected to this collector. Start one on each node, with an address at which the node can reach the collector:",
      needsAgent: true,
    };
  }
  if (isSilent(latest.last_seen, now)) {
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
