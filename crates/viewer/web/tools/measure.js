// measure.js PAGE [SPEEDSCOPE_FILE]: times the viewer in Chromium, and prints the figures as JSON.
import { chromium } from "@playwright/test";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { launchOptions } from "./browser.js";

const ROUNDS = 3;
const DRAG_STEPS = 21;
const ZOOM_FRAMES = 180;
const SPEEDSCOPE = new URL("../node_modules/speedscope/dist/release/index.html", import.meta.url).href;

const [file, theirFile] = process.argv.slice(2).map((path) => resolve(path));
const browser = await chromium.launch(launchOptions);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function inNewPage(url, measure) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  page.setDefaultTimeout(600_000);
  page.on("pageerror", (error) => {
    throw error;
  });
  await page.goto(url);
  const result = await measure(page);
  await page.close();
  return result;
}

/** From the start of the navigation until the frame with the summary and its flame graph has been painted. */
async function shown(page) {
  return (await page.waitForFunction(() => performance.getEntriesByName("shown")[0]?.startTime, null, { polling: 200 })).jsonValue();
}

/** speedscope is loaded already. The time runs from its getting the file until the frame after it has named the profile. */
async function shownBySpeedscope(page) {
  await page.evaluate(() => {
    let start;
    addEventListener("change", () => (start = performance.now()), true);
    new MutationObserver(() => {
      if (start && document.title !== "speedscope") requestAnimationFrame(() => setTimeout(() => (window.took ??= performance.now() - start)));
    }).observe(document.head, { subtree: true, childList: true, characterData: true });
  });
  await page.locator("input[type=file]").setInputFiles(theirFile);
  return (await page.waitForFunction(() => window.took, null, { polling: 200 })).jsonValue();
}

/** Drags over most of the timeline. Each step is timed from its event until its frame has been painted. */
async function rangeTime(page) {
  const { x, y, width } = await page.locator(".pane:visible").first().boundingBox();
  await page.mouse.move(x + width - 30, y + 28);
  await page.mouse.down();
  await page.evaluate(() => {
    window.times = [];
    const time = () => {
      const start = performance.now();
      requestAnimationFrame(() => setTimeout(() => window.times.push(performance.now() - start)));
    };
    addEventListener("pointermove", time, true);
  });
  for (let step = 0; step < DRAG_STEPS; step++) {
    await page.mouse.move(x + 240 + 8 * step, y + 28);
    await page.waitForFunction((count) => window.times.length > count, step);
  }
  await page.locator(".chip").waitFor();
  return median(await page.evaluate(() => window.times));
}

/** Turns the wheel once in every frame, in and out again. */
function zoomRate(page) {
  return page.locator("main canvas:visible").evaluate(async (canvas, frames) => {
    const { left, top, width } = canvas.getBoundingClientRect();
    const nextFrame = () => new Promise(requestAnimationFrame);
    const turn = (deltaY) => canvas.dispatchEvent(new WheelEvent("wheel", { deltaY, ctrlKey: true, cancelable: true, clientX: left + width / 3, clientY: top + 60 }));
    const start = await nextFrame();
    let end = start;
    for (let frame = 0; frame < frames; frame++) {
      if (turn(frame < frames / 2 ? -8 : 8)) throw new Error("the view does not zoom");
      end = await nextFrame();
    }
    return (1000 * frames) / (end - start);
  }, ZOOM_FRAMES);
}

async function byView(views, measure) {
  const figures = {};
  for (const view of views) {
    const hash = view === "inverted" ? "view=flame&inverted=1" : `view=${view}`;
    figures[view] = await inNewPage(`${pathToFileURL(file)}#${hash}`, (page) => shown(page).then(() => measure(page)));
  }
  return figures;
}

const firsts = { calor: [], speedscope: [] };
for (let round = 0; round < ROUNDS; round++) {
  firsts.calor.push(await inNewPage(pathToFileURL(file).href, shown));
  if (theirFile) firsts.speedscope.push(await inNewPage(SPEEDSCOPE, shownBySpeedscope));
}
const figures = {
  firstMs: { calor: median(firsts.calor), speedscope: median(firsts.speedscope) },
  rangeMs: await byView(["summary", "timeline", "flame", "inverted", "chart", "tree", "heavy", "function", "source"], rangeTime),
  framesPerSecond: await byView(["timeline", "flame", "inverted", "chart"], zoomRate),
};
await browser.close();
console.log(JSON.stringify(figures));
