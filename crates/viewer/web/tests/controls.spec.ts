/** Gestures, keys and the URL, on a profile whose every sample is known: `app` of `viewer_fixture.rs`. */

import { expect, type Page } from "@playwright/test";
import { selectByName } from "./agreement";
import { doubleClick, cells, colourAt, drag, field, grid, Sandbox, onTrack, point, show, test, tip } from "./sandbox";

const sandbox = new Sandbox();
test.beforeEach(({ page }) => sandbox.open(page, [sandbox.fixture("app")]));

const hottest = async (page: Page) => (await cells(page.locator("#hottest"))).map(([self, , name]) => `${self} ${name}`);
const press = async (page: Page, keys: string) => {
  for (const key of keys.split(" ")) await page.keyboard.press(key);
};

/** The names down the left edge of the flame graph. */
async function leftEdge(page: Page) {
  const names = [];
  for (let frame = await point(page, 1, 0.01); frame; frame = await point(page, names.length + 1, 0.01)) names.push(frame.title.replace(" (application)", ""));
  return names.join(" ");
}

test("a click selects, a double click zooms, and Back, Forward and a copied link keep the place", async ({ page, context }) => {
  await show(page, "Flame graph");
  expect((await point(page, 2, 0.5))?.title).toBe("host (application)");
  await page.mouse.down();
  await page.mouse.up();
  await expect(page.locator("footer .name")).toHaveText("host");
  expect((await point(page, 2, 0.01))?.title).toBe("walk (application)");
  await doubleClick(page.locator("main canvas:visible"), { x: 640, y: 45 });
  expect((await point(page, 2, 0.01))?.title).toBe("host (application)");
  await page.goBack();
  expect((await point(page, 2, 0.01))?.title).toBe("walk (application)");
  await page.goForward();
  await drag(page, page.locator("#strip"), 0.3, 0.6);
  await press(page, "/ h o Enter");

  const other = await context.newPage();
  await other.goto(await page.evaluate(() => location.href));
  await expect(other.locator("#search")).toHaveValue("ho");
  expect(await point(other, 2, 0.01)).toEqual(await point(page, 2, 0.99));
  // The typing and the drag are one step each.
  await page.goBack();
  await expect(page.locator("#search")).toHaveValue("");
  await page.goBack();
  await expect(page.locator("#weight")).toHaveText("1,000 samples, 1.00 s");
});

test("a damaged link opens what is left of it", async ({ page }) => {
  await page.goto(`${page.url()}#view=tree&threads=9,x&time=5,1&steps=focus-99,bogus-1,library--1&function=1e9&zoom=0.5&side=3&event=%`);
  await page.reload();
  await expect(page.locator("#weight")).toHaveText("1,000 samples, 1.00 s");
  await expect(grid(page, "Call tree")).toBeVisible();
});

test("inlined, inferred and cut frames look different, and say what they are", async ({ page }) => {
  await show(page, "Flame graph");
  await expect(page.locator(".legend:visible li")).toHaveText(["application", "other", "inlined", "inferred", "cut"]);
  const colours = async (from: number, y: number) => new Set((await Promise.all([0, 1, 2, 3, 4, 5].map((step) => colourAt(page, from + step / 1280, y)))).map(String)).size;
  expect((await colourAt(page, 0.6, 3 * 18 + 2))[2]).toBeGreaterThan((await colourAt(page, 0.6, 2 * 18 + 2))[2] + 30);
  expect([await colours(0.6, 2 * 18 + 16), await colours(0.85, 2 * 18 + 16), await colours(0.85, 3 * 18 + 16)]).toEqual([1, 2, 1]);
  expect(await colours(0.97, 18 + 8)).toBeGreaterThan(1);
  expect((await point(page, 3, 0.6))?.notes).toContain("Inlined into its caller.");
  expect((await point(page, 2, 0.8))?.notes.join()).toContain("Inferred in 100.00%");
  expect((await point(page, 1, 0.5))?.notes.join()).toContain("Inferred in 22.22%");
  expect((await point(page, 1, 0.95))?.notes.join()).toContain("callers of these stacks are not known");
});

