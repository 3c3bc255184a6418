/** The values here follow from the stacks in tests/e2e/web.rs. */

import { readFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { expect } from "@playwright/test";
import { test, Ui } from "./ui";

const WEB_1 = 'cpu{namespace="shop", pod="web-1", container="app"}';
const DEEP = 'cpu{unit="deep.service"}';
const ODD_CONTAINER = String.raw`</script>"it's"\{}`;
const ODD_FRAMES = ["</script><img src=x onerror=alert(1)>", `"double" 'single' &lt`, "<module>", "\u202eשלום עולם"];

test("the first page shows everything, with containers ranked by CPU", async ({ ui }) => {
  await ui.open();
  await expect(ui.figure("CPU time")).toHaveText("1.5 min");
  await expect(ui.figure("Cores")).toHaveText("0.100");
  await expect(ui.choices).toHaveText([
    "Everything 1.5 min",
    "shop 1.25 min",
    "web 1.25 min",
    "app 45 s web-1",
    "app 30 s web-2",
    "Containers 9 s",
    `${ODD_CONTAINER} 9 s`,
    "Host 6 s",
    "deep.service 4 s",
    "Other processes 2 s node-1",
  ]);
});

test("each entry of the list selects exactly the CPU time that it shows", async ({ ui }) => {
  await ui.open();
  await expect(ui.choices).toHaveCount(10);
  for (const choice of await ui.choices.all()) {
    await choice.click();
    await expect(choice).toHaveAttribute("aria-current", "true");
    await expect(ui.page.getByRole("main")).toHaveAttribute("aria-busy", "false");
    await expect(ui.figure("CPU time")).toHaveText(await choice.locator(".choice-total").innerText());
  }
});

test("a container, a range and a zoom are each a step that Back undoes", async ({ ui, page }) => {
  await ui.open();
  await page.getByRole("searchbox", { name: "Filter containers" }).fill("WEB-1");
  await expect(ui.choices).toHaveCount(4);
  await ui.choices.last().click();
  await expect(ui.selector).toHaveValue(WEB_1);
  await expect(ui.figure("CPU time")).toHaveText("45 s");
  await page.getByRole("button", { name: "1h" }).click();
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
  await expect(ui.figure("CPU time")).toHaveText("1.5 min");
});

test("a selector can be pasted with its shell quotes", async ({ ui }) => {
  await ui.open();
  await ui.selector.fill(` 'cpu{pod=~"web-[2-9]"}' `);
  await ui.selector.press("Enter");
  await expect(ui.figure("CPU time")).toHaveText("30 s");
});

test("a custom range is read in the browser's time zone", async ({ ui, page }) => {
  const kolkata = (minutesAgo: number) => new Date(Date.now() + (330 - minutesAgo) * 60_000).toISOString().slice(0, 16);
  await ui.open();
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

test("a tooltip gives total and self, and a zoom spreads the frame over the width", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  await ui.hover(3, 0.9);
  await expect(ui.tooltipName).toHaveText("render");
  await ui.click(3, 0.5);
  await expect(ui.crumbs).toHaveText(["all", "web", "main", "parse"]);
  await ui.hover(3, 0.9);
  await expect(ui.tooltipName).toHaveText("parse");
  await expect(ui.tooltipValues).toHaveText(["36 s", "0.040", "80.0%", "9 s", "0.010", "20.0%"]);
  await ui.crumbs.nth(1).click();
  await expect(ui.crumbs).toHaveText(["all", "web"]);
  await page.keyboard.press("Escape");
  await expect(ui.crumbs).toHaveText(["all"]);
});

test("the keyboard walks, zooms and searches", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) await ui.graph.press(key);
  await expect(ui.crumbs).toHaveText(["all", "web", "main", "render"]);
  await ui.graph.press("Backspace");
  await expect(ui.crumbs).toHaveText(["all", "web", "main"]);
  await page.keyboard.press("/");
  await expect(ui.search).toBeFocused();
  await page.keyboard.type("pars");
  await expect(ui.matched).toContainText("80.0%");
  await page.keyboard.press("Enter");
  await expect(ui.crumbs.last()).toHaveText("parse");
});

test("a search counts recursion once, paints its matches and explains a bad pattern", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  await ui.search.fill("^PARSE$");
  await expect(ui.matched).toHaveText("80.0% of all · 36 s");
  expect(await ui.pixel(3, 0.5)).toEqual([0x8a, 0x2f, 0xc9, 255]);
  expect(await ui.pixel(3, 0.9)).not.toEqual(await ui.pixel(3, 0.5));
  await ui.search.fill("parse|render");
  await expect(ui.matched).toHaveText("100% of all · 45 s");
  await ui.search.fill("parse(");
  await expect(ui.matched).toHaveText("No match");
  await expect(page.getByText("Not a valid regular expression (unterminated group)")).toBeVisible();
});

