/** What the page shows, and how that is written in its URL. docs/web.md lists the fields. */

import { EVERYTHING } from "./selector";

const PAGES = ["overview", "explore", "compare", "captures", "capture", "targets", "file"];

export const HOME = {
  page: "overview",
  query: EVERYTHING, from: "15m", to: "now",
  capture: "", target: "", event: "", file: "", type: "",
  time: "heat", activity: "", patch: "", only_new: "", idle: "",
  base_query: "", base_from: "", base_to: "", base_capture: "", base_target: "", compare: "share", warm_up: "",
  split: "", filter: "", memory: "growth", cost_by: "", view: "both", sort: "self", colour: "",
  invert: "", fold: "", own: "", focus: [] as string[], hide: [] as string[],
  function: "", revision: "", zoom: "", search: "",
};

export type View = typeof HOME;

const FIELDS = Object.keys(HOME) as (keyof View)[];

/** The page of a URL that names none. */
function impliedPage(parameters: URLSearchParams): string {
  if (parameters.get("capture")?.trim()) return "capture";
  return FIELDS.some((field) => field !== "page" && parameters.get(field)?.trim()) ? "explore" : "overview";
}

export function parseView(queryString: string): View {
  const parameters = new URLSearchParams(queryString);
  const view = { ...HOME };
  for (const field of FIELDS) {
    if (field === "focus" || field === "hide") view[field] = parameters.getAll(field).filter(Boolean);
    else if (field === "function") view[field] = parameters.get(field) ?? "";
    else if (parameters.get(field)?.trim()) view[field] = parameters.get(field)?.trim() ?? "";
  }
  const named = parameters.get("page") ?? "";
  return { ...view, page: PAGES.includes(named) ? named : impliedPage(parameters) };
}

/** A relative URL that leaves out the defaults. */
export function viewUrl(view: View): string {
  const changed = FIELDS.filter((field) => field !== "page" && view[field] !== HOME[field]);
  const pairs = changed.flatMap((field) => [view[field]].flat().map((value) => [field, value]));
  if (view.page !== impliedPage(new URLSearchParams(pairs))) pairs.unshift(["page", view.page]);
  return pairs.length === 0 ? "./" : `?${new URLSearchParams(pairs).toString()}`;
}

/** A fresh view of a page, on the same range. */
export function pageOf({ from, to }: View, page: string, more: Partial<View> = {}): View {
  return { ...HOME, from, to, page, ...more };
}
