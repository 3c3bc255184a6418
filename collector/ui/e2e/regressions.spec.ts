/** The regressions on the overview, as a real collector judges them. */

import { expect } from "@playwright/test";
import { type Collector, podOf, type Stacks, test } from "./rig/collector";

const USUAL = { "app;handle;parse": 0.7, "app;handle;price": 0.1, "app;collect": 0.2 };
const SLOWER = { "app;handle;parse": 0.7, "app;handle;price": 0.35, "app;collect": 0.2 };

/** Three pods run each stage for two minutes, from 20 minutes ago. */
async function rollOut(collector: Collector, workload: string, stages: [tag: number, Stacks][]) {
  await Promise.all(stages.flatMap(([tag, stacks], stage) => [0, 1, 2].map((pod) => {
    const labels = podOf(`${workload}-${stage}${pod}`, { namespace: "till", image: `${workload}:${tag}` });
    return collector.run(labels, [20 - 2 * stage, 18 - 2 * stage], stacks, { seconds: 10 });
  })));
}

async function awaitRegressions(collector: Collector, pattern: RegExp) {
  await expect.poll(async () => (await fetch(`${collector.url}/api/v1/regressions`)).text(), { timeout: 60_000 }).toMatch(pattern);
}

test("a regression stays over an empty range and a failed request, and after its rollback", async ({ ui, page, collector }) => {
  await rollOut(collector, "pay", [[1, USUAL], [2, SLOWER], [1, USUAL]]);
  await awaitRegressions(collector, /"verdict":"regression"/);
  await awaitRegressions(collector, /"rolled_back_at":"2/);
  const row = /^price rolled back.* \| pay till \| pay:2 \| .* \| \+18.0 pt/;
  await ui.open({ page: "overview", from: "5m" });
  await expect(page.getByRole("heading", { name: "Waiting for an agent" })).toBeVisible();
  await ui.expectRows("Regressions", [row]);
  await ui.expectAccessible();

  await page.route("**/api/v1/overview?*", (route) => route.abort());
  await page.reload();
  await expect(page.getByRole("alert")).toContainText("Cannot show the overview");
  await ui.expectRows("Regressions", [row]);

  await page.getByRole("link", { name: "price" }).click();
  await expect(ui.card).toContainText("Self 10.0% → 28.0% (+18.0 pt)");
  await expect(page.locator("tr.selected")).toBeInViewport();
  const withoutWarmUp = await page.locator(".side-total b").last().innerText();
  await ui.button("Remove without each pod's warm-up").click();
  await expect(page.locator(".side-total b").last()).not.toHaveText(withoutWarmUp);

  await page.unrouteAll();
  await ui.open({ page: "overview", query: 'cpu{namespace="shop"}' });
  await ui.settle();
  await expect(page.getByRole("table", { name: "Regressions" })).toHaveCount(0);
  await page.route("**/api/v1/regressions?*", (route) => route.abort());
  await page.reload();
  await expect(page.getByRole("alert")).toContainText("Cannot show regressions");
});

test("a regression that may be traffic says so", async ({ ui, collector }) => {
  await rollOut(collector, "pay", [[1, USUAL], [2, { ...USUAL, "app;handle;parse": 1.4, "app;handle;price": 0.2 }]]);
  await awaitRegressions(collector, /"may_be_traffic":true/);
  await ui.open();
  await ui.expectRows("Regressions", [/^handle may be traffic/]);
});
