/** The Source view, in a page that stands alone and from `calor view`. */

import { expect, type Page } from "@playwright/test";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { doubleClick, CALOR, cells, drag, grid, HOSTILE, Sandbox, show, test } from "./sandbox";

const sandbox = new Sandbox();
test.beforeAll(() => {
  sandbox.compile("lines");
  // On a busy machine the default rate is lowered, which would leave a short run too few samples for a finding.
  sandbox.calor("record", "-f", "997", "--html", "recorded.html", "./lines", "1600", "800", "800");
});

async function open(page: Page, name: string) {
  await show(page, "Function");
  await page.locator("#search").fill(`/^${name}$/`);
  await doubleClick(grid(page, "Functions").getByText(name, { exact: true }).first());
  await expect(page.locator(".source h2")).toContainText(name);
}

/** The self shares by line and by address, which `calor annotate` prints after the total shares, if it prints those. */
async function expectCostsOfAnnotate(page: Page, name: string, ...filters: string[]) {
  for (const [label, flag] of [["Source", "--source"], ["Instructions", "--asm"]]) {
    const text = sandbox.calor("annotate", name, flag, ...filters);
    const listed = (/^ {2}Total /m.test(text) ? text.replaceAll(/^.{7}/gm, "") : text).matchAll(/^ *([\d.]+%) +([\da-f]+) /gm);
    const expected = [...listed].map(([, share, place]) => [share, place]);
    expect(expected.length).toBeGreaterThan(0);
    await expect.poll(async () => (await cells(grid(page, label))).filter(([self]) => self).map(([self, , place]) => [self, place])).toEqual(expected);
  }
}

test("a double click shows the lines and instructions of calor annotate, for the selected range", async ({ page }) => {
  await page.setViewportSize({ width: 1280, height: 1400 });
  await page.goto(pathToFileURL(join(sandbox.folder, "recorded.html")).href);
  await expect(page.locator("#findings")).toContainText("One function does most of the work");
  await open(page, "uneven");
  await expectCostsOfAnnotate(page, "uneven");
  await expect(grid(page, "Source").getByRole("row", { selected: true })).toContainText("STEPS(75000)");
  await grid(page, "Source").getByText("STEPS(25000)").click();
  await expect(grid(page, "Instructions").getByRole("row", { selected: true })).toContainText("lines.c:13");
  await open(page, "helper");
  await expectCostsOfAnnotate(page, "helper");
  await expect(grid(page, "Instructions")).toContainText("Inlined in host");

  await open(page, "main");
  const total = sandbox.rows("report").find((row) => row[3] === "main")?.[1];
  await expect(page.locator(".source h2")).toContainText(`(${total})`);
  await expect.poll(async () => (await cells(grid(page, "Source"))).filter((row) => parseFloat(row[1]) > 1).map((row) => row[3].trim().split("(")[0])).toEqual(["uneven", "host", "steady"]);

  const range = ["--time", await drag(page, page.locator("#strip"), 0.1, 0.8)];
  const name = sandbox.rows("report", ...range).find((row) => row[2] === "lines")?.[3] ?? "";
  await open(page, name);
  await expectCostsOfAnnotate(page, name, ...range);
});

test("--no-source keeps the text out, and the costs in", async ({ page }) => {
  await sandbox.open(page, ["--no-source"]);
  await open(page, "uneven");
  await expect(grid(page, "Instructions")).toContainText("calor view");
  expect((await cells(grid(page, "Source"))).filter(([self]) => parseFloat(self) > 5).map((row) => row.slice(2))).toEqual([["12", ""], ["13", ""]]);
});

test("someone else's profile cannot put a local file in the page", async ({ page }) => {
  for (const name of ["secret.js", "secret.txt"]) sandbox.put(name, `the password is ${HOSTILE}\n`);
  const node = (id: number, name: string) => ({ id, callFrame: { functionName: `f${id}`, url: join(sandbox.folder, name), lineNumber: 0, columnNumber: 0 } });
  const nodes = [{ id: 1, callFrame: { functionName: "(root)" }, children: [2, 3] }, node(2, "secret.js"), node(3, "secret.txt")];
  sandbox.put("theirs", JSON.stringify({ nodes, startTime: 0, endTime: 3000, samples: [2, 3], timeDeltas: [1000, 1000] }));
  for (const [words, name, text] of [[[], "f2", "not read"], [["--src-dir", "."], "f3", "not found"], [["--src-dir", "."], "f2", HOSTILE]] as const) {
    await page.goto("about:blank");
    await sandbox.open(page, ["theirs", ...words]);
    await doubleClick(page.locator("#hottest").getByText(name));
    await expect(grid(page, "Source")).toContainText(text);
  }
});

