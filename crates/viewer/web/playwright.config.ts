import { defineConfig } from "@playwright/test";
import { launchOptions } from "./tools/browser.js";

export default defineConfig({
  testDir: "tests",
  workers: 1,
  timeout: 60_000,
  expect: { timeout: 4_000 },
  reporter: "list",
  use: { viewport: { width: 1280, height: 800 }, contextOptions: { reducedMotion: "reduce" }, launchOptions },
});
