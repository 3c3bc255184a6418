/** Logging in, and what another origin's page can do. tests/e2e/web.rs sets the variables. */

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, type Page } from "@playwright/test";
import { test, variable } from "./ui";

const OPEN = variable("PILOTLIGHT_COLLECTOR");
const GUARDED = variable("GUARDED_COLLECTOR");
const READ_TOKEN = variable("READ_TOKEN");
const UI_LINK = variable("UI_LINK");

async function logIn(page: Page, token: string) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

test.describe("with tokens", () => {
  test.use({ baseURL: GUARDED });

  test("one login opens the view that was asked for, until logging out", async ({ ui, page }) => {
    await ui.open({ query: 'cpu{pod="web-1"}' });
    await expect(page.getByLabel("Token")).toBeFocused();
    await logIn(page, "wrong");
    await expect(page.getByRole("alert")).toContainText("not known");
    await logIn(page, variable("AGENT_TOKEN"));
    await expect(page.getByRole("alert")).toContainText("another role");
    await ui.expectAccessible();

    await logIn(page, ` ${READ_TOKEN} `);
    await expect(ui.figure("CPU time")).toHaveText("45 s");
    await page.reload();
    await expect(ui.figure("CPU time")).toHaveText("45 s");
    expect(await page.evaluate(() => [document.cookie, localStorage.length, sessionStorage.length])).toEqual(["", 0, 0]);

    expect(await (await ui.download("Folded")).failure()).toBeNull();

    await page.getByRole("button", { name: "Log out" }).click();
    await expect(page.getByLabel("Token")).toBeVisible();
    await page.reload();
    await expect(page.getByLabel("Token")).toBeVisible();
  });

  test("a session that ends brings the form back", async ({ ui, page, context }) => {
    await page.clock.install();
    await ui.open({ query: "cpu" });
    await logIn(page, READ_TOKEN);
    await expect(ui.figure("CPU time")).toHaveText("1.5 min");
    await context.clearCookies();
    await page.clock.fastForward(10_000);
    await expect(page.getByLabel("Token")).toBeVisible();
    await expect(page.getByRole("note")).toContainText("Your login has ended");
  });
});

test.describe("through `pilotlight ui`", () => {
  test.use({ baseURL: UI_LINK });

  test("the link logs in, and leaves no token in the address bar", async ({ ui, page }) => {
    await page.goto(UI_LINK);
    await expect(ui.figure("Cores")).toHaveText("9.00");
    expect(page.url()).not.toContain("token");
  });
});

test("a page on another port of loopback can link to the collector, and do nothing else", async ({ page }) => {
  await page.goto(GUARDED);
  await logIn(page, READ_TOKEN);
  await expect(page.getByRole("table", { name: "Workloads" })).toBeVisible();
  const server = createServer((_, response) => {
    response.setHeader("Content-Type", "text/html").end(`<a href="${GUARDED}">profile</a>`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
    for (const collector of [OPEN, GUARDED]) {
      const denied = async () => {
        const metrics = await (await page.request.get(`${collector}/metrics`)).text();
        return Number(/denied_requests_total\{reason="origin"\} (\d+)/.exec(metrics)?.[1]);
      };
      const before = await denied();
      const outcomes = await page.evaluate((base) => Promise.allSettled([
        fetch(`${base}/api/v1/series`, { credentials: "include" }),
        fetch(`${base}/api/v1/flamegraph`, { credentials: "include", mode: "no-cors" }),
        fetch(`${base}/pilotlight.v1.IngestService/Push`, { method: "POST", credentials: "include", mode: "no-cors" }),
      ]).then((all) => all.map(({ status }) => status)), collector);
      expect(outcomes).toEqual(["rejected", "rejected", "rejected"]);
      // The browser hiding the answers is not enough: the collector must not have acted.
      expect(await denied()).toBe(before + 3);
    }
    await page.getByRole("link").click();
    await expect(page.getByRole("table", { name: "Workloads" })).toBeVisible();
  } finally {
    server.close();
  }
});

test("a site that points its name at loopback gets nothing", async ({ page }) => {
  for (const collector of [OPEN, GUARDED, UI_LINK]) {
    const answer = await page.goto(`http://rebound.test:${new URL(collector).port}/api/v1/series`);
    expect(answer?.status()).toBe(403);
    await expect(page.locator("body")).toContainText("--allow-host");
  }
});