test("a search counts each sample once, lights its frames and narrows the tables", async ({ page }) => {
  const [walk, host] = [await colourAt(page, 0.3, 2 * 18 + 2), await colourAt(page, 0.6, 2 * 18 + 2)];
  await page.keyboard.press("/");
  await page.keyboard.type("/^(walk|whole|orphan)$/");
  await expect(page.locator("#matched")).toHaveText("50.00% matched (500.0 ms)");
  expect(await hottest(page)).toEqual(["40.00% whole", "10.00% orphan", "0.00% walk"]);
  expect(await colourAt(page, 0.3, 2 * 18 + 2)).toEqual(walk);
  expect(await colourAt(page, 0.6, 2 * 18 + 2)).not.toEqual(host);
  expect(await colourAt(page, 0.3, 30, "#strip canvas")).not.toEqual(await colourAt(page, 0.6, 30, "#strip canvas"));
  await page.locator("#search").fill("[cut");
  await expect(page.locator("#matched")).toContainText("10.00%");
  await page.locator("#search").fill("Walk");
  await expect(page.locator("#matched")).toContainText("0.00% matched (0 µs)");
  await page.locator("#search").fill("/DEEP|deep/");
  await show(page, "Tree");
  expect((await cells(grid(page, "Call tree"))).map((row) => row[2])).toEqual(["main", "outer", "deep"]);
});

test("focus, ignore, root, hide and the collapses reshape every view, from the keyboard alone", async ({ page }) => {
  await press(page, "3 ArrowDown ArrowDown");
  await expect(page.locator("footer")).toContainText("walkSelf 0.00% · Total 40.00%");
  await press(page, "R");
  expect(await leftEdge(page)).toBe("main walk visit walk whole");
  await press(page, "R r");
  expect(await leftEdge(page)).toBe("main walk whole");
  await press(page, "u f");
  expect(await leftEdge(page)).toBe("main walk walk visit walk whole");
  await expect(page.locator("#weight")).toHaveText("400 samples, 400.0 ms");
  await press(page, "u F");
  expect(await leftEdge(page)).toBe("walk walk visit walk whole");
  await expect(page.locator("#weight")).toHaveText("400 samples, 400.0 ms");
  await press(page, "u C");
  expect(await leftEdge(page)).toBe("main walk");
  await press(page, "u x");
  expect(await leftEdge(page)).toBe("main host inlined");
  await expect(page.locator("#weight")).toHaveText("600 samples, 600.0 ms");
  await press(page, "u / w a l k Enter");
  await press(page, "Escape");
  await press(page, "h");
  expect(await leftEdge(page)).toBe("main visit whole");
  await press(page, "u 6 Home h 1");
  expect(await hottest(page)).toEqual(sandbox.rows("report", "app", "--hide", "^whole$").slice(0, 4).map(([self, , , name]) => `${self} ${name}`));
  await press(page, "u 6 Home l 1");
  expect(await hottest(page)).toEqual(["100.00% app"]);
  await expect(page.locator(".chip")).toHaveText("Collapsed: app");
});

test("a function's menu has the same actions", async ({ page }) => {
  await page.locator("#hottest").getByText("deep").click({ button: "right" });
  await page.getByRole("menuitem", { name: "Focus" }).click();
  expect(await hottest(page)).toEqual(["100.00% deep"]);
  await expect(page.getByRole("menu")).toBeHidden();
});

test("the chart has the calls in the order of time, and zooms and pans", async ({ page }) => {
  await show(page, "Chart");
  const call = await point(page, 2, 0.5);
  expect(call?.title).toBe("host (application)");
  expect(call?.notes).toEqual(["app.c:4", "400 ms – 700 ms"]);
  expect((await point(page, 3, 0.5))?.figures).toEqual({
    "Self time": ["300.0 ms"],
    "Total time": ["300.0 ms"],
    "Aggregated self time": ["300.0 ms", "30.00%"],
    "Aggregated total time": ["300.0 ms", "30.00%"],
  });
  expect((await point(page, 2, 0.1))?.title).toBe("walk (application)");
  await point(page, 2, 0.55);
  for (let turn = 0; turn < 5; turn++) await page.mouse.wheel(0, -150);
  await expect.poll(async () => (await point(page, 2, 0.01))?.title).toBe("host (application)");
  await point(page, 2, 0.99);
  await page.mouse.down();
  await page.mouse.move(0, 400, { steps: 3 });
  await page.mouse.up();
  expect((await point(page, 2, 0.99))?.title).toBe("outer (application)");
  await press(page, "Escape");
  // Firefox sends no event for a move to where the pointer is.
  expect((await point(page, 2, 0.985))?.title).toBe("orphan (application)");
});

test("tables sort by any column, and unfold", async ({ page }) => {
  await show(page, "Heavy");
  const table = grid(page, "Functions and their callers");
  const names = async (of = table) => (await cells(of)).map((row) => row.at(of === table ? 2 : 1)).join(" ");
  await table.getByRole("button", { name: "Function" }).click();
  expect(await names()).toBe("deep inlined orphan whole");
  await table.getByRole("button", { name: "Function" }).click();
  await table.locator(".fold").last().click();
  expect(await names()).toBe("whole orphan inlined deep outer main");
  expect(await names(grid(page, "Heaviest stack"))).toBe("deep outer main");
  await table.getByText("whole").click();
  await press(page, "c");
  expect(await cells(grid(page, "Callers"))).toEqual([["40.00%", "walk"]]);
  await doubleClick(grid(page, "Callers").getByText("walk"));
  // From the innermost call, and from the outermost.
  expect([await cells(grid(page, "Callers")), await cells(grid(page, "Callees"))]).toEqual([[["40.00%", "visit"]], [["40.00%", "", "walk"]]]);
});

