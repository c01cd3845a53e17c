import { defineConfig } from "@playwright/test";
import { firefoxOptions, launchOptions } from "./tools/browser.js";

export default defineConfig({
  testDir: "tests",
  workers: 1,
  timeout: 60_000,
  expect: { timeout: 4_000 },
  reporter: "list",
  use: { viewport: { width: 1280, height: 800 } },
  projects: [
    { name: "chromium", use: { contextOptions: { reducedMotion: "reduce" }, launchOptions } },
    {
      name: "firefox",
      // Those two files test the colours' arithmetic and other tools' viewers. The tag is for what Playwright cannot make Firefox do.
      testIgnore: ["colours.spec.ts", "exports.spec.ts"],
      grepInvert: /@chromium/,
      use: { browserName: "firefox", channel: firefoxOptions.channel, launchOptions: firefoxOptions },
    },
  ],
});