/** Opens the page that `calor view` serves, for as long as `use` takes. */
async function whileServed(page: Page, words: string[], use: () => Promise<void>) {
  const server = spawn(CALOR, ["view", "--no-open", ...words], sandbox.options);
  try {
    await page.goto(String((await once(server.stdout, "data"))[0]).trim());
    await use();
  } finally {
    server.kill();
  }
}

/** A profile of the function of 65 lines that begins at line 21 of 185, which is all that the profile says of it. */
function putLongFunction(url = join(sandbox.folder, "long.js")) {
  const wide = `  // ${"wide ".repeat(80)}`;
  sandbox.put("long.js", `${"before();\n".repeat(20)}function long() {\n${wide}\n${'  step("text");\n'.repeat(62)}}\n${"after();\n".repeat(100)}`);
  const nodes = [{ id: 1, callFrame: { functionName: "(root)" }, children: [2] }, { id: 2, callFrame: { functionName: "long", url, lineNumber: 20, columnNumber: 0 } }];
  sandbox.put("long", JSON.stringify({ nodes, startTime: 0, endTime: 3000, samples: [2, 2], timeDeltas: [1000, 1000] }));
  return "long";
}

async function copiedLines(page: Page) {
  await expect(grid(page, "Source")).toContainText("function long");
  const copied = page.evaluate(() => new Promise<string>((done) => (navigator.clipboard.writeText = async (text) => done(text))));
  await page.getByRole("button", { name: "Copy", exact: true }).click();
  return (await copied).trimEnd().split("\n");
}

test("a saved page has all of a script's function, in colour, and marks what it leaves out", async ({ page }) => {
  await sandbox.open(page, [putLongFunction(), "--src-dir", "."], "#view=source");
  const lines = await copiedLines(page);
  expect(lines.slice(lines.indexOf("function long() {"), lines.indexOf("}") + 1)).toHaveLength(65);
  const source = grid(page, "Source");
  await expect(source.locator(".keyword").first()).toHaveText("function");
  await expect(source.locator(".string").first()).toHaveText('"text"');
  await source.press("End");
  await expect(source.locator(".grid-row").last()).toHaveText("…");
  expect(await source.evaluate((table) => (table.scrollTo(5000, 0), table.scrollLeft))).toBeGreaterThan(2000);
});

test("calor view shows the whole file of a script under its folder, and reads none elsewhere", async ({ page }) => {
  await whileServed(page, [putLongFunction()], async () => {
    await show(page, "Source");
    expect(await copiedLines(page)).toEqual(readFileSync(join(sandbox.folder, "long.js"), "utf8").trimEnd().split("\n").map((line) => line.trimEnd()));
  });
  for (const url of [resolve("tests/worker.mjs"), `${sandbox.folder}/../..${resolve("tests/worker.mjs")}`]) {
    await whileServed(page, [putLongFunction(url)], async () => {
      await show(page, "Source");
      await expect(grid(page, "Source")).toContainText("not read");
    });
  }
});

test("the page of one's own recording has its scripts", async ({ page }) => {
  sandbox.calor("record", "-o", "node.calor", "--html", "node.html", "--", process.execPath, resolve("tests/worker.mjs"));
  for (const load of [() => page.goto(pathToFileURL(join(sandbox.folder, "node.html")).href), () => sandbox.open(page, ["node.calor"])]) {
    await load();
    await open(page, "countPrimes");
    await expect(grid(page, "Source")).toContainText("while (divisor * divisor <= number");
  }
});

test("calor view finds a function's code when it is asked for", async ({ page }) => {
  const asked: string[] = [];
  page.on("request", (request) => asked.push(request.url()));
  await page.setViewportSize({ width: 1280, height: 1400 });
  await whileServed(page, ["profile.calor", "--diff", "profile.calor"], async () => {
    await expect(page.locator(".verdict")).toContainText("cannot tell");
    expect(asked).toHaveLength(1);
    await grid(page, "Changes by function").getByRole("button", { name: "After" }).click();
    await doubleClick(grid(page, "Changes by function").getByText("uneven"));
    await expectCostsOfAnnotate(page, "uneven");
    await open(page, "__libc_start_main");
    await expect(grid(page, "Instructions")).toContainText("call");
    expect(asked).toHaveLength(3);
  });
});
