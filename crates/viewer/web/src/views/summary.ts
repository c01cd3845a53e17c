/** The opening view: what was run, where the weight is, and how far to trust it. */

import type { App, View } from "../app";
import type { Fact, ProfileData } from "../data/page";
import { memo } from "../memo";
import type { Found } from "../model/search";
import type { Cost, Weights } from "../model/weights";
import { categoryColour, css, swatch } from "../ui/colours";
import { button, fill, make } from "../ui/dom";
import { bare, percent, share } from "../ui/format";
import { openMenu } from "./actions";
import { functionSwatch } from "./describe";
import { flameView } from "./flame";

const HOTTEST = 8;
/** With no flame graph to leave room for. */
const HOTTEST_ALONE = 20;

function list(facts: Fact[]): HTMLElement {
  return make("dl", "", ...facts.flatMap(({ topic, text }, index) => [topic !== facts[index - 1]?.topic && make("dt", "", topic), make("dd", "", text)]));
}

function hottestRow(app: App, { func, self, total }: Cost, most: number): HTMLElement {
  const { name, short, moduleName } = app.profile.functions[func]!;
  const { whole } = app.weights;
  const choose = (event: MouseEvent): void => (event.detail === 2 || (event.detail === 0 && app.state.func === func) ? app.open(func) : app.select(func));
  const own = make("td", "number", percent(self, whole));
  own.style.setProperty("--bar", `${100 * share(self, most)}%`);
  const row = make(
    "tr",
    { "data-function": `${func}` },
    own,
    make("td", "number", percent(total, whole)),
    make("td", "", make("button", { class: "name", title: name }, functionSwatch(app, func), make("span", "", short))),
    make("td", { class: "faint", title: moduleName }, moduleName),
  );
  row.addEventListener("click", choose);
  row.addEventListener("contextmenu", (event) => openMenu(app, func, event));
  return row;
}

function hottest(app: App, weights: Weights, found: Found | undefined): HTMLElement[] {
  const costs = weights.costs().filter(({ func, self }) => (found ? found.functions[func] : self > 0));
  const shown = costs.slice(0, app.profile.data.hasStacks ? HOTTEST : HOTTEST_ALONE);
  const headings = ["Self", "Total", "Function", "Module"].map((title, index) => make("th", index < 2 ? "number" : "", title));
  const more = costs.length > shown.length && button("link", () => app.set({ view: "heavy" }), "Show all");
  return [
    make("h2", "", found ? "Hottest matches" : "Hottest functions", more),
    shown.length === 0
      ? make("p", "faint", found ? "No function in the selection matches." : "The selection has no samples.")
      : make("table", "", make("thead", "", make("tr", "", ...headings)), make("tbody", "", ...shown.map((cost) => hottestRow(app, cost, shown[0]!.self)))),
  ];
}

function categories(app: App, { byCategory, whole }: Weights): HTMLElement[] {
  const parts = app.profile.categories.map((name, index) => ({ name, weight: byCategory[index]! })).filter(({ weight }) => weight > 0);
  parts.sort((a, b) => b.weight - a.weight);
  const pieces = parts.map(({ name, weight }) => {
    const piece = make("i", { title: name });
    [piece.style.flexGrow, piece.style.backgroundColor] = [`${(1000 * weight) / whole}`, css(categoryColour(name))];
    return piece;
  });
  const rows = parts.map(({ name, weight }) =>
    make("tr", "", make("td", "", swatch(categoryColour(name)), name), make("td", "number faint", bare(weight, app.event.unit)), make("td", "number", percent(weight, whole))),
  );
  return [make("h2", "", "Categories"), make("div", "stacked", ...pieces), make("table", "", make("tbody", "", ...rows))];
}

export function summaryView(app: App): View {
  const card = (id: string): HTMLElement => make("section", { id, class: "card" });
  const [hot, kinds, run, findings] = [card("hottest"), card("categories"), card("run"), card("findings")];
  const flame = flameView(app);
  const cards = make("div", "cards", make("div", "", hot, findings), kinds, run);
  const showCosts = memo((weights: Weights, found: Found | undefined) => {
    fill(hot, ...hottest(app, weights, found));
    fill(kinds, ...categories(app, weights));
    kinds.hidden = weights.whole === 0;
  });
  const showRun = memo(({ facts, quality }: ProfileData) => {
    fill(run, make("h2", "", "The recording, and how complete it is"), list([...facts, ...quality]));
  });
  return {
    element: make("div", "summary", cards, flame.element),
    focus: () => (flame.element.hidden ? hot.querySelector("button")?.focus() : flame.focus()),
    render() {
      showCosts(app.weights, app.found);
      showRun(app.profile.data);
      for (const row of hot.querySelectorAll<HTMLElement>("tbody tr")) row.classList.toggle("chosen", row.dataset.function === `${app.state.func}`);
      const found = app.event.findings;
      findings.hidden = found.length === 0;
      const items = found.map(({ title, evidence, advice }) => make("li", "", make("b", "", title), `: ${evidence}. `, make("span", "faint", advice)));
      fill(findings, make("h2", "", "Findings", make("small", "", "of the whole recording")), make("ul", "", ...items));
      flame.element.hidden = !app.profile.data.hasStacks;
      if (!flame.element.hidden) flame.render();
    },
  };
}
