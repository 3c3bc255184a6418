import { colourOfWait } from "./classes";
import "./waits.css";

/** A class of wait, with its colour. */
export function WaitTag({ wait }: { wait: string }) {
  return <><i class="wait-dot" style={{ background: colourOfWait(wait) }} /><bdi>{wait}</bdi></>;
}
