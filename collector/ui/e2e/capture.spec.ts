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
  await expect(page.getByRole("heading")).toHaveText(title);
  await ui.click(1, 0.5);
  await expect(ui.crumbs).toHaveText(["all", "split_c"]);
  await expectHeavyToLead(ui);
  await page.screenshot({ path: info.outputPath("report.png") });
  expect(seen).toEqual([url]);
});

test("the link shows each target's state and flame graph", async ({ ui, page }, info) => {
  await page.goto(CAPTURE_LINK);
  const targets = page.getByRole("navigation", { name: "Targets" }).getByRole("link");
  await expect(targets).toHaveText([
    "All targets 3 0 done, 3 partial, 0 failed",
    /^web-1 \/ app partial \d+ samples by ebpf · shop · node-1$/,
    /^web-2 \/ app partial/,
    /^web-2 \/ sidecar partial 0 samples/,
  ]);
  await expect(page.getByText('<img src=x> "slow"')).toBeVisible();
  await expect(page.getByRole("heading")).toHaveText("All targets / cpu");
  await page.screenshot({ path: info.outputPath("merged.png") });

  await targets.nth(1).click();
  await expect(page.getByRole("heading")).toHaveText("web-1 / app / cpu");
  await expectHeavyToLead(ui);
  await page.reload();
  await expect(ui.crumbs.last()).toHaveText("heavy");

  await page.getByRole("button", { name: "Download" }).click();
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: /^HTML/ }).click()]);
  expect(await readFile(await file.path(), "utf8")).toContain("<title>(3) seconds [cpu] web-1 localhost/web:1 ");
  await page.keyboard.press("Escape");

  await page.getByRole("button", { name: "wall", exact: true }).click();
  await expect(page.getByRole("heading")).toHaveText("web-1 / app / wall");
  await page.getByRole("button", { name: "lock", exact: true }).click();
  await expect(page.getByRole("status")).toContainText(/No lock profile.*JVM/);
});

bare("the link of `ui --capture` logs in, and a failed or unknown capture says why", async ({ page }, info) => {
  await page.goto(FAILED_UI_LINK);
  await expect(page.getByRole("link", { name: "web-1 / app failed" })).toBeVisible();
  await expect(page.getByRole("status")).toContainText(/No alloc profile.*JVM/);
  await page.screenshot({ path: info.outputPath("failed.png") });
  await page.goto(new URL("?capture=0123456789abcdef", FAILED_UI_LINK).href);
  await expect(page.getByRole("alert")).toContainText("0123456789abcdef");
});

test("a running capture's page follows it to the end", async ({ ui, page, request }) => {
  await ui.open({ capture: RUNNING_ID });
  await expect(page.getByRole("link", { name: "web-2 / app sampling" })).toBeVisible();
  await expect(page.getByRole("heading")).toHaveText("No cpu profile yet");
  await expect(await request.post(`api/v1/capture/cancel?id=${RUNNING_ID}`)).toBeOK();
  await expect(page.getByRole("link", { name: "web-2 / app partial" })).toBeVisible();
  await expectHeavyToLead(ui);
});
