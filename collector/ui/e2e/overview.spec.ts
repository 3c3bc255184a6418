/** The overview's filter, and the marks and bands of a timeline. */

import { expect } from "@playwright/test";
import { Agent } from "./rig/agent";
import { podOf, test } from "./rig/collector";

test("a selector narrows the overview, and goes with its links", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [4, 0], { "web;parse": 0.5 });
  await collector.run(podOf("web-2", { node: "node-2" }), [4, 0], { "web;parse": 0.25 });
  await collector.run(podOf("dns-1", { namespace: "kube-system" }), [4, 0], { "dns;serve": 1 });
  await ui.open({ page: "overview", query: 'cpu{namespace="shop"}', ...collector.range(2, 0) });
  await ui.expectRows("Workloads", ["web shop | 0.750 | 100% | 0% | Capture"]);
  await ui.expectRows("Costliest functions", ["parse | web | 0.750 | 100% | $17.52"]);
  await ui.filter("node", "node-2");
  await expect(ui.figure("Cores")).toHaveText("0.250");
  await page.getByRole("table", { name: "Workloads" }).getByRole("link", { name: "web shop" }).click();
  await expect(ui.figure("CPU time")).toHaveText("30 s");
});

test("a click on a band of a split filters by it", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [4, 0], { "web;parse": 0.75 });
  await collector.run(podOf("web-2"), [4, 0], { "web;parse": 0.25 });
  await ui.open({ query: "cpu", split: "pod", ...collector.range(4, 0) });
  for (const [pod, y] of [["web-1", 60], ["web-2", 8]] as const) {
    await expect(page.getByRole("list", { name: "Series" }).getByRole("listitem")).toHaveCount(2);
    await ui.timeline.click({ position: { x: 400, y } });
    await expect(ui.selector).toHaveValue(`cpu{pod="${pod}"}`);
    await page.goBack();
  }
});

test("only the selection's kills are marked, however many others there are, and each can be reached", async ({ ui, page, collector }) => {
  const web = podOf("web-1", { team: "blue" });
  // Its name starts with the other's, and it has the same namespace.
  const other = podOf("web-cache-1", { team: "red" });
  for (const labels of [web, other]) await collector.run(labels, [10, 0], { "app;grow": 0.5 });
  const agent = new Agent(collector, "node-1", [web, other]);
  const profiles = [await agent.record("cpu", { "app;grow": 1 })];
  const kills = [await agent.kill(web, collector.ago(8), profiles), await agent.kill(web, collector.ago(8) + 1000, profiles)];
  await agent.kill(web, collector.ago(5), profiles);
  for (let second = 0; second < 55; second++) await agent.kill(other, collector.ago(2) + 10 * second, profiles);

  for (const [i, query] of ['cpu{workload="web"}', 'cpu{team="blue"}'].entries()) {
    await ui.open({ query, ...collector.range(10, 0) });
    await expect(page.getByRole("link", { name: /^OOM kill in shop \/ web-1/ })).toHaveCount(1);
    await expect(page.locator(".timeline-place")).toHaveCount(2);
    await ui.button("2 OOM kills").click();
    await page.locator(".timeline-menu").getByRole("link").nth(i).click();
    await expect(page).toHaveURL(new RegExp(`capture=${kills[i] ?? ""}`));
  }
  await ui.open({ page: "overview", ...collector.range(10, 0) });
  await ui.button("55 OOM kills").click();
  await ui.expectAccessible();
});
