/** Switches between light and dark. Only a choice against the system's is remembered. */

import { setTheme, systemTheme } from "../flame/theme";

const KEY = "pilotlight-theme";

/** A browser may refuse all storage. */
function stored(act: (storage: Storage) => string | null): string | null {
  try {
    return act(localStorage);
  } catch {
    return null;
  }
}

export const restoreTheme = () => setTheme(stored((storage) => storage.getItem(KEY)));

function toggle() {
  const next = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  const chosen = next === systemTheme() ? null : next;
  setTheme(chosen);
  stored((storage) => {
    if (chosen) storage.setItem(KEY, chosen);
    else storage.removeItem(KEY);
    return chosen;
  });
}

export function ThemeButton() {
  return (
    <button type="button" class="quiet" aria-label="Switch theme" title="Light or dark" onClick={toggle}>
      <svg width={14} height={14} viewBox="0 0 14 14" aria-hidden>
        <circle cx={7} cy={7} r={6} fill="none" stroke="currentColor" stroke-width={1.4} />
        <path d="M7 1a6 6 0 0 1 0 12z" fill="currentColor" />
      </svg>
    </button>
  );
}
