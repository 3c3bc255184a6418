/** The page as a reader sees it. Every test also fails on a script error, a policy violation or a foreign request. */

import { test as base, expect, type Page } from "@playwright/test";
import { ROW_HEIGHT } from "../src/flame/paint";

export class Ui {
  constructor(readonly page: Page) {}

  get selector() { return this.page.getByRole("textbox", { name: "Selector" }); }
  get search() { return this.page.getByRole("searchbox", { name: "Search frames" }); }
  get matched() { return this.page.getByRole("status", { name: "Matched" }); }
  get choices() { return this.page.getByRole("navigation", { name: "Containers" }).getByRole("link"); }
  get crumbs() { return this.page.getByRole("navigation", { name: "Zoom" }).getByRole("button"); }
  get graph() { return this.page.getByRole("application"); }
  get tooltipName() { return this.page.getByRole("tooltip").locator("bdi").first(); }
  /** Total, then self: CPU time, cores and share of each. */
  get tooltipValues() { return this.page.getByRole("tooltip").locator("tbody td"); }

  async open(view: Record<string, string> = {}) {
    await this.page.goto(`./?${new URLSearchParams(view).toString()}`);
  }

  figure(name: string) {
    return this.page.locator("dl > div").filter({ hasText: name }).locator("dd");
  }

  /** Points at the graph: row 0 is "all", and `fraction` is of its width. */
  async hover(row: number, fraction: number) {
    const canvas = this.page.locator("canvas");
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
    return this.page.locator("canvas").evaluate(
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
