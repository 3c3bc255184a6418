/** Choosing two sides, and reading what changed between them. */

import { pathToFileURL } from "node:url";
import { expect, type Page } from "@playwright/test";
import { podOf, test } from "./rig/collector";
import { Ui } from "./ui";

const WEB = 'cpu{workload="web"}';
const side = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
const selectorOf = (page: Page, name: string) => side(page, name).getByRole("textbox", { name: "Selector" });

test.describe("two images", () => {
  test.beforeEach(async ({ collector }) => {
    await collector.run(podOf("web-1"), [8, 4], { "web;parse": 0.6, "web;legacy": 0.2, "web;render": 0.2 });
    await collector.run(podOf("web-2", { image: "web:2" }), [4, 0], { "web;parse": 0.3, "web;audit": 0.5, "web;render": 0.2 });
    await collector.run(podOf("web-2", { container: "proxy", image: "envoy:1" }), [4, 0], { "envoy;poll": 0.1 });
  });

  test("can be compared by filtering each side, wherever in the two ranges they ran", async ({ ui, page, collector }) => {
    for (const minutes of [4, 10]) {
      await ui.open({ page: "compare", query: WEB, ...collector.range(minutes, 0) });
      await ui.filter("image", "web:2", side(page, "New"));
      await ui.filter("image", "web:1", side(page, "Base"));
      await expect(selectorOf(page, "Base")).toHaveValue('cpu{workload="web", image="web:1"}');
      await expect.poll(() => ui.rows("Functions")).toContain("parse | 60.0% | 30.0% | −30.0 pt | −30.0 pt");
    }
  });

  test("take one step, which leaves out a sidecar", async ({ ui, page, collector }) => {
    await ui.open({ page: "compare", query: WEB, ...collector.range(10, 0) });
    await ui.button("One against the rest").click();
    await ui.pick("image", "web:2");
    await expect(selectorOf(page, "Base")).toHaveValue(/container="app", image="web:1"}$/);
    await expect.poll(() => ui.rows("Functions")).toContain("audit new | 0% | 50.0% | +50.0 pt | +50.0 pt");
    await ui.expectAccessible();

    await ui.open({ page: "compare", query: 'cpu{image="web:2"}', ...collector.range(4, 0) });
    await ui.button("Against the other images").click();
    await expect.poll(() => ui.rows("Functions")).toContain("legacy gone | 20.0% | 0% | −20.0 pt | −20.0 pt");
  });

  test("keep their shares of the whole under a focus", async ({ ui, page, collector }) => {
    const view = { page: "compare", query: 'cpu{container="app"}', ...collector.range(4, 0) };
    await ui.open({ ...view, focus: "parse" });
    await expect.poll(() => ui.rows("Functions")).toContain("parse | 60.0% | 30.0% | −30.0 pt | −30.0 pt");
    await ui.open({ ...view, focus: "audit" });
    await expect.poll(() => ui.rows("Functions")).toContain("audit new | 0% | 50.0% | +50.0 pt | +50.0 pt");
    await expect(page.getByRole("note")).toHaveCount(0);
  });

  test("have whole figures by Absolute at any width", async ({ ui, page, collector }) => {
    await ui.open({ page: "compare", query: 'cpu{container="app"}', compare: "absolute", ...collector.range(4, 0) });
    await expect.poll(() => ui.rows("Functions")).toContain("parse | 0.600 cores | 0.300 cores | −0.300 cores | −0.300 cores");
    for (const width of [390, 920, 1280, 1920, 2560]) {
      await page.setViewportSize({ width, height: 800 });
      const cut = await page.locator(".functions .number").evaluateAll((cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).map((cell) => cell.textContent));
      expect(cut, `at ${width} pixels`).toEqual([]);
    }
  });

  test("download as one report, whose search finds a function that vanished", async ({ ui, page, context, collector }, info) => {
    await ui.open({ page: "compare", query: 'cpu{container="app"}', ...collector.range(4, 0) });
    const menu = page.locator(".summary").getByRole("button", { name: "Download" });
    await (await ui.download("HTML", menu)).saveAs(info.outputPath("diff.html"));
    const report = new Ui(await context.newPage());
    await report.page.goto(pathToFileURL(info.outputPath("diff.html")).href);
    await report.search.fill("legacy");
    await expect(report.matched).toHaveText("20.0% → 0%");
  });
});

