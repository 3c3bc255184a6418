/** Draws the rows that are in view. All lengths here are device pixels, so that edges are sharp. */

import { shorterNames } from "./category";
import { HATCHED, type Palette } from "./palette";
import type { Matches } from "./search";
import { contains, type FlameNode, type Frame, type Tree, visibleRow } from "./tree";

/** In CSS pixels. */
export const ROW_HEIGHT = 20;

export interface Scene {
  tree: Tree;
  focus: FlameNode;
  palette: Palette;
  matches: Matches | undefined;
  /** In CSS pixels. */
  scrollTop: number;
}

/** The pixel at which `value` lies. The callers of `focus` overhang it, and are cut to the width. */
export function pixelAt(value: number, focus: FlameNode, width: number): number {
  // The root of an empty tree has no width to divide by.
  if (focus.width <= 0) return 0;
  return Math.round(width * Math.min(1, Math.max(0, (value - focus.start) / focus.width)));
}

export function paint(context: CanvasRenderingContext2D, scene: Scene, ratio: number): void {
  const { tree, focus, palette, matches, scrollTop } = scene;
  const { width, height } = context.canvas;
  const style = getComputedStyle(context.canvas);
  const colour = (name: string) => style.getPropertyValue(`--flame-${name}`);
  const fills = new Map<string, string | CanvasPattern>();
  const fillOf = (swatch: string) => {
    const fill = fills.get(swatch) ?? (HATCHED.has(swatch) ? hatch(context, colour(swatch), colour("hatch"), ratio) : colour(swatch));
    fills.set(swatch, fill);
    return fill;
  };
  const [ink, matchFill, matchInk] = [colour("ink"), colour("match"), colour("match-ink")];
  const gap = Math.max(1, Math.round(ratio));
  const padding = 5 * ratio;
  const rowTop = (row: number) => Math.round((row * ROW_HEIGHT - scrollTop) * ratio);

  context.clearRect(0, 0, width, height);
  if (focus.width <= 0) return;
  context.font = `${11.5 * ratio}px ${style.fontFamily}`;
  context.textBaseline = "middle";
  for (let row = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT)); rowTop(row) < height; row++) {
    const top = rowTop(row);
    const tall = rowTop(row + 1) - top - gap;
    // Many thin nodes share a pixel. The first one draws it, and the first match draws over that.
    let drawnTo = 0;
    let matchedTo = 0;
    for (const node of visibleRow(tree, focus, row)) {
      const left = pixelAt(node.start, focus, width);
      const right = Math.max(pixelAt(node.start + node.width, focus, width), left + 1);
      const matched = matches?.frames.has(node.frame) ?? false;
      if (right <= (matched ? matchedTo : drawnTo)) continue;
      drawnTo = right;
      if (matched) matchedTo = right;

      const faded = !matched && (matches !== undefined || row < focus.row);
      const from = matched ? left : Math.max(left, matchedTo);
      const wide = right - from > 3 * gap ? right - from - gap : right - from;
      // A sliver is a few samples, whose colour should not shout over the frames that matter.
      context.globalAlpha = matched ? 1 : faded ? 0.4 : wide <= 3 * gap ? 0.55 : palette.shaded ? shade(node.frame.name) : 1;
      context.fillStyle = matched ? matchFill : fillOf(palette.swatchOf(node));
      context.fillRect(from, top, wide, tall);
      if (wide < 38 * ratio) continue;
      context.globalAlpha = faded ? 0.7 : 1;
      context.fillStyle = matched ? matchInk : ink;
      context.fillText(fit(context, node.frame, wide - 1.5 * padding), left + padding, top + tall / 2 + ratio / 2);
    }
  }
  context.globalAlpha = 1;
  // A strip along the bottom shows where scrolling would find more matches.
  context.fillStyle = matchFill;
  const stripStarts = new Set<number>();
  for (const node of matches?.nodes ?? []) {
    const left = pixelAt(node.start, focus, width);
    // The costliest come first, so a later one that starts in the same pixel adds nothing.
    if (rowTop(node.row) < height || !contains(focus, node) || stripStarts.has(left)) continue;
    stripStarts.add(left);
    context.fillRect(left, height - 4 * gap, Math.max(pixelAt(node.start + node.width, focus, width) - left, gap), 4 * gap);
  }
}

/** Neighbours of one kind differ a little, and a function looks the same wherever it is. */
function shade(name: string): number {
  return 0.76 + 0.06 * ((name.length + (name.codePointAt(name.length >> 1) ?? 0)) % 5);
}

function fit(context: CanvasRenderingContext2D, frame: Frame, room: number): string {
  let text = "";
  for (const name of shorterNames(frame)) {
    text = cut(context, name, room);
    if (text === name) break;
  }
  return text;
}

/** As much of `name` as fits in `room`, with an ellipsis for the rest. */
export function cut(context: { measureText: (text: string) => { width: number } }, name: string, room: number): string {
  // A C++ name can run to kilobytes: measure no more of it than could fit.
  let length = Math.min(name.length, Math.floor(room / 2));
  for (;;) {
    const text = length < name.length ? `${name.slice(0, length).replace(/[\ud800-\udbff]$/, "")}…` : name;
    const { width } = context.measureText(text);
    // Written so that a length that is not a number ends the loop too.
    if (width <= room || !(length > 1)) return text;
    length = Math.min(length - 1, Math.floor((length * room) / width));
  }
}

/** Stripes mark the frames that are not real names, for readers who cannot tell the colours apart. */
function hatch(context: CanvasRenderingContext2D, ground: string, stripe: string, ratio: number) {
  const size = Math.round(8 * ratio);
  const tile = new OffscreenCanvas(size, size);
  const pen = tile.getContext("2d");
  if (!pen) return ground;
  pen.fillStyle = ground;
  pen.fillRect(0, 0, size, size);
  pen.strokeStyle = stripe;
  pen.lineWidth = 2 * ratio;
  for (const shift of [-size, 0, size]) {
    pen.moveTo(shift - size, 2 * size);
    pen.lineTo(shift + 2 * size, -size);
  }
  pen.stroke();
  return context.createPattern(tile, "repeat") ?? ground;
}
