/** What the page shows, and how that is written in its URL. */

import type { Selection } from "../api";
import { EVERYTHING } from "./selector";

export interface View extends Selection {
  zoom: string;
  search: string;
  /** A capture's ID. With it, `target` and `event` pick the profile in place of the selection. */
  capture: string;
  target: string;
  event: string;
}

export const HOME: View = { query: EVERYTHING, from: "15m", to: "now", capture: "", target: "", event: "", zoom: "", search: "" };

const FIELDS = Object.keys(HOME) as (keyof View)[];

export function parseView(queryString: string): View {
  const parameters = new URLSearchParams(queryString);
  const view = { ...HOME };
  for (const field of FIELDS) {
    const value = parameters.get(field)?.trim();
    if (value) view[field] = value;
  }
  return view;
}

/** A relative URL that leaves out the defaults. */
export function viewUrl(view: View): string {
  const changed = FIELDS.filter((field) => view[field] !== HOME[field]);
  if (changed.length === 0) return "./";
  return `?${new URLSearchParams(changed.map((field) => [field, view[field]])).toString()}`;
}
