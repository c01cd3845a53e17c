/** The tracks and the chart, on profiles whose every sample is known. */

import { expect, type Page } from "@playwright/test";
import { doubleClick, cells, colourAt, drag, field, grid, onTrack, point, Sandbox, show, test, tip } from "./sandbox";

const sandbox = new Sandbox();
const timeline = (page: Page) => page.locator(".timeline .pane");

async function hover(page: Page, across: number, y: number) {
  await page.mouse.move(...(await onTrack(timeline(page), across, y)));
  return tip(page);
}

/** A .cpuprofile with a sample each millisecond. Each stack is `CALLER;CALLEE`. */
function putCpuProfile(name: string, stacks: string[]) {
  const nodes = new Map([["", { id: 1, callFrame: { functionName: "(root)", url: "" }, children: [] as number[] }]]);
  const idOf = (stack: string): number => {
    const cut = stack.lastIndexOf(";");
    if (!nodes.has(stack)) {
      const [caller, functionName] = [stack.slice(0, Math.max(0, cut)), stack.slice(cut + 1)];
      idOf(caller);
      nodes.set(stack, { id: nodes.size + 1, callFrame: { functionName, url: functionName.startsWith("(") ? "" : "app.js" }, children: [] });
      nodes.get(caller)?.children.push(nodes.size);
    }
    return nodes.get(stack)?.id ?? 0;
  };
  const [samples, timeDeltas] = [stacks.map(idOf), stacks.map((_, index) => (index === 0 ? 0 : 1000))];
  sandbox.put(name, JSON.stringify({ nodes: [...nodes.values()], startTime: 1000, endTime: 1000 * (stacks.length + 1), samples, timeDeltas }));
  return name;
}

const times = (count: number, stack: string) => Array<string>(count).fill(stack);

test("a call goes on through the garbage collector, and an idle thread uses no CPU", async ({ page }) => {
  const round = [...times(18, "main;parse"), ...times(2, "(garbage collector)")];
  await sandbox.open(page, [putCpuProfile("gc", [...round, ...round, ...round, ...times(20, "main;parse"), ...times(20, "(idle)")])], "#view=chart");
  for (const across of [0.05, 0.19, 0.3, 0.5, 0.7]) {
    const call = await point(page, 2, across);
    expect(call).toMatchObject({ title: "parse (JS)", figures: { "Total time": ["74.0 ms"], "Aggregated total time": ["74.0 ms", "74.00%"] } });
    expect(call?.notes).toEqual(expect.arrayContaining(["0 ms – 80 ms", "Interrupted for 6.0 ms, which the total leaves out."]));
  }
  const collection = await point(page, 3, 0.39);
  expect(collection?.title).toContain("(garbage collector)");
  expect(collection?.figures).toMatchObject({ "Total time": ["2.0 ms"], "Aggregated total time": ["6.0 ms", "6.00%"] });
  await show(page, "Timeline");
  expect((await hover(page, 0.1, 30))?.figures).toEqual({ Busy: ["100%"] });
  expect((await hover(page, 0.9, 30))?.figures).toEqual({ Busy: ["0%"], Idle: ["100%"] });
});

test("a call goes on through preemptions, in which it is pale, and ends at a long gap", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("preempted")], "#view=chart");
  for (const across of [0.002, 0.11, 0.242, 0.483]) expect((await point(page, 2, across))?.figures["Total time"]).toEqual(["125.0 ms"]);
  expect(await colourAt(page, 0.242, 40)).not.toEqual(await colourAt(page, 0.252, 40));
  expect(await point(page, 2, 0.7)).toBeUndefined();
  expect((await point(page, 2, 0.902))?.figures["Total time"]).toEqual(["5.0 ms"]);
});

test("a call goes on through a few cut stacks, which get no callers, and ends at many", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("stray-cuts")], "#view=chart");
  for (const across of [0.1, 0.402, 0.6]) {
    const call = await point(page, 2, across);
    expect(call).toMatchObject({ title: "work (application)", figures: { "Total time": ["696.0 ms"] } });
    expect(call?.notes).toContain("The stack was cut for 4.0 ms, which the total leaves out.");
  }
  expect((await point(page, 3, 0.402))?.title).toContain("[cut]");
  expect((await point(page, 2, 0.75))?.title).toBe("orphan (application)");
});

test("the timeline's legend is of its graphs, whichever event is chosen", async ({ page }) => {
  for (const event of ["cpu-clock", "off-cpu"]) {
    await sandbox.open(page, [sandbox.fixture("unsampled-in-wait")], `#view=timeline&event=${event}`);
    await expect(page.locator(".timeline .legend li")).toHaveText(["application", "waiting", "unsampled"]);
  }
});

test("a wait and the CPU time that is spread over it do not add up to more than the time", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("unsampled-in-wait")], "#view=timeline");
  expect((await hover(page, 0.3, 30))?.figures).toMatchObject({ CPU: ["0%"], Waiting: ["100%"] });
  await page.evaluate(() => dispatchEvent(new PopStateEvent("popstate")));
  expect(await tip(page)).toBeUndefined();
});

