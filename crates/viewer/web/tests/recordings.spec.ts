/** Every view, on real recordings, against the numbers of `calor report`. */

import { expect, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { join, resolve } from "node:path";
import { cells, drag, field, grid, Sandbox, onTrack, point, show, test, tip } from "./sandbox";

const sandbox = new Sandbox();
const ALL = ["--call-stack-limit-percent", "0"];
const orZero = (share: string) => share || "0.00%";

/** Rows that have the same weight may come in either order, so each is looked for among all. */
function expectAmong(rows: string[][], reported: string[][]) {
  const known = new Set(reported.map((row) => row.join(" | ")));
  expect(rows.length).toBeGreaterThan(0);
  expect(rows.map((row) => row.join(" | ")).filter((row) => !known.has(row))).toEqual([]);
}

/** `words` are the files and the filters that stand for the page's selection. */
async function expectSummary(page: Page, words: string[]) {
  await show(page, "Summary");
  const table = sandbox.rows("report", ...words).map(([self, total, module, name]) => [self, total, name, module]);
  const hottest = await cells(page.locator("#hottest"));
  expectAmong(hottest, table);
  expect(hottest.map(([self]) => self)).toEqual(table.slice(0, hottest.length).map(([self]) => self));
  const categories = (await cells(page.locator("#categories"))).map(([name, , share]) => [share, name]);
  expect(categories.sort()).toEqual(sandbox.rows("report", ...words, "--sort", "category").map(([share, , name]) => [share, name]).sort());
  return table;
}

async function expectEveryView(page: Page, words: string[]) {
  const table = await expectSummary(page, words);
  const heading = sandbox.calor("report", ...words).split("\n")[1];
  await expect(page.locator("#weight")).toHaveText(heading.slice(heading.lastIndexOf(": ") + 2));
  const tree = (...flags: string[]) => sandbox.rows("report", ...words, ...flags, ...ALL).map((row) => [...row.slice(0, -3), row.at(-2) ?? ""]);
  const [topDown, bottomUp] = [tree("--top-down"), tree("--bottom-up")];

  await show(page, "Flame graph");
  const first = await point(page, 1, 0.001);
  expect([first?.figures.Total[1], first?.figures.Self[1]]).toEqual(topDown[0].slice(0, 2));
  await page.keyboard.press("i");
  expect((await point(page, 1, 0.001))?.figures.Total[1]).toBe(bottomUp[0][0]);
  await page.keyboard.press("i");

  await show(page, "Tree");
  expectAmong((await cells(grid(page, "Call tree"))).map(([total, self, name]) => [total, orZero(self), name]), topDown);
  const stack = await cells(grid(page, "Heaviest stack"));
  expect(stack[0][0]).toBe(topDown[0][0]);
  expectAmong(stack, topDown.map(([total, , name]) => [total, name]));

  await show(page, "Heavy");
  expectAmong(await cells(grid(page, "Functions and their callers")), table);
  await page.keyboard.press("Home");
  await page.keyboard.press("*");
  expectAmong((await cells(grid(page, "Functions and their callers"))).map(([self, , name]) => [self, name]), bottomUp);

  await show(page, "Function");
  expectAmong((await cells(grid(page, "Functions"))).map(([self, total, name]) => [orZero(self), total, name]), table.map((row) => row.slice(0, 3)));
  // `--callers` goes by name, so it must be a name that only one function has.
  const unique = table.find(([, , name]) => /^[\w:]+$/.test(name) && table.filter((row) => row[2].split("(")[0] === name).length === 1 && bottomUp.some((row) => row[1] === name));
  const name = unique?.[2] ?? "";
  await page.locator("#search").fill(`^${name}$`);
  await grid(page, "Functions").getByText(name, { exact: true }).click();
  await expect(page.locator("#matched")).toContainText(`${unique?.[1]} matched`);
  await page.keyboard.press("Escape");
  const [callers, callees] = [await cells(grid(page, "Callers")), await cells(grid(page, "Callees"))];
  expectAmong([...callers, [unique?.[1] ?? "", name]], tree("--callers", name));
  expectAmong([...callees.map(([total, self, callee]) => [total, orZero(self), callee]), [unique?.[1] ?? "", unique?.[0] ?? "", name]], tree("--callees", name));
  expect(callers.length + callees.length).toBeGreaterThan(0);

  await show(page, "Source");
  await expect(page.locator(".source h2")).toContainText(new RegExp(`^${name}.*Total .*\\(${unique?.[1]}\\)`));
  await expect(grid(page, "Source").locator(".grid-row").first()).toBeVisible();

  // A call's aggregated total is that of its node in the tree.
  await show(page, "Chart");
  for (const key of ["ArrowDown", "ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
  await expect(page.locator("#tooltip")).toContainText("Aggregated total");
  await expect.poll(async () => {
    const [call, selected] = [await tip(page), await page.locator("footer .name").innerText()];
    const shares = ["total", "self"].map((kind) => Object.entries(call?.figures ?? {}).find(([label]) => label.startsWith(`Aggregated ${kind}`))?.[1][1]);
    return topDown.some((row) => row.join() === [...shares, selected].join());
  }).toBe(true);

  await show(page, "Timeline");
  const range = await drag(page, page.locator(".timeline .pane"), 0.1, 0.9);
  await expectSummary(page, [...words, "--time", range]);
  await page.locator(".chip").click();
}

test("rustc", async ({ page }) => {
  const rustc = join(execFileSync("rustc", ["--print", "sysroot"], { encoding: "utf8" }).trim(), "bin/rustc");
  sandbox.calor("record", "-f", "2000", "-o", "rustc.calor", "--", rustc, "-O", "-g", "--emit=obj", resolve("../../../programs/inlined.rs"));
  await sandbox.open(page, ["rustc.calor"]);
  await expect(page.locator("h1")).toContainText("inlined.rs");
  await expect(page.locator("#run")).toContainText("reach the root");
  await expectEveryView(page, ["rustc.calor"]);

  // The second track is that of the busiest thread.
  await page.locator("#strip canvas").click({ position: { x: 60, y: 48 } });
  const tid = /tid (\d+)/.exec(await page.locator(".chip").innerText())?.[1] ?? "";
  await expectSummary(page, ["rustc.calor", "--tids", tid]);
});

test("Node with a worker", async ({ page }) => {
  sandbox.run(process.execPath, "--cpu-prof", "--cpu-prof-dir=node", resolve("tests/worker.mjs"));
  const files = sandbox.run("sh", "-c", "ls node/*").trim().split("\n");
  await sandbox.open(page, [...files, "--src-dir", resolve("tests")]);
  await expectEveryView(page, files);

  await page.locator("#search").fill("countPrimes");
  await page.locator("#hottest button.name").first().dblclick();
  await expect(grid(page, "Source")).toContainText("while (divisor * divisor <= number");
  await page.keyboard.press("t");
  await show(page, "Tree");
  const [worker, ...below] = await cells(grid(page, "Call tree"));
  expect(worker[2]).toMatch(/^CPU\.[\d.]+\.1\.\d+$/);
  expect(below.filter(([, , name]) => name.startsWith("CPU."))).toEqual([]);
  expect(sandbox.rows("report", ...files, "--sort", "comm").map(([share, , name]) => `${share} ${name}`)).toContain(`${worker[0]} ${worker[2]}`);
});

test("a run with its waits", async ({ page }) => {
  sandbox.compile("waits");
  sandbox.calor("record", "--offcpu", "-e", "cpu-clock", "-o", "waits.calor", "./waits", "quarter");
  await sandbox.open(page, ["waits.calor"]);
  await page.getByLabel("Event").selectOption("wall");
  expect(await field(page, "event")).toBe("wall");
  await expectEveryView(page, ["waits.calor", "--event", "wall"]);
  await page.getByLabel("Event").selectOption("off-cpu");
  await expectSummary(page, ["waits.calor", "--event", "off-cpu"]);

  const seen = new Set<string>();
  for (let step = 0; step < 60; step++) {
    await page.mouse.move(...(await onTrack(page.locator("#strip"), step / 60)));
    for (const [label, [share]] of Object.entries((await tip(page))?.figures ?? {})) if (parseFloat(share) > 20) seen.add(label);
  }
  expect([...seen].sort()).toEqual(["CPU", "Waiting"]);
});

test("an Android app from the corpus", async ({ page }) => {
  if (!process.env.CALOR_CORPUS) console.log("SKIPPED: CALOR_CORPUS names no folder of other tools' files");
  test.skip(!process.env.CALOR_CORPUS);
  const file = join(process.env.CALOR_CORPUS ?? "", "perf-script/perf_display_bitmaps.UiThread.perf-script");
  await sandbox.open(page, [file]);
  await expectEveryView(page, [file]);
});
