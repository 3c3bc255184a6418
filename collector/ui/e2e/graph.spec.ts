/** The flame graph and its table. The values here follow from the stacks in tests/e2e/web.rs. */

import { expect } from "@playwright/test";
import { test, WEB_1 } from "./ui";

test("a large graph is drawn from its widest frames, and then filled in", async ({ ui, page }) => {
  const asked: string[] = [];
  page.on("request", (request) => {
    const { pathname, searchParams } = new URL(request.url());
    if (pathname.endsWith("/flamegraph")) asked.push(searchParams.get("max_nodes") ?? "usual");
  });
  await ui.open({ query: "wall" });
  await ui.settle();
  expect(asked).toEqual(["4096", "usual"]);
  // The 2,000 small frames and some 600 big ones are merged, where the outline had merged four fifths of all.
  await expect(page.getByRole("list", { name: "Legend" })).toContainText(/Small frames, merged \d\.\d%/);

  await ui.open({ query: WEB_1 });
  await ui.settle();
  expect(asked.slice(2)).toEqual(["4096"]);
});

test("a tooltip gives total and self, and a zoom spreads the frame over the width", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  await ui.hover(3, 0.9);
  await expect(ui.tooltipName).toHaveText("render");
  await ui.click(3, 0.5);
  await expect(ui.crumbs).toHaveText(["all", "web", "main", "parse"]);
  await ui.hover(3, 0.9);
  await expect(ui.tooltipName).toHaveText("parse");
  await expect(page.getByRole("tooltip")).toContainText("src/parse.c:42");
  await expect(ui.tooltipValues).toHaveText(["36 s", "3.60", "80.0%", "9 s", "0.900", "20.0%"]);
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
  await ui.expectRows("Functions", ["parse | 36 s 80.0% | 36 s 80.0%"]);
  expect(await ui.pixel(3, 0.5)).toEqual([0x8a, 0x2f, 0xc9, 255]);
  expect(await ui.pixel(3, 0.9)).not.toEqual(await ui.pixel(3, 0.5));
  await ui.search.fill("parse|render");
  await expect(ui.matched).toHaveText("100% of all · 45 s");
  await ui.search.fill("parse(");
  await expect(ui.matched).toHaveText("No match");
  await expect(page.getByText("Not a valid regular expression (unterminated group)")).toBeVisible();
});

