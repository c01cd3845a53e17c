/** What the browser tests share: a folder to run programs in, and ways to read the page and `calor report`. */

import { test as base, expect, type Locator, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

export const CALOR = process.env.CALOR ?? resolve("../../../target/debug/calor");
export const HOSTILE = "</script><img src=x onerror=alert(1)>";
const ROW = 18;

/** A test fails if its page logs an error, opens a dialog, or asks for anything but a file or `calor view`. */
export const test = base.extend({
  page: async ({ page }, use) => {
    const complaints: string[] = [];
    page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(error.stack ?? error.message));
    page.on("dialog", (dialog) => complaints.push(dialog.message()) && dialog.dismiss());
    page.on("request", (request) => request.isNavigationRequest() || /^http:\/\/127\.0\.0\.1:\d+\/\w+\/listing\//.test(request.url()) || complaints.push(request.url()));
    await use(page);
    expect(complaints).toEqual([]);
  },
});

export class Sandbox {
  folder = "";

  constructor() {
    test.beforeAll(() => void (this.folder = mkdtempSync(join(tmpdir(), "calor-"))));
    test.afterAll(() => rmSync(this.folder, { recursive: true }));
  }

  get options() {
    return { cwd: this.folder, env: { PATH: process.env.PATH, XDG_CACHE_HOME: this.folder } };
  }

  run(program: string, ...words: string[]) {
    return execFileSync(program, words, { ...this.options, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 });
  }

  calor(...words: string[]) {
    return this.run(CALOR, ...words);
  }

  put(name: string, content: string | Buffer) {
    writeFileSync(join(this.folder, name), content);
  }

  compile(name: string) {
    this.run("gcc", "-O2", "-g", "-pthread", resolve(`../../../programs/${name}.c`), "-o", name);
  }

  /** `examples/viewer_fixture.rs` describes them. `cargo test` builds it. */
  fixture(name: string) {
    this.put(name, execFileSync(join(dirname(CALOR), "examples/viewer_fixture"), [name]));
    return name;
  }

  /** Writes the page with these arguments, and opens it. */
  async open(page: Page, words: string[], hash = "", command = "report") {
    this.calor(command, ...words, "--html", "-o", "page.html");
    await page.goto(`${pathToFileURL(join(this.folder, "page.html"))}${hash}`);
    await expect(page.locator("main")).toBeVisible();
  }

  /** The cells of the lines of a text report that begin with a share. */
  rows(...words: string[]) {
    return this.calor(...words).split("\n").filter((line) => /^ *\d+\.\d\d% /.test(line)).map((line) => line.trim().split(/ {2,}/));
  }
}

/** A double click at a point of an element, or else at its middle. */
export async function doubleClick(target: Locator, position?: { x: number; y: number }) {
  const page = target.page();
  if (page.context().browser()?.browserType().name() !== "firefox") return target.dblclick({ position });
  // Playwright sends each press to Firefox in a command of its own, and Firefox counts clicks only within one.
  const first = await page.evaluateHandle(() => ({ click: new Promise<MouseEvent>((done) => addEventListener("click", done, { once: true, capture: true })) }));
  await target.click({ position });
  await first.evaluate(async ({ click }) => {
    const { clientX, clientY } = await click;
    await new Promise(requestAnimationFrame);
    const element = document.elementFromPoint(clientX, clientY);
    for (const type of ["mousedown", "mouseup", "click", "dblclick"]) element?.dispatchEvent(new MouseEvent(type, { bubbles: true, cancelable: true, detail: 2, clientX, clientY }));
  });
}

export const show = (page: Page, view: string) => page.getByRole("tab", { name: view }).click();
export const grid = (page: Page, label: string) => page.locator(`.grid[aria-label="${label}"]:visible`);

/** The cells of a table's rows in view. One with a weight and a share gives its share. */
export function cells(rows: Locator) {
  const text = (all: Element[]) =>
    all.map((row) => [...row.children].map((cell) => (cell.querySelector(".share") ?? cell.querySelector("span, mark") ?? cell).textContent ?? ""));
  return rows.locator(".grid-row, tbody tr").evaluateAll(text);
}

export async function tip(page: Page) {
  const tooltip = page.locator("#tooltip");
  if (!(await tooltip.isVisible())) return undefined;
  const rows = await tooltip.locator("tr").evaluateAll((all) => all.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));
  const figures = Object.fromEntries(rows.map(([label, ...values]) => [label, values]));
  return { title: await tooltip.locator(".tip-title").innerText(), figures, notes: await tooltip.locator("p").allTextContents() };
}

/** Points at a row of the graph in view, some fraction of the way across. A chart's rows begin after its ruler. */
export async function point(page: Page, row: number, across: number) {
  const canvas = page.locator("main canvas:visible");
  await canvas.hover({ position: { x: ((await canvas.boundingBox())?.width ?? 0) * across, y: (row + 0.5) * ROW } });
  return tip(page);
}

export function colourAt(page: Page, x: number, y: number, selector = "main canvas:visible") {
  const read = (canvas: HTMLCanvasElement, [across, down]: number[]) => [...(canvas.getContext("2d")?.getImageData(canvas.width * across, down, 1, 1).data ?? [])];
  return page.locator(selector).evaluate(read, [x, y]);
}

/** Where the tracks of a timeline are at some fraction of its time. */
export async function onTrack(pane: Locator, across: number, y = 28) {
  const box = await pane.locator("canvas").boundingBox();
  if (!box) throw new Error("no timeline");
  return [box.x + 220 + (box.width - 220) * across, box.y + y] as const;
}

/** Drags over a timeline, and returns the range in the URL, which is in the form of `--time`. */
export async function drag(page: Page, pane: Locator, from: number, to: number) {
  await page.mouse.move(...(await onTrack(pane, from)));
  await page.mouse.down();
  await page.mouse.move(...(await onTrack(pane, to)), { steps: 3 });
  await page.mouse.up();
  await page.evaluate(() => new Promise(requestAnimationFrame));
  return field(page, "time");
}

export async function field(page: Page, name: string) {
  return new URLSearchParams(await page.evaluate(() => location.hash.slice(1))).get(name) ?? "";
}
