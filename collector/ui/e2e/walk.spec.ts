/** A seeded random walk through the page. WALK_STEPS and WALK_SEED choose it. */

import { expect, type Page } from "@playwright/test";
import { ROW_HEIGHT } from "../src/flame/paint";
import { type Collector, podOf, test } from "./rig/collector";
import { locate, read, readTooltip, type Screen, settle } from "./rig/screen";

const STEPS = Number(process.env.WALK_STEPS ?? 40);
const SEED = Number(process.env.WALK_SEED ?? 1);
/** A step that takes longer has hung. */
const STEP_MILLISECONDS = 60_000;
const PROGRESS_STEPS = 100;
const MINUTES = 12;
const SEARCHES = ["parse", "handle", "handle (users.py)", "^re", "a", "scan|escape", "(", "nothing"];

// Drawing takes most of a step's time.
test.use({ viewport: { width: 960, height: 720 } });

/** Mulberry32. */
function randomOf(seed: number) {
  let state = seed;
  const next = () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), 1 | state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  return { next, among: <T>(items: T[]) => items[Math.floor(next() * items.length)] };
}

type Random = ReturnType<typeof randomOf>;

/** A rollout, uneven pods, recursion, namesakes, and minutes in which nothing was recorded. */
async function fill(collector: Collector) {
  const web = (parse: number) => ({ "web;main;parse": parse, "web;main;parse;parse;scan": 0.2, "web;main;render;escape": 0.15, "web;tick;parse;scan": 0.05, "web;main": 0.03 });
  for (const pod of ["web-1", "web-2"]) await collector.run(podOf(pod), [MINUTES, 7], { ...web(0.1), "web;main;legacy": 0.1 });
  for (const pod of ["web-3", "web-4", "web-5"]) await collector.run(podOf(pod, { image: "web:2" }), [5, 0], { ...web(0.3), "web;main;audit;scan": 0.07 });
  await collector.run(podOf("db-1", { namespace: "data", node: "node-2" }), [10, 7], { "db;main;query;scan": 0.6, "db;main;query;plan;query": 0.1 });
  await collector.runWithFiles(podOf("api-1", { node: "node-2" }), [4, 0], {
    "main@app.py;handle@orders.py;parse@json.py": 0.3,
    "main@app.py;handle@orders.py": 0.2,
    "main@app.py;handle@users.py;handle@orders.py": 0.1,
    "main@app.py;handle@users.py": 0.15,
  });
}

/** Each does its step with the mouse or the keys if the page offers it, and says whether it did. */
function movesOf(page: Page, random: Random): Record<string, () => Promise<boolean>> {
  const find = (selector: string, text = /(?:)/) => locate(page, selector, text, random.next());
  const click = (selector: string, text?: RegExp) => async () => {
    const box = await find(selector, text);
    if (box) await page.mouse.click(box.x + box.width / 2, box.y + box.height / 2);
    return box !== undefined;
  };
  const button = (text: RegExp) => click("main :is(button, a)", text);
  const select = click(".functions tbody button");
  const onFunction = (text: RegExp) => async () => {
    if (!(await find(".function-card")) && !(await select())) return false;
    await settle(page);
    await click(".function-card button", text)();
    return true;
  };
  const complete = (opener: RegExp) => async () => {
    if (!(await button(opener)())) return false;
    await page.waitForFunction(() => document.querySelector('.picker[aria-busy="false"]') !== null);
    const option = click("[role=option]");
    // The first is a label, and the second one of its values.
    const picked = await option() && await option();
    if (!picked) await page.keyboard.press("Escape");
    return picked;
  };
  return {
    filter: complete(/^\+ Filter$/),
    "single out": complete(/^One against the rest$/),
    "remove a filter": click(".query .chip"),
    "remove a focus or a hiding": click(".profile .chip, .profile .state button"),
    widen: button(/^(Zoom out|Widen the range|Show everything)$/),
    brush: async () => {
      const box = await find(".timeline-plot");
      if (!box) return false;
      const moveTo = (fraction: number) => page.mouse.move(box.x + fraction * box.width, box.y + box.height - 5);
      await moveTo(0.01 + 0.4 * random.next());
      await page.mouse.down();
      await moveTo(0.59 + 0.4 * random.next());
      await page.mouse.up();
      return true;
    },
    select,
    focus: onFunction(/^Focus$/),
    hide: onFunction(/^Hide$/),
    callers: onFunction(/^Callers$/),
    close: button(/^Close$/),
    invert: button(/^Invert$/),
    fold: button(/^Fold recursion$/),
    view: click("[aria-label=View] button"),
    sort: click(".functions thead button"),
    search: async () => {
      if (!(await click(".flame-search input")())) return false;
      await page.keyboard.press("ControlOrMeta+A");
      if (new URL(page.url()).searchParams.has("search")) await page.keyboard.press("Delete");
      else await page.keyboard.insertText(random.among(SEARCHES) ?? "");
      await settle(page);
      await page.keyboard.press(random.next() < 0.5 ? "Enter" : "Tab");
      return true;
    },
    zoom: async () => {
      const box = await find("canvas");
      if (box) await page.mouse.click(box.x + random.next() * box.width, box.y + (1.5 + Math.floor(3 * random.next())) * ROW_HEIGHT);
      return box !== undefined;
    },
    compare: () => click("header nav a", page.url().includes("page=compare") ? /Explore/ : /Compare/)(),
    footing: button(/^(Share|Absolute|Swap|Show their sums|Show each pod)$/),
    back: async () => {
      if (await page.evaluate("navigation.canGoBack") !== true) return false;
      await page.goBack();
      return true;
    },
    reload: async () => (await page.reload()) !== null,
  };
}