test("the timeline has spans and counters, and its keys select a range and a thread", async ({ page }) => {
  await show(page, "Timeline");
  const pane = page.locator(".timeline .pane");
  const at = async (across: number, y: number) => (await page.mouse.move(...(await onTrack(pane, across, y))), tip(page));
  expect((await at(0.55, 70))?.figures).toEqual({ CPU: ["100%"] });
  expect(await at(0.55, 100)).toMatchObject({ title: "frame", figures: { Length: ["80.0 ms"] } });
  expect(await at(0.52, 116)).toMatchObject({ title: "layout", figures: { Length: ["25.0 ms"] } });
  expect(await at(0.52, 136)).toMatchObject({ title: "<b>fetch</b>", notes: ["Task 9223372036854775807", "200 ms – 700 ms"] });
  expect((await at(0.55, 180))?.figures).toEqual({ Value: ["25"] });
  expect((await cells(grid(page, "Spans")))[0]).toEqual(["800.0 ms", "10", "80.0 ms", "80.0 ms", "frame"]);
  await page.mouse.click(...(await onTrack(pane, 0.55, 100)));
  expect(await field(page, "time")).toBe("0.5,0.58");
  await press(page, "ArrowRight Shift+ArrowRight");
  await expect(page.locator("#weight")).toHaveText("100 samples, 100.0 ms");
  await press(page, "ArrowDown ArrowDown ArrowDown Enter");
  await expect(page.locator(".chip").last()).toHaveText("loader (tid 8)");
  // The span lasts for 500 ms, of which the range has 100.
  expect(await cells(grid(page, "Spans"))).toEqual([["100.0 ms", "1", "100.0 ms", "100.0 ms", "<b>fetch</b>"]]);
});

test("there is a sheet of keys, and a dark theme that follows the system until another is chosen", { tag: "@chromium" }, async ({ page }) => {
  await press(page, "?");
  await expect(page.getByRole("dialog")).toContainText("Collapse its library");
  await press(page, "Escape");
  await page.emulateMedia({ colorScheme: "dark" });
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(23, 25, 29)");
  expect(await colourAt(page, 0.1, 5, "#strip canvas")).toEqual([23, 25, 29, 255]);
  await press(page, "d");
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(255, 255, 255)");
  await page.reload();
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(255, 255, 255)");
});

test("every view fits a window of 700 by 600, with all its controls", async ({ page }) => {
  await page.setViewportSize({ width: 700, height: 600 });
  await press(page, "/ w Enter p 1");
  const outside = (all: Element[]) => all.filter((each) => each.getBoundingClientRect().right > innerWidth || each.getBoundingClientRect().left < 0).map((each) => each.outerHTML);
  for (const tab of await page.getByRole("tab").all()) {
    await tab.click();
    expect(await page.locator("html").evaluate((root) => [root.scrollWidth, root.scrollHeight])).toEqual([700, 600]);
    expect(await page.locator(":is(header, footer, .bar) :is(button, input, select):visible").evaluateAll(outside)).toEqual([]);
  }
});

test("a pane is resized by dragging its edge, and by key", async ({ page }) => {
  await show(page, "Tree");
  const edge = page.getByRole("separator", { name: "heaviest stack" });
  const width = async () => (await grid(page, "Heaviest stack").boundingBox())?.width ?? 0;
  const [before, box] = [await width(), await edge.boundingBox()];
  await edge.hover();
  await page.mouse.down();
  await page.mouse.move((box?.x ?? 0) + 3 - 200, 400);
  await page.mouse.up();
  expect(Math.abs((await width()) - before - 200)).toBeLessThan(3);
  await edge.press("ArrowRight");
  expect(await width()).toBeLessThan(before + 170);
});

