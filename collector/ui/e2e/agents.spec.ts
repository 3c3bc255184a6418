/** Agents that come and go, and the captures that they deliver. capture.spec.ts has a real agent's. */

import { expect, type Page } from "@playwright/test";
import { Agent } from "./rig/agent";
import { MINUTE, podOf, test } from "./rig/collector";

const WEB_1 = podOf("web-1");
const WEB_2 = podOf("web-2");
const LOAD = { "web;parse": 0.75, "web;render": 0.25 };

/** Lets the page's next refresh come at once, until `check` passes. */
async function refreshUntil(page: Page, check: () => Promise<void>) {
  await expect(async () => {
    await page.clock.fastForward(10_000);
    await check();
  }).toPass({ intervals: [100] });
}

const SOON = { timeout: 500 };

test("an agent that dies or ends stays listed with its containers, by the collector's clock", async ({ ui, page, collector }) => {
  const [healthy, dying, ending] = [1, 2, 3].map((n) => new Agent(collector, `node-${n}`, [podOf(`web-${n}`, { node: `node-${n}` })]));
  healthy?.report({ clockSkewSeconds: -86_400 });
  await page.clock.install({ time: Date.now() + 2 * MINUTE });
  await ui.open({ page: "targets" });
  await refreshUntil(page, () => expect(ui.figure("Targets")).toHaveText("3", SOON));
  await ui.expectRows("Agents", [/^node-1 \| reporting its clock is 24 h behind/, /^node-2 \| reporting \|/, /^node-3 \| reporting \|/]);

  dying?.die();
  ending?.send({ goodbye: {} });
  await refreshUntil(page, () => expect(ui.figure("Agents reporting")).toHaveText("1 of 3", SOON));
  await ui.expectRows("Agents", [/^node-2 \| silent last heard .* ago/, /^node-3 \| stopped last heard .* ago/, /^node-1 \| reporting/]);
  await ui.expectRows("Containers", ["web-2 / app shop | node-2 | agent silent", "web-3 / app shop | node-3 | agent stopped", /^web-1 .* Capture$/]);
  await ui.expectAccessible();
});

test("the capture form finds its workload from a selector that names a thread", async ({ ui, page, collector }) => {
  new Agent(collector, "node-1", [WEB_1, podOf("db-1")]);
  await page.clock.install();
  await ui.open({ page: "captures", query: 'cpu{workload="web", thread="http-N"}' });
  await refreshUntil(page, () => expect(page.getByLabel("Workload")).toHaveValue('cpu{namespace="shop", workload="web"}', SOON));
  await expect(page.getByRole("note")).toHaveText("A capture records whole containers, so the filter on thread is not used.");
});

test("an OOM kill looks like one, shows its notes at once, and is compared with its own workload", async ({ ui, page, collector }) => {
  await collector.run(WEB_2, [10, 2], LOAD);
  await collector.run(podOf("db-1"), [10, 2], { "db;scan": 2 });
  const agent = new Agent(collector, "node-1", [WEB_1]);
  const profiles = [await agent.record("cpu", LOAD), await agent.record("heap", { "web;grow": 2 ** 20 }, "inuse_space")];
  await ui.open({ capture: await agent.kill(WEB_1, collector.ago(1), profiles, ["The heap profile is 40 s older than the kill."]) });
  await expect(page.getByRole("note")).toHaveText([/^Out of memory: the container was killed at/, "The heap profile is 40 s older than the kill."]);
  await expect(page.getByRole("complementary")).toContainText("30 s before");
  await expect(page.locator(".status")).toHaveText(["OOM kill", "killed"]);
  await expect(page.getByRole("region", { name: "Answer" }).getByRole("heading")).toHaveText("Memory from grow was 1 MiB at the kill. low confidence");
  await ui.button("cpu").click();
  await expect(ui.figure("Cores")).toHaveText("1.00");
  await ui.expectAccessible();
  await ui.button("inuse_space").click();
  await expect(ui.figure("Reading")).toHaveText("1 MiB");

  await ui.button("cpu").click();
  await expect(ui.figure("CPU time")).toHaveText("30 s");
  await page.getByRole("main").getByRole("link", { name: "Compare" }).click();
  await ui.expectRows("Functions", ["parse | 75.0% | 75.0% | 0 | 0", "render | 25.0% | 25.0% | 0 | 0", "web | 0% | 0% | 0 | 0"]);
});

test("a capture of all a workload's pods is compared with that workload", async ({ ui, page, collector }) => {
  await collector.run(WEB_1, [10, 2], LOAD);
  await collector.run(podOf("db-1"), [10, 2], { "db;scan": 2 });
  const agent = new Agent(collector, "node-1", [WEB_1, WEB_2, podOf("db-1")]);
  await page.clock.install();
  await ui.open({ page: "captures", query: 'cpu{workload="web"}' });
  await refreshUntil(page, () => expect(ui.button("Start capture")).toBeEnabled(SOON));
  await page.getByLabel("Engine").selectOption("ebpf");
  const [request] = await Promise.all([page.waitForRequest((sent) => sent.method() === "POST"), ui.button("Start capture").click()]);
  expect(request.postDataJSON()).toMatchObject({ engine: "ebpf", pods: ["web-1", "web-2"] });
  await expect(page).toHaveURL(/capture=/);
  const id = new URL(page.url()).searchParams.get("capture") ?? "";
  await agent.deliver(id, 0, [await agent.record("cpu", LOAD)]);
  await agent.deliver(id, 1, [await agent.record("cpu", { "web;parse": 1 / 3000 })]);
  await expect(page.getByRole("link", { name: /^web-2 \/ app done 1 sample by/ })).toBeVisible();
  await page.getByRole("main").getByRole("link", { name: "Compare" }).click();
  await expect.poll(() => ui.rows("Functions")).toContainEqual(expect.stringMatching(/^parse \| 75.0% \| 75.0%/));
});

test("the form offers Go's events, and captures from the port that is named", async ({ ui, page, collector }) => {
  const agent = new Agent(collector, "node-1", [WEB_1]);
  agent.offerGoPort(WEB_1, "debug");
  await page.clock.install();
  await ui.open({ page: "captures" });
  await refreshUntil(page, () => expect(ui.button("Start capture")).toBeEnabled(SOON));
  await page.getByLabel("Engine").selectOption({ label: "/debug/pprof (Go)" });
  await expect(page.getByRole("group", { name: "Events" }).getByRole("button")).toHaveText(["cpu", "heap", "mutex", "block", "goroutine"]);
  await ui.button("goroutine").click();
  await page.getByLabel("Port").fill("debug");
  await ui.expectAccessible();
  await ui.button("Start capture").click();
  await expect(page.getByRole("group", { name: "Event" }).getByRole("button")).toHaveText(["cpu", "goroutine"]);
});

test("a chosen pod that goes away does not become all of them", async ({ ui, page, collector }) => {
  const agent = new Agent(collector, "node-1", [WEB_1, WEB_2]);
  await page.clock.install();
  await ui.open({ page: "captures" });
  await refreshUntil(page, () => expect(page.getByLabel("Pods")).toBeVisible(SOON));
  await page.getByLabel("Pods").selectOption("web-2");
  agent.profile([WEB_1, podOf("web-3")]);
  await refreshUntil(page, () => expect(page.getByRole("note")).toContainText("web-2 is no longer running", SOON));
  await expect(ui.button("Start capture")).toBeDisabled();
  await page.getByLabel("Pods").selectOption("web-3");
  await expect(ui.button("Start capture")).toBeEnabled();
});
