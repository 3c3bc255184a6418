/** The page as a reader sees it. Every test also fails on a script error, a policy violation or a foreign request. */

import AxeBuilder from "@axe-core/playwright";
import { test as base, expect, type Locator, type Page } from "@playwright/test";
import { ROW_HEIGHT } from "../src/flame/paint";
import { settle } from "./rig/screen";

export const WEB_1 = 'cpu{namespace="shop", pod="web-1", container="app"}';

export const ODD_CONTAINER = String.raw`</script>"it's"\{}`;

export function variable(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. tests/e2e/web.rs runs these tests.`);
  return value;
}

export class Ui {
  constructor(readonly page: Page) {}

  get selector() { return this.page.getByRole("textbox", { name: "Selector" }); }
  get search() { return this.page.getByRole("searchbox", { name: "Search frames" }); }
  get matched() { return this.page.getByRole("status", { name: "Matched" }); }
  get crumbs() { return this.page.getByRole("navigation", { name: "Zoom", exact: true }).getByRole("button"); }
  get graph() { return this.page.getByRole("application", { name: "Flame graph" }); }
  get timeline() { return this.page.getByRole("application", { name: /^Timeline/ }); }
  get card() { return this.page.getByRole("region", { name: "Selected function" }); }
  get title() { return this.page.getByRole("heading", { level: 1 }); }
  get tooltipName() { return this.page.getByRole("tooltip").locator("bdi").first(); }
  /** Total, then self: CPU time, cores and share of each. */
  get tooltipValues() { return this.page.getByRole("tooltip").locator("tbody td"); }

  async open(view: Record<string, string> = {}) {
    await this.page.goto(`./?${new URLSearchParams(view).toString()}`);
  }

  button(name: string) {
    return this.page.getByRole("button", { name, exact: true });
  }

  settle() {
    return settle(this.page);
  }

  /** Adds a filter with the picker of the page, or of one side of a comparison. */
  async filter(label: string, value: string, within: Page | Locator = this.page) {
    await within.getByRole("button", { name: "+ Filter" }).click();
    await this.pick(label, value);
  }

  async pick(label: string, value: string) {
    const options = this.page.getByRole("listbox").getByRole("option");
    for (const text of [label, value]) await options.filter({ has: this.page.locator("bdi").getByText(text, { exact: true }) }).click();
  }

  /** The text of each row's cells, with `|` between them. */
  rows(table: string) {
    return this.page.getByRole("table", { name: table, exact: true }).locator("tbody tr").evaluateAll(
      (rows: HTMLTableRowElement[]) => rows.map(({ cells }) => [...cells].map(({ textContent }) => textContent.trim()).filter(Boolean).join(" | ")),
    );
  }

  async expectRows(table: string, rows: (string | RegExp)[]) {
    const expected = rows.map((row) => (typeof row === "string" ? row : expect.stringMatching(row)));
    await expect.poll(() => this.rows(table)).toEqual(expected);
  }

  async download(format: string, menu = this.button("Download")) {
    const entry = this.page.locator(".downloads > *").filter({ hasText: new RegExp(`^${format}`) });
    if (!(await entry.isVisible())) await menu.click();
    const [file] = await Promise.all([this.page.waitForEvent("download"), entry.click()]);
    return file;
  }

  /** Fails on whatever axe calls serious or critical, in either theme. */
  async expectAccessible() {
    await expect(this.page.locator('.loading, [aria-busy="true"]')).toHaveCount(0);
    for (const colorScheme of ["dark", "light"] as const) {
      await this.page.emulateMedia({ colorScheme });
      await expect(this.page.locator("html")).toHaveAttribute("data-theme", colorScheme);
      const axe = new AxeBuilder({ page: this.page }).setLegacyMode();
      const { violations } = await (colorScheme === "dark" ? axe.withRules("color-contrast") : axe).analyze();
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      expect(serious.flatMap(({ id, nodes }) => nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary ?? ""}`))).toEqual([]);
    }
  }

  figure(name: string) {
    return this.page.locator(".summary dl > div").filter({ hasText: name }).locator("dd");
  }

  /** Points at a graph: row 0 is "all", and `fraction` is of its width. */
  async hover(row: number, fraction: number, graph = 0) {
    const canvas = this.page.locator(".flame canvas").nth(graph);
    await expect(canvas).toBeVisible();
    const width = await canvas.evaluate((element) => element.clientWidth);
    await canvas.hover({ position: { x: fraction * width, y: (row + 0.5) * ROW_HEIGHT } });
  }

  async click(row: number, fraction: number) {
    await this.hover(row, fraction);
    await this.page.mouse.down();
    await this.page.mouse.up();
  }

  /** The painted red, green, blue and alpha near the top of a row, clear of its text. */
  pixel(row: number, fraction: number) {
    return this.page.locator(".flame canvas").evaluate(
      (canvas: HTMLCanvasElement, at) => [...(canvas.getContext("2d")?.getImageData(at.fraction * canvas.width, at.y * devicePixelRatio, 1, 1).data ?? [])],
      { fraction, y: row * ROW_HEIGHT + 1 },
    );
  }
}

export const test = base.extend<{ ui: Ui }>({
  ui: async ({ page, baseURL }, run) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) faults.push(message.text());
    });
    page.on("request", (request) => {
      if (new URL(request.url()).origin !== new URL(baseURL ?? "").origin) faults.push(request.url());
    });
    await run(new Ui(page));
    expect(faults).toEqual([]);
  },
});
