/** The targets that tests/e2e/web.rs reports to the collector with tokens. capture.spec.ts has a real agent's. */

import { expect } from "@playwright/test";
import { ODD_CONTAINER, test, variable } from "./ui";

test.use({ baseURL: variable("GUARDED_COLLECTOR") });

test("targets with losses or errors come first, and lead to their profile and to a capture", async ({ ui, page }) => {
  await page.goto(`./?page=targets#token=${variable("READ_TOKEN")}`);
  await ui.expectRows("Agents", [/^node-1 \| reporting \| 0.1.0 \| .* \| 3$/]);
  await ui.expectRows("Containers", [
    /^etcd kube-system \| node-1 \| scrape failed \| the Go program could not be reached/,
    /^web-2 \/ app shop \| node-1 \| 75.0% \| 100% \| – \| new stacks came faster .*--frequency \| Capture$/,
    `${ODD_CONTAINER} | node-1 | – | – | – | Capture`,
  ]);
  await expect(ui.figure("Incomplete")).toHaveText("2");
  await page.getByText("Which files have lacked names").click();
  await ui.expectRows("Unnamed files", [/^libz.so \| [\d.]+% \| [\d.]+% \| 5eed \| shop\/web$/]);
  await ui.expectAccessible();
  await page.getByRole("link", { name: "web-2 / app" }).click();
  await expect(ui.figure("CPU time")).toHaveText("30 s");

  await page.getByRole("link", { name: "Capture", exact: true }).click();
  await expect(page.getByLabel("Workload").locator(":checked")).toHaveText("shop / web");
  await expect(ui.button("Start capture")).toBeDisabled();
  await expect(page.getByRole("note")).toContainText("Your token can only read");
  await ui.expectAccessible();
});
