/** What is above every view: the title, the tabs, and the selection that all views share. */

import type { App } from "../app";
import type { Profile } from "../data/profile";
import type { Span } from "../data/span";
import { memo } from "../memo";
import type { Step } from "../model/reshape";
import { ROOT } from "../model/tree";
import type { Part, ViewName } from "../state";
import { button, fill, make, onKeys, select, setOptions } from "../ui/dom";
import { amount, duration, grouped, percent, spanText } from "../ui/format";
import { compareWithOthers, REPEATS, switches, toggleStep } from "./actions";

const TITLES: Record<ViewName, string> = {
  summary: "Summary",
  timeline: "Timeline",
  flame: "Flame graph",
  chart: "Chart",
  tree: "Tree",
  heavy: "Heavy",
  function: "Function",
  source: "Source",
  diff: "Diff",
};

const STEP_TITLES: Record<Step["kind"], string> = {
  focus: "Focus",
  ignore: "Ignored",
  root: "Root",
  collapse: "Collapsed",
  hide: "Hidden",
  recursion: "No recursion",
  library: "Collapsed",
  repeats: "",
};

export interface Commands {
  help: () => void;
  theme: () => void;
  /** Gives the keyboard back to the view. */
  leave: () => void;
}

function stepText({ functions, data }: Profile, { kind, target }: Step): string {
  return `${STEP_TITLES[kind]}: ${kind === "library" ? data.modules[target]!.name : functions[target]!.short}`;
}

function threadsText(profile: Profile, threads: readonly number[]): string {
  return threads.length === 1 ? profile.threadName(threads[0]!) : `${threads.length} of ${profile.data.threads.length} threads`;
}

function rangeText(range: Span): string {
  return `${spanText(range)} (${duration(range[1] - range[0])})`;
}

export function partText(profile: Profile, { threads, range }: Part): string {
  return [threads.length > 0 && threadsText(profile, threads), range && rangeText(range)].filter(Boolean).join(", ") || "the whole profile";
}

function chips(app: App): HTMLElement[] {
  const { profile, state } = app;
  const chip = (text: string, clear: () => void): HTMLElement => button({ class: "chip", title: `Clear: ${text}` }, clear, make("span", "", text));
  const compare = button({ class: "link", title: "Keep this as the baseline of Diff (p)" }, () => compareWithOthers(app), "Compare with…");
  return [
    ...(state.baseline ? [chip(`Baseline: ${partText(profile, state.baseline)}`, () => app.set({ baseline: undefined, diffZoom: [] }))] : []),
    ...(state.range ? [chip(rangeText(state.range), () => app.set({ range: undefined }))] : []),
    ...(state.threads.length > 0 ? [chip(threadsText(profile, state.threads), () => app.set({ threads: [] }))] : []),
    ...state.steps.filter(({ kind }) => kind !== REPEATS.kind).map((step) => chip(stepText(profile, step), () => toggleStep(app, step))),
    ...(!state.baseline && (state.range || state.threads.length > 0) && profile.series.length > 0 ? [compare] : []),
  ];
}

export class Toolbar {
  readonly element: HTMLElement;
  readonly search = make("input", { id: "search", type: "search", placeholder: "Search functions, files, modules  /", "aria-label": "Search", spellcheck: "false", autocomplete: "off" });
  readonly chips = make("div", { id: "chips" });
  private readonly title = make("h1");
  private readonly matched = make("output", { id: "matched", for: "search" });
  private readonly weight = make("output", { id: "weight" });
  private readonly tabs = make("div", { role: "tablist", "aria-label": "Views" });
  private readonly sides = select("Side", (side) => this.app.showSide(side));
  private readonly events = select("Event", (event) => this.app.set({ event }));
  /** Threads are chosen on the timeline, where there is one. */
  private readonly threads = select("Thread", (thread) => this.app.set({ threads: thread < 0 ? [] : [thread] }));
  private readonly switches = make("span", "group");
  private readonly position = make("output", { id: "position", for: "search" });
  private readonly turns = make(
    "span",
    "group",
    this.position,
    button({ title: "The match before (N)", "aria-label": "Previous match" }, () => this.app.turn(-1), "‹"),
    button({ title: "The next match (n)", "aria-label": "Next match" }, () => this.app.turn(1), "›"),
  );

