/** Loads the table of a graph's functions, and the rows of the one that is selected. */

import { useEffect, useRef } from "preact/hooks";
import { fetchFunctions, type Parameters } from "../api";
import type { FunctionRow, Functions } from "../model";
import { usePainted } from "../page/usePainted";
import { useLoaded, useSettled } from "../page/usePolled";
import { cacheKeyOf, type Shown } from "./useProfile";

async function loadTable([pinned, ranking]: [Parameters, Parameters], cancel: AbortSignal) {
  const table = await fetchFunctions({ ...pinned, invert: "", ...ranking }, cancel);
  return { ...table, search: ranking.search, of: JSON.stringify(pinned) };
}

export function useTable({ pinned, catchUpWith }: Shown, sort: string, search: string, limit: number) {
  const settled = useSettled(search);
  const painted = usePainted();
  const table = useLoaded(painted ? [pinned, { sort, search: settled, limit: String(limit) }] : undefined, loadTable);
  const current = table.data?.of === JSON.stringify(pinned) ? table.data : undefined;
  // Once for each table, so that a steady flow of samples cannot keep the graph loading.
  const checked = useRef<Functions>(undefined);
  useEffect(() => {
    if (current && current !== checked.current) catchUpWith(current);
    checked.current = current;
  }, [current, catchUpWith]);
  return { ...table, loading: !painted || table.loading || settled !== search };
}

export interface Selected {
  /** One row, or several for a bare name that functions share, or none if it has no samples here. */
  rows: FunctionRow[];
  /** The answer that they are from. */
  table: Functions;
}

/** Of a search for one name, among only the stacks that have it. */
const MAX_ROWS = 1000;

async function loadSelected([pinned, wanted]: [Parameters, wanted: string, cacheKey: string], cancel: AbortSignal) {
  const focus = [pinned.focus ?? [], wanted].flat();
  const table = await fetchFunctions({ ...pinned, invert: "", focus, search: wanted, limit: String(MAX_ROWS) }, cancel);
  const named = table.functions.filter(({ name, label }) => name === wanted || label === wanted);
  // A label from another profile has a place that is needless in this one, where the name is not shared.
  const rows = named.length > 0 ? named : table.functions.filter(({ name }) => wanted.startsWith(`${name} (`));
  return { rows, table, wanted };
}

/** From the table on the screen if that has the function. A search may have left it out, or it may be too far down. */
export function useSelected({ pinned, profile }: Shown, table: Functions | undefined, wanted: string) {
  const row = table?.functions.find(({ label }) => label === wanted);
  const isMissing = table !== undefined && !row && wanted !== "";
  const { data, loading, error } = useLoaded(isMissing ? [pinned, wanted, cacheKeyOf(profile)] : undefined, loadSelected);
  const selected: Selected | undefined = table && row ? { rows: [row], table } : data?.wanted === wanted ? data : undefined;
  return { selected, loading: isMissing && loading, error };
}
