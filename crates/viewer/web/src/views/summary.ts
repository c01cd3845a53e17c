/** The opening view: what was run, where the weight is, and how far to trust it. */

import type { App, View } from "../app";
import type { Fact, ProfileData } from "../data/page";
import { memo } from "../memo";
import { categoryWeights } from "../model/categories";
import { chargesOf, type Charge } from "../model/charges";
import type { Found } from "../model/search";
import type { Cost, Weights } from "../model/weights";
import { categoryColour, css, swatch } from "../ui/colours";
import { button, fill, make } from "../ui/dom";
import { amount, bare, percent, share } from "../ui/format";
import { splitter } from "../ui/splitter";
import { openMenu } from "./actions";
import { nameOf } from "./describe";
import { flameView } from "./flame";

const HOTTEST = 8;
/** The rows of each table, where those of own code come first. */
const LEADING = 5;
const MAX_LEADING_EVENTS = 4;
/** With no flame graph to leave room for. */
const HOTTEST_ALONE = 20;

function list(facts: Fact[]): HTMLElement {
  return make("dl", "", ...facts.flatMap(({ topic, text }, index) => [topic !== facts[index - 1]?.topic && make("dt", "", topic), make("dd", "", text)]));
}

/** A row of a table of functions. `bar` is how much of its first figure's cell is filled. */
function functionRow(app: App, func: number, figures: string[], bar: number, place: string, event = app.state.event): HTMLElement {
  const choose = ({ detail }: MouseEvent): void => {
    if (event !== app.state.event) app.set({ event, func });
    else if (detail === 2 || (detail === 0 && app.state.func === func)) app.open(func);
    else app.select(func);
  };
  const numbers = figures.map((figure) => make("td", "number", figure));
  numbers[0]!.style.setProperty("--bar", `${100 * bar}%`);
  const row = make("tr", { "data-function": `${func}` }, ...numbers, make("td", "", make("button", "name", ...nameOf(app, func))), make("td", { class: "faint", title: place }, place));
  row.addEventListener("click", choose);
  row.addEventListener("contextmenu", (click) => openMenu(app, func, click));
  return row;
}

/** The first two columns are numbers. */
function functionTable(titles: string[], rows: HTMLElement[]): HTMLElement {
  const headings = titles.map((title, index) => make("th", index < 2 ? "number" : "", title));
  return make("table", "functions", make("thead", "", make("tr", "", ...headings)), make("tbody", "", ...rows));
}

function hottest(app: App, weights: Weights, found: Found | undefined, most: number): HTMLElement[] {
  const costs = found ? app.matches.map((func) => weights.cost(func)) : weights.costs().filter(({ self }) => self > 0);
  const shown = costs.slice(0, most);
  const more = costs.length > shown.length && button("link", () => app.set({ view: app.views.includes("function") && found ? "function" : "heavy" }), "Show all");
  const longest = Math.max(...shown.map(({ self }) => self));
  const row = ({ func, self, total }: Cost): HTMLElement => functionRow(app, func, [percent(self, weights.whole), percent(total, weights.whole)], share(self, longest), app.profile.functions[func]!.moduleName);
  return [
    make("h2", "", found ? "Hottest matches" : "Hottest functions", more),
    shown.length === 0 ? make("p", "faint", found ? "No function in the selection matches." : "The selection has no samples.") : functionTable(["Self", "Total", "Function", "Module"], shown.map(row)),
  ];
}

