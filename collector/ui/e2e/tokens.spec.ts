/** A reader whose token is taken away. */

import { expect } from "@playwright/test";
import { podOf, test, tokenOf } from "./rig/collector";

test.use({ guarded: true });

test("a removed token gives the reason in place of a download, after a reload, and in a link", async ({ ui, page, collector }) => {
  await collector.run(podOf("web-1"), [1, 0], { "web;parse": 1 });
  const link = `./?${new URLSearchParams(collector.range(1, 0)).toString()}#token=${tokenOf("read")}`;
  const saved: string[] = [];
  page.on("download", (download) => saved.push(download.suggestedFilename()));
  await page.goto(link);
  await expect(ui.figure("CPU time")).toHaveText("1 min");
  await ui.settle();
  await ui.button("Download").click();

  await collector.replaceToken("read");
  await expect.poll(async () => (await page.request.get("api/v1/targets")).status()).toBe(401);
  await page.getByRole("link", { name: /^pprof/ }).click();
  await expect(page.getByRole("note")).toContainText("its token was removed");
  await page.reload();
  await expect(page.getByRole("note")).toContainText("its token was removed");
  expect(saved).toEqual([]);

  await page.context().clearCookies();
  await page.goto(link);
  await expect(page.getByRole("alert")).toContainText("the token is not known");
});
