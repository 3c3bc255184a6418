/** Light or dark. theme.css and the canvas both follow `data-theme`. */

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export const systemTheme = () => (prefersDark.matches ? "dark" : "light");

/** With `null`, the page follows the system. */
export function setTheme(chosen: string | null): void {
  prefersDark.onchange = () => setTheme(chosen);
  document.documentElement.dataset.theme = chosen ?? systemTheme();
}
