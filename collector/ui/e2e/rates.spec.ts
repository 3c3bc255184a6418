/** What the page says of the time that a profile is of, and of a selection that has none. */

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { expect } from "@playwright/test";
import { podOf, test } from "./rig/collector";
import { Ui } from "./ui";

const WEB = 'cpu{workload="web"}';
const LOAD = { "web;main;parse": 0.3, "web;main;render": 0.1 };

test("rates are over the time that was recorded, on every page and in a report", async ({ ui, page, context, collector }, info) => {
  await collector.run(podOf("web-1"), [3, 0], LOAD);
  await ui.open({ page: "overview", ...collector.range(15, 0) });
  await expect(ui.figure("Cores")).toHaveText("0.400");
  await expect(page.locator(".summary")).toContainText("recorded for 3 min of 15 min");
  await ui.expectRows("Workloads", ["web shop | 0.400 | 100% | – | Capture"]);
  await ui.expectRows("Costliest functions", ["parse | web | 0.300 | 75.0% | $7.01", "render | web | 0.100 | 25.0% | $2.34"]);

  await page.getByRole("table", { name: "Workloads" }).getByRole("link", { name: "web shop" }).click();
  await expect(ui.figure("CPU time")).toHaveText("1.2 min");
  await expect(ui.figure("Cores")).toHaveText("0.400");
  await expect(page.locator(".summary")).toContainText("recorded for 3 min of 15 min");
  await ui.hover(3, 0.5);
  await expect(ui.tooltipValues).toHaveText(["54 s", "0.300", "75.0%", "54 s", "0.300", "75.0%"]);

  await (await ui.download("HTML")).saveAs(info.outputPath("report.html"));
  const report = new Ui(await context.newPage());
  await report.page.goto(pathToFileURL(info.outputPath("report.html")).href);
  await expect(report.figure("Cores")).toHaveText("0.400");
  await expect(report.page.locator(".summary")).toContainText("recorded for 3 min of 15 min");
});

test("a steady workload has not changed since a period that was recorded only in part", async ({ ui, collector }) => {
  await collector.run(podOf("web-1"), [6, 0], LOAD);
  await collector.run(podOf("db-1"), [4, 0], { "db;scan": 0.1 });
  await ui.open({ page: "overview", ...collector.range(4, 0) });
  await ui.expectRows("Workloads", ["web shop | 0.400 | 80.0% | 0% | Capture", "db shop | 0.100 | 20.0% | new | Capture"]);
  await expect(ui.figure("Change")).toHaveText("+25%");
});

test("steps that were not recorded are drawn as such, and never as zero", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [10, 6], LOAD);
  await collector.run(podOf("db-1"), [6, 4], { "db;scan": 1 });
  await collector.run(podOf("web-1"), [1, 0], LOAD);
  await ui.open({ query: WEB, ...collector.range(10, 0) });
  await expect(ui.timeline.getByText("not recorded")).toHaveCount(1);
  for (const [fraction, text] of [[0.2, "0.400 cores"], [0.5, "cpu 0 cores"], [0.75, "not recorded"]] as const) {
    await ui.timeline.hover({ position: { x: fraction * ((await ui.timeline.boundingBox())?.width ?? 0), y: 40 } });
    await expect(page.getByRole("tooltip")).toContainText(text);
  }
  await ui.expectAccessible();
});

test("a range that cuts stored intervals says which was read", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [5, 0], LOAD);
  await ui.open({ query: WEB, ...collector.range(2.6, 2.4) });
  await expect(ui.figure("Cores")).toHaveText("0.400");
  await expect(page.locator(".summary")).toContainText("rounded from the 12 s asked for");
  await ui.open({ query: WEB, ...collector.range(4, 2) });
  await expect(ui.figure("Cores")).toHaveText("0.400");
  await expect(page.locator(".coverage")).toHaveCount(0);
});

test("samples that arrive late change the graph, the table and the card together", async ({ ui, collector }) => {
  await collector.run(podOf("web-1"), [1, 0], LOAD);
  await ui.open({ query: WEB, function: "parse", ...collector.range(1, 0) });
  await expect(ui.card).toContainText("Self 75.0%");
  await collector.run(podOf("web-2"), [1, 0], { "web;main;parse": 0.6 });
  await ui.button("Total").click();
  await expect(ui.card).toContainText("Self 90.0%");
  await expect.poll(() => ui.rows("Functions")).toContain("parse | 54 s 90.0% | 54 s 90.0%");
  await expect(ui.figure("CPU time")).toHaveText("1 min");
  await ui.hover(3, 0.5);
  await expect(ui.tooltipValues.last()).toHaveText("90.0%");
});

test("every request of a live screen is for the one range that its graph has", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [2, 0], LOAD);
  const ranges = new Set<string>();
  page.on("request", (request) => {
    const { pathname, searchParams } = new URL(request.url());
    if (/\/(functions|timeline)$/.test(pathname)) ranges.add([searchParams.get("from"), searchParams.get("to")].join());
  });
  // No refresh comes while the clock stands still.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 1000);
  await ui.open({ query: WEB, from: "5m" });
  await expect(async () => {
    await page.clock.runFor(100);
    await expect(ui.button("parse")).toBeVisible({ timeout: 100 });
  }).toPass({ intervals: [0] });
  await ui.button("parse").click();
  await ui.button("Total").click();
  await expect(ui.card.getByRole("application")).toBeVisible();
  await ui.expectRows("Functions", [/^main/, /^web/, /^parse/, /^render/]);
  expect([...ranges]).toEqual([expect.stringMatching(/^\d{4}-.*,\d{4}-/)]);
});

test("an empty selection is given its true cause, and a way on", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [8, 6], LOAD);
  await collector.run(podOf("db-1", { node: "node-2" }), [8, 0], { "db;scan": 1 });
  const state = page.locator(".state");
  for (const [query, title] of Object.entries({ 'cpu{workload="wbe"}': "Nothing matches this selector", alloc_space: "No profile of this type", [WEB]: "Nothing in this range" })) {
    await ui.open({ query, ...collector.range(4, 0) });
    await expect(state.getByRole("heading")).toHaveText(title);
    await expect(page.getByRole("note")).toHaveCount(0);
  }
  await expect(state).not.toContainText(/labels/i);
  await page.getByRole("link", { name: "Widen the range" }).click();
  await expect(ui.figure("CPU time")).toHaveText("48 s");
});

test("a download is named and titled by its selector", async ({ ui, context, collector }, info) => {
  await collector.run(podOf("web-1"), [1, 0], LOAD);
  await ui.open({ query: WEB });
  const file = await ui.download("HTML");
  expect(file.suggestedFilename()).toMatch(/cpu.*web.*\.html$/);
  await file.saveAs(info.outputPath("report.html"));
  const report = await context.newPage();
  await report.goto(pathToFileURL(info.outputPath("report.html")).href);
  await expect(report.getByRole("heading", { level: 1 })).toContainText(/^cpu.*\{workload="web"\}/);
  await (await ui.download("PDF")).saveAs(info.outputPath("report.pdf"));
  expect(execFileSync("pdftotext", [info.outputPath("report.pdf"), "-"], { encoding: "utf8" })).toContain('{workload="web"}');
});
