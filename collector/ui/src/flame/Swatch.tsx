import { HATCHED } from "./palette";

/** A sample of the colour `--flame-NAME`. */
export function Swatch({ name }: { name: string }) {
  return <i class={HATCHED.has(name) ? "flame-swatch hatched" : "flame-swatch"} style={{ backgroundColor: `var(--flame-${name})` }} />;
}
