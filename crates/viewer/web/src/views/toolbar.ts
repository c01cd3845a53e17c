/** What is above every view: the title, the tabs, and the selection that all views share. */

import type { App } from "../app";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import type { Step } from "../model/reshape";
import { ROOT } from "../model/tree";
import type { ViewName } from "../state";
import { button, fill, make, onKeys, select, setOptions } from "../ui/dom";
import { amount, duration, grouped, percent, spanText } from "../ui/format";
import { toggleStep } from "./actions";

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

export const REPEATS: Step = { kind: "repeats", target: 0 };

export interface Commands {
  help: () => void;
  theme: () => void;
  /** Gives the keyboard back to the view. */
  leave: () => void;
}

function stepText({ functions, data }: Profile, { kind, target }: Step): string {
  if (kind === "library") return `Collapsed: ${data.modules[target]!.name}`;
  return `${kind === "focus" ? "Focus" : kind === "hide" ? "Hidden" : "No recursion"}: ${functions[target]!.short}`;
}

function chips(app: App): HTMLElement[] {
  const { profile, state } = app;
  const chip = (text: string, clear: () => void): HTMLElement => button({ class: "chip", title: `Clear: ${text}` }, clear, make("span", "", text));
  const threads = state.threads.length === 1 ? profile.threadName(state.threads[0]!) : `${state.threads.length} of ${profile.data.threads.length} threads`;
  return [
    ...(state.range ? [chip(`${spanText(state.range)} (${duration(state.range[1] - state.range[0])})`, () => app.set({ range: undefined }))] : []),
    ...(state.threads.length > 0 ? [chip(threads, () => app.set({ threads: [] }))] : []),
    ...state.steps.filter(({ kind }) => kind !== REPEATS.kind).map((step) => chip(stepText(profile, step), () => toggleStep(app, step))),
  ];
}

export class Toolbar {
  readonly element: HTMLElement;
  readonly search = make("input", { id: "search", type: "search", placeholder: "Search functions  /", "aria-label": "Search functions", spellcheck: "false", autocomplete: "off" });
  readonly chips = make("div", { id: "chips" });
  private readonly title = make("h1");
  private readonly matched = make("output", { id: "matched", for: "search" });
  private readonly weight = make("output", { id: "weight" });
  private readonly tabs = make("div", { role: "tablist", "aria-label": "Views" });
  private readonly sides = select("Side", (side) => this.app.showSide(side));
  private readonly events = select("Event", (event) => this.app.set({ event }));
  /** Threads are chosen on the timeline, where there is one. */
  private readonly threads = select("Thread", (thread) => this.app.set({ threads: thread < 0 ? [] : [thread] }));
  private readonly apart = button({ class: "toggle", title: "Keep each thread's stacks apart (t)" }, () => this.app.set({ apart: !this.app.state.apart, zoom: [] }), "Threads apart");
  private readonly repeats = button({ class: "toggle", title: "Show a function that calls itself once (R)" }, () => toggleStep(this.app, REPEATS), "No recursion");

  private readonly showProfile = memo((profile: Profile) => {
    const { app } = this;
    const { title, events, threads, hasTimes, hasStacks } = profile.data;
    document.title = `${title} – Calor`;
    this.title.textContent = this.title.title = title;
    const tab = (view: ViewName, index: number): HTMLElement => button({ role: "tab", "data-view": view, title: `${index + 1}` }, () => app.set({ view }), TITLES[view]);
    fill(this.tabs, ...app.views.map(tab));
    setOptions(this.sides, [[0, "Before"], [1, "After"]], app.state.side);
    setOptions(this.events, events.map(({ name }, index) => [index, name]), 0);
    setOptions(this.threads, [[-1, "All threads"], ...threads.map((_, index): [number, string] => [index, profile.threadName(index)])], -1);
    [this.sides.hidden, this.events.hidden, this.threads.hidden] = [app.profiles.length < 2, events.length < 2, hasTimes || threads.length < 2];
    [this.apart.hidden, this.repeats.hidden] = [threads.length < 2 || !hasStacks, !hasStacks];
  });
  private readonly showChips = memo((..._: unknown[]) => fill(this.chips, ...chips(this.app)));

  constructor(private readonly app: App, commands: Commands) {
    const { search } = this;
    search.addEventListener("input", () => app.set({ query: search.value }, "search"));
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
      make("div", "top", make("b", "logo", "Calor"), this.title, this.matched, search, theme, help),
      make("nav", "", this.tabs, make("div", "group", this.weight, this.sides, this.events, this.threads, this.apart, this.repeats)),
    );
  }

  render(): void {
    const { app } = this;
    const { state, profile, weights, matched, event } = app;
    const isDiff = app.view === "diff";
    this.showProfile(profile);
    this.showChips(profile, state.range, state.threads, state.steps);
    for (const tab of this.tabs.querySelectorAll("button")) {
      tab.ariaSelected = `${tab.dataset.view === app.view}`;
      tab.tabIndex = tab.dataset.view === app.view ? 0 : -1;
    }
    if (this.search.value !== state.query) this.search.value = state.query;
    [this.events.value, this.threads.value] = [`${state.event}`, `${state.threads[0] ?? -1}`];
    this.apart.ariaPressed = `${state.apart}`;
    this.repeats.ariaPressed = `${state.steps.some(({ kind }) => kind === REPEATS.kind)}`;
    // The difference is of the whole profiles.
    this.chips.hidden = this.apart.disabled = this.repeats.disabled = this.threads.disabled = this.weight.hidden = isDiff;
    document.documentElement.classList.toggle("counts", event.unit !== "nanoseconds");
    const part = isDiff ? undefined : matched?.[ROOT];
    this.matched.textContent = part === undefined || !event.name ? "" : `${percent(part, weights.whole)} matched (${amount(part, event.unit)})`;
    this.weight.textContent = event.name && `${grouped(weights.samples)} samples, ${amount(weights.whole, event.unit)}`;
  }
}
