/** Profiles that lack something, comparisons, and text that must stay text. */

import { expect } from "@playwright/test";
import { expectSummary, selectByName } from "./agreement";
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
  await expect(page.locator("#weight")).toHaveText("100 samples, 3.0 MB");
  expect((await point(page, 2, 0.5))?.figures.Self).toEqual(["3.0 MB", "99.95%"]);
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

test("the diff follows wall time, the steps and the range", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("preempted"), sandbox.fixture("lock")], "", "diff");
  await page.getByLabel("Event").selectOption("wall");
  await expect(page.locator(".diff")).toContainText("The other profile has no event wall.");

  await page.goto("about:blank");
  await sandbox.open(page, ["lock", "lock"], "", "diff");
  await page.getByLabel("Event").selectOption("wall");
  await expect(page.locator(".verdict h2")).toContainText("wall: 1.70 s → 1.70 s");

  await page.goto("about:blank");
  await sandbox.open(page, ["preempted", "lock"], "#time=0,0.2", "diff");
  const changes = async () => (await cells(grid(page, "Changes by function"))).map(([, , before, after, , name]) => `${name} ${before} ${after}`);
  expect(await changes()).toEqual(["hold 0 µs 200.0 ms", "prepare 0 µs 100.0 ms", "work 50.0 ms 0 µs"]);
  await selectByName(page, "prepare");
  await page.keyboard.press("h");
  expect(await changes()).toEqual(["hold 0 µs 200.0 ms", "main 0 µs 100.0 ms", "work 50.0 ms 0 µs"]);
});

/** Samples of 1 ms each, in the text of `perf script`. A stack has `FUNCTION (MODULE)` from its leaf to its root. */
function putSamples(name: string, samples: [thread: string, ...stack: string[]][]) {
  const text = ([thread, ...stack]: string[], index: number) => `${thread} ${(1 + index / 1000).toFixed(6)}: 1000000 cpu-clock:\n${stack.map((frame) => `\t10 ${frame}\n`).join("")}\n`;
  sandbox.put(name, samples.map(text).join(""));
  return name;
}

const [MAIN, START] = ["main (/home/me/app)", "__libc_start_main (/usr/lib/libc.so.6)"];
const MIXED: Parameters<typeof putSamples>[1] = [
  ["app 1/1", "clear_page ([kernel.kallsyms])", "memcpy (/usr/lib/libc.so.6)", "load (/home/me/app)", MAIN, START],
  ["app 1/1", "memcpy (/usr/lib/libc.so.6)", "load (/home/me/app)", MAIN, START],
  ["sorter 1/1", "void sort<std::vector<std::pair<long, long>, std::allocator<std::pair<long, long> > > >(int*, int*) (/home/me/app)", MAIN, START],
  ["sorter 1/2", "poll (/usr/lib/libc.so.6)", "start_thread (/usr/lib/libc.so.6)"],
];

test("a search takes text as text, and covers shortened names, modules and files", async ({ page }) => {
  await sandbox.open(page, [putSamples("mixed", MIXED)]);
  const rows = await cells(page.locator("#hottest"));
  const [kernel, shortened] = [rows.find((row) => row[2] === "clear_page")?.[3] ?? "", rows.find((row) => row[2].includes("sort"))?.[2] ?? ""];
  expect([kernel, shortened]).toEqual([expect.stringMatching(/^\[kernel/), expect.stringContaining("…")]);
  for (const [query, share] of [[kernel, "25.00%"], [shortened, "25.00%"], ["(int*, int*)", "25.00%"], ["libc.so", "100.00%"], ["m.in", "0.00%"], ["/^m.in$/", "75.00%"]]) {
    await page.locator("#search").fill(query);
    await expect(page.locator("#matched"), query).toHaveText(new RegExp(`^${share} matched`));
  }
  await page.goto("about:blank");
  await sandbox.open(page, [sandbox.fixture("heap")], "#search=app.c");
  await expect(page.locator("#matched")).toContainText("100.00% matched");
});

test("the summary leads with own code, and one switch gives every view the figures of --own", async ({ page }) => {
  await sandbox.open(page, [putSamples("mixed", MIXED)]);
  await expect(page.locator("h1")).toHaveText("mixed");
  expect((await cells(page.locator(".lead")))[0].slice(0, 3)).toEqual(["50.00%", "2.0 ms", "load"]);
  await page.getByRole("button", { name: "Own code", exact: true }).click();
  await expectSummary(page, sandbox, ["mixed", "--own"]);
  expect([(await point(page, 1, 0.1))?.title, (await point(page, 1, 0.9))?.title]).toEqual(["main (application)", "[no own code]"]);
});

test("the summary also leads with waits", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("lock")]);
  const waits = page.locator(".lead", { hasText: "Waits" });
  expect((await cells(waits))[0].slice(0, 3)).toEqual(["100.00%", "600.0 ms", "take"]);
  expect(await waits.locator("td.number").evaluateAll((all) => all.filter((cell) => cell.scrollWidth > cell.clientWidth).length)).toBe(0);
  await waits.getByText("take").click();
  await expect(page.locator("footer")).toContainText("takeSelf 100.00%");
  expect(await page.locator("#hottest td.number").evaluateAll((all) => all.filter((cell) => cell.scrollWidth > cell.clientWidth).length)).toBe(0);
});

