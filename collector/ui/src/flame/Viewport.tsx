/** The scrolling canvas, with its pointer and keyboard. The canvas is only as tall as the view. */

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { paint, pixelAt, ROW_HEIGHT } from "./paint";
import type { Palette } from "./palette";
import type { Matches } from "./search";
import { Tooltip } from "./Tooltip";
import { contains, type Direction, findPath, type FlameNode, nodeAt, OTHER, pathId, rowCount, step, type Tree } from "./tree";
import type { Measure } from "./units";
import { useKeys } from "./useKeys";

/** Something to do with a function, by a button or by a key while pointing at its frame. */
export interface FrameAction {
  name: string;
  key: string;
  help: string;
  run: (label: string) => void;
}

interface Props {
  tree: Tree;
  measure: Measure;
  focus: FlameNode;
  palette: Palette;
  matches: Matches | undefined;
  /** A node to scroll to. */
  spotlight: FlameNode | undefined;
  label: string;
  actions: FrameAction[];
  onZoom: (node: FlameNode) => void;
}

const ARROWS: Record<string, Direction> = { ArrowUp: "caller", ArrowDown: "callee", ArrowLeft: "left", ArrowRight: "right" };

export function Viewport({ tree, measure, focus, palette, matches, spotlight, label, actions, onZoom }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [size, setSize] = useState({ width: 0, height: 0, ratio: 1 });
  const [scrollTop, setScrollTop] = useState(0);
  const [pointer, setPointer] = useState<{ x: number; y: number }>();
  const [cursorId, setCursorId] = useState<string>();

  const rows = useMemo(() => rowCount(tree, focus), [tree, focus]);
  const cursor = useMemo(() => {
    const node = cursorId === undefined ? undefined : findPath(tree, cursorId);
    return node && (contains(focus, node) || contains(node, focus)) ? node : undefined;
  }, [tree, focus, cursorId]);
  const nodeUnder = ({ x, y }: { x: number; y: number }) =>
    nodeAt(tree, focus, Math.floor((y + (scroller.current?.scrollTop ?? 0)) / ROW_HEIGHT), x / size.width);
  const marked = cursor ?? (pointer && nodeUnder(pointer));

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element) return undefined;
    const update = () => {
      const next = { width: element.clientWidth, height: element.clientHeight, ratio: devicePixelRatio };
      // An observer also reports the size that it starts with, which has been painted already.
      setSize((old) => (old.width === next.width && old.height === next.height && old.ratio === next.ratio ? old : next));
    };
    const observer = new ResizeObserver(update);
    observer.observe(element);
    // A new object, so that a change of theme repaints.
    const theme = new MutationObserver(() => setSize((old) => ({ ...old })));
    theme.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    const resolution = matchMedia(`(resolution: ${size.ratio}dppx)`);
    resolution.addEventListener("change", update);
    update();
    return () => {
      observer.disconnect();
      theme.disconnect();
      resolution.removeEventListener("change", update);
    };
  }, [size.ratio]);

  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (context && size.width > 0 && size.height > 0) paint(context, { tree, focus, palette, matches, scrollTop }, size.ratio);
  }, [tree, focus, palette, matches, scrollTop, size]);

  // Keyed on the path and not the node, so that a refresh leaves the scroll position alone.
  const focusId = pathId(focus);
  useEffect(() => {
    if (scroller.current) reveal(scroller.current, focus.row, scroller.current.clientHeight / 4);
  }, [focusId, focus.row]);
  const spotlightRow = spotlight && contains(focus, spotlight) ? spotlight.row : undefined;
  const spotlightLabel = spotlight?.frame.label;
  useEffect(() => {
    if (scroller.current && spotlightRow !== undefined) reveal(scroller.current, spotlightRow, scroller.current.clientHeight / 2);
  }, [spotlightLabel, spotlightRow]);

  useKeys((key) => {
    if (marked?.parent && marked.frame.name !== OTHER) actions.find((action) => action.key === key)?.run(marked.frame.label);
  });

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const direction = ARROWS[event.key];
    if (direction) {
      const next = step(tree, focus, cursor ?? focus, direction);
      setCursorId(pathId(next));
      if (scroller.current) reveal(scroller.current, next.row);
    } else if (event.key === "Enter" && marked) onZoom(marked);
    else if (event.key === "Backspace") onZoom(focus.parent ?? focus);
    else return;
    event.preventDefault();
  };

  const pixels = { width: Math.round(size.width * size.ratio), height: Math.round(size.height * size.ratio) };
  const xAt = (value: number) => pixelAt(value, focus, pixels.width) / size.ratio;
  const anchor = cursor ? { x: xAt(cursor.start), y: (cursor.row + 0.5) * ROW_HEIGHT - scrollTop } : pointer;
  // An element of its own, so that moving the pointer repaints nothing.
  const outline = marked && {
    left: `${xAt(marked.start)}px`,
    top: `${marked.row * ROW_HEIGHT}px`,
    width: `${xAt(marked.start + marked.width) - xAt(marked.start)}px`,
    height: `${ROW_HEIGHT - 1}px`,
  };
  return (
    <div class="flame-viewport">
      <div
        ref={scroller}
        class="flame-scroller"
        role="application"
        aria-label={`${label}. Arrow keys move, Enter zooms in, Backspace zooms out, Escape shows all.`}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onBlur={() => setCursorId(undefined)}
        onScroll={(event) => setScrollTop(event.currentTarget.scrollTop)}
      >
        <div style={{ height: `${Math.max(rows * ROW_HEIGHT, size.height)}px` }}>
          <canvas
            ref={canvas}
            {...pixels}
            class={marked ? "on-frame" : undefined}
            style={{ width: `${pixels.width / size.ratio}px`, height: `${pixels.height / size.ratio}px` }}
            onMouseMove={(event) => {
              setPointer({ x: event.offsetX, y: event.offsetY });
              setCursorId(undefined);
            }}
            onMouseLeave={() => setPointer(undefined)}
            onClick={(event) => {
              const node = nodeUnder({ x: event.offsetX, y: event.offsetY });
              if (node) onZoom(node);
            }}
          />
          {outline && <div class="flame-outline" style={outline} />}
        </div>
      </div>
      <div aria-live={cursor ? "polite" : "off"}>
        {marked && anchor && <Tooltip node={marked} swatch={palette.swatchOf(marked)} measure={measure} actions={actions} anchor={anchor} bounds={size} />}
      </div>
    </div>
  );
}

/** Scrolls a row that is out of view to the nearest edge, or to `offset` below the top. */
function reveal(scroller: HTMLElement, row: number, offset?: number) {
  const top = row * ROW_HEIGHT;
  const lowest = scroller.clientHeight - ROW_HEIGHT;
  if (top < scroller.scrollTop) scroller.scrollTop = top - (offset ?? 0);
  else if (top >= scroller.scrollTop + scroller.clientHeight - (offset === undefined ? ROW_HEIGHT : 0)) {
    scroller.scrollTop = top - (offset ?? lowest);
  }
}
