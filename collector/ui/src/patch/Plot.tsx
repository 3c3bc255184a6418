/** A canvas that fills its box, and the marks of time below one. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { asSeconds, type Span } from "./recording";

/** Draws in device pixels. `colour` gives the value of a CSS variable. */
export type Painter = (context: CanvasRenderingContext2D, colour: (name: string) => string) => void;

/** It is painted again when its size, its theme or `paint` changes. */
export function Plot({ paint }: { paint: Painter }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    const element = canvas.current;
    if (!element) return undefined;
    const repaint = () => {
      element.width = Math.round(element.clientWidth * devicePixelRatio);
      element.height = Math.round(element.clientHeight * devicePixelRatio);
      const context = element.getContext("2d");
      const style = getComputedStyle(element);
      if (context) paint(context, (name) => style.getPropertyValue(name));
    };
    // This one also reports the size that it starts with.
    const size = new ResizeObserver(repaint);
    size.observe(element);
    const theme = new MutationObserver(repaint);
    theme.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    return () => {
      size.disconnect();
      theme.disconnect();
    };
  }, [paint]);
  return <canvas ref={canvas} class="plot" />;
}

const MAX_MARKS = 12;
const STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 30_000, 60_000, 120_000];

export function Axis({ span: { from, to }, leastStep = 1 }: { span: Span; leastStep?: number }) {
  const step = STEPS.find((millis) => millis >= leastStep && to - from <= MAX_MARKS * millis) ?? 300_000;
  const marks = [];
  // A mark at the very end would have no room for its text.
  for (let at = Math.ceil(from / step) * step; at < to - (to - from) / 25; at += step) marks.push(at);
  return <div class="time-axis" aria-hidden>{marks.map((at) => <span key={at} style={{ left: `${(100 * (at - from)) / (to - from)}%` }}>{asSeconds(at)} s</span>)}</div>;
}

/** Where a pointer is in an element, from 0 to just under 1 each way. */
export function placeIn(element: Element, { clientX, clientY }: PointerEvent): { x: number; y: number } {
  const { left, top, width, height } = element.getBoundingClientRect();
  const within = (share: number) => Math.min(1 - 1e-9, Math.max(0, share));
  return { x: within((clientX - left) / width), y: within((clientY - top) / height) };
}
