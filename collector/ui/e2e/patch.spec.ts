/** The time inside a capture of the timeline that tests/e2e/capture_service/timelines.rs describes. */

import { readFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";
import { test as bare, expect, type Page } from "@playwright/test";
import { test, Ui, variable } from "./ui";

const SECONDS = 60;
const heatMap = (page: Page) => page.getByRole("img", { name: /^Heat map/ });
const news = (page: Page) => page.getByRole("status", { name: "New in the patch" });
const lanes = (page: Page) => page.getByRole("group", { name: "Threads" });

/** The middle of the cell that holds a time, as shares of the heat map's width and height. */
const placeOf = (millis: number) => ({ x: (Math.floor(millis / 1000) + 0.5) / SECONDS, y: 1 - ((millis % 1000) + 10) / 1000 });

async function pointAt(page: Page, millis: number) {
  const { x = 0, y = 0, width = 0, height = 0 } = (await heatMap(page).boundingBox()) ?? {};
  await page.mouse.move(x + placeOf(millis).x * width, y + placeOf(millis).y * height);
}

async function drag(page: Page, from: number, to: number) {
  await pointAt(page, from);
  await page.mouse.down();
  await pointAt(page, to);
  await page.mouse.up();
}

/** How much more red than blue a cell has. */
const warmthAt = (page: Page, millis: number) => heatMap(page).locator("canvas").evaluate((canvas: HTMLCanvasElement, { x, y }) => {
  const [red = 0, , blue = 0] = canvas.getContext("2d")?.getImageData(x * canvas.width, y * canvas.height, 1, 1).data ?? [];
  return red - blue;
}, placeOf(millis));

/** The page asks the collector and a report works it out, and both must give this. */
async function expectToFindTheSpike(ui: Ui) {
  const { page } = ui;
  await expect.poll(() => warmthAt(page, 25_100)).toBeGreaterThan(150);
  expect(await warmthAt(page, 25_500)).toBeLessThan(0);
  await expect(page.getByRole("combobox", { name: "Unusual moments" }).getByRole("option")).toHaveText(["3 unusual moments", "5 s to 5.3 s", "25 s to 25.3 s", "45 s to 45.3 s"]);
  await ui.search.fill("^rebuild_index$");
  await drag(page, 24_800, 25_780);
  await expect(news(page)).toHaveText("290 ms is new here, against the rest of the capture: 100% of it in rebuild_index");
  await expect(ui.matched).toContainText("7.5%");
  await ui.button("Only what is new").click();
  await expect(ui.matched).toContainText("100%");
  await ui.hover(0, 0.5);
  await expect(ui.tooltipValues.first()).toHaveText("290 ms");
  await drag(page, 45_100, 45_100);
  await expect(page.getByRole("spinbutton", { name: "Patch to" })).toHaveValue("45.3");
  await drag(page, 50_000, 50_500);
  await expect(page.locator(".state")).toContainText("Nothing is new in this patch");
  await ui.button("Clear the patch").click();
}

test("a spike in a service that is always busy stands out, and is what is new in its patch", async ({ ui, page }) => {
  await ui.open({ capture: variable("CAPTURE") });
  await expectToFindTheSpike(ui);
  await page.goBack();
  await expect(ui.title).toHaveText("All targets / cpu / new in 50 s to 50.52 s");
  const file = await ui.download("Trace");
  expect(JSON.parse(await readFile(await file.path(), "utf8"))).toHaveProperty("traceEvents.0.name", "process_name");
});

bare("a report has the same, with no network", async ({ page, context }) => {
  const errors: string[] = [];
  page.on("pageerror", (error) => errors.push(error.message));
  await context.setOffline(true);
  await page.goto(pathToFileURL(variable("REPORT")).href);
  const ui = new Ui(page);
  await expectToFindTheSpike(ui);
  await ui.button("Threads").click();
  await expect(lanes(page)).toContainText("</script><b>odd-0 (299)");
  expect(errors).toEqual([]);
});

test("lanes are by pool, zoom to the patch, and do not make up what was not sampled", async ({ ui, page }) => {
  await ui.open({ capture: variable("CAPTURE"), time: "both" });
  const pools = lanes(page).getByRole("button");
  await expect(pools).toHaveText(["worker-N ×4", "http-N ×40", "db-N ×5", "spare-N ×150"]);
  await ui.expectAccessible();
  await page.getByRole("combobox", { name: "Activity" }).selectOption("lock");
  await page.getByRole("combobox", { name: "Unusual moments" }).selectOption("30 s to 32 s");
  await expect(ui.title).toHaveText("All targets / offcpu / lock / 30 s to 32 s");
  await expect(ui.figure("Time waited")).toHaveText("1.33 min");
  await expect(pools.first()).toHaveText("http-N ×40");
  const readout = page.locator(".lanes .readout");
  const track = (name: string) => lanes(page).getByRole("listitem").filter({ hasText: name }).locator(".track");
  await track("http-0 ").hover();
  await expect(readout).toContainText("lock for 1 s in checkout");
  await track("db-1 ").hover();
  await expect(readout).toContainText("not known");
  await pools.last().click();
  await expect(lanes(page).getByText(/^spare-\d+/)).toHaveCount(150);
});

test("idle waits are left out until they are asked for", async ({ ui, page }) => {
  await ui.open({ capture: variable("CAPTURE"), event: "offcpu" });
  const note = page.getByText("Idle waits are left out");
  await expect(note).toBeVisible();
  await ui.button("Show idle").click();
  await expect(note).toHaveCount(0);
  await expect(ui.figure("Time waited")).toHaveText(/^2\.\d+ h$/);
  const report = await readFile(await (await ui.download("HTML")).path(), "utf8");
  expect(report).toContain('"duration_micros":60000000');
});

test("an OOM kill has a heat map", async ({ ui, page }) => {
  await ui.open({ capture: variable("KILL") });
  await page.getByRole("combobox", { name: "Unusual moments" }).selectOption("45 s to 45.3 s");
  await expect(ui.figure("CPU time")).toHaveText("1.2 s");
});

test("a recent range on a timeline is saved as a capture", async ({ ui, page }) => {
  const ago = (seconds: number) => new Date(Date.now() - 1000 * seconds).toISOString();
  await ui.open({ query: 'cpu{container="web"}', from: ago(600), to: ago(1) });
  await expect(ui.timeline).toBeVisible();
  await expect(ui.button("Save as a capture")).toHaveCount(0);
  await ui.open({ query: 'cpu{container="web"}', from: ago(240), to: ago(1) });
  const started = page.waitForRequest((request) => request.method() === "POST");
  await ui.button("Save as a capture").click();
  expect((await started).postDataJSON()).toMatchObject({ namespace: "shop", container: "web", last: expect.stringMatching(/^2(39|40)s$/) });
  await expect(page.locator(".capture-about")).toContainText("by web page");
});
