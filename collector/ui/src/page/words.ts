/** Fits the collector's messages into the page's sentences. */

import type { Emptiness } from "../model";
import { describeTime } from "./range";

/** Ends a message with a full stop, and puts its times in the browser's zone. Its first word gets a capital, unless that may be a type's name. */
export function asSentence(message: string): string {
  const capitalised = message.replace(/^(?!(?:cpu|offcpu|wall|lock|block|samples|goroutines|resident) )[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  const local = capitalised.replace(/\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, (time) => (Date.parse(time) ? describeTime(time) : time));
  return /[.?!]$/.test(local) ? local : `${local}.`;
}

/** Why there are no samples. The range is left out, since it is on the screen. */
export const describeEmpty = ({ message }: Emptiness) => asSentence(message.replace(/^no samples from \S+ to \S+: /, ""));
