/** Figures that go with a timeline, and have steps and a scale of their own. */

import type { Rate } from "../model";

export interface Track {
  name: string;
  help: string;
  colour: string;
  /** When its first step begins, and how long each is, in milliseconds. */
  start: number;
  step: number;
  /** `null` is not known. */
  values: Rate[];
  format: (value: number) => string;
}

/** A track that is drawn as a low chart of its own, under the plot. */
export interface Strip extends Track {
  /** The value that fills its height. */
  ceiling: number;
}

export const peakOf = ({ values }: Track) => values.reduce<number>((most, value) => Math.max(most, value ?? 0), 0);

export function describeAt({ start, step, values, format }: Track, time: number): string {
  const value = values[Math.floor((time - start) / step)] ?? null;
  return value === null ? "not known" : format(value);
}

/** An SVG path along `heights`, in the box of `areaUnder`. It breaks where one is not known. */
export function lineAlong(heights: Rate[]): string {
  const piece = (height: Rate, i: number) => {
    if (height === null) return "";
    const y = (1 - height).toFixed(4);
    return `${(heights[i - 1] ?? null) === null ? `M${i} ${y}` : `V${y}`}H${i + 1}`;
  };
  return heights.map(piece).join("");
}
