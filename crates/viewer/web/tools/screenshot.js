// screenshot.js PAGE PICTURE: saves the opening view of a page, as a laptop shows it.
import { chromium } from "@playwright/test";
import { pathToFileURL } from "node:url";
import { launchOptions } from "./browser.js";

const [file, path] = process.argv.slice(2);
const browser = await chromium.launch(launchOptions);
const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, deviceScaleFactor: 1.5 });
await page.goto(pathToFileURL(file).href);
await page.locator("#hottest button.name").first().click();
await page.screenshot({ path });
await browser.close();
