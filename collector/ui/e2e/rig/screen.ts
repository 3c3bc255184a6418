/**
 * Reads the page with one script for each question. A walk asks tens of thousands, which would take
 * several times as long with Playwright's locators.
 */

import type { Page } from "@playwright/test";
import { ROW_HEIGHT } from "../../src/flame/paint";

/** A function's self and total: shares, or changes in a comparison. */
export interface Figures {
  label: string;
  self: string;
  total: string;
}

export interface Screen {
  /** All that a reader is told. */
  texts: string[];
  alerts: string[];
  rows: Figures[];
  card: Figures | undefined;
  hasProfile: boolean;
  hasGraph: boolean;
}

/** Waits until nothing on the page is loading. */
export async function settle(page: Page) {
  await page.evaluate(async () => {
    const isCalm = () => document.querySelector("main") && !document.querySelector('.loading, [aria-busy="true"]');
    // One answer often starts the next request, a frame later.
    for (let calmFrames = 0; calmFrames < 2;) {
      await new Promise((done) => (isCalm() ? requestAnimationFrame(done) : setTimeout(done, 10)));
      calmFrames = isCalm() ? calmFrames + 1 : 0;
    }
  });
}

export async function read(page: Page): Promise<Screen> {
  await settle(page);
  return page.evaluate(() => {
    const all = (selector: string, within: ParentNode = document) => [...within.querySelectorAll<HTMLElement>(selector)];
    const textsOf = (selector: string) => all(selector).map(({ textContent }) => textContent);
    const figures = (label = "", [self = "", total = ""]: (string | undefined)[]) => ({ label, self, total });
    const costs = all(".function-card .cost > span").map((part) => /\((.*)\)$/.exec(part.textContent)?.[1] ?? part.querySelector("b")?.textContent);
    const told = ".summary :is(h1, p, dl), .notice, .state, .side-total, .functions tr, .function-card > :is(h2, p, .namesakes), .flame-bar, .flame-note, .flame-search, .flame-legend, .chip, .timeline-ceiling, [aria-pressed=true]";
    // The collector's estimate of when a series last had data moves with its clock.
    const timeless = textsOf(told).map((text) => text.replace(/(have data between about .*) and .*/, "$1"));
    return {
      texts: [...timeless, ...[...document.querySelectorAll<HTMLInputElement>("main :is(input, select)")].map(({ value }) => value)],
      alerts: textsOf("[role=alert]"),
      rows: all(".functions tbody tr").map((row) => figures(row.querySelector("button")?.title, all("td.bar", row).map((cell) => (cell.querySelector(".share") ?? cell).textContent))),
      card: costs.length > 0 ? figures(textsOf(".function-card h2")[0], costs) : undefined,
      hasProfile: all(".profile").length > 0,
      hasGraph: all("canvas").length > 0,
    };
  });
}

/** Points at the first graph's top row, at `fraction` of its width. */
export function readTooltip(page: Page, fraction: number): Promise<Figures> {
  return page.evaluate(async (at) => {
    const canvas = document.querySelector("canvas");
    const { left = 0, top = 0, width = 0 } = canvas?.getBoundingClientRect() ?? {};
    canvas?.dispatchEvent(new MouseEvent("mousemove", { clientX: left + at.fraction * width, clientY: top + at.y }));
    await new Promise((done) => setTimeout(done));
    const tooltip = canvas?.closest(".flame")?.querySelector(".flame-tooltip");
    const [total = "", self = ""] = [...tooltip?.querySelectorAll("tbody td:last-child") ?? []].map(({ textContent }) => textContent);
    return { label: tooltip?.querySelector("bdi")?.textContent ?? "", self, total };
  }, { fraction, y: 1.5 * ROW_HEIGHT });
}

/** Scrolls to one of the elements that match, and gives its box. `choice` is from 0 to 1. */
export function locate(page: Page, selector: string, text: RegExp, choice: number) {
  return page.evaluate((wanted) => {
    const found = [...document.querySelectorAll(wanted.selector)].filter((element) => element.checkVisibility() && wanted.text.test(element.textContent));
    const chosen = found[Math.floor(wanted.choice * found.length)];
    chosen?.scrollIntoView({ block: "nearest" });
    const box = chosen?.getBoundingClientRect();
    return box && { x: box.x, y: box.y, width: box.width, height: box.height };
  }, { selector, text, choice });
}
