/** Own code, advice and cost on the page. */

import { expect } from "@playwright/test";
import { podOf, test } from "./rig/collector";

test("the overview leads from a cost and a finding to the application's function", async ({ ui, page, collector }) => {
  const stacks = { "web;main.route;regexp.MustCompile": 0.6, "web;main.route": 0.2, "runtime.gcBgMarkWorker": 0.1, "web;main.render": 0.1 };
  await collector.run(podOf("web-1", { label_team: "blue" }), [4, 0], stacks);
  await collector.run(podOf("dns-1", { namespace: "kube-system" }), [4, 0], { "dns;serve": 0.5 });
  await ui.open({ page: "overview", ...collector.range(2, 0) });
  await ui.expectRows("Costliest functions", [
    "main.route 75% libraries | web | 0.800 | 53.3% | $18.69",
    "serve | dns | 0.500 | 33.3% | $11.68",
    "[garbage collection] 100% collection | web | 0.100 | 6.7% | $2.34",
    "main.render | web | 0.100 | 6.7% | $2.34",
  ]);

  await expect.poll(() => ui.rows("Cost")).toContain("web shop | 1.00 | – | $23.36 | – | $23.36");
  await expect(page.getByText("at the default price of $0.032 a core-hour")).toBeVisible();
  const by = page.getByRole("combobox", { name: "Add up by" });
  await by.focus();
  await by.selectOption("label_team");
  await expect.poll(() => ui.rows("Cost")).toContain("(none) | 0.500 | – | $11.68 | – | $11.68");

  const advice = page.getByRole("region", { name: "Advice" });
  await expect(advice.locator("summary")).toHaveText(/^Regular expressions are compiled again and again\s*web shop\s*0.600 cores\s*\$14.02 a month$/);
  await advice.locator("summary").click();
  await expect(advice).toContainText("It comes from main.route (100%).");
  await ui.expectAccessible();

  await page.getByRole("table", { name: "Cost", exact: true }).getByRole("link", { name: "blue" }).click();
  await expect.poll(() => ui.rows("Functions")).toContainEqual(expect.stringMatching(/^regexp.MustCompile .* 60.0%$/));
  await ui.button("Own code").click();
  await expect.poll(async () => (await ui.rows("Functions"))[0]).toMatch(/^main.route \| .* 80.0% \| .* 80.0%$/);
  await expect(ui.figure("A month, estimated")).toHaveText("$23.36");
});
