/** Files in and out, and names that try to be markup. The values follow from the stacks in tests/e2e/web.rs. */

import { execFileSync } from "node:child_process";
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { expect, type Page } from "@playwright/test";
import { ODD_CONTAINER, test, Ui, WEB_1 } from "./ui";

const ODD_IMAGE = "<module>\u202eשלום";
const ODD_FRAMES = ["</script><img src=x onerror=alert(1)>", `"double" 'single' &lt`, "<module>", "\u202eשלום עולם"];

const contentsOf = async (ui: Ui, format: string) => readFile(await (await ui.download(format)).path());

async function expectOddFrames(ui: Ui) {
  for (const [i, name] of ODD_FRAMES.entries()) {
    await ui.click(i + 2, 0.5);
    await expect(ui.tooltipName).toHaveText(name);
  }
  await expect(ui.crumbs).toHaveText(["all", "odd", ...ODD_FRAMES]);
  await expect(ui.page.locator("main script, main img, module")).toHaveCount(0);
}

async function drop(page: Page, files: Record<string, string>) {
  const dataTransfer = await page.evaluateHandle((entries) => {
    const transfer = new DataTransfer();
    for (const [name, text] of entries) transfer.items.add(new File([text], name));
    return transfer;
  }, Object.entries(files));
  await page.dispatchEvent("main", "drop", { dataTransfer });
}

test("hostile names stay text in the graph, tooltips and tables", async ({ ui, page }) => {
  const drawn = new Set<string>();
  await page.exposeFunction("drew", (text: string) => drawn.add(text));
  await page.addInitScript(() => { CanvasRenderingContext2D.prototype.fillText = Reflect.get(window, "drew") as () => void; });
  await ui.open();
  await page.getByRole("table", { name: "Workloads" }).getByRole("link", { name: ODD_CONTAINER }).click();
  await expect(ui.selector).toHaveValue(String.raw`cpu{container="</script>\"it's\"\\{}"}`);
  await expect(ui.title).toHaveText(ODD_CONTAINER);
  await expectOddFrames(ui);
  await expect.poll(async () => (await ui.rows("Functions")).map((row) => row.split(" | ")[0]).sort()).toEqual(["odd", ...ODD_FRAMES].sort());
  await expect.poll(() => [...drawn]).toEqual(expect.arrayContaining(ODD_FRAMES));
  await ui.click(2, 0.5);
  await ui.button("Hide").click();
  await expect.poll(() => ui.rows("Functions")).toHaveLength(ODD_FRAMES.length);

  await page.getByLabel("Split by").selectOption("image");
  await page.getByRole("list", { name: "Series" }).getByRole("link", { name: ODD_IMAGE }).click();
  await expect(ui.title).toHaveText(`${ODD_CONTAINER} / ${ODD_IMAGE}`);
  await expect(ui.figure("CPU time")).toHaveText("9 s");
  await expect(page.locator("module")).toHaveCount(0);
});

test("hostile names stay text in HTML, SVG and PDF", async ({ ui, context }, info) => {
  await ui.open({ query: `cpu{container=${JSON.stringify(ODD_CONTAINER)}}` });
  const saved = async (format: string) => {
    const path = info.outputPath(`report.${format.toLowerCase()}`);
    await (await ui.download(format)).saveAs(path);
    return path;
  };
  const [html, svg, pdf] = [await saved("HTML"), await saved("SVG"), await saved("PDF")];
  const report = new Ui(await context.newPage());
  await report.page.goto(pathToFileURL(html).href);
  await expectOddFrames(report);

  await report.page.goto(pathToFileURL(svg).href);
  const inSvg = await report.page.evaluate(() => [...document.querySelectorAll("title")].map(({ textContent }) => textContent).join("\n"));
  expect(await report.page.evaluate(() => document.querySelectorAll("img, module, parsererror").length)).toBe(0);
  // A call graph wraps long names.
  const inPdf = execFileSync("pdftotext", ["-raw", pdf, "-"], { encoding: "utf8" }).replace(/\s/g, "");
  for (const name of [...ODD_FRAMES.slice(0, 3), String.raw`\u{202e}`]) {
    expect(inSvg).toContain(name);
    expect(inPdf).toContain(name.replace(/\s/g, ""));
  }
});

test("each download holds the profile on screen", async ({ ui }) => {
  await ui.open({ query: WEB_1 });
  expect(String(await contentsOf(ui, "Folded"))).toContain("web;main;parse;parse 2700\n");
  expect(String(await contentsOf(ui, "Perf"))).toContain("web;main;parse;parse 2700\n");
  expect(JSON.parse(String(await contentsOf(ui, "JSON")))).toMatchObject({ total: 45e9 });
  expect(String(await contentsOf(ui, "Top"))).toContain("render");
  expect(String(gunzipSync(await contentsOf(ui, "pprof")))).toContain("render");
});

test("a dropped file is shown and converted, and one that is no profile says so", async ({ ui, page }) => {
  await ui.open({ page: "targets" });
  await drop(page, { "build.folded": "\ufeffmake;cc 30\r\n\r\nmake;ld 10\r\n" });
  await expect(ui.title).toHaveText("build.folded / samples");
  await ui.expectRows("Functions", ["cc | 30 75.0% | 30 75.0%", "ld | 10 25.0% | 10 25.0%", "make | 0 0% | 40 100%"]);
  expect(JSON.parse(String(await contentsOf(ui, "JSON")))).toMatchObject({ total: 40 });
  await page.keyboard.press("Escape");
  await ui.expectAccessible();
  await drop(page, { "notes.txt": "Dear diary" });
  await expect(page.getByRole("alert")).toContainText("Cannot show notes.txt");
});

test("a JVM's recording opens with each of its types", async ({ ui, page }) => {
  await ui.open();
  await page.locator("input[type=file]").setInputFiles("../../profile/fixtures/jdk-25.jfr.gz");
  await expect(ui.title).toHaveText("jdk-25.jfr.gz / cpu");
  await expect(ui.button("Module")).toHaveAttribute("aria-pressed", "true");
  await ui.button("alloc_space").click();
  await expect(ui.figure("Total")).toHaveText(/^[\d.]+ [KMG]iB$/);
  await expect.poll(() => ui.rows("Functions")).toContainEqual(expect.stringMatching(/^Hot\./));
});

test("a file stays as it was opened, whatever then happens to it on disk", async ({ ui, page }, info) => {
  const path = info.outputPath("app.jfr.gz");
  await copyFile("../../profile/fixtures/jdk-25.jfr.gz", path);
  await ui.open();
  await page.locator("input[type=file]").setInputFiles(path);
  await expect(ui.title).toHaveText("app.jfr.gz / cpu");
  await writeFile(path, "main;other 1\n");
  await ui.button("alloc_space").click();
  await expect(ui.title).toHaveText("app.jfr.gz / alloc_space");
  expect((await ui.download("SVG")).suggestedFilename()).toBe("app.jfr.gz.alloc_space.svg");

  await drop(page, { "second.folded": "main;other 1\n" });
  await expect(ui.title).toHaveText("second.folded / samples");
  await page.goBack();
  await expect(ui.title).toHaveText("app.jfr.gz / alloc_space");
});

test("files that are dropped together are all opened", async ({ ui, page }) => {
  await ui.open();
  await drop(page, { "a.folded": "main;first 1\n", "b.folded": "main;second 2\n" });
  await ui.expectRows("Functions", [/^first/, /^main/]);
  await page.getByRole("group", { name: "Open files" }).getByRole("button", { name: "b.folded" }).click();
  await ui.expectRows("Functions", [/^second/, /^main/]);
});