test("the keyboard is never lost, and what has it shows", async ({ page }) => {
  const mark = () => page.evaluate(() => {
    const active = document.activeElement ?? document.body;
    const { outlineStyle, backgroundColor } = getComputedStyle(active);
    return active !== document.body && active.getClientRects().length > 0 && (outlineStyle !== "none" || backgroundColor !== "rgba(0, 0, 0, 0)") ? "shown" : active.outerHTML.slice(0, 80);
  });
  for (const key of "3 ArrowDown ArrowDown Enter f 5 Home s 2 4 6 Home h u 7 ? Escape / x Escape p 1 Tab Shift+Tab".split(" ")) {
    await page.keyboard.press(key);
    expect(await mark(), `after ${key}`).toBe("shown");
  }
  // Each of these buttons is gone once it has been pressed.
  for (const control of [page.locator(".chip").first(), page.locator(".chip").first()]) {
    await control.press("Enter");
    expect(await mark()).toBe("shown");
  }
  await page.locator("#hottest button.name").first().press("Enter");
  await page.getByRole("button", { name: "More…" }).press("Enter");
  await press(page, "ArrowDown");
  expect(await mark()).toBe("shown");
  await press(page, "Escape");
  await expect.poll(mark).toBe("shown");
});

test("a search moves the one selection, which the keys act on and every view reveals", async ({ page }) => {
  await page.locator("#hottest").getByText("whole").click();
  await press(page, "/ o r p Enter");
  await expect(page.locator("footer .name")).toHaveText("orphan");
  await press(page, "Escape");
  await expect(page.locator("#hottest .chosen")).toContainText("orphan");
  for (const [view, table] of [["Tree", "Call tree"], ["Heavy", "Functions and their callers"], ["Function", "Functions"]]) {
    await show(page, view);
    await expect(grid(page, table).getByRole("row", { selected: true })).toContainText("orphan");
  }
  await press(page, "s");
  await expect(page.locator(".source h2 > span")).toHaveText("orphan");

  // The flame graph zooms out to a function that is outside its zoom.
  await show(page, "Flame graph");
  await doubleClick(page.locator("main canvas:visible"), { x: 640, y: 45 });
  await press(page, "/ i n l Enter");
  expect((await point(page, 2, 0.01))?.title).toBe("host (application)");
  await page.locator("#search").fill("deep");
  expect((await point(page, 2, 0.01))?.title).toBe("walk (application)");
  await press(page, "Enter h");
  await expect(page.locator(".chip")).toHaveText("Hidden: deep");
});

test("next and previous go through the matches, the hottest first", async ({ page }) => {
  await press(page, "/ w Enter");
  const seen = [];
  for (const key of ["n", "n", "N"]) {
    await press(page, key);
    seen.push(`${await page.locator("#position").innerText()} ${await page.locator("footer .name").innerText()}`);
  }
  expect(seen).toEqual(["2 of 2 walk", "1 of 2 whole", "2 of 2 walk"]);
});

test("each step works on what the last has left, and Source follows", async ({ page }) => {
  const act = async (name: string, key: string) => {
    await selectByName(page, name);
    await press(page, key);
  };
  await act("whole", "h");
  await act("walk", "s");
  await expect(page.locator("footer")).toContainText("Self 40.00% · Total 40.00%");
  await expect(page.locator(".source h2 small")).toHaveText("Self with inlined code 400.0 ms (40.00%) · Total 400.0 ms (40.00%)");
  await expect.poll(async () => (await cells(grid(page, "Source"))).at(-1)?.slice(0, 3)).toEqual(["100.00%", "100.00%", "4"]);
  await act("main", "f");
  await act("walk", "f");
  await expect(page.locator(".source h2 small")).toHaveText("Self with inlined code 400.0 ms (100.00%) · Total 400.0 ms (100.00%)");
});

test("frames are coloured by name on request", async ({ page }) => {
  await show(page, "Flame graph");
  const distance = async (one: number[], other: number[]) => {
    const [a, b] = [await colourAt(page, one[0], one[1] * 18 + 4), await colourAt(page, other[0], other[1] * 18 + 4)];
    return Math.hypot(...a.map((value, index) => value - b[index]));
  };
  const [walk, innerWalk, host] = [[0.3, 2], [0.3, 5], [0.6, 2]];
  const byCategory = await distance(walk, host);
  await press(page, "v");
  expect(await distance(walk, innerWalk)).toBe(0);
  expect(await distance(walk, host)).toBeGreaterThan(byCategory + 20);
});

test("two ranges of one profile are compared", async ({ page }) => {
  await page.goto(`${page.url()}#time=0,0.5`);
  await page.getByText("Compare with…").click();
  await page.evaluate(() => void (location.hash = location.hash.replace("&time=0,0.5", "&time=0.5,0.8")));
  await expect(page.locator(".verdict h2")).toHaveText("cpu-clock: 500.0 ms → 300.0 ms, -200.0 ms (-40.0%)");
  expect((await cells(grid(page, "Changes by function"))).map(([change, , , , , name]) => `${name} ${change}`).sort()).toEqual(["deep +100.0 ms", "inlined +100.0 ms", "whole -400.0 ms"]);
  await page.getByRole("button", { name: "Swap" }).click();
  await expect(page.locator(".verdict h2")).toContainText("300.0 ms → 500.0 ms");
});
