/** A comparison: a flame graph of what grew and shrank, and a table of the changes. */

import type { App, View } from "../app";
import type { DiffName, DiffRow } from "../data/page";
import { memo } from "../memo";
import type { Change, ComparedNode } from "../model/comparison";
import { matcher, type Found } from "../model/search";
import { frameColour, GROWN, mix, SHRUNK, swatch, type Rgb } from "../ui/colours";
import { button, fill, make } from "../ui/dom";
import { Flame, pathUnder } from "../ui/flame";
import { amount, bare, percent, relative, signed } from "../ui/format";
import { Grid, type Column, type GridModel } from "../ui/grid";
import { splitter } from "../ui/splitter";
import { openMenu } from "./actions";
import { comparer, type Compared } from "./compared";

const UNCHANGED: Rgb = [226, 226, 226];
const LABEL = "Changes by function";

function verdictColumns(): Column<DiffRow>[] {
  const column = (title: string, index: number, width: string, order: (row: DiffRow) => number): Column<DiffRow> => ({ title, width, kind: "number", cell: ({ cells }) => cells[index]!, order });
  return [
    column("Change", 0, "124px", ({ rank }) => -rank),
    column("Margin", 1, "var(--spare-column, 116px)", ({ margin }) => margin),
    column("Relative", 2, "88px", ({ before, after }) => after / before),
    column("Before", 3, "116px", ({ before }) => before),
    column("After", 4, "116px", ({ after }) => after),
    column("Share", 5, "var(--spare-column, 136px)", ({ after }) => after),
    { title: "Verdict", width: "108px", cell: ({ cells }) => cells[6]!, order: ({ cells }) => cells[6]! },
    { title: "Function", width: "minmax(120px, 1fr)", kind: "name", cell: ({ name, withCallees, cells }) => [make("span", { title: name }, withCallees ? `${cells[7]!}, with callees` : cells[7])], order: ({ name }) => name },
  ];
}

function changeColumns(app: App, compared: () => Compared): Column<Change>[] {
  const column = (title: string, width: number, cell: (row: Change) => string, order: (row: Change) => number): Column<Change> => ({ title, width: `${width}px`, kind: "number", cell, order });
  const nameOf = ({ name }: Change): DiffName => compared().names[name]!;
  const shares = ({ before, after }: Change): string => `${percent(before, compared().root.before)} → ${percent(after, compared().root.after)}`;
  return [
    column("Change of self", 124, ({ before, after }) => signed(after - before, app.event.unit), ({ before, after }) => Math.abs(after - before)),
    column("Relative", 88, ({ before, after }) => relative(before, after), ({ before, after }) => after / before),
    column("Before", 100, ({ before }) => bare(before, app.event.unit), ({ before }) => before),
    column("After", 100, ({ after }) => bare(after, app.event.unit), ({ after }) => after),
    column("Share", 156, shares, ({ after }) => after),
    { title: "Function", width: "minmax(120px, 1fr)", kind: "name", cell: (row) => [make("span", { title: nameOf(row).full }, nameOf(row).short)], order: (row) => nameOf(row).short },
  ];
}