test("calls that are drawn as one box are one total, which says how many they are", async ({ page }) => {
  const round = [...times(4999, "main;draw"), "main;poll"];
  await sandbox.open(page, [putCpuProfile("dense", [...round, ...round])], "#view=chart");
  for (const across of [0.1, 0.9]) {
    const call = await point(page, 2, across);
    expect(call?.figures["Total time"]).toEqual(["10.00 s"]);
    expect(call?.notes.at(-1)).toContain("These are 2 calls or more");
  }
});

test("each tier of an ArkTS function has its own box and time in the chart", async ({ page }) => {
  await sandbox.open(page, [putCpuProfile("ark", [...times(30, "main(AINT);draw(AINT)"), ...times(70, "main(AINT);draw(AOT)")])], "#view=chart");
  expect(await point(page, 2, 0.1)).toMatchObject({ title: "draw (AINT)", figures: { "Total time": ["30.0 ms"], "Aggregated total time": ["30.0 ms", "30.00%"] } });
  expect(await point(page, 2, 0.9)).toMatchObject({ title: "draw (AOT)", figures: { "Total time": ["70.0 ms"], "Aggregated total time": ["70.0 ms", "70.00%"] } });
});

test("a range cuts the slices of a trace, as --time does", async ({ page }) => {
  const line = (seconds: string, mark: string) => `app-7 (7) [000] .... ${seconds}: tracing_mark_write: ${mark}\n`;
  sandbox.put("trace", `# tracer: nop\n${line("1.000000", "B|7|frame")}${line("1.030000", "B|7|layout")}${line("1.100000", "E|7")}${line("1.200000", "E|7")}`);
  await sandbox.open(page, ["trace"], "#view=timeline&time=0.02,0.07");
  await expect(page.locator("#weight")).toHaveText("2 samples, 50.0 ms");
  expect(sandbox.calor("report", "trace", "--time", "0.02,0.07")).toContain("2 samples, 50.0 ms");
  expect((await cells(grid(page, "Spans"))).map((row) => [row[4], row[0]])).toEqual([["frame", "50.0 ms"], ["layout", "40.0 ms"]]);
  await show(page, "Chart");
  expect((await point(page, 1, 0.5))?.figures).toMatchObject({ "Self time": ["10.0 ms"], "Total time": ["50.0 ms"] });
});

test("a build is a tree of processes that folds, is searched, and adds up by program", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("build")], "#view=timeline");
  const label = async (row: number) => {
    await timeline(page).locator("canvas").hover({ position: { x: 150, y: 64 + 20 * row } });
    return tip(page);
  };
  const programs = async () => (await cells(grid(page, "Programs"))).map(([share, runs, longest, name]) => [name, share, runs, longest]);
  expect(await programs()).toEqual([["cc1", "79.92%", "20", "40.0 ms"], ["cc", "19.98%", "20", "50.0 ms"], ["make", "0.10%", "1", "1.00 s"]]);
  expect(await label(1)).toMatchObject({ title: "cc -c unit1.c (pid 102)", figures: { "Ran for": ["50.0 ms"] } });
  await timeline(page).locator("canvas").click({ position: { x: 20, y: 64 } });
  expect((await label(1))?.title).toBe("cc1 unit0.c (tid 101)");

  await page.getByLabel("Find a process or thread").fill("unit7.c");
  expect([(await label(0))?.title, (await label(1))?.title, await label(2)]).toEqual(["cc -c unit7.c (pid 114)", "cc1 unit7.c (tid 115)", undefined]);
  await page.keyboard.press("Enter");
  await expect(page.locator("#weight")).toHaveText("50 samples, 50.0 ms");
  expect(await programs()).toEqual([["cc1", "80.00%", "1", "40.0 ms"], ["cc", "20.00%", "1", "50.0 ms"]]);
});

test("the chart opens on a thread that ran in the range", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("build")], "#view=chart&time=0.6,0.65&lane=0");
  await expect(page.getByLabel("Thread in the chart").locator("option")).toHaveText(["cc1 (tid 125): cc1 unit12.c", "cc (tid 124): cc -c unit12.c"]);
  expect((await point(page, 2, 0.5))?.title).toBe("cc1_work (application)");
  // In the whole recording, the thread's 40 ms fill the chart.
  await page.locator(".chip").click();
  await page.getByLabel("Thread in the chart").selectOption("cc1 (tid 125): cc1 unit12.c");
  for (const across of [0.01, 0.99]) expect((await point(page, 2, across))?.notes).toContain("610 ms – 650 ms");
});

