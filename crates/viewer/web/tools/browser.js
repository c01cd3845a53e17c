// The Chromium that the tests, the benchmark and the screenshot use: $CHROMIUM, or the one on the path.
import { execFileSync } from "node:child_process";

export const launchOptions = {
  executablePath: process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
};