export function diffView(app: App): View {
  const compare = comparer(app);
  let shown: Compared;
  const nameOf = ({ func }: ComparedNode): DiffName => shown.names[func] ?? { full: "all", short: "all" };
  const colourOf = ({ before, after }: ComparedNode): Rgb => mix(UNCHANGED, after > before ? GROWN : SHRUNK, Math.min(1, Math.abs(after - before) / (shown.largest || 1)) ** 0.6);
  const placesOf = memo((names: DiffName[]) => new Map(names.map(({ full }, place) => [full, place])));
  const keyOf = (row: DiffRow | Change): number => (typeof row.name === "string" ? (placesOf(shown.names).get(row.name) ?? -1) : row.name);
  const selectedKey = (): number | undefined => {
    const key = shown.keys[app.state.func ?? -1];
    return key === -1 ? undefined : key;
  };
  /** Of the functions with one name, the hottest. One that only the other profile has cannot be selected here. */
  const functionOf = (key: number): number => {
    if (key < 0 || !shown.keys.includes(key)) return app.profile.root;
    return app.weights.costs().find(({ func }) => shown.keys[func] === key)?.func ?? shown.keys.indexOf(key);
  };
  const litOf = memo((names: DiffName[], keys: number[], found: Found | undefined) => {
    const matches = matcher(app.state.query);
    const lit = names.map(({ full, short }) => matches(full) || matches(short));
    keys.forEach((key, func) => key >= 0 && found?.functions[func] && (lit[key] = true));
    return lit;
  });
  const isLit = (key: number): boolean => !app.found || (litOf(shown.names, shown.keys, app.found)[key] ?? false);

  const flame = new Flame<ComparedNode>("Flame graph of the difference", {
    look: (node) => ({ colour: frameColour(colourOf(node), false, isLit(node.func)), label: nameOf(node).short, isLit: isLit(node.func), isSelected: node.func === selectedKey() }),
    tip(node) {
      const [{ before, after }, { unit }] = [node, app.event];
      const figures = [["Total before", amount(before, unit)], ["Total after", amount(after, unit)], ["Change", signed(after - before, unit), relative(before, after)]];
      return { title: nameOf(node).full, mark: swatch(colourOf(node)), figures };
    },
    lookahead: () => Infinity,
    zoom: (diffZoom) => app.set({ diffZoom }),
    select: ({ func }) => app.select(functionOf(func)),
    menu: ({ func }, event) => openMenu(app, functionOf(func), event),
  });
  const rows: Pick<GridModel<DiffRow | Change>, "select" | "open" | "menu"> = {
    select: ([row]) => app.select(functionOf(keyOf(row!))),
    open: (row) => app.open(functionOf(keyOf(row))),
    menu: (row, event) => openMenu(app, functionOf(keyOf(row)), event),
  };
  const verdicts = new Grid<DiffRow>(LABEL, {
    ...rows,
    columns: verdictColumns(),
    key: ({ name, withCallees }) => `${withCallees ? "total" : "self"} ${name}`,
    mark: (row) => (row.isSignificant ? (row.after > row.before ? "grown" : "shrunk") : "unchanged"),
  }, 0);
  verdicts.element.classList.add("verdicts");
  const changes = new Grid<Change>(LABEL, { ...rows, columns: changeColumns(app, () => shown), key: ({ name }) => name }, 0);

  const [verdict, widths, trouble] = [make("div", "verdict"), make("span", "faint"), make("p", { class: "empty", tabindex: "-1" })];
  const reset = button({ title: "0" }, () => app.set({ diffZoom: [] }), "Reset zoom");
  const swap = button("", () => app.set({ ...app.state.baseline, baseline: { threads: app.state.threads, range: app.state.range } }), "Swap");
  const legend = make("ul", "legend", ...Object.entries({ grown: GROWN, unchanged: UNCHANGED, shrunk: SHRUNK }).map(([name, colour]) => make("li", "", swatch(colour), name)));
  const tables = make("div", "column tables", verdicts.element, changes.element);
  const content = make("div", "column", verdict, make("div", "bar", swap, widths, reset, legend), flame.pane.element, splitter("the table", tables), tables);
  const showText = memo((compared: Compared, _: Found | undefined) => {
    const { headlines, method } = compared;
    fill(verdict, make("h2", "", headlines[0]), ...headlines.slice(1).map((line) => make("p", "", line)), make("p", "faint", method));
    [verdicts.element.hidden, changes.element.hidden] = [!compared.verdicts, !compared.changes];
    verdicts.show(compared.verdicts?.filter((row) => isLit(keyOf(row))) ?? [], "No function matches.");
    changes.show(compared.changes?.filter((row) => isLit(keyOf(row))) ?? [], "No function matches.");
  });
  const follow = <T extends DiffRow | Change>(table: Grid<T>): void => {
    const [row] = table.path;
    const isInStep = row && (keyOf(row) === selectedKey() || functionOf(keyOf(row)) === (app.state.func ?? app.profile.root));
    if (!isInStep) table.choose((each) => keyOf(each) === selectedKey());
  };
  return {
    element: make("div", "diff column", trouble, content),
    focus: () => (content.hidden ? trouble : flame.pane.element).focus(),
    render() {
      const [compared, { baseline, side, diffZoom }] = [compare(), app.state];
      [trouble.textContent, content.hidden] = typeof compared === "string" ? [compared, true] : ["", false];
      if (typeof compared === "string") return;
      showText((shown = compared), app.found);
      widths.textContent = baseline ? "Widths are those after." : side === 1 ? "Widths are those after. Choose Before to see what is gone." : "Widths are those before.";
      [reset.hidden, swap.hidden] = [diffZoom.length === 0, !baseline];
      flame.show(shown.root, diffZoom);
      flame.follow(selectedKey(), (key) => pathUnder(shown.root, key));
      follow(verdicts);
      follow(changes);
    },
  };
}
