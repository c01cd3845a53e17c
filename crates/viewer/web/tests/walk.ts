/** A seeded walk through selections and transforms, after each of which the page must agree with the command line. */

import { expect, test, type Page } from "@playwright/test";
import { exactly, expectDiff, expectEveryView, expectSummary, selectByName, tableOf, withOwnNames, type Row } from "./agreement";
import { drag, field, type Sandbox } from "./sandbox";

/** Another seed takes another way. A failure names the flags that it had reached. */
const SEED = Number(process.env.CALOR_SEED ?? 23);
const MOVES = Number(process.env.CALOR_MOVES ?? 8);
const MOVES_BETWEEN_FULL_CHECKS = 4;

/**
 * The page takes its steps as they come, and one command line in this order, so a walk keeps to it. A second `--focus`
 * or `--root` there widens the first, where a second step narrows it.
 */
const STEPS = [
  { flag: "--ignore", key: "x", rank: 0, repeats: true },
  { flag: "--focus", key: "f", rank: 0, repeats: false },
  { flag: "--root", key: "F", rank: 1, repeats: false },
  { flag: "--collapse", key: "C", rank: 2, repeats: true },
  { flag: "--hide", key: "h", rank: 3, repeats: true },
];

class Walk {
  private event: string;
  private range: string[] = [];
  private thread: string[] = [];
  private own = false;
  private steps: ((typeof STEPS)[number] & { name: string })[] = [];
  private state: number;

  constructor(private readonly page: Page, private readonly sandbox: Sandbox, private readonly files: string[], private readonly events: string[], private readonly names: Set<string>) {
    this.event = events[0];
    this.state = [...`${SEED} ${test.info().title}`].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 0);
  }

  /** The flags for all threads at all times. */
  private get wholeWords() {
    return [...this.files, "--event", this.event, ...this.steps.flatMap(({ flag, name }) => [flag, exactly(name)]), ...(this.own ? ["--own"] : [])];
  }

  private get words() {
    return [...this.wholeWords, ...this.range, ...this.thread];
  }

  async run() {
    let table = tableOf(this.sandbox, this.words);
    for (let move = 1; move <= MOVES; move++) {
      await this.move(table);
      table = tableOf(this.sandbox, this.words);
      if (table.length === 0) table = await this.startAgain();
      await test.step(`calor report ${this.words.join(" ")}`, () => this.check(table, move % MOVES_BETWEEN_FULL_CHECKS === 0));
    }
  }

  private async check(table: Row[], isFull: boolean) {
    if (!isFull) return expectSummary(this.page, this.sandbox, this.words, table);
    await expectEveryView(this.page, this.sandbox, this.words, this.names);
    await expectDiff(this.page, tableOf(this.sandbox, this.wholeWords), table, this.names);
  }

  private random() {
    this.state = (this.state + 0x9e3779b9) | 0;
    const mixed = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    return (Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35) >>> 0) / 2 ** 32;
  }

  private pick<T>(all: T[]) {
    return all[Math.floor(this.random() * all.length)];
  }

  private async move(table: Row[]) {
    const step = () => this.addStep(table);
    const moves = [step, step, step, step, () => this.selectRange(), () => this.selectThread()];
    if (this.steps.length > 1) moves.push(() => this.undo());
    if (this.events.length > 1) moves.push(() => this.selectEvent());
    if (await this.page.getByRole("button", { name: "Own code", exact: true }).isVisible()) moves.push(() => this.toggleOwn());
    await this.pick(moves)();
  }

  private async addStep(table: Row[]) {
    const isOpen = ({ flag, rank, repeats }: (typeof STEPS)[number]) => this.steps.every((taken) => taken.rank <= rank && (repeats || taken.flag !== flag));
    // The first few, so that a walk does not leap to the last kind and stay there.
    const step = this.pick(STEPS.filter(isOpen).slice(0, 4));
    const isTarget = ([, total, name]: Row) => this.names.has(name) && parseFloat(total) >= 3 && (step.flag !== "--ignore" || parseFloat(total) < 60);
    const name = this.pick(table.filter(isTarget).filter((row) => !this.steps.some((taken) => taken.name === row[2])))?.[2];
    if (name === undefined) return this.selectRange();
    await selectByName(this.page, name);
    await this.page.keyboard.press(step.key);
    this.steps.push({ ...step, name });
  }

  private async undo() {
    await this.page.keyboard.press("u");
    this.steps.pop();
  }

  private async toggleOwn() {
    await this.page.keyboard.press("o");
    this.own = !this.own;
  }

  private async selectEvent() {
    this.event = this.pick(this.events.filter((event) => event !== this.event));
    await this.page.getByLabel("Event").selectOption(this.event);
  }

  private async selectRange() {
    const from = 0.02 + 0.4 * this.random();
    await drag(this.page, this.page.locator("#strip"), from, from + 0.25 + 0.3 * this.random());
    this.range = ["--time", await field(this.page, "time")];
  }

  /** By a link, since which tracks are in view depends on the recording. The busiest threads have the first numbers. */
  private async selectThread() {
    await this.follow("threads", this.pick(["0", "0", "1"]));
    const chips = await this.page.locator(".chip").allInnerTexts();
    const chip = chips.find((text) => !/^(Focus|Ignored|Root|Collapsed|Hidden): | – /.test(text));
    const [, name, tid] = /^(.*?)(?: \(tid (\d+)\))?$/.exec(chip ?? "") ?? [];
    this.thread = chip ? ["--thread", exactly(name), ...(tid ? ["--tids", tid] : [])] : [];
  }

  private async follow(name: string, value: string) {
    const go = ([key, text]: string[]) => {
      const fields = new URLSearchParams(location.hash.slice(1));
      if (fields.get(key) === text) return undefined;
      fields.set(key, text);
      location.hash = `${fields}`;
      return new Promise((done) => addEventListener("hashchange", done, { once: true })).then(() => undefined);
    };
    await this.page.evaluate(go, [name, value]);
  }

  /** Where nothing is left, the page says so. */
  private async startAgain() {
    await expect(this.page.locator("#weight")).toHaveText(/^0 samples/);
    const chips = this.page.locator(".chip");
    while ((await chips.count()) > 0) await chips.first().click();
    [this.range, this.thread, this.steps] = [[], [], []];
    return tableOf(this.sandbox, this.words);
  }
}

/** Checks every view of the open page as it is, and then takes a walk. */
export async function walk(page: Page, sandbox: Sandbox, files: string[]) {
  const all = await page.getByLabel("Event").locator("option").allTextContents();
  const tables = new Map(all.map((event) => [event, tableOf(sandbox, [...files, "--event", event])]));
  const events = all.filter((event) => tables.get(event)?.length);
  // A function is in the tables of several events, and a name may stand for two functions in one table.
  const counted = [...tables.values()].map((table) => ({ table, own: new Set(withOwnNames(table)) }));
  const shared = new Set(counted.flatMap(({ table, own }) => table.filter((row) => !own.has(row)).map((row) => row[2])));
  const names = new Set(counted.flatMap(({ own }) => [...own].map((row) => row[2])).filter((name) => !shared.has(name)));
  expect(names.size).toBeGreaterThan(2);
  await expectEveryView(page, sandbox, [...files, "--event", events[0]], names);
  await new Walk(page, sandbox, files, events, names).run();
}
