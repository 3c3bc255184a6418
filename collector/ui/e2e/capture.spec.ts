/** Captures of the pods in tests/e2e/reports, whose busy containers spend 75% of their time in `heavy`. */

import { readFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";
import { test as bare, expect } from "@playwright/test";
import { test, Ui } from "./ui";

const { REPORT = "", CAPTURE_LINK = "", FAILED_UI_LINK = "", RUNNING_ID = "" } = process.env;

async function expectHeavyToLead(ui: Ui) {
  await ui.search.fill("^heavy$");
  await expect(ui.matched).toContainText("of all");
  const share = Number.parseFloat((await ui.matched.textContent()) ?? "");
  expect(share).toBeGreaterThan(55);
  expect(share).toBeLessThan(90);
  await ui.search.press("Enter");
  await expect(ui.crumbs.last()).toHaveText("heavy");
}

bare("a report zooms and searches from the disk, with no network", async ({ page, context }, info) => {
  const [ui, url, seen] = [new Ui(page), pathToFileURL(REPORT).href, [] as string[]];
  page.on("request", (request) => seen.push(request.url()));
  page.on("console", (message) => seen.push(message.text()));
  page.on("pageerror", (error) => seen.push(error.message));
  await context.setOffline(true);
  await page.goto(url);
  const title = /^\(3\) seconds \[cpu\] web-1 localhost\/web:1 \d{4}-\d\d-\d\d_\d\d-\d\d-\d\d$/;
  await expect(page).toHaveTitle(title);
  await expect(ui.title).toHaveText(title);
  await ui.click(1, 0.5);
  await expect(ui.crumbs).toHaveText(["all", "split_c"]);
  await expectHeavyToLead(ui);
  await page.screenshot({ path: info.outputPath("report.png") });
  expect(seen).toEqual([url]);
});

test("the link shows each target's state and flame graph", async ({ ui, page }) => {
  await page.goto(CAPTURE_LINK);
  const targets = page.getByRole("navigation", { name: "Targets" }).getByRole("link");
  await expect(targets).toHaveText([
    "All targets 3 0 done, 3 partial, 0 failed",
    /^web-1 \/ app partial \d+ samples? by ebpf · shop · node-1$/,
    /^web-2 \/ app partial/,
    /^web-2 \/ sidecar partial 0 samples/,
  ]);
  await expect(page.getByText('<img src=x> "slow"')).toBeVisible();
  await expect(ui.title).toHaveText("All targets / cpu");
  await ui.expectAccessible();

  await targets.nth(1).click();
  await expect(ui.title).toHaveText("web-1 / app / cpu");
  await expectHeavyToLead(ui);
  await page.reload();
  await expect(ui.crumbs.last()).toHaveText("heavy");

  const file = await ui.download("HTML");
  expect(await readFile(await file.path(), "utf8")).toContain("<title>(3) seconds [cpu] web-1 localhost/web:1 ");
  await page.keyboard.press("Escape");

  await page.getByRole("button", { name: "wall", exact: true }).click();
  await expect(ui.title).toHaveText("web-1 / app / wall");
  await page.getByRole("button", { name: "lock", exact: true }).click();
  await expect(page.locator(".state")).toContainText(/No lock profile.*JVM/);
});

bare("the link of `ui --capture` logs in, and a failed or unknown capture says why", async ({ page }, info) => {
  await page.goto(FAILED_UI_LINK);
  await expect(page.getByRole("link", { name: "web-1 / app failed" })).toBeVisible();
  await expect(page.locator(".state")).toContainText(/No alloc profile.*JVM/);
  await page.screenshot({ path: info.outputPath("failed.png") });
  await page.goto(new URL("?capture=0123456789abcdef", FAILED_UI_LINK).href);
  await expect(page.getByRole("alert")).toContainText("0123456789abcdef");
});

test("a running capture's page follows it to the end", async ({ ui, page }) => {
  await ui.open({ capture: RUNNING_ID });
  await expect(page.getByRole("link", { name: "web-2 / app sampling" })).toBeVisible();
  await expect(page.getByRole("heading", { level: 2 })).toHaveText("No cpu profile yet");
  await ui.button("Stop now").click();
  await expect(page.getByRole("link", { name: "web-2 / app partial" })).toBeVisible();
  await expectHeavyToLead(ui);
});

test("the overview leads to the busy function, and marks the captures", async ({ ui, page }) => {
  await page.clock.install();
  await ui.open();
  const workload = page.getByRole("table", { name: "Workloads" }).getByRole("link", { name: /^web/ }).first();
  await expect(async () => {
    await page.clock.fastForward(10_000);
    await expect(workload).toBeVisible({ timeout: 1000 });
  }).toPass();
  await workload.click();
  await expectHeavyToLead(ui);
  // Captures that are close in time share a mark, which lists them.
  const mark = page.getByRole("link", { name: /^Capture of app=web/ });
  await expect(page.locator(".timeline-place").first()).toBeAttached();
  for (const group of await page.locator(".timeline-marks").all()) {
    if (await mark.isVisible()) break;
    await group.press("Enter");
    await expect(page.locator(":popover-open .timeline-menu")).toBeVisible();
  }
  await mark.press("Enter");
  await expect(page.getByText('<img src=x> "slow"')).toBeVisible();
});

test("a target can be captured from the page, and the result compared with another capture", async ({ ui, page }) => {
  await ui.open({ page: "targets" });
  await ui.expectRows("Agents", [/^node-1 \| reporting \| .* \| 3$/]);
  await ui.expectAccessible();
  await page.getByRole("searchbox", { name: "Filter targets" }).fill("web-1");
  await ui.expectRows("Containers", [/^web-1 \/ app shop \| node-1 /]);
  await page.getByRole("link", { name: "Capture", exact: true }).click();
  await page.getByLabel("Length").selectOption("5s");
  await page.getByLabel("Reason").fill("from the page");
  await expect.poll(() => ui.rows("Captures")).toContainEqual(expect.stringMatching(/^app=web \| partial \| cpu, wall, lock \| 3 s \| 3 of 3 /));
  await ui.expectAccessible();
  await ui.button("Start capture").click();
  await expect(page.getByRole("link", { name: "web-1 / app sampling" })).toBeVisible();
  await expect(page.getByRole("link", { name: "All targets 1 1 done" })).toBeVisible();
  await expectHeavyToLead(ui);

  await page.getByRole("main").getByRole("link", { name: "Compare" }).click();
  await page.getByRole("region", { name: "Base" }).getByLabel("Source").selectOption(new URL(CAPTURE_LINK).searchParams.get("capture"));
  await expect(page).toHaveURL(/base_capture=/);
  await ui.search.fill("^heavy$");
  await expect(ui.matched).toHaveText(/^[5-8]\d\.\d% → [5-8]\d\.\d%$/);
});
