/** The labels of samples: splitting by them, selecting them and comparing their values. */

import { readFile } from "node:fs/promises";
import { expect } from "@playwright/test";
import { podOf, test } from "./rig/collector";

const WEB = 'cpu{workload="web"}';
const SPAN = "00000000000000ab";

test.beforeEach(async ({ collector }) => {
  await collector.runWithFiles(podOf("web-1"), [6, 2], { "serve@w.py;pay@w.py": 0.5, "serve@w.py;fraud@w.py": 0.1, "serve@w.py;list@w.py": 0.2, "serve@w.py;ping@w.py": 0.05, "gc@w.py": 0.15 }, {
    "serve@w.py;pay@w.py": { endpoint: "POST /pay", thread: "http-N" },
    "serve@w.py;fraud@w.py": { endpoint: "POST /pay", thread: "http-N", span_id: SPAN },
    "serve@w.py;list@w.py": { endpoint: "GET /cart", thread: "http-N" },
    "serve@w.py;ping@w.py": { endpoint: "[other]", thread: "http-N" },
  });
});

test("one click splits by endpoint, and another narrows to one", async ({ ui, page, collector }) => {
  await ui.open({ query: WEB, ...collector.range(6, 2) });
  await expect(page.getByRole("group", { name: "Split samples" }).getByRole("button")).toHaveText(["by endpoint", "by thread"]);
  await ui.button("by endpoint").click();
  const legend = page.getByRole("list", { name: "Series" }).getByRole("link");
  await expect(legend).toHaveText(["POST /pay", "GET /cart", "no endpoint", "[other]: values that were too rare to keep"]);
  await ui.expectAccessible();

  await legend.first().click();
  await expect(ui.selector).toHaveValue('cpu{workload="web", endpoint="POST /pay"}');
  await expect(ui.figure("Cores")).toHaveText("0.600");
  const saved = await readFile(await (await ui.download("Folded")).path(), "utf8");
  expect(saved.trim().split("\n")).toEqual(["serve;fraud 2400", "serve;pay 12000"]);

  await page.goBack();
  await page.keyboard.press("Escape");
  await legend.filter({ hasText: "no endpoint" }).click();
  await expect(ui.figure("Cores")).toHaveText("0.150");
});

test("the picker completes a thread", async ({ ui, collector }) => {
  await ui.open({ query: WEB, ...collector.range(6, 2) });
  await ui.filter("thread", "http-N");
  await expect(ui.figure("Cores")).toHaveText("0.850");
});

test("two endpoints are set side by side, from the timeline or from Compare", async ({ ui, page, collector }) => {
  const selectors = page.getByRole("textbox", { name: "Selector" });
  const expectPair = async () => {
    await expect(selectors.first()).toHaveValue('cpu{workload="web", endpoint="GET /cart"}');
    await expect(selectors.last()).toHaveValue('cpu{workload="web", endpoint="POST /pay"}');
    await expect.poll(() => ui.rows("Functions")).toContain("list gone | 100% | 0% | −100.0 pt | −100.0 pt");
  };
  await ui.open({ query: WEB, split: "endpoint", ...collector.range(6, 2) });
  await page.getByRole("link", { name: "Compare the top two" }).click();
  await expectPair();

  await ui.open({ page: "compare", query: WEB, ...collector.range(6, 2) });
  await ui.button("Two side by side").click();
  await ui.pick("endpoint", "GET /cart");
  await expect(page.getByRole("listbox").getByRole("option").locator("bdi")).toHaveText(["POST /pay", "[other]"]);
  await page.keyboard.press("Enter");
  await expectPair();
});

test("a span's ID can be pasted into the selector or the picker", async ({ ui, page, collector }) => {
  await ui.open({ query: WEB, ...collector.range(6, 2) });
  await ui.selector.fill(`span_id="${SPAN}"`);
  await ui.selector.press("Enter");
  await expect(ui.selector).toHaveValue(`cpu{span_id="${SPAN}"}`);
  await expect(ui.title).toHaveText(`span ${SPAN}`);
  await expect(ui.figure("Cores")).toHaveText("0.100");
  await expect(ui.timeline).toBeVisible();
  await ui.settle();
  await expect(page.getByRole("alert").or(page.getByText("No marks"))).toHaveCount(0);

  await ui.open({ query: WEB, ...collector.range(6, 2) });
  await ui.button("+ Filter").click();
  await page.getByRole("combobox", { name: "Label or value" }).fill(SPAN.toUpperCase());
  await page.keyboard.press("Enter");
  await expect(ui.selector).toHaveValue(`cpu{workload="web", span_id="${SPAN}"}`);
  await expect(ui.figure("Cores")).toHaveText("0.100");
});
