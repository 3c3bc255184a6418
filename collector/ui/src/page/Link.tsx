/** A link to another view, which can also be copied or opened in a new tab. */

import type { ComponentChildren } from "preact";
import { navigate } from "./useView";
import { type View, viewUrl } from "./view";

interface Props {
  to: View;
  class?: string;
  title?: string;
  "aria-label"?: string;
  "aria-current"?: boolean;
  style?: Record<string, string>;
  children?: ComponentChildren;
}

export function Link({ to, ...attributes }: Props) {
  const follow = (event: MouseEvent) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(to);
  };
  return <a href={viewUrl(to)} onClick={follow} {...attributes} />;
}
