/** Checks that each view has the numbers of `calor report`. `words` are the files and filters that stand for the page's selection. */

import { expect, type Page } from "@playwright/test";
import { cells, grid, point, show, tip, type Sandbox } from "./sandbox";

const ALL = ["--call-stack-limit-percent", "0"];
const orZero = (share: string) => share || "0.00%";

/** A row of `calor report`, in the order of the page's columns. */
export type Row = [self: string, total: string, name: string, module: string];

/** The page gives no module to the functions that a transform adds. */
export const tableOf = (sandbox: Sandbox, words: string[]) =>
  sandbox.rows("report", ...words).map(([self, total, module, name]): Row => [self, total, name, module === "[hidden]" ? "" : module]);

/** A pattern for just this text, for Calor's flags and for the page's search. */
export const exactly = (text: string) => `^${text.replaceAll(/[.*+?^${}()|[\]\\]/g, "\\$&")}$`;

/** The command line cuts the middle out of a name that is wider than its column. */
const cutPattern = (text: string) => new RegExp(exactly(text).replaceAll("…", ".+"));

/** The functions that a name stands for alone. The command line goes by names, and the page by functions. */
export function withOwnNames(table: Row[]) {
  const stem = (name: string) => name.split(/[(<]| \[/)[0];
  const counts = new Map<string, number>();
  for (const name of [...table.map((row) => stem(row[2])), ...new Set(table.map((row) => row[3]))]) counts.set(name, (counts.get(name) ?? 0) + 1);
  return table.filter(([, , name, module]) => !module.startsWith("[") && stem(name) !== "" && counts.get(stem(name)) === 1);
}

/** Rows that have the same weight may come in either order, so each is looked for among all. */
function expectAmong(rows: string[][], reported: string[][]) {
  const known = new Set(reported.map((row) => row.join(" | ")));
  expect(rows.length).toBeGreaterThan(0);
  const cut = [...known].filter((row) => row.includes("…")).map(cutPattern);
  expect(rows.map((row) => row.join(" | ")).filter((row) => !known.has(row) && !cut.some((pattern) => pattern.test(row)))).toEqual([]);
}

export async function expectSummary(page: Page, sandbox: Sandbox, words: string[], table = tableOf(sandbox, words)) {
  await show(page, "Summary");
  const hottest = await cells(page.locator("#hottest"));
  expectAmong(hottest, table);
  expect(hottest.map(([self]) => self)).toEqual(table.slice(0, hottest.length).map(([self]) => self));
  const categories = (await cells(page.locator("#categories"))).map(([name, , share]) => [share, name]);
  expect(categories.sort()).toEqual(sandbox.rows("report", ...words, "--sort", "category").map(([share, , name]) => [share, name]).sort());
}

/** Selects a function by a search, which it then clears. Returns the share that matched. */
export async function selectByName(page: Page, name: string) {
  await page.locator("#search").fill(`/${exactly(name)}/`);
  const matched = await page.locator("#matched").innerText();
  await page.keyboard.press("Escape");
  return matched.split(" ")[0];
}

async function expectFlame(page: Page, topDown: string[][], bottomUp: string[][]) {
  await show(page, "Flame graph");
  // The root selects no function, and so leaves the other views at their tops.
  await page.locator("main .pane:visible").evaluate((pane) => (pane.scrollTo(0, 0), new Promise(requestAnimationFrame)));
  await page.locator("main canvas:visible").click({ position: { x: 9, y: 9 } });
  const first = await point(page, 1, 0.001);
  expect(first?.figures.Total[1]).toBe(topDown[0][0]);
  expectAmong([[first?.figures.Total[1] ?? "", first?.figures.Self[1] ?? ""]], topDown.map((row) => row.slice(0, 2)));
  await page.keyboard.press("i");
  expect((await point(page, 1, 0.001))?.figures.Total[1]).toBe(bottomUp[0][0]);
  await page.keyboard.press("i");
}

async function expectTrees(page: Page, table: Row[], topDown: string[][], bottomUp: string[][]) {
  await show(page, "Tree");
  expectAmong((await cells(grid(page, "Call tree"))).map(([total, self, name]) => [total, orZero(self), name]), topDown);
  expectAmong(await cells(grid(page, "Heaviest stack")), topDown.map(([total, , name]) => [total, name]));

  await show(page, "Heavy");
  const heavy = grid(page, "Functions and their callers");
  // Only the rows of functions that were running have a total.
  expectAmong((await cells(heavy)).filter(([, total]) => total), table);
  await page.keyboard.press("Home");
  await page.keyboard.press("*");
  expectAmong((await cells(heavy)).map(([self, , name]) => [self, name]), bottomUp);
}

async function expectFunction(page: Page, [self, total, name]: Row, callersOf: string[][], calleesOf: string[][]) {
  expect(await selectByName(page, name)).toBe(total);
  await expect(page.locator("footer")).toContainText(`${name}Self ${self} · Total ${total}`);
  const [callers, callees] = [await cells(grid(page, "Callers")), await cells(grid(page, "Callees"))];
  expectAmong([...callers, [total, name]], callersOf);
  expectAmong([...callees.map(([total, self, callee]) => [total, orZero(self), callee]), calleesOf[0]], calleesOf);
  expect([calleesOf[0][0], callers.length > 0, callees.length > 0]).toEqual([total, callersOf.length > 1, calleesOf.length > 1]);

  await show(page, "Source");
  await expect(page.locator(".source h2 > span")).toHaveText(name);
  const [ownShare, totalShare] = (await page.locator(".source h2 small").innerText()).match(/[\d.]+%/g) ?? [];
  expect(totalShare).toBe(total);
  // What was inlined into a function is its own here, as in `calor annotate`.
  expect(parseFloat(ownShare ?? "")).toBeGreaterThanOrEqual(parseFloat(self));
  await expect(grid(page, "Source").locator(".grid-row").first()).toBeVisible();
}

/** A call's aggregated total is that of its node in the tree. */
async function expectChart(page: Page, topDown: string[][]) {
  await show(page, "Chart");
  for (const key of ["ArrowDown", "ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
  await expect(page.locator("#tooltip")).toContainText("Aggregated total");
  await expect.poll(async () => {
    const [call, selected] = [await tip(page), await page.locator("footer .name > span").innerText()];
    const shares = ["total", "self"].map((kind) => Object.entries(call?.figures ?? {}).find(([label]) => label.startsWith(`Aggregated ${kind}`))?.[1][1]);
    return topDown.some((row) => row.join() === [...shares, selected].join()) || [...shares, selected].join();
  }).toBe(true);
}

/** `names` are those that stand for one function each. */
export async function expectEveryView(page: Page, sandbox: Sandbox, words: string[], names: Set<string>) {
  const table = tableOf(sandbox, words);
  await expectSummary(page, sandbox, words, table);
  const heading = sandbox.calor("report", ...words).split("\n")[1];
  await expect(page.locator("#weight")).toHaveText(heading.slice(heading.lastIndexOf(": ") + 2));
  const tree = (...flags: string[]) => sandbox.rows("report", ...words, ...flags, ...ALL).map((row) => [...row.slice(0, -3), row.at(-2) ?? ""]);
  const [topDown, bottomUp] = [tree("--top-down"), tree("--bottom-up")];
  await expectFlame(page, topDown, bottomUp);
  await expectTrees(page, table, topDown, bottomUp);

  await show(page, "Function");
  expectAmong((await cells(grid(page, "Functions"))).map(([self, total, name]) => [orZero(self), total, name]), table.map((row) => row.slice(0, 3)));
  const subject = table.find(([, , name]) => names.has(name));
  // All that is left may be remarks, such as unsampled time, which have neither code nor calls.
  if (!subject) return;
  await expectFunction(page, subject, tree("--callers", subject[2]), tree("--callees", subject[2]));
  await expectChart(page, topDown);
}

/** Compares the selection with all threads at all times, whose table is `before`. */
export async function expectDiff(page: Page, before: Row[], after: Row[], names: Set<string>) {
  const hash = await page.evaluate(() => location.hash);
  await page.evaluate((next) => void (location.hash = next), `${hash.replace(/view=\w+/, "view=diff")}&baseline=1`);
  await expect(grid(page, "Changes by function")).toBeVisible();
  const self = (table: Row[], name: string) => table.find((row) => row[2] === name || (row[2].includes("…") && cutPattern(row[2]).test(name)))?.[0] ?? "0.00%";
  const rows = (await cells(grid(page, "Changes by function"))).filter((row) => names.has(row[5]));
  expect(rows.map((row) => row.slice(4))).toEqual(rows.map(([, , , , , name]) => [`${self(before, name)} → ${self(after, name)}`, name]));
  await page.locator(".chip", { hasText: "Baseline" }).click();
}