test("a refresh keeps the zoom, search and scroll of a stack 10,000 deep", async ({ ui, page }) => {
  await page.clock.install();
  await ui.open({ query: 'cpu{unit="deep.service"}', search: "^bottom$" });
  await expect(ui.matched).toHaveText("100% of all · 4 s");
  await ui.search.press("Enter");
  const crumbs = ["all", "9996 more", "descend", "descend", "descend", "bottom"];
  await expect(ui.crumbs).toHaveText(crumbs);
  await expect.poll(() => ui.graph.evaluate((element) => element.scrollTop)).toBeGreaterThan(190_000);
  await ui.graph.evaluate((element) => element.scrollTo(0, 123_456));

  const range = page.locator(".summary p");
  const before = await range.innerText();
  await expect(async () => {
    await page.clock.fastForward(10_000);
    await expect(range).not.toHaveText(before, { useInnerText: true, timeout: 1000 });
  }).toPass();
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

test("only a profile that lacks much is called incomplete, and then the file at fault is named", async ({ ui, page }) => {
  await ui.open({ query: 'offcpu{unit="grave"}' });
  await expect(page.getByRole("note")).toHaveText(/^Incomplete: .* \(mostly in libparse.so\)\. Remedy: /);
  await ui.open({ query: 'offcpu{unit="slight"}' });
  await expect(ui.figure("Whole stacks")).toHaveText("99.0%");
  await expect(page.getByRole("note")).toHaveCount(0);
});

test("colours by module have a legend of their own", async ({ ui, page }) => {
  await ui.open({ query: WEB_1 });
  await ui.button("Module").click();
  await expect(page.getByRole("list", { name: "Legend" }).getByRole("listitem")).toHaveText(["libparse.so 80.0%", "Others 20.0%"]);
  expect((await ui.pixel(3, 0.5)).slice(0, 3)).not.toEqual((await ui.pixel(3, 0.9)).slice(0, 3));
});

test("a pruned graph keeps exact shares, and a zoom fetches the detail", async ({ ui, page }) => {
  await ui.open({ query: "wall", search: String.raw`^small\d+$` });
  await expect(ui.matched).toHaveText("5.6% of all · 33.3 min");
  await ui.hover(3, 0.98);
  await expect(ui.tooltipName).toHaveText("[other]");
  await ui.click(3, 0.98);
  await expect(ui.crumbs).toHaveText(["all", "wide", "small"]);
  await expect(ui.tooltipName).toHaveText(/^small\d+$/);
  await ui.click(3, 0.98);
  await page.reload();
  await expect(ui.crumbs).toHaveText(["all", "wide", "small", /^small\d+$/]);
});

test("the table sorts, and leads to a function's frames, history, callers and callees", async ({ ui }) => {
  await ui.open({ query: WEB_1 });
  await ui.expectRows("Functions", ["parse | 36 s 80.0% | 36 s 80.0%", "render | 9 s 20.0% | 9 s 20.0%", "main | 0 0% | 45 s 100%", "web | 0 0% | 45 s 100%"]);
  await ui.button("Total").click();
  await ui.expectRows("Functions", [/^main/, /^web/, /^parse/, /^render/]);
  await ui.button("parse").click();
  await expect.poll(() => ui.pixel(3, 0.5)).toEqual([0x8a, 0x2f, 0xc9, 255]);

  const { card } = ui;
  await expect(card).toContainText("Self 80.0% 36 s Total 80.0% 36 s");
  await expect(async () => {
    await card.getByRole("application").press("ArrowLeft");
    await expect(card.getByRole("tooltip")).toContainText("Self 3.60 cores", { timeout: 20 });
  }).toPass({ intervals: [0] });
  await card.getByRole("button", { name: "Callers" }).click();
  await ui.hover(2, 0.5, 0);
  await expect(ui.tooltipName).toHaveText("main");
  await expect(ui.tooltipValues.first()).toHaveText("36 s");
  await ui.hover(2, 0.5, 1);
  await expect(ui.tooltipName).toHaveText("parse");
  await expect(ui.tooltipValues.first()).toHaveText("27 s");
  await ui.expectAccessible();
});

test("stacks can be inverted, folded, hidden and focused, and Back undoes each", async ({ ui, page }) => {
  const expectFrame = async (row: number, name: string, total: string, self: string) => {
    await ui.hover(row, 0.1);
    await expect(ui.tooltipName).toHaveText(name);
    await expect(ui.tooltipValues).toHaveText([total, /./, /./, self, /./, /./]);
  };
  await ui.open({ query: WEB_1 });
  await ui.button("Fold recursion").click();
  await expectFrame(3, "parse", "36 s", "36 s");
  await page.keyboard.press("f");
  await expect(ui.figure("CPU time")).toHaveText("36 s");
  await page.goBack();
  await expect(ui.figure("CPU time")).toHaveText("45 s");
  await page.keyboard.press("h");
  await expectFrame(2, "main", "45 s", "36 s");
  await page.keyboard.press("i");
  await expectFrame(2, "web", "36 s", "0");
  await ui.button("Remove hide parse").click();
  await expectFrame(1, "parse", "36 s", "36 s");
});

test("a focus or callers of a function that is missing say so, and lead back", async ({ ui, page }) => {
  const missing = page.getByRole("heading", { name: "No stacks pass through nothing" });
  await ui.open({ query: WEB_1, focus: "nothing" });
  await expect(missing).toBeVisible();
  await ui.button("Remove the focus").click();
  await expect(ui.figure("CPU time")).toHaveText("45 s");

  await ui.open({ query: WEB_1, view: "callers", function: "nothing" });
  await expect(missing).toBeVisible();
  await ui.button("Show the whole graph").click();
  await expect(ui.graph).toBeVisible();
});
