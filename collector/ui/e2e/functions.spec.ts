/** One function: its row, its card, its callers, and those that share its name. */

import { expect } from "@playwright/test";
import { podOf, test } from "./rig/collector";

const WEB = 'cpu{workload="web"}';

test.beforeEach(async ({ collector }) => {
  await collector.run(podOf("web-1"), [2, 0], { "web;main;parse;scan": 0.32, "web;main;parse": 0.2, "web;main;render;escape": 0.28, "web;tick;parse": 0.2 });
  await collector.run(podOf("db-1"), [2, 0], { "db;query": 1 });
});

test("a filter that lacks the function in focus, or the one whose callers are shown, says so", async ({ ui, page }) => {
  for (const view of [{ focus: "parse" }, { view: "callers", function: "parse" }] as Record<string, string>[]) {
    await ui.open({ query: "cpu", ...view });
    await ui.filter("workload", "db");
    await expect(page.getByRole("heading", { name: "No stacks pass through parse" })).toBeVisible();
    await page.locator(".state").getByRole("button").click();
    await ui.hover(2, 0.5);
    await expect(ui.tooltipName).toHaveText("query");
  }
});

test("a function has the table's self value in an inverted graph, and among its callers", async ({ ui }) => {
  await ui.open({ query: WEB, invert: "1" });
  await expect.poll(() => ui.rows("Functions")).toContain("escape | 33.6 s 28.0% | 33.6 s 28.0%");
  await ui.hover(1, 0.1);
  await expect(ui.tooltipName).toHaveText("escape");
  await expect(ui.tooltipValues.last()).toHaveText("28.0%");
  await ui.hover(0, 0.1);
  await expect(ui.tooltipValues.last()).toHaveText("0%");

  await ui.open({ query: WEB, view: "callers", function: "parse" });
  await ui.hover(1, 0.5);
  await expect(ui.tooltipValues).toHaveText([/./, "0.720", "72.0%", /./, "0.400", "40.0%"]);
});

test("the card's timeline follows what is hidden and what is in focus", async ({ ui, collector }) => {
  const expectCores = async (view: Record<string, string>, text: RegExp) => {
    await ui.open({ query: WEB, function: "parse", ...collector.range(2, 0), ...view });
    await ui.card.getByRole("application").hover();
    await expect(ui.card.getByRole("tooltip")).toHaveText(text);
  };
  await expectCores({}, /Self 0.400 cores Callees 0.320 cores$/);
  await expectCores({ hide: "scan" }, /Self 0.720 cores Callees 0 cores$/);
  await expectCores({ focus: "tick" }, /Self 0.200 cores Callees 0 cores$/);
  await expect(ui.card).toContainText("Self 20.0%");
  await expect(ui.figure("In focus")).toHaveText("20.0%");
});

test("Back undoes each search, and each zoom among the callers", async ({ ui, page }) => {
  const zoom = page.getByRole("navigation", { name: "Zoom of Called by" }).getByRole("button").last();
  await ui.open({ query: WEB, view: "callers", function: "parse" });
  await ui.search.pressSequentially("sca");
  await ui.click(2, 0.9);
  await expect(zoom).toHaveText("tick");
  await ui.search.pressSequentially("n|x");
  await page.reload();
  await expect(zoom).toHaveText("tick");

  await page.goBack();
  await expect(ui.search).toHaveValue("sca");
  await expect(zoom).toHaveText("tick");
  await page.goBack();
  await expect(zoom).toHaveCount(0);
  await expect(ui.search).toHaveValue("sca");
  await page.goBack();
  await expect(ui.search).toHaveValue("");
  await expect(ui.card.getByRole("heading")).toHaveText("parse");
});

test("among the callers, a search keeps the card, Enter goes to a match, and Close leaves", async ({ ui, page }) => {
  await ui.open({ query: WEB });
  await ui.button("Callers").click();
  await ui.search.fill("scan");
  await ui.expectRows("Functions", [/^scan/]);
  await expect(ui.card).toContainText(/^parse.*Self 40.0% 48 s Total 72.0%/);
  await ui.search.press("Enter");
  await expect(page.getByRole("navigation", { name: "Zoom of Calls" }).getByRole("button").last()).toHaveText("scan");

  await ui.search.fill("escape");
  await ui.search.press("Enter");
  await expect(ui.card).toContainText(/^escape.*Self 28.0%/);
  await ui.button("Close").click();
  await expect(ui.card).toHaveCount(0);
  await expect(ui.graph).toBeVisible();
});

test("functions that share a name are told apart, from the overview to their focus", async ({ ui, page, collector }) => {
  await collector.runWithFiles(podOf("api-1"), [2, 0], { "main@app.py;handle@orders.py": 0.75, "main@app.py;handle@users.py": 0.25 });
  await collector.runWithFiles(podOf("job-1"), [2, 0], { "main@job.py;handle@mail.py": 0.5 });
  await ui.open({ page: "overview" });
  await page.getByRole("row", { name: "handle (mail.py)" }).getByRole("link", { name: "job" }).click();
  await expect(ui.card).toContainText("Self 100% 1 min");

  await ui.open({ query: 'cpu{workload="api"}', function: "handle" });
  await ui.expectRows("Functions", [/^handle \(orders.py\) \| 1.5 min 75.0%/, /^handle \(users.py\) \| 30 s 25.0%/, /^main/]);
  await expect(ui.card).toContainText("2 functions have this name");
  await ui.card.getByRole("button", { name: "handle (users.py)" }).click();
  await expect(ui.card).toContainText("Self 25.0%");
  await ui.hover(2, 0.9);
  await expect(ui.tooltipName).toHaveText("handle (users.py)");
  await page.keyboard.press("f");
  await expect(ui.figure("CPU time")).toHaveText("30 s");
});