/**
 * A frame is one of a function's call paths, so only two kinds have the function's own figures: the top row of an inverted
 * graph has its self value, and that of its callers has both. `twin` has the same view as `page`, and is taken to the callers.
 */
async function expectAgreement(page: Page, twin: Page, { rows, card, hasGraph }: Screen, random: Random): Promise<string[]> {
  const checked = [];
  const rowOf = (wanted: string | undefined) => rows.find(({ label }) => label === wanted);
  if (rowOf(card?.label)) {
    expect(card, "the card").toEqual(rowOf(card?.label));
    checked.push("card and table");
  }
  const url = new URL(page.url());
  if (hasGraph && url.searchParams.has("invert") && url.searchParams.get("view") !== "callers") {
    const tooltip = await readTooltip(twin, 0.02 + 0.96 * random.next());
    if (rowOf(tooltip.label)) {
      expect(tooltip.self, `the inverted frame of ${tooltip.label}`).toEqual(rowOf(tooltip.label)?.self);
      checked.push("inverted tooltip and table");
    }
  }
  const figures = card ?? random.among(rows);
  if (!figures) return checked;
  url.searchParams.set("view", "callers");
  url.searchParams.set("function", figures.label);
  await twin.evaluate((next) => {
    history.replaceState(null, "", next);
    dispatchEvent(new PopStateEvent("popstate"));
  }, url.href);
  const callers = await read(twin);
  expect({ card: callers.card, tooltip: await readTooltip(twin, 0.5) }, "among the callers").toEqual({ card: figures, tooltip: figures });
  return [...checked, "tooltip, card and table"];
}

test(`a random walk of ${STEPS} steps from the seed ${SEED} always shows one answer, which its URL gives again`, async ({ ui, page, context, collector }) => {
  test.setTimeout(2 * (STEPS + 1) * STEP_MILLISECONDS);
  await fill(collector);
  const random = randomOf(SEED);
  const moves = Object.entries(movesOf(page, random));
  const counts = new Map<string, number>();
  const errors: string[] = [];
  context.on("weberror", (error) => errors.push(error.error().message));
  const start = { query: "cpu", ...collector.range(6, 0) };
  await ui.open(start);
  let screen = await read(page);
  // Each URL is loaded there afresh, so that nothing else carries the view over.
  const twin = await context.newPage();

  const move = async () => {
    // A walk that has narrowed itself down to nothing would check nothing.
    if (!screen.hasProfile && random.next() < 0.5) return ui.open(start).then(() => "start again");
    for (;;) {
      const [name = "", attempt] = random.among(moves) ?? [];
      if (await attempt?.()) return name;
    }
  };
  const check = async () => {
    await twin.goto(page.url(), { waitUntil: "commit" });
    const again = await read(twin);
    expect({ screen: again, alerts: screen.alerts, errors }, "the same URL in another tab").toEqual({ screen, alerts: [], errors: [] });
    expect(screen.texts.join("\n")).not.toMatch(/NaN|undefined|Infinity|null/);
    return expectAgreement(page, twin, screen, random);
  };
  const timeout = STEP_MILLISECONDS;
  for (let number = 1; number <= STEPS; number++) {
    const name = await test.step(`step ${number}, from ${page.url()}`, async () => {
      const taken = await move();
      screen = await read(page);
      return taken;
    }, { timeout });
    const checked = await test.step(`after step ${number} (${name}), at ${page.url()}`, check, { timeout });
    for (const what of [name, ...checked]) counts.set(what, (counts.get(what) ?? 0) + 1);
    if (number % PROGRESS_STEPS === 0) console.log(`${number} steps`);
  }
  console.log([...counts].sort().map(([what, count]) => `${what}: ${count}`).join("; "));
  expect(counts.get("tooltip, card and table")).toBeGreaterThan(STEPS / 4);
});
