/** Finding a profile. The values here follow from the stacks in tests/e2e/web.rs. */

import { expect } from "@playwright/test";
import { test, WEB_1 } from "./ui";

test("the overview ranks workloads and functions, and leads to both", async ({ ui, page }) => {
  await ui.open();
  await expect(ui.figure("Cores")).toHaveText("9.00");
  await ui.expectRows("Workloads", [
    "web shop | 7.50 | 83.3% | +400% | Capture",
    /^<\/script>.* container \| 0.900 \| 10.0% \| new/,
    /^deep.service host \| 0.400/,
    /^Other processes \| 0.200/,
  ]);
  await expect.poll(async () => (await ui.rows("Costliest functions")).slice(0, 2).sort())
    .toEqual(["main 95% libraries | web | 3.80 | 42.2% | $88.77", "render | web | 3.60 | 40.0% | $84.10"]);
  await ui.expectAccessible();
  for (const [row, total] of ["1.25 min", "9 s", "4 s", "2 s"].entries()) {
    await page.getByRole("table", { name: "Workloads" }).getByRole("rowheader").nth(row).getByRole("link").click();
    await expect(ui.figure("CPU time")).toHaveText(total);
    await page.goBack();
  }
  await page.getByRole("link", { name: "render" }).click();
  await ui.hover(2, 0.5);
  await expect(ui.tooltipName).toHaveText("main");
});

test("a regression on the overview leads to its comparison", async ({ ui, page }) => {
  await ui.open();
  await expect.poll(async () => (await ui.rows("Regressions")).at(-1)).toMatch(/^price \| pay till \| pay:2 \| .* \| \+10.0 pt \| \+0.333 cores \| \+\$7.79 \| 99.99%$/);
  await page.getByRole("link", { name: "price" }).click();
  await expect.poll(async () => (await ui.rows("Functions")).find((row) => row.startsWith("price"))).toContain("+10.0 pt");
});

test("a filter, a range and a zoom are each a step that Back undoes", async ({ ui, page }) => {
  await ui.open({ query: "cpu" });
  await ui.button("+ Filter").click();
  await page.getByRole("option", { name: /^pod/ }).click();
  await expect(page.getByRole("listbox").getByRole("option")).toHaveText(["web-1", "web-2"]);
  await ui.expectAccessible();
  await page.keyboard.type("B-1");
  await page.keyboard.press("Enter");
  await expect(ui.selector).toHaveValue('cpu{pod="web-1"}');
  await expect(ui.figure("CPU time")).toHaveText("45 s");
  await ui.button("1h").click();
  await expect(ui.figure("CPU time")).toHaveText("1 min");
  await ui.click(3, 0.1);
  await expect(ui.crumbs).toHaveText(["all", "web", "main", "migrate"]);

  await page.reload();
  await expect(ui.crumbs).toHaveText(["all", "web", "main", "migrate"]);
  await page.goBack();
  await expect(ui.crumbs).toHaveText(["all"]);
  await page.goBack();
  await expect(ui.figure("CPU time")).toHaveText("45 s");
  await page.goBack();
  await expect(ui.selector).toHaveValue("cpu");
  await page.getByLabel("Profile type").selectOption("wall");
  await expect(ui.figure("Total")).toHaveText("10 h");
});

test("the timeline splits by a label, and a drag selects a range", async ({ ui, page }) => {
  await ui.open({ query: 'cpu{workload="web"}', from: "1h" });
  await page.getByLabel("Split by").selectOption("image");
  await expect(page.getByRole("list", { name: "Series" }).getByRole("listitem")).toHaveText(["web:2", "web:1"]);
  const { width } = await ui.timeline.boundingBox() ?? { width: 0 };
  await ui.timeline.dragTo(ui.timeline, { sourcePosition: { x: 0.4 * width, y: 40 }, targetPosition: { x: 0.7 * width, y: 40 } });
  await expect(ui.figure("CPU time")).toHaveText("15 s");
  await page.goBack();
  await page.getByRole("link", { name: "web:2", exact: true }).click();
  await expect(ui.figure("CPU time")).toHaveText("1.25 min");
});

test("a rollout's mark compares its two images", async ({ ui, page }) => {
  await ui.open({ from: "1h" });
  await page.getByRole("link", { name: /^web rolled out web:2/ }).click();
  await expect(page.locator(".side-total b")).toHaveText([/^15 s/, /^1.25 min/]);
  await expect(ui.button("Remove image web:1")).toBeVisible();
});