test("a link with only a search opens the best match, and Diff does not take unsampled time for a function", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("app")], "#view=function&search=deep");
  await expect(page.locator("main h2:visible").first()).toContainText("deep");
  await sandbox.open(page, [sandbox.fixture("preempted"), sandbox.fixture("unsampled")], "", "diff");
  await expect(page.locator("main .grid-row", { hasText: "+300.0 ms" }).first()).toContainText("[unsampled: system time]");
});

test("unsampled time is plainly no function", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("unsampled")]);
  const row = page.locator("#hottest tbody tr").first();
  await expect(row).toContainText("75.00%75.00%unsampled inapp");
  await expect(row.getByText("app", { exact: true })).toHaveCSS("font-style", "italic");
  await row.click();
  await expect(page.locator("footer").getByRole("button", { name: "Source" })).toHaveCount(0);
});

test("a thread that renamed itself is two, with the figures of --thread, and two threads are compared", async ({ page }) => {
  await sandbox.open(page, [putSamples("mixed", MIXED)], "#threads=0");
  await expect(page.locator(".chip")).toHaveText("app (tid 1)");
  await expect(page.locator("#weight")).toHaveText("2 samples, 2.0 ms");
  await expectSummary(page, sandbox, ["mixed", "--thread", "^app$"]);
  await page.keyboard.press("p");
  await page.evaluate(() => void (location.hash = location.hash.replace("&threads=0", "&threads=1")));
  await expect(page.locator(".verdict")).toContainText(/2\.0 ms → 1\.0 ms.*Before: app \(tid 1\)\. After: sorter \(tid 1\)/);
});

test("each tier of an ArkTS function has its tag and its own time, or they are merged", async ({ page }) => {
  const node = (id: number, functionName: string, children: number[] = []) => ({ id, children, callFrame: { functionName, url: id > 1 ? "page.ets" : "" } });
  const nodes = [node(1, "(root)", [2]), node(2, "build(AINT)", [3, 4]), node(3, "draw(AOT)"), node(4, "draw(AINT)")];
  sandbox.put("ark", JSON.stringify({ nodes, startTime: 1000, endTime: 5000, samples: [3, 3, 3, 4], timeDeltas: [0, 1000, 1000, 1000] }));
  await sandbox.open(page, ["ark"], "#view=heavy");
  const heavy = async () => (await cells(grid(page, "Functions and their callers"))).map(([self, , name]) => `${self} ${name}`);
  expect(await heavy()).toEqual(["75.00% draw (AOT)", "25.00% draw (AINT)"]);
  await show(page, "Tree");
  expect((await cells(grid(page, "Call tree"))).map(([total, , name]) => `${total} ${name}`)).toEqual(["100.00% build (AINT)", "75.00% draw (AOT)", "25.00% draw (AINT)"]);
  await show(page, "Heavy");
  await page.locator("#search").fill("draw (AOT)");
  for (const key of ["Enter", "x"]) await page.keyboard.press(key);
  await expect.poll(heavy).toEqual(["100.00% draw (AINT)"]);
  await page.keyboard.press("u");
  await page.getByRole("button", { name: "Tiers apart" }).click();
  expect(await heavy()).toEqual(["100.00% draw"]);
});

test("a function, a thread, a module and a command that are markup stay text in every view", async ({ page }) => {
  const frames = `\t10 ${HOSTILE} (/${HOSTILE.replaceAll(/[/()]/g, "")})\n\t20 main (/app)\n\n`;
  sandbox.put("script", `# cmdline : perf record ${HOSTILE}\n<b>app 1/1 1.0: 5 cpu-clock:\n${frames}<b>app 1/2 2.0: 5 cpu-clock:\n${frames}`);
  await sandbox.open(page, ["script"]);
  await page.locator("#hottest").getByText(HOSTILE).click();
  await page.keyboard.press("F");
  await expect(page.locator(".chip")).toHaveText(`Root: ${HOSTILE}`);
  expect((await point(page, 1, 0.5))?.title).toContain(HOSTILE);
  await page.keyboard.press("t");
  await page.locator("#search").fill(HOSTILE);
  for (const view of ["Timeline", "Flame graph", "Chart", "Tree", "Heavy", "Function", "Source"]) {
    await show(page, view);
    if (/Tree|Heavy|Function|Source/.test(view)) await expect(page.locator("main > :visible")).toContainText(HOSTILE);
    await expect(page.locator("img, main b:not(#findings b)")).toHaveCount(0);
  }
});