test("hostile names stay text", async ({ ui, page }) => {
  await ui.open();
  await ui.choices.filter({ hasText: ODD_CONTAINER }).click();
  await expect(ui.selector).toHaveValue(String.raw`cpu{container="</script>\"it's\"\\{}"}`);
  await expect(page.getByRole("heading")).toHaveText(`Containers / ${ODD_CONTAINER}`);
  for (const [i, name] of ODD_FRAMES.entries()) {
    await ui.click(i + 2, 0.5);
    await expect(ui.tooltipName).toHaveText(name);
  }
  await expect(ui.crumbs).toHaveText(["all", "odd", ...ODD_FRAMES]);
  await expect(page.locator("body script, main img, module")).toHaveCount(0);
});

test("hostile names stay text in a downloaded report", async ({ ui, page, context }, info) => {
  await ui.open({ query: `cpu{container=${JSON.stringify(ODD_CONTAINER)}}` });
  await page.getByRole("button", { name: "Download" }).click();
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: /^HTML/ }).click()]);
  await file.saveAs(info.outputPath("report.html"));
  const report = new Ui(await context.newPage());
  await report.page.goto(pathToFileURL(info.outputPath("report.html")).href);
  for (const [i, name] of ODD_FRAMES.entries()) {
    await report.click(i + 2, 0.5);
    await expect(report.tooltipName).toHaveText(name);
  }
  await expect(report.page.locator("img, module")).toHaveCount(0);
});

test("a refresh keeps the zoom, search and scroll of a stack 10,000 deep", async ({ ui, page }) => {
  await ui.open({ query: DEEP, search: "^bottom$" });
  await expect(ui.matched).toHaveText("100% of all · 4 s");
  await ui.search.press("Enter");
  const crumbs = ["all", "9996 more", "descend", "descend", "descend", "bottom"];
  await expect(ui.crumbs).toHaveText(crumbs);
  await expect.poll(() => ui.graph.evaluate((element) => element.scrollTop)).toBeGreaterThan(200_000);
  await ui.graph.evaluate((element) => element.scrollTo(0, 123_456));

  const range = page.locator(".summary p");
  await expect(range).not.toHaveText((await range.textContent()) ?? "");
  await expect(ui.crumbs).toHaveText(crumbs);
  await expect(ui.search).toHaveValue("^bottom$");
  expect(await ui.graph.evaluate((element) => element.scrollTop)).toBe(123_456);
});

test("an incomplete profile says how much is missing, why, and what to do", async ({ ui, page }) => {
  await ui.open({ query: 'cpu{pod="web-2"}' });
  await expect(ui.figure("Sampled")).toHaveText("75.0%");
  await expect(page.getByRole("note")).toHaveText(/Incomplete: new stacks came faster .* Remedy: .*--frequency/);
  await expect(page.getByRole("list", { name: "Legend" }).getByRole("listitem")).toHaveText([
    "Process",
    "Native 90.0%",
    "Unnamed 10.0%",
    "Callers missing",
  ]);
});

test("each download holds the profile on screen", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  await page.getByRole("button", { name: "Download" }).click();
  const download = async (name: RegExp) => {
    const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name }).click()]);
    return readFile(await file.path());
  };
  expect(String(await download(/^Folded/))).toContain("web;main;parse;parse 2700\n");
  expect(String(await download(/^Perf/))).toContain("web;main;parse;parse 2700\n");
  expect(JSON.parse(String(await download(/^JSON/)))).toMatchObject({ total: 45e9 });
  expect(String(await download(/^Top/))).toContain("render");
  expect(String(await download(/^SVG/))).toContain("render");
  expect(String(gunzipSync(await download(/^pprof/)))).toContain("render");
});

test("an empty or failed view says why, and leads back", async ({ ui, page, context }) => {
  await ui.open({ from: "5s" });
  await expect(page.getByRole("heading", { name: "Waiting for an agent" })).toBeVisible();
  await ui.open({ query: 'cpu{pod="absent"}' });
  await page.getByRole("button", { name: "Show everything" }).click();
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

test.describe("on a phone in the dark", () => {
  test.use({ viewport: { width: 390, height: 800 }, deviceScaleFactor: 2, colorScheme: "dark" });

  test("the page fits, and the graph is drawn at the screen's resolution", async ({ ui, page }) => {
    await ui.open({ search: "parse" });
    await page.getByRole("button", { name: "Containers" }).click();
    await ui.choices.filter({ hasText: "web-1" }).click();
    await expect(ui.figure("CPU time")).toHaveText("45 s");
    await expect.poll(() => ui.pixel(3, 0.5)).toEqual([0xd9, 0xa6, 0xff, 255]);
    expect(await page.locator("canvas").evaluate((canvas: HTMLCanvasElement) => canvas.width / canvas.clientWidth)).toBe(2);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(390);
  });
});
