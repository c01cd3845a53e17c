/** Every view, on real recordings and under seeded selections and transforms, against the numbers of `calor report`. */

import { expect, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { join, resolve } from "node:path";
import { expectSummary } from "./agreement";
import { doubleClick, cells, field, grid, Sandbox, onTrack, show, test, tip } from "./sandbox";
import { walk } from "./walk";

const sandbox = new Sandbox();
test.describe.configure({ timeout: 300_000 });

/** Walks in the page from its start. */
async function walkAfresh(page: Page, files: string[]) {
  await page.goto(page.url().split("#")[0]);
  await walk(page, sandbox, files);
}

test("rustc", async ({ page }) => {
  const rustc = join(execFileSync("rustc", ["--print", "sysroot"], { encoding: "utf8" }).trim(), "bin/rustc");
  sandbox.calor("record", "-f", "2000", "-o", "rustc.calor", "--", rustc, "-O", "-g", "--emit=obj", resolve("../../../programs/inlined.rs"));
  await sandbox.open(page, ["rustc.calor"]);
  await expect(page.locator("h1")).toContainText("inlined.rs");
  await expect(page.locator("#run")).toContainText("reach the root");

  // The second track is that of the busiest thread.
  await page.locator("#strip canvas").click({ position: { x: 60, y: 48 } });
  const tid = /tid (\d+)/.exec(await page.locator(".chip").innerText())?.[1] ?? "";
  await expectSummary(page, sandbox, ["rustc.calor", "--tids", tid]);
  await walkAfresh(page, ["rustc.calor"]);
});

test("Node with a worker", async ({ page }) => {
  sandbox.run(process.execPath, "--cpu-prof", "--cpu-prof-dir=node", resolve("tests/worker.mjs"));
  const files = sandbox.run("sh", "-c", "ls node/*").trim().split("\n");
  await sandbox.open(page, [...files, "--src-dir", resolve("tests")]);
  await page.locator("#search").fill("countPrimes");
  await doubleClick(page.locator("#hottest button.name").first());
  await expect(grid(page, "Source")).toContainText("while (divisor * divisor <= number");
  await page.keyboard.press("t");
  await show(page, "Tree");
  const [worker, ...below] = await cells(grid(page, "Call tree"));
  expect(worker[2]).toMatch(/^CPU\.[\d.]+\.1\.\d+$/);
  expect(below.filter(([, , name]) => name.startsWith("CPU."))).toEqual([]);
  expect(sandbox.rows("report", ...files, "--sort", "comm").map(([share, , name]) => `${share} ${name}`)).toContain(`${worker[0]} ${worker[2]}`);
  await walkAfresh(page, files);
});

test("a run with its waits", async ({ page }) => {
  sandbox.compile("waits");
  sandbox.calor("record", "--offcpu", "-e", "cpu-clock", "-o", "waits.calor", "./waits", "quarter");
  await sandbox.open(page, ["waits.calor"]);
  await page.getByLabel("Event").selectOption("wall");
  expect(await field(page, "event")).toBe("wall");
  await expectSummary(page, sandbox, ["waits.calor", "--event", "wall"]);
  await page.getByLabel("Event").selectOption("off-cpu");
  await expectSummary(page, sandbox, ["waits.calor", "--event", "off-cpu"]);

  const seen = new Set<string>();
  for (let step = 0; step < 60; step++) {
    await page.mouse.move(...(await onTrack(page.locator("#strip"), step / 60)));
    for (const [label, [share]] of Object.entries((await tip(page))?.figures ?? {})) if (parseFloat(share) > 20) seen.add(label);
  }
  expect([...seen].sort()).toEqual(["CPU", "Waiting"]);
  await walkAfresh(page, ["waits.calor"]);
});

test("C++ with recursion and inlined templates", async ({ page }) => {
  sandbox.run("g++", "-O2", "-g", resolve("../../../programs/lookup.cpp"), "-o", "lookup");
  sandbox.calor("record", "-o", "lookup.calor", "./lookup");
  await sandbox.open(page, ["lookup.calor"]);
  await walk(page, sandbox, ["lookup.calor"]);
});

test("an Android app from the corpus", async ({ page }) => {
  if (!process.env.CALOR_CORPUS) console.log("SKIPPED: CALOR_CORPUS names no folder of other tools' files");
  test.skip(!process.env.CALOR_CORPUS);
  const file = join(process.env.CALOR_CORPUS ?? "", "perf-script/perf_display_bitmaps.UiThread.perf-script");
  await sandbox.open(page, [file]);
  await walk(page, sandbox, [file]);
});
