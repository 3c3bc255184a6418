/** Waits, throttling and neighbours. tests/e2e/known_waits.rs has the values. */

import { expect } from "@playwright/test";
import { test } from "./ui";

test("the classes of waits are chips that filter, and idle ones are left out until asked for", async ({ ui, page }) => {
  await ui.open({ query: 'offcpu{workload="held"}' });
  const chips = page.getByRole("group", { name: "Classes of waits" });
  await expect(chips.getByRole("button")).toHaveText(["lock 5.8 min", "network 4 min", "throttled 3.2 min", "runqueue 2 min", "disk 12 s", "idle 1.33 h"]);
  await expect(ui.figure("Threads waiting")).toHaveText("1.52");
  await expect.poll(async () => (await ui.rows("Functions"))[0]).toMatch(/^reserve \| lock in pthread_mutex_lock \| /);
  await ui.expectAccessible();

  await chips.getByRole("button", { name: /^network/ }).click();
  await expect(ui.figure("Threads waiting")).toHaveText("0.400");
  await chips.getByRole("button", { name: /^network/ }).click();
  await chips.getByRole("link", { name: "Include them" }).click();
  await expect(ui.figure("Threads waiting")).toHaveText("9.52");
  await expect.poll(async () => (await ui.rows("Functions"))[0]).toMatch(/^poll \| idle \| /);
});

test("the overview leads to a throttled workload, its functions and its neighbours", async ({ ui, page }) => {
  await ui.open();
  await ui.expectRows("Workloads", [/^held shop .* \| 50.0% \| 30.0% \| /, /^free shop .* \| – \| 1.0% \| /, /^older shop .* \| – \| – \| /]);
  await page.getByRole("link", { name: "50.0%" }).click();
  const findings = page.getByRole("note", { name: "Throttling and neighbours" });
  await expect(findings).toContainText("an estimated 0.6 cores would have been enough");
  await expect(findings).toContainText("The quota went to render (75.0%), parse (25.0%)");
  await expect(page.locator(".timeline-strip")).toHaveText(["throttled time: up to 320 ms/s", "CPU pressure: up to 30.0%"]);
  await expect(page.getByText("Sum of CPU limits: 0.4 cores")).toBeVisible();

  await findings.getByRole("link", { name: "See what ran in throttled periods" }).click();
  await expect(ui.figure("Cores")).toHaveText("0.160");
  await findings.getByRole("link", { name: "See those waits by neighbour" }).click();
  await expect(page.getByRole("list", { name: "Series" }).getByRole("link")).toHaveText(["batch/miner-0", "[itself]"]);
});

test("nothing is drawn of counters that an agent does not send", async ({ ui, page }) => {
  const answered = page.waitForResponse(/api\/v1\/throttling/);
  await ui.open({ query: 'cpu{workload="older"}' });
  await answered;
  await expect(ui.timeline).toBeVisible();
  await ui.settle();
  await expect(page.locator(".timeline-strip, .timeline-line, .findings")).toHaveCount(0);
});