test("a comparison shows what came and what went, by share and in cores", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  await page.getByRole("main").getByRole("link", { name: "Compare" }).click();
  await ui.expectRows("Functions", [
    "migrate gone | 100% | 0% | −100.0 pt | −100.0 pt",
    "parse new | 0% | 80.0% | +80.0 pt | +80.0 pt",
    "render new | 0% | 20.0% | +20.0 pt | +20.0 pt",
    "main | 0% | 0% | 0 | 0",
    "web | 0% | 0% | 0 | 0",
  ]);
  await expect(page.locator(".timeline-ceiling")).toHaveText(["5 cores", "5 cores"]);
  await ui.hover(3, 0.4);
  await expect(ui.tooltipName).toHaveText("migrate");
  expect(await ui.pixel(3, 0.6)).toEqual([0xf0, 0x8f, 0x2b, 255]);
  await ui.expectAccessible();
  await ui.button("Absolute").click();
  await expect(ui.figure("Change in all")).toHaveText("+3.00 cores");
  await ui.button("Swap").click();
  await expect.poll(() => ui.rows("Functions")).toContain("parse gone | 3.60 cores | 0 cores | −3.60 cores | −3.60 cores");
});

test("a selector can be pasted with its shell quotes", async ({ ui }) => {
  await ui.open({ query: "cpu" });
  await ui.selector.fill(` 'cpu{pod=~"web-[2-9]"}' `);
  await ui.selector.press("Enter");
  await expect(ui.figure("CPU time")).toHaveText("30 s");
});

test("a custom range is read in the browser's time zone", async ({ ui, page }) => {
  const kolkata = (minutesAgo: number) => new Date(Date.now() + (330 - minutesAgo) * 60_000).toISOString().slice(0, 16);
  await ui.open({ query: "cpu" });
  await page.getByRole("button", { name: "Custom" }).click();
  await page.getByLabel("From", { exact: true }).fill(kolkata(20));
  await page.getByLabel("To", { exact: true }).fill(kolkata(55));
  await expect(page.getByRole("alert")).toHaveText("The start must be before the end.");
  await page.getByLabel("From", { exact: true }).fill(kolkata(55));
  await page.getByLabel("To", { exact: true }).fill(kolkata(20));
  await page.getByRole("button", { name: "Apply" }).click();
  await expect(ui.figure("CPU time")).toHaveText("15 s");
  await expect(page.getByText("Live", { exact: true })).toHaveCount(0);
});

test("an empty or failed view says why, and leads back", async ({ ui, page, context }) => {
  await ui.open({ page: "overview", from: "5s" });
  await expect(page.getByRole("heading", { name: "Waiting for an agent" })).toBeVisible();
  await ui.open({ query: 'cpu{pod="absent"}' });
  await page.getByRole("link", { name: "Show everything" }).click();
  await expect(ui.figure("CPU time")).toHaveText("1.5 min");

  await ui.selector.fill("cpu{pod=");
  await ui.selector.press("Enter");
  await expect(page.getByRole("alert")).toContainText("cannot read the selector");
  await context.setOffline(true);
  await page.goBack();
  await expect(page.getByRole("alert")).toContainText("Cannot reach the collector");
  await context.setOffline(false);
  await page.getByRole("button", { name: "Try again" }).click();
  await expect(ui.figure("CPU time")).toHaveText("1.5 min");
});

test("the theme can be set against the system's, and is remembered", async ({ ui, page }) => {
  await ui.open({ query: WEB_1, search: "parse" });
  await expect.poll(() => ui.pixel(3, 0.5)).toEqual([0x8a, 0x2f, 0xc9, 255]);
  await ui.button("Switch theme").click();
  await expect.poll(() => ui.pixel(3, 0.5)).toEqual([0xd9, 0xa6, 0xff, 255]);
  await page.reload();
  await expect.poll(() => ui.pixel(3, 0.5)).toEqual([0xd9, 0xa6, 0xff, 255]);
});

test.describe("on a phone", () => {
  test.use({ viewport: { width: 390, height: 800 }, deviceScaleFactor: 2 });

  test("each page fits, and the graph is drawn at the screen's resolution", async ({ ui, page }) => {
    await ui.open({ query: WEB_1 });
    await expect.poll(() => page.locator("canvas").evaluate((canvas: HTMLCanvasElement) => canvas.width / canvas.clientWidth)).toBe(2);
    for (const [key, text] of Object.entries({ 1: "Costliest functions", 2: "Zoom out", 3: "Δ self", 4: "No captures yet", 5: "Waiting for an agent" })) {
      await page.keyboard.press(key);
      await expect(page.getByText(text)).toBeVisible();
      expect(await page.evaluate(() => document.documentElement.scrollWidth), text).toBeLessThanOrEqual(390);
    }
  });
});
