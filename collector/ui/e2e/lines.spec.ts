/** A function's lines and source. tests/e2e/lines/languages.rs runs the programs, and revisions.rs has the values of `tax`. */

import { expect } from "@playwright/test";
import { test, variable } from "./ui";

type Program = Record<"query" | "name" | "caller" | "line" | "text" | "file" | "url", string>;

test("in each language the hot line is first, beside its source as text", async ({ ui, page }) => {
  for (const { query, name, caller, line, text, file, url } of JSON.parse(variable("PROGRAMS")) as Program[]) {
    await ui.open({ query, function: name });
    await ui.card.getByRole("button", { name: "Lines" }).click();
    await expect.poll(async () => (await ui.rows("Lines"))[0]).toContain(`% | ${line} | ${text}`);
    await expect(page.getByRole("link", { name: file })).toHaveAttribute("href", url);
    expect((await ui.rows("Called by"))[0]).toContain(`${caller} | `);
  }
  await ui.expectAccessible();
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
    await page.screenshot({ path: test.info().outputPath(`${colorScheme}.png`) });
    await ui.button("In order").click();
  }
});

test("lines are of one revision, which can be chosen, and a caller leads to its own", async ({ ui, page }) => {
  await ui.open({ query: 'cpu{workload="tax"}', function: "tax", view: "lines" });
  await ui.expectRows("Lines", ["600 ms | 600 ms | 100% | 4 | return rates.of(x)"]);
  await page.getByLabel("in one of 2 revisions").selectOption({ index: 1 });
  await ui.expectRows("Lines", ["200 ms | 200 ms | 100% | 2 | return x * 19"]);
  await ui.button("In order").click();
  await ui.expectRows("Lines", ["1 | def tax(x):", "200 ms | 200 ms | 100% | 2 | return x * 19"]);

  await page.getByRole("table", { name: "Called by" }).getByRole("button", { name: "checkout" }).click();
  await ui.expectRows("Calls", ["tax | 800 ms | 100%"]);
  await expect(page.getByRole("note").filter({ hasText: "No source" })).toContainText("no file there is like app/web.py");
});
