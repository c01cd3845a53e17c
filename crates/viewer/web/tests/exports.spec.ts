/** Calor's exports in the viewers that they are for. */

import { expect, test, type Page } from "@playwright/test";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const HOSTILE = "</title><script>alert(1)</script>&amp";
const SPEEDSCOPE = pathToFileURL(resolve("node_modules/speedscope/dist/release/index.html")).href;
/** Four samples of 1, 2, 3 and 4 ms on three threads. The Rust tests of the formats describe them. */
const APP = resolve("../../cli/tests/formats/fixtures/app.perf-script");
const FIREFOX = resolve("node_modules/@firefox-devtools/profiler-cli/dist/profiler-cli.js");
const RECORDING = resolve("../../cli/tests/fixtures/version-1.calor");
const calor = process.env.CALOR ?? resolve("../../../target/debug/calor");
const folder = mkdtempSync(join(tmpdir(), "calor-"));
const run = (...words: string[]) => execFileSync(calor, words, { cwd: folder, encoding: "utf8", stdio: "pipe" });
test.afterAll(() => rmSync(folder, { recursive: true }));

interface Saved {
  shared: { frames: { name: string }[] };
  profiles: { unit: string; events: { type: "O" | "C"; frame: number; at: number }[] }[];
}

/** Opens an export, and has speedscope save what it understood. Returns each function's self weight. */
async function selfWeights(page: Page, format: string, ...words: string[]) {
  const file = join(folder, `export-${format}`);
  writeFileSync(file, run("export", "--format", format, "-o", "-", ...words));
  await page.goto(SPEEDSCOPE);
  await page.locator("input[type=file]").setInputFiles(file);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("⤴️Export").click()]);
  const saved = JSON.parse(readFileSync(await download.path(), "utf8")) as Saved;
  const weights: Record<string, number> = {};
  for (const { unit, events } of saved.profiles) {
    const scale = { microseconds: 1e3, milliseconds: 1e6, seconds: 1e9 }[unit] ?? 1;
    const stack: string[] = [];
    let last = 0;
    for (const { type, frame, at } of events) {
      const running = stack.at(-1);
      if (running !== undefined && at > last) weights[running] = (weights[running] ?? 0) + (at - last) * scale;
      last = at;
      if (type === "O") stack.push(saved.shared.frames[frame].name);
      else stack.pop();
    }
  }
  return weights;
}

for (const format of ["speedscope", "chrome-trace", "folded"]) {
  test(`speedscope finds Calor's weights in ${format}`, async ({ page }) => {
    expect(await selfWeights(page, format, APP)).toEqual({ hash: 5e6, mix: 2e6, copy_page: 3e6 });
    const total = Object.values(await selfWeights(page, format, RECORDING)).reduce((sum, weight) => sum + weight);
    const expected: number = JSON.parse(run("info", "--json", RECORDING)).events[0].weight;
    // A trace has whole microseconds.
    expect(Math.abs(total - expected)).toBeLessThanOrEqual(format === "chrome-trace" ? 500 : 0);
  });
}

test("speedscope finds every sample of a cpuprofile but the last, to which it gives no time", async ({ page }) => {
  expect(await selfWeights(page, "cpuprofile", APP)).toEqual({ hash: 1e6, mix: 2e6, copy_page: 3e6 });
});

interface FirefoxThreads {
  threads: { threadHandle: string; tid: string | number }[];
}

interface FirefoxFunctions {
  weightType: string;
  functions: { name: string; selfSamples: number; totalSamples: number }[];
}

