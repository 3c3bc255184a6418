/** Memory on the overview and on a timeline, and the account of an OOM kill. tests/e2e/kills.rs has the values. */

import { expect } from "@playwright/test";
import { test, variable } from "./ui";

const HEADLINE = "Memory from remember grew by 210 MiB in the 10 min before the kill.";
const range = () => ({ from: new Date(Date.parse(variable("END")) - 15 * 60_000).toISOString(), to: variable("END") });

test("a kill's account is one click from the overview, and leads to its growth", async ({ ui, page }) => {
  await ui.open();
  await page.getByRole("table", { name: "OOM kills" }).getByRole("link", { name: HEADLINE }).click();
  await expect(page).toHaveURL(new RegExp(`capture=${variable("KILL")}`));
  await expect(page.getByRole("region", { name: "Answer" }).getByRole("heading")).toHaveText(`${HEADLINE} high confidence`);
  await expect(page.locator(".timeline-limit")).toHaveText("limit 256 MiB");
  await ui.expectRows("By first touch", ["remember web.py:7 | +210 MiB | 100% | 210 MiB"]);
  await ui.expectRows("In the heap", ["remember web.py:7 | +200 MiB | 100% | 200 MiB"]);
  await ui.expectRows("Replicas", ["web-3 app:1 | 96 MiB | +40 MiB", "web-2 app:1 | 40 MiB | 0"]);
  await expect(page.getByRole("list", { name: "Last stack" }).getByRole("listitem")).toHaveText(["web", "main", "serve", "render"]);
  await ui.expectAccessible();

  await ui.button("resident").click();
  await expect(ui.figure("Reading")).toHaveText("254 MiB");
  await page.goBack();
  await page.getByRole("link", { name: "Flame graph" }).click();
  await expect(ui.figure("Change in all")).toHaveText("+210 MiB");
});

test("the overview foretells a time only for steady growth", async ({ ui, page }) => {
  await ui.open({ page: "overview", query: 'cpu{pod!="web-1"}', ...range() });
  const web = "web shop | 136 MiB | web-3 / app | 37.5% | +54 MiB | about 40 min";
  const api = "api shop | 140 MiB | api-1 / app | 54.7% | +100 MiB | not steady";
  await ui.expectRows("Memory", [web, api]);
  await expect(page.getByRole("table", { name: "OOM kills" })).toHaveCount(0);
  await ui.expectAccessible();
  await ui.button("By size").click();
  await ui.expectRows("Memory", [api, web]);
  await page.getByRole("link", { name: "+54 MiB" }).click();
  await expect(ui.figure("Change in all")).toHaveText("+54 MiB");
});

test("the timeline has the working set, and the limit of one container only", async ({ ui, page }) => {
  await ui.open({ query: 'resident{workload="web"}', ...range() });
  await expect(page.getByText("Filter by one pod and container to see its limit")).toBeVisible();
  await expect(page.locator(".timeline-limit")).toHaveCount(0);
  await ui.open({ query: 'resident{pod="web-3"}', ...range() });
  await expect(page.getByRole("list", { name: "Series" }).getByRole("listitem")).toHaveText(["working set", "reclaimable cache"]);
  await expect(page.locator(".timeline-limit")).toHaveText("limit 256 MiB");
  await expect(page.getByRole("note")).toContainText("Memory by first touch");
  await ui.expectAccessible();
  await page.getByRole("link", { name: "See what grew" }).click();
  await expect(ui.figure("Change in all")).toHaveText("+54 MiB");
});