  private readonly showProfile = memo((profile: Profile) => {
    const { app } = this;
    const { title, events, threads, hasTimes } = profile.data;
    document.title = `${title} – Calor`;
    this.title.textContent = this.title.title = title;
    setOptions(this.sides, [[0, "Before"], [1, "After"]], app.state.side);
    setOptions(this.events, events.map(({ name }, index) => [index, name]), 0);
    setOptions(this.threads, [[-1, "All threads"], ...threads.map((_, index): [number, string] => [index, profile.threadName(index)])], -1);
    [this.sides.hidden, this.events.hidden, this.threads.hidden] = [app.profiles.length < 2, events.length < 2, hasTimes || threads.length < 2];
    fill(this.switches, ...switches(app).map(({ key, label, about }, index) => button({ class: "toggle", title: `${about} (${key})` }, () => switches(app)[index]!.act(), label)));
  });
  private readonly showTabs = memo((_: string) => {
    const tab = (view: ViewName, index: number): HTMLElement => button({ role: "tab", "data-view": view, title: `${index + 1}` }, () => this.app.set({ view }), TITLES[view]);
    fill(this.tabs, ...this.app.views.map(tab));
  });
  private readonly showChips = memo((..._: unknown[]) => fill(this.chips, ...chips(this.app)));

  constructor(private readonly app: App, commands: Commands) {
    const { search } = this;
    search.addEventListener("input", () => app.search(search.value));
    search.addEventListener("blur", () => app.endGesture());
    const clear = (): void => {
      app.set({ query: "" });
      commands.leave();
    };
    onKeys(search, { Enter: commands.leave, ArrowDown: commands.leave, Escape: clear });
    const turn = (step: number) => (): void => {
      app.set({ view: app.views.at((app.views.indexOf(app.view) + step) % app.views.length) });
      this.tabs.querySelector<HTMLElement>("[aria-selected=true]")?.focus();
    };
    onKeys(this.tabs, { ArrowLeft: turn(-1), ArrowRight: turn(1) });
    const theme = button({ id: "theme", class: "icon", title: "Light or dark (d)", "aria-label": "Light or dark" }, commands.theme);
    const help = button({ class: "icon", title: "Keys (?)", "aria-label": "Keys" }, commands.help, "?");
    this.element = make(
      "header",
      "",
      make("div", "top", make("b", "logo", "Calor"), this.title, this.matched, search, this.turns, theme, help),
      make("nav", "", this.tabs, make("div", "group", this.weight, this.sides, this.events, this.threads, this.switches)),
    );
  }

  render(): void {
    const { app } = this;
    const { state, profile, weights, matched, event } = app;
    this.showProfile(profile);
    this.showTabs(app.views.join());
    this.showChips(profile, state.range, state.threads, state.steps, state.baseline);
    for (const tab of this.tabs.querySelectorAll("button")) {
      tab.ariaSelected = `${tab.dataset.view === app.view}`;
      tab.tabIndex = tab.dataset.view === app.view ? 0 : -1;
    }
    if (this.search.value !== state.query) this.search.value = state.query;
    [this.events.value, this.threads.value] = [`${state.event}`, `${state.threads[0] ?? -1}`];
    switches(app).forEach(({ isOn }, index) => (this.switches.children[index]!.ariaPressed = `${isOn}`));
    document.documentElement.classList.toggle("counts", event.unit === "cycles" || event.unit === "count");
    const part = matched?.[ROOT];
    this.matched.textContent = part === undefined || !event.name ? "" : `${percent(part, weights.whole)} matched (${amount(part, event.unit)})`;
    this.turns.hidden = app.matches.length === 0;
    this.position.textContent = `${app.matches.indexOf(state.func ?? -1) + 1 || "–"} of ${grouped(app.matches.length)}`;
    this.weight.textContent = event.name && `${grouped(weights.samples)} ${weights.samples === 1 ? "sample" : "samples"}, ${amount(weights.whole, event.unit)}`;
  }
}
