/** A button, and the panel that it opens under itself. */

import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";

interface Props {
  label: ComponentChildren;
  button?: { id?: string; class?: string; title?: string; "aria-label"?: string; "aria-pressed"?: boolean; disabled?: boolean };
  children: (close: () => void) => ComponentChildren;
}

const MARGIN = 8;

export function Popover({ label, button = { class: "button" }, children }: Props) {
  const id = useId();
  const [opener, panel] = [useRef<HTMLButtonElement>(null), useRef<HTMLDivElement>(null)];
  const [open, setOpen] = useState(false);
  useLayoutEffect(() => {
    if (!open || !opener.current || !panel.current) return;
    const { left, bottom } = opener.current.getBoundingClientRect();
    const room = document.documentElement.clientWidth - panel.current.offsetWidth - MARGIN;
    panel.current.style.inset = `${bottom + 4}px auto auto ${Math.max(MARGIN, Math.min(left, room))}px`;
    panel.current.querySelector<HTMLElement>("input, a, button")?.focus();
  }, [open, opener, panel]);
  return (
    <>
      <button ref={opener} type="button" popovertarget={id} {...button}>{label}</button>
      <div ref={panel} id={id} popover="auto" onToggle={(event) => setOpen(event.newState === "open")}>
        {open && children(() => panel.current?.hidePopover())}
      </div>
    </>
  );
}