test("each name of a thread has the figures of --thread, and a passing one is folded away", async ({ page }) => {
  const names = ["app", ...times(30, "parse"), ...times(50, "render")];
  const sample = (name: string, index: number) => `${name} 7/8 ${(1 + index / 1000).toFixed(6)}: 1000000 cpu-clock:\n\t10 ${name}_work (/app)\n\n`;
  sandbox.put("renamed", names.map(sample).join(""));
  await sandbox.open(page, ["renamed"], "#view=timeline");
  const label = (row: number, x = 150) => timeline(page).locator("canvas").click({ position: { x, y: 36 + 37 * row } });
  const expectThread = async (name: string, figures: string) => {
    await expect(page.locator(".chip")).toHaveText(`${name} (tid 8)`);
    await expect(page.locator("#weight")).toContainText(figures);
    expect(sandbox.calor("report", "renamed", "--thread", name)).toContain(figures);
  };
  await label(1);
  await expectThread("render", "50 samples, 50.0 ms");
  await label(2);
  await expectThread("parse", "30 samples, 30.0 ms");
  await label(1, 20);
  await label(2);
  await expectThread("app", "1.0 ms");
});

test("a wait tells its stack, its length and its waker, and leads there", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("lock")], "#view=timeline");
  // The process comes first, then `holder`, then `app`.
  const [holder, app] = [72, 110];
  const beside = () => colourAt(page, (220 + 0.7 * (width - 220)) / width, 92);
  const width = (await timeline(page).locator("canvas").boundingBox())?.width ?? 0;
  const before = await beside();
  const wait = await hover(page, 0.2, app);
  expect(wait?.figures).toEqual({ CPU: ["0%"], Waiting: ["100%"] });
  expect(wait?.notes.slice(0, 3)).toEqual(["Waited for 600.0 ms (100 ms – 700 ms)", "In take ← main", "Woken by holder (tid 8) in release ← start"]);
  expect(await beside()).not.toEqual(before);
  const [[x], box] = [await onTrack(timeline(page), 0.2, app), await timeline(page).locator("canvas").boundingBox()];
  await doubleClick(timeline(page).locator("canvas"), { x: x - (box?.x ?? 0), y: app });
  await expect(page.locator(".chip")).toHaveText("holder (tid 8)");
  expect((await hover(page, 0.2, holder))?.figures).toEqual({ CPU: ["100%"] });
  await expect(page.locator("#weight")).toHaveText("700 samples, 700.0 ms");
});

test("a click on a graph selects that thread and function", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("lock")], "#view=timeline");
  await page.mouse.click(...(await onTrack(timeline(page), 0.9, 30)));
  await expect(page.locator(".chip")).toHaveText("app (tid 7)");
  await expect(page.locator("footer .name")).toHaveText("finish");
  await page.mouse.click(...(await onTrack(timeline(page), 0.5, 110)));
  await expect(page.locator("footer .name")).toHaveText("take");
  await expect(page.locator("#weight")).toHaveText("2 samples, 600.0 ms");
});

test("the tracks zoom to a range, and the breadcrumbs and Escape lead back", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("app")], "#time=0.4,0.8");
  const crumbs = page.locator("#crumbs button:visible");
  await page.locator("#strip").getByText("Zoom to the range").click();
  const [start, end] = (await drag(page, page.locator("#strip"), 0.25, 0.5)).split(",").map(Number);
  expect([start.toFixed(2), end.toFixed(2)]).toEqual(["0.50", "0.60"]);
  await page.keyboard.press("z");
  await page.reload();
  await expect(crumbs).toHaveText([/^Whole recording/, /^400 ms – 800 ms/, /^(499|50.) ms/]);
  await page.keyboard.press("Escape");
  await expect(page.locator("#weight")).toHaveText("400 samples, 400.0 ms");
  await crumbs.first().click();
  await expect(crumbs).toHaveCount(0);
  expect(await field(page, "time")).toBe("");
});

test("the tracks above a view are resized by a drag or by keys", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("build")]);
  const [strip, edge] = [page.locator("#strip"), page.getByRole("separator", { name: "Size of the tracks" })];
  const height = async () => Math.round((await strip.boundingBox())?.height ?? 0);
  const [before, y] = [await height(), Math.round((await edge.boundingBox())?.y ?? 0) + 3];
  await page.mouse.move(600, y);
  await page.mouse.down();
  await page.mouse.move(600, y + 200, { steps: 2 });
  await page.mouse.up();
  await expect.poll(height).toBe(before + 200);
  await edge.press("ArrowUp");
  await expect.poll(height).toBe(before + 200 - 32);
  await expect(strip.locator("canvas")).toHaveCSS("height", `${before + 200 - 32}px`);
  await doubleClick(edge);
  await expect.poll(height).toBe(before);
});

test("memory has a track in bytes, and a range shows what grew in it", async ({ page }) => {
  await sandbox.open(page, [sandbox.fixture("growth")], "#view=timeline&time=0.3,0.8");
  expect(await hover(page, 0.55, 90)).toMatchObject({ title: "heap bytes", figures: { Held: ["8.0 MB"], "Grew in the range": ["about 5.0 MB"] } });
  expect(await cells(grid(page, "Memory growth"))).toEqual([["+5.0 MB", "5.0 MB", "", "", "leak"], ["", "10.0 MB", "10.0 MB", "", "churn"]]);
});