/** Opens a file in the Firefox Profiler's own code. Returns the self and total weight of each thread's functions. */
async function firefoxWeights(file: string) {
  const env = { ...process.env, PROFILER_CLI_SESSION_DIR: mkdtempSync(join(folder, "sessions-")) };
  const profiler = (...words: string[]) => execFileSync(process.execPath, [FIREFOX, ...words], { env, encoding: "utf8", stdio: "pipe" });
  const weights: Record<string, [number, number]> = {};
  // The command `load` gives its daemon half a second to start, which is too little on a busy machine.
  const daemon = spawn(process.execPath, [FIREFOX, "--daemon", file], { env, stdio: "ignore" });
  try {
    await expect(() => profiler("status")).toPass({ timeout: 40_000 });
    for (const thread of (JSON.parse(profiler("thread", "list", "--json")) as FirefoxThreads).threads) {
      const words = ["thread", "functions", "--thread", thread.threadHandle, "--limit", "0", "--include-idle", "--json"];
      const { weightType, functions } = JSON.parse(profiler(...words)) as FirefoxFunctions;
      const scale = weightType === "tracing-ms" ? 1e6 : 1;
      for (const { name, selfSamples, totalSamples } of functions) {
        weights[`${thread.tid} ${name}`] = [Math.round(selfSamples * scale), Math.round(totalSamples * scale)];
      }
    }
  } finally {
    daemon.kill();
  }
  return weights;
}

/** The same, from Calor's folded stacks. */
function calorWeights(...words: string[]) {
  const weights: Record<string, [number, number]> = {};
  for (const line of run("export", "--format", "folded", "--threads", ...words).trimEnd().split("\n")) {
    const space = line.lastIndexOf(" ");
    const [thread, ...names] = line.slice(0, space).split(";");
    const weight = Number(line.slice(space));
    for (const name of new Set(names)) {
      const sums = (weights[`${/tid (\d+)/.exec(thread)?.[1]} ${name}`] ??= [0, 0]);
      if (name === names.at(-1)) sums[0] += weight;
      sums[1] += weight;
    }
  }
  return weights;
}

for (const [name, words] of Object.entries({ "a recording": [RECORDING], "three threads": [APP], counts: [APP, "--event", "page-faults"] })) {
  test(`the Firefox Profiler finds Calor's self and total weights in ${name}`, async () => {
    const file = join(folder, "firefox.json");
    run("export", "--format", "firefox", "-o", file, ...words);
    const expected = calorWeights(...words);
    expect(Object.keys(expected).length).toBeGreaterThan(1);
    expect(await firefoxWeights(file)).toEqual(expected);
  });
}

test("the picture has a frame for each path, as wide as its weight, and names stay text", async ({ page }) => {
  writeFileSync(join(folder, "stacks"), `main;${HOSTILE} 3\nmain 1\n`);
  run("export", "stacks", "--format", "svg", "-o", "flame.svg");
  await page.goto(pathToFileURL(join(folder, "flame.svg")).href);
  const frames = await page.locator("g").evaluateAll((all) => all.map((frame) => [frame.firstChild?.textContent, (frame as SVGGElement).getBBox().width]));
  expect(frames).toEqual([["all (4 samples, 100.00%)", 1180], ["main (4 samples, 100.00%)", 1180], [`${HOSTILE} (3 samples, 75.00%)`, 885]]);
  await expect(page.locator("script, parsererror")).toHaveCount(0);
});

test("the page of another tool's profile has its file's name, claims no rate or machine, and shows bytes as bytes", async ({ page }) => {
  const strings = ["", "space", "bytes"].flatMap((text) => [0x32, text.length, ...Buffer.from(text)]);
  // pprof's sample type 1/2, and a sample of 100 with no stack.
  writeFileSync(join(folder, "heap"), Buffer.from([0x0a, 4, 0x08, 1, 0x10, 2, 0x12, 2, 0x10, 100, ...strings]));
  run("report", "heap", "--html", "-o", "heap.html");
  await page.goto(pathToFileURL(join(folder, "heap.html")).href);
  await expect(page.locator("h1")).toHaveText("heap");
  await expect(page.locator("#weight")).toHaveText("1 sample, 100 bytes");
  await expect(page.locator("#run")).not.toContainText(/Recorded|Machine/);
  await page.locator("#search").fill("stack");
  await expect(page.locator("#matched")).toHaveText("100.00% matched (100 bytes)");
});
