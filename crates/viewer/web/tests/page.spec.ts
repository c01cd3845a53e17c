import { expect, test, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const ROW = 18;
const HOSTILE = "</script><img src=x onerror=alert(1)>";
const calor = process.env.CALOR ?? resolve("../../../target/debug/calor");
const folder = mkdtempSync(join(tmpdir(), "calor-"));
const run = (program: string, ...words: string[]) =>
  execFileSync(program, words, { cwd: folder, encoding: "utf8", env: { PATH: process.env.PATH, XDG_CACHE_HOME: folder }, stdio: "pipe" });

let complaints: string[];
/** The rows of `calor report`: self, total, module and function. */
let report: string[][];
const reported = (name: string) => report.find((row) => row[3] === name) ?? [];

test.beforeAll(() => {
  for (const name of ["split", "recursion"]) run("gcc", "-O2", resolve(`../../../programs/${name}.c`), "-o", name);
  run("objcopy", "--redefine-sym", `ten=${HOSTILE.replaceAll("=", ":")}`, "split");
  run(calor, "record", "--html", "split.html", "./split", "1000", HOSTILE);
  report = run(calor, "report").split("\n").filter((line) => /^ *[\d.]+% /.test(line)).map((line) => line.trim().split(/ {2,}/));
  run(calor, "record", "-o", "deep.calor", "./recursion", "3000", "8", "300");
  run(calor, "report", "deep.calor", "--html", "-o", "deep.html");
});
test.afterAll(() => rmSync(folder, { recursive: true }));

test.beforeEach(async ({ page }) => {
  complaints = [];
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("request", (request) => request.url().startsWith("file:") || complaints.push(request.url()));
  await page.goto(pathToFileURL(join(folder, "split.html")).href);
});
test.afterEach(() => expect(complaints).toEqual([]));

const cells = (page: Page, row: number) => page.locator("tbody tr").nth(row).locator("td");

/** Points at a row of the flame graph, some fraction of the way across, and returns the tooltip's lines. */
async function point(page: Page, row: number, across: number) {
  const box = await page.locator("canvas").boundingBox();
  if (!box) throw new Error("no canvas");
  await page.mouse.move(box.x + box.width * across, box.y + (row + 0.5) * ROW);
  return (await page.locator("#tooltip").isVisible()) ? page.locator("#tooltip > div").allTextContents() : [];
}

async function rowOf(page: Page, name: string) {
  for (let row = 1; row < 25; row++) if ((await point(page, row, 0.1))[0] === name) return row;
  throw new Error(`${name} is not in the flame graph`);
}

const colourAt = (page: Page, row: number, across: number) =>
  page.locator("canvas").evaluate(
    (canvas: HTMLCanvasElement, [x, y]) => canvas.getContext("2d")?.getImageData(canvas.width * x, y, 1, 1).data.join(),
    [across, row * ROW + 1],
  );

test("the table has the numbers of calor report, and sorts", async ({ page }) => {
  for (const row of [0, 1, 2]) {
    const [own, total, module, name] = report[row];
    await expect(cells(page, row)).toHaveText([own, total, name, module]);
  }
  await page.getByRole("button", { name: "Total" }).click();
  const most = Math.max(...report.map((row) => parseFloat(row[1])));
  await expect(cells(page, 0).nth(1)).toHaveText(`${most.toFixed(2)}%`);
  await expect(page.locator("#facts")).toContainText("reach the root");
});

test("a click zooms the flame graph, and Escape goes back", async ({ page }) => {
  const row = await rowOf(page, "sixty");
  expect((await point(page, row, 0.1))[2]).toContain(`Total ${reported("sixty")[1]}`);
  await page.mouse.down();
  await page.mouse.up();
  expect((await point(page, row, 0.99))[0]).toBe("sixty");
  await expect(page.locator("#reset")).toBeVisible();
  await page.keyboard.press("Escape");
  expect((await point(page, row, 0.7))[0]).toBe("thirty");
  await expect(page.locator("#reset")).toBeHidden();
});

test("a search lights frames up, filters the table and counts each sample once", async ({ page }) => {
  const row = await rowOf(page, "sixty");
  const [sixty, thirty] = [await colourAt(page, row, 0.1), await colourAt(page, row, 0.7)];
  await page.keyboard.press("/");
  await page.keyboard.type("^(sixty|round_of_work)$");
  await expect(page.locator("#matched")).toContainText(`${reported("round_of_work")[1]} matched`);
  await expect(page.locator("tbody tr")).toHaveCount(2);
  expect(await colourAt(page, row, 0.1)).not.toBe(sixty);
  expect(await colourAt(page, row, 0.7)).toBe(thirty);
  await page.locator("#search").fill("alert(1");
  await expect(page.locator("tbody tr")).toHaveCount(1);
});

test("names and the command stay text", async ({ page }) => {
  await expect(page.locator("h1")).toHaveText(`./split 1000 ${HOSTILE}`);
  await expect(cells(page, 2).nth(2)).toHaveText(HOSTILE.replaceAll("=", ":"));
  await expect(page.locator("img")).toHaveCount(0);
});

test("a stack of thousands of frames scrolls", async ({ page }) => {
  await page.goto(pathToFileURL(join(folder, "deep.html")).href);
  await page.locator("#flame").evaluate((pane, top) => pane.scrollTo(0, top), 2998 * ROW);
  await expect.poll(() => rowOf(page, "leaf").catch(() => 0)).toBeGreaterThan(0);
});
