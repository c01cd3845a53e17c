/** Profiles that lack something, comparisons, and text that must stay text. */

import { expect } from "@playwright/test";
import { cells, colourAt, grid, HOSTILE, Sandbox, point, show, test } from "./sandbox";

const sandbox = new Sandbox();

test("a profile has only the views that make sense", async ({ page }) => {
  sandbox.put("totals", "main;work 1\nmain 31\n");
  sandbox.put("leaves", "app 1 1.0: 5 cpu-clock: 10 work (/app)\napp 1 2.0: 5 cpu-clock: 20 rest (/app)\n");
  const expected = {
    totals: ["Summary", "Flame graph", "Tree", "Heavy", "Function", "Source"],
    leaves: ["Summary", "Timeline", "Heavy", "Source"],
    [sandbox.fixture("markers")]: ["Summary", "Timeline"],
  };
  for (const [file, views] of Object.entries(expected)) {
    await page.goto("about:blank");
    await sandbox.open(page, [file], "#view=chart");
    await expect(page.getByRole("tab")).toHaveText(views);
    await expect(page.getByRole("tab", { selected: true })).toHaveText("Summary");
    // An exact half is rounded as the report rounds it.
    if (file === "totals") expect((await cells(page.locator("#hottest"))).map(([self]) => self)).toEqual(sandbox.rows("report", file).map(([self]) => self));
    for (const view of views) await show(page, view);
  }
  expect((await cells(grid(page, "Spans"))).map((row) => row[4])).toEqual(["frame", "<b>fetch</b>", "layout"]);
});

test("filters that leave nothing give a page that says so", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("heap"), "--focus", "nothing"]);
  await expect(page.locator("#hottest")).toContainText("no samples");
  expect(sandbox.calor("report", "heap", "--ignore", "grow", "--html")).not.toContain('"grow"');
});

test("a heap profile has its events in their own units", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("heap")]);
  await expect(page.locator("#weight")).toHaveText("100 samples, 3,001,552 bytes");
  expect((await point(page, 2, 0.5))?.figures.Self).toEqual(["3,000,000 bytes", "99.95%"]);
  await page.keyboard.press("e");
  expect(await point(page, 2, 0.4)).toMatchObject({ title: "nibble (application)", figures: { Self: ["97", "97.00%"] } });
  await expect(page.locator("#findings")).toBeHidden();
  await show(page, "Chart");
  expect((await point(page, 2, 0.5))?.figures.Total).toEqual(["97"]);
});

test("a stack of thousands of frames scrolls", async ({ page }) => {
  sandbox.put("deep", `${"descend;".repeat(3000)}leaf 1\n`);
  await sandbox.open(page, ["deep"], "#view=flame");
  const top = await page.locator(".flame .pane").evaluate((pane) => (pane.scrollTo(0, pane.scrollHeight), pane.scrollTop));
  await expect.poll(async () => (await point(page, 3001 - top / 18, 0.5))?.title).toMatch(/^leaf/);
});

test("the diff has the table of calor diff, with growth in red and the sides beside it", async ({ page }) => {
  sandbox.put("before", `main;${HOSTILE} 1000\nmain;shrinks 3000\nmain;gone 500\n`);
  sandbox.put("after", `main;${HOSTILE} 3000\nmain;shrinks 1500\n`);
  await sandbox.open(page, ["before", "after"], "", "diff");
  const [headline, , , ...lines] = sandbox.calor("diff", "before", "after").split("\n");
  await expect(page.locator(".verdict h2")).toHaveText(headline);
  expect(await cells(grid(page, "Changes by function"))).toEqual(lines.slice(0, 3).map((line) => line.trim().split(/ {2,}/)));
  const redness = async (row: number, across: number) => colourAt(page, across, row * 18 + 2).then(([red, , blue]) => Math.sign(red - blue));
  expect([await redness(1, 0.5), await redness(2, 0.5), await redness(2, 0.9)]).toEqual([0, 1, -1]);
  expect(await point(page, 2, 0.5)).toMatchObject({ title: HOSTILE, figures: { "Total before": ["1,000"], "Total after": ["3,000"], Change: ["+2,000", "+200.0%"] } });
  await page.getByLabel("Side").selectOption("Before");
  expect((await point(page, 2, 0.95))?.title).toBe("gone");
  await show(page, "Summary");
  expect((await cells(page.locator("#hottest")))[0].slice(0, 3)).toEqual(["66.67%", "66.67%", "shrinks"]);
});

test("the diff follows the event", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("heap"), "heap"], "", "diff");
  await expect(page.locator(".verdict h2")).toContainText("allocated: 3.0 MB → 3.0 MB, +0 bytes");
  await page.keyboard.press("e");
  await expect(page.locator(".verdict h2")).toContainText("blocks: 100 → 100");
});

test("a function, a thread, a module and a command that are markup stay text in every view", async ({ page }) => {
  const frames = `\t10 ${HOSTILE} (/${HOSTILE.replaceAll(/[/()]/g, "")})\n\t20 main (/app)\n\n`;
  sandbox.put("script", `# cmdline : perf record ${HOSTILE}\n<b>app 1/1 1.0: 5 cpu-clock:\n${frames}<b>app 1/2 2.0: 5 cpu-clock:\n${frames}`);
  await sandbox.open(page, ["script"]);
  await page.locator("#hottest").getByText(HOSTILE).click();
  await page.keyboard.press("f");
  await expect(page.locator(".chip")).toHaveText(`Focus: ${HOSTILE}`);
  expect((await point(page, 1, 0.5))?.title).toContain(HOSTILE);
  await page.keyboard.press("t");
  await page.locator("#search").fill(HOSTILE);
  for (const view of ["Timeline", "Flame graph", "Chart", "Tree", "Heavy", "Function", "Source"]) {
    await show(page, view);
    if (/Tree|Heavy|Function|Source/.test(view)) await expect(page.locator("main > :visible")).toContainText(HOSTILE);
    await expect(page.locator("img, main b:not(#findings b)")).toHaveCount(0);
  }
});