test("one pod against its siblings takes one step, and Absolute then goes by pod", async ({ ui, page, collector }) => {
  for (const pod of ["web-1", "web-2", "web-3", "db-1"]) await collector.run(podOf(pod), [4, 0], { "web;parse": 0.2 });
  await collector.run(podOf("web-4"), [4, 0], { "web;parse": 0.3 });
  await ui.open({ page: "compare", query: 'cpu{pod="web-4"}', ...collector.range(4, 0) });
  await ui.button("Against the other pods").click();
  await expect(selectorOf(page, "Base")).toHaveValue('cpu{namespace="shop", workload="web", pod!="web-4"}');
  await ui.button("Absolute").click();
  await expect(page.getByRole("note")).toContainText("Base has 3 pods and New has 1 pod, so these amounts are for each pod.");
  await expect(ui.figure("Change for each pod")).toHaveText("+0.100 cores");
  await expect.poll(() => ui.rows("Functions")).toContain("parse | 0.200 cores | 0.300 cores | +0.100 cores | +0.100 cores");
  await ui.button("Swap").click();
  await expect.poll(() => ui.rows("Functions")).toContain("parse | 0.300 cores | 0.200 cores | −0.100 cores | −0.100 cores");
  await ui.button("Show their sums").click();
  await expect(ui.figure("Change in all")).toHaveText("+0.300 cores");
});

test("a base that was recorded only in part is compared by its rate", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [5, 0], { "web;parse": 0.1 });
  await ui.open({ page: "compare", query: WEB, compare: "absolute", ...collector.range(4, 0) });
  await expect.poll(() => ui.rows("Functions")).toContain("parse | 0.100 cores | 0.100 cores | 0 cores | 0 cores");
  await expect(side(page, "Base")).toContainText("recorded for 1 min of 4 min");
});

test("two types are compared under a warning", async ({ ui, page, collector }) => {
  for (const type of ["alloc_space", "inuse_space"]) await collector.run(podOf("web-1"), [1, 0], { "web;grow": 4096 }, { type });
  await ui.open({ page: "compare", query: "alloc_space", base_query: "inuse_space" });
  await expect(page.getByRole("note")).toContainText(/inuse_space.*alloc_space|alloc_space.*inuse_space/);
});

test("a link opens on its function and its change, however far down the table that is", async ({ ui, page, collector }) => {
  const load = (cores: number) => Object.fromEntries(Array.from({ length: 150 }, (_, i) => [`web;f${i}`, i < 75 ? cores : 0.4 - cores]));
  await collector.run(podOf("web-1"), [2, 1], { ...load(0.1), [`web;${"call;".repeat(60)}price`]: 0.1 });
  await collector.run(podOf("web-1"), [1, 0], { ...load(0.3), [`web;${"call;".repeat(60)}price`]: 0.15 });
  const view = { page: "compare", query: WEB, compare: "absolute", ...collector.range(1, 0) };
  await ui.open({ ...view, function: "f40" });
  await expect(page.locator("tr.selected")).toBeInViewport({ ratio: 0.9 });
  await ui.open({ ...view, function: "price" });
  await expect(ui.card).toContainText("Self 0.100 cores → 0.150 cores (+0.050 cores)");
  await expect(ui.card).toBeInViewport({ ratio: 1 });
  await expect.poll(() => ui.graph.evaluate((element) => element.scrollTop)).toBeGreaterThan(0);
});
