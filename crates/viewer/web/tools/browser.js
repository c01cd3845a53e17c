// The browsers that the tests, the benchmark and the screenshot use: $CHROMIUM and $FIREFOX, or those on the path.
import { spawnSync } from "node:child_process";

/** @param {string[]} names @returns {string} The last name if none is there, so that the error of a launch says what is missing. */
function onPath(...names) {
  const paths = names.map((name) => spawnSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).stdout.trim());
  return paths.find(Boolean) ?? names.at(-1);
}

export const launchOptions = {
  executablePath: process.env.CHROMIUM ?? onPath("chromium"),
  args: ["--disable-gpu", "--disable-quic"],
};

/**
 * Playwright drives a stock Firefox through WebDriver BiDi. From version 1.65 on, it opens each page with the command
 * `emulation.setMediaFeaturesOverride`, which Firefox ESR 153 lacks, so package.json stays at 1.64.
 */
export const firefoxOptions = {
  channel: "moz-firefox",
  executablePath: process.env.FIREFOX ?? onPath("firefox", "firefox-esr"),
  firefoxUserPrefs: {
    // It has no business on the network.
    "network.dns.disabled": true,
    "network.proxy.type": 0,
    "ui.prefersReducedMotion": 1,
    // Each test would otherwise start a process for its page, and more for pages that may come.
    "dom.ipc.processPrelaunch.enabled": false,
    "dom.ipc.keepProcessesAlive.file": 1,
    "dom.ipc.keepProcessesAlive.web": 1,
    "fission.autostart": false,
  },
};
