/** Reads the embedded profile, and ties the views to the search and to each other. */

import { kindColour, KINDS } from "./colours";
import { at, listFunctions, type PageData } from "./data";
import { find, make } from "./dom";
import { Flame } from "./flame";
import { amount, percent } from "./format";
import { search } from "./search";
import { Table } from "./table";
import { showTooltip } from "./tooltip";
import { Tree } from "./tree";

function showHeading(data: PageData): void {
  document.title = `${data.title} · Calor`;
  const title = find("#title", HTMLElement);
  title.textContent = title.title = data.title;
  data.facts.forEach(([topic, sentence], index) => {
    const repeated = data.facts[index - 1]?.[0] === topic;
    find("#facts", HTMLElement).append(make("dt", repeated ? "" : topic), make("dd", sentence));
  });
  for (const kind of new Set(data.modules.map(([, kind]) => kind).sort())) {
    const item = find("#legend", HTMLElement).appendChild(make("li"));
    item.appendChild(make("span")).style.background = kindColour(kind);
    item.append(KINDS[kind].label);
  }
}

function showViews(data: PageData): void {
  const functions = listFunctions(data);
  const query = find("#search", HTMLInputElement);
  const reset = find("#reset", HTMLButtonElement);
  const events = find("#event", HTMLSelectElement);
  let tree = new Tree(at(data.events, 0));

  const flame = new Flame(tree, functions, {
    hover: (node, pointer): void => showTooltip(tree, functions, node, pointer),
    zoomed: (isZoomed): void => void (reset.hidden = !isZoomed),
  });
  const highlight = (matches: boolean[] | undefined): void => {
    flame.highlight(matches);
    const weight = matches ? tree.matchedWeight(matches) : 0;
    const text = `${percent(weight, tree.total)} matched (${amount(weight, tree.event.unit)})`;
    find("#matched", HTMLElement).textContent = matches ? text : "";
  };
  const table = new Table(tree, functions, (chosen): void => {
    highlight(functions.map((_, index) => index === chosen));
    find("nav", HTMLElement).scrollIntoView({ block: "nearest" });
  });
  const applySearch = (): void => {
    const matches = query.value === "" ? undefined : search(functions, query.value);
    highlight(matches);
    table.show(tree, matches);
  };

  query.addEventListener("input", applySearch);
  reset.addEventListener("click", () => flame.zoom(undefined));
  events.append(...data.events.map(({ name }) => make("option", name)));
  events.hidden = data.events.length < 2;
  events.addEventListener("change", () => {
    tree = new Tree(at(data.events, events.selectedIndex));
    flame.show(tree);
    applySearch();
  });
  document.addEventListener("keydown", (key) => {
    if (key.key === "/" && key.target !== query) {
      key.preventDefault();
      query.select();
    } else if (key.key === "Escape") {
      query.value = "";
      flame.zoom(undefined);
      applySearch();
    }
  });
}

const data = JSON.parse(find("#data", HTMLScriptElement).text) as PageData;
showHeading(data);
if (data.events.length > 0) showViews(data);
