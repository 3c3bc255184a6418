/** Times the page for `cargo xtask bench ui`, which has stored the two profiles. It asserts no speed. */

import { writeFile } from "node:fs/promises";
import { gzipSync } from "node:zlib";
import { type Browser, expect, test } from "@playwright/test";
import { Ui } from "./ui";

const RUNS = 7;
const PROFILES = { "200,000 distinct stacks": "wide", "10,000 frames deep": "deep" };

/** Marks the end of each frame in which the graph was drawn, and the start of each click. */
function watch() {
  const clear = Reflect.get(CanvasRenderingContext2D.prototype, "clearRect");
  CanvasRenderingContext2D.prototype.clearRect = function (...area) {
    requestAnimationFrame(() => setTimeout(() => performance.mark("painted")));
    clear.apply(this, area);
  };
  addEventListener("click", ({ timeStamp }) => {
    performance.clearMarks();
    performance.mark("clicked", { startTime: timeStamp });
  }, { capture: true });
}

/** In a browser profile with nothing cached. */
async function measure(browser: Browser, workload: string) {
  const page = await browser.newPage();
  const ui = new Ui(page);
  const bodies: Promise<Buffer>[] = [];
  page.on("response", (response) => { if (!response.url().includes("/api/")) bodies.push(response.body()); });
  const marked = async (name: string) => {
    const found = await page.waitForFunction((mark) => performance.getEntriesByName(mark)[0]?.startTime, name, { polling: 250 });
    return Number(await found.jsonValue());
  };
  await page.addInitScript(watch);
  await ui.open({ query: `samples{workload="${workload}"}` });
  const paint = await marked("painted");
  await expect(page.getByRole("table", { name: "Functions" })).toBeVisible();
  await expect(ui.timeline).toBeVisible();
  await ui.click(4, 0.3);
  const zoom = (await marked("painted")) - (await marked("clicked"));
  await expect(ui.crumbs).toHaveCount(5);
  await expect(page.locator('[aria-busy="true"]')).toHaveCount(0);
  const last = await page.evaluate(() => new Promise<number>((done) => requestAnimationFrame(() => setTimeout(() => {
    done(performance.getEntriesByName("painted").at(-1)?.startTime ?? NaN);
  }))));
  const detail = last - (await marked("clicked"));
  const bundle = (await Promise.all(bodies)).reduce((sum, body) => sum + gzipSync(body).length, 0) / 1000;
  await page.close();
  return { paint, zoom, detail, bundle };
}

test("first paint, zoom and bundle size", async ({ browser }) => {
  const lines = ["| figure | median | slowest | target | |", "|---|--:|--:|--:|---|"];
  const row = (name: string, values: number[], target?: number) => {
    const sorted = values.toSorted((a, b) => a - b);
    const median = sorted[sorted.length >> 1] ?? NaN;
    const verdict = target === undefined ? "" : median < target ? "pass" : "miss";
    lines.push(`| ${name} | ${median.toFixed(0)} | ${Math.max(...values).toFixed(0)} | ${target ?? ""} | ${verdict} |`);
  };
  const bundles = [];
  for (const [name, workload] of Object.entries(PROFILES)) {
    const runs = [];
    for (let run = 0; run < RUNS; run++) runs.push(await measure(browser, workload));
    row(`${name}: first paint, ms`, runs.map(({ paint }) => paint), 500);
    row(`${name}: zoom, ms`, runs.map(({ zoom }) => zoom), 50);
    row(`${name}: zoom with its detail, ms`, runs.map(({ detail }) => detail));
    bundles.push(...runs.map(({ bundle }) => bundle));
  }
  row("the page's files, KB gzipped", bundles, 150);
  await writeFile(process.env.BENCH_OUTPUT ?? "", `Chromium ${browser.version()}, ${RUNS} runs of each.\n\n${lines.join("\n")}\n`);
});
