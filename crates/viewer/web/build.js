// Bundles the viewer into dist/page.html, or with --check fails if that file is out of date.
import { buildSync } from "esbuild";
import { readFileSync, writeFileSync } from "node:fs";

/** @param {string} entry @returns {string} */
function bundle(entry) {
  const options = { entryPoints: [entry], bundle: true, minify: true, target: "es2022", write: false };
  return buildSync(options).outputFiles[0].text.trim();
}

const page = readFileSync("src/page.html", "utf8")
  .replace("/* STYLE */", () => bundle("src/styles/all.css"))
  .replace("/* SCRIPT */", () => bundle("src/main.ts"));

if (!process.argv.includes("--check")) {
  writeFileSync("dist/page.html", page);
} else if (readFileSync("dist/page.html", "utf8") !== page) {
  console.error("dist/page.html is out of date: run `npm run build` and commit it.");
  process.exitCode = 1;
}