/** Own code with all that it calls of libraries, for one event. There is none if the hottest functions say the same. */
function lead(app: App, index: number): HTMLElement[] {
  const { profile, state, tree, weights } = app;
  const event = profile.data.events[index]!;
  const charges = chargesOf(profile, tree, { event, threads: state.threads, range: state.range });
  const [whole, shown] = [charges.reduce((sum, { weight }) => sum + weight, 0), charges.slice(0, LEADING)];
  const saysNothing = shown.every(({ func, weight }) => !profile.functions[func]!.isOwn || weight === weights.cost(func).self) && shown[0]?.func === weights.costs()[0]?.func;
  if (whole === 0 || (index === state.event && saysNothing)) return [];
  const row = ({ func, weight }: Charge): HTMLElement => {
    const { file, moduleName } = profile.functions[func]!;
    return functionRow(app, func, [percent(weight, whole), bare(weight, event.unit)], weight / shown[0]!.weight, file.slice(file.lastIndexOf("/") + 1) || moduleName, index);
  };
  const title = `${event.isWait ? "Waits" : event.name}${profile.hasOwnCode ? " by own code" : ""}: `;
  const isShown = index === state.event && state.own === profile.hasOwnCode;
  const show = !isShown && button("link", () => app.set({ event: index, own: profile.hasOwnCode, zoom: [] }), "Show in all views");
  const titles = [profile.hasOwnCode ? "Own" : "Self", event.unit === "bytes" ? "Size" : event.unit === "nanoseconds" ? "Time" : "Count", "Function", "In"];
  return [make("section", { class: "card lead", "data-event": event.name }, make("h2", "", make("span", "", title, make("span", "amount", amount(whole, event.unit))), show), functionTable(titles, shown.map(row)))];
}

function categories(app: App, { selection, whole }: Weights): HTMLElement[] {
  const byCategory = categoryWeights(app.profile, app.merged, selection, app.state.own || app.state.steps.length > 0);
  const parts = app.profile.categories.map((name, index) => ({ name, weight: byCategory[index]! })).filter(({ weight }) => weight > 0);
  parts.sort((a, b) => b.weight - a.weight);
  const pieces = parts.map(({ name, weight }) => {
    const piece = make("i", { title: app.profile.wordFor(name) });
    [piece.style.flexGrow, piece.style.backgroundColor] = [`${(1000 * weight) / whole}`, css(categoryColour(name))];
    return piece;
  });
  const rows = parts.map(({ name, weight }) =>
    make("tr", "", make("td", "", swatch(categoryColour(name)), app.profile.wordFor(name)), make("td", "number faint", bare(weight, app.event.unit)), make("td", "number", percent(weight, whole))),
  );
  return [make("h2", "", "Categories"), make("div", "stacked", ...pieces), make("table", "", make("tbody", "", ...rows))];
}

export function summaryView(app: App): View {
  const card = (id: string): HTMLElement => make("section", { id, class: "card" });
  const [hot, kinds, run, findings] = [card("hottest"), card("categories"), card("run"), card("findings")];
  const flame = flameView(app);
  const leads = make("div", "leads");
  const cards = make("div", "cards", make("div", "figures", leads, hot, kinds, findings), run);
  const edge = splitter("the summary", cards);
  const showCosts = memo((weights: Weights, found: Found | undefined) => {
    const { events, hasStacks } = app.profile.data;
    const others = [...events.keys()].filter((index) => events[index]!.isLeading && index !== app.state.event);
    const leading = found || events.length === 0 ? [] : [app.state.event, ...others].slice(0, MAX_LEADING_EVENTS).sort((a, b) => a - b);
    fill(leads, ...leading.flatMap((index) => lead(app, index)));
    fill(hot, ...hottest(app, weights, found, !hasStacks ? HOTTEST_ALONE : leads.hasChildNodes() ? LEADING : HOTTEST));
    fill(kinds, ...categories(app, weights));
    kinds.hidden = weights.whole === 0;
  });
  const showRun = memo(({ facts, quality }: ProfileData) => {
    fill(run, make("h2", "", "The recording, and how complete it is"), list([...facts, ...quality]));
  });
  return {
    element: make("div", "summary", cards, edge, flame.element),
    focus: () => (flame.element.hidden ? hot.querySelector("button")?.focus() : flame.focus()),
    render() {
      showCosts(app.weights, app.found);
      showRun(app.profile.data);
      for (const row of cards.querySelectorAll<HTMLElement>("[data-function]")) row.classList.toggle("chosen", row.dataset.function === `${app.state.func}`);
      const found = app.event.findings;
      findings.hidden = found.length === 0;
      const items = found.map(({ title, evidence, advice }) => make("li", "", make("b", "", title), `: ${evidence}. `, make("span", "faint", ...advice.split("`").map((part, index) => (index % 2 === 1 ? make("code", "", part) : part)))));
      fill(findings, make("h2", "", "Findings", make("small", "", "of the whole recording")), make("ul", "", ...items));
      flame.element.hidden = edge.hidden = !app.profile.data.hasStacks;
      if (!flame.element.hidden) flame.render();
    },
  };
}
