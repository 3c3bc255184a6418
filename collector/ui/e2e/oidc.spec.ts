/** Logging in through an OIDC provider. In the cluster, the group `sso:crimson-developers` may view the namespace `crimson`. */

import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, type Page, test } from "@playwright/test";
import { Collector, podOf } from "./rig/collector";
import { CLIENT, listening, OidcProvider } from "./rig/provider";
import { variable } from "./ui";

let provider: OidcProvider;
let collector: Collector;
let directory: string;

test.beforeAll(async () => {
  const placeholder = createServer();
  const port = await listening(placeholder);
  const url = `http://127.0.0.1:${port}`;
  provider = await OidcProvider.start(`${url}/api/v1/callback`);
  directory = await mkdtemp(join(tmpdir(), "pilotlight-oidc-"));
  await writeFile(join(directory, "secret"), `${CLIENT.secret}\r\n`);
  placeholder.close();
  collector = await Collector.start(true, [
    "--kubernetes-auth", `--web-url=${url}`, `--oidc-issuer=${provider.issuer}`, `--oidc-client-id=${CLIENT.id}`,
    `--oidc-client-secret-file=${join(directory, "secret")}`, "--oidc-username-prefix=sso:", "--oidc-groups-prefix=sso:",
  ], port);
  for (const namespace of ["crimson", "cobalt"]) await collector.run(podOf(`${namespace}-web-1`, { namespace }), [2, 0], { [`web;${namespace}_work`]: 1 });
});

test.afterEach(() => { provider.claims = undefined; });

test.afterAll(async () => {
  await collector.stop();
  provider.stop();
  await rm(directory, { recursive: true });
});

async function logIn(page: Page, name: string, query = "") {
  await page.goto(`${collector.url}/${query}`);
  await page.getByRole("link", { name: "Log in with single sign-on" }).click();
  await page.locator("[name=login]").fill(name);
  await page.locator("[name=password]").fill("any");
  await page.getByRole("button", { name: "Sign-in" }).click();
  await page.getByRole("button", { name: "Continue" }).click();
}

const statusOf = async (page: Page) => (await page.request.get(`${collector.url}/api/v1/targets`)).status();

test("a login leads back to the link, shows one namespace, and is over once logged out", async ({ page, context }) => {
  // Signed as those that are refused below.
  provider.claims = {};
  await logIn(page, "crimson", "?page=explore&query=cpu");
  await expect(page).toHaveURL(/page=explore/);
  await expect(page.getByRole("banner")).toContainText("sso:crimson@example.com only crimson");
  await page.getByRole("link", { name: "Overview" }).click();
  await expect(page.getByRole("main")).toContainText("crimson-web");
  await expect(page.getByRole("main")).not.toContainText("cobalt");

  const copied = await context.cookies();
  await page.getByRole("button", { name: "Log out" }).click();
  await expect(page.getByRole("link", { name: "Log in with single sign-on" })).toBeVisible();
  await context.addCookies(copied);
  expect(await statusOf(page)).toBe(401);
});

for (const [fault, claims, refusal] of [
  ["for another audience", { aud: "another-client" }, "Invalid audiences"],
  ["that has expired", { exp: Math.floor(Date.now() / 1000) - 60 }, "Expired"],
  ["of another login", { nonce: "another" }, "Invalid nonce"],
  ["of someone with no role", { groups: [] }, "you are sso:crimson@example.com, but you may not get profiles"],
] as const) {
  test(`an ID token ${fault} is refused`, async ({ page }) => {
    provider.claims = claims;
    await logIn(page, "crimson");
    await expect(page.getByRole("alert")).toContainText(refusal);
    expect(await statusOf(page)).toBe(401);
  });
}

test("a code is good once, and only in the browser that asked for it", async ({ page, context }) => {
  const asked = page.waitForRequest(/api\/v1\/callback/);
  await logIn(page, "crimson");
  const callback = await asked;
  const pending = /(pilotlight-\d+-login-[^=]+)=([^;]+)/.exec((await callback.headerValue("cookie")) ?? "");
  await expect(page.getByRole("button", { name: "Log out" })).toBeVisible();

  await context.clearCookies();
  await page.goto(callback.url());
  await expect(page.getByRole("alert")).toContainText("not begun in this browser");
  await context.addCookies([{ name: pending?.[1] ?? "", value: pending?.[2] ?? "", url: callback.url() }]);
  await page.goto(callback.url());
  await expect(page.getByRole("alert")).toContainText("the provider refused the code: invalid_grant");
  expect(await statusOf(page)).toBe(401);
});

test("a token of the cluster logs in too, and is not in the cookie", async ({ page, context }) => {
  await page.goto(collector.url);
  await page.getByLabel("Or with a token").fill(variable("CLUSTER_TOKEN"));
  await page.getByRole("button", { name: "Log in" }).click();
  await expect(page.getByRole("banner")).toContainText("system:serviceaccount:crimson:viewer only crimson");
  expect((await context.cookies()).map(({ value }) => value)).toEqual([expect.stringMatching(/^login\.[0-9a-f]{64}$/)]);
});
