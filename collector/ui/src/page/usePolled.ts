/** Loads something, and loads it again every few seconds while it is live. */

import { useCallback, useEffect, useLayoutEffect, useState } from "preact/hooks";

export const REFRESH_SECONDS = 10;

type Load<T> = (cancel: AbortSignal) => Promise<T>;

export interface Polled<T> {
  /** While `loading`, the answer to the previous request. Beside an `error`, the last good answer to this one. */
  data: T | undefined;
  error: string | undefined;
  /** This request has had no answer yet. A refresh does not count. */
  loading: boolean;
  retry: () => void;
}

/** The latest `value`, once it has stopped changing. */
export function useSettled<T>(value: T, milliseconds = 150): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

/** Loads what `key` stands for. The key is JSON, so an equal one is the same request. `undefined` loads nothing. */
export function useLoaded<K, T>(key: K | undefined, load: (key: K, cancel: AbortSignal) => Promise<T>, live = false, seconds?: number) {
  const text = JSON.stringify(key ?? null);
  const request = useCallback(async (cancel: AbortSignal) => (text === "null" ? undefined : load(JSON.parse(text) as K, cancel)), [text, load]);
  return usePolled(request, live, seconds);
}

/** A new `load` is a new request, and cancels the old one. */
export function usePolled<T>(load: Load<T>, live: boolean, seconds = REFRESH_SECONDS): Polled<T> {
  const [answer, setAnswer] = useState<{ load?: Load<T>; data?: T; error?: string }>({});
  const [attempt, setAttempt] = useState(0);

  useLayoutEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;
    // A hidden tab asks nothing of the collector until it is looked at again.
    const refresh = () => {
      if (document.hidden) document.addEventListener("visibilitychange", refresh, { once: true, signal });
      else void run();
    };
    const run = async () => {
      const outcome = await load(signal).then(
        (data) => ({ data }),
        (error: unknown) => ({ error: error instanceof Error ? error.message : String(error) }),
      );
      if (signal.aborted) return;
      setAnswer((old) => ({ load, data: old.load === load ? old.data : undefined, ...outcome }));
      if (live) timer = window.setTimeout(refresh, seconds * 1000);
    };
    void run();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [load, live, seconds, attempt]);

  const loading = answer.load !== load;
  return { data: answer.data, error: loading ? undefined : answer.error, loading, retry: () => setAttempt(attempt + 1) };
}
