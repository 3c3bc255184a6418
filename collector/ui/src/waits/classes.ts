/** The classes of waits, and the selectors that choose among them. */

import { parseSelector, withMatcher, withoutLabel } from "../page/selector";

export const CLASSES: Partial<Record<string, string>> = {
  throttled: "Ready to run, but the container had used up its CPU limit",
  runqueue: "Ready to run, but others had the CPUs",
  lock: "Waiting for a lock, or for another thread",
  network: "Waiting for the network",
  disk: "Waiting for a disk",
  sleep: "Asleep for a time that it chose",
  idle: "Waiting for work",
  other: "Waiting for something else",
};

/** A sender can make up a class, which then looks like `other`. */
export const colourOfWait = (wait: string) => `var(--wait-${Object.hasOwn(CLASSES, wait) ? wait : "other"})`;

export const isOfWaits = (query: string) => parseSelector(query)?.type === "offcpu";

/** The collector leaves out idle waits unless this is so. */
export const namesWait = (query: string) => parseSelector(query)?.matchers.some(([label]) => label === "wait") ?? false;

export const withEveryWait = (query: string) => withMatcher(withoutLabel(query, "wait"), ["wait", "=~", ".*"]);

/** Whether a warning is the collector's own, that it has left out idle waits. */
export const isIdleWarning = (warning: string) => warning.startsWith("idle waits are left out");
