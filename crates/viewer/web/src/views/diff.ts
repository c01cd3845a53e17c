/** Two profiles: a flame graph of what grew and shrank, and the table of `calor diff`. */

import type { App, View } from "../app";
import type { DiffData, DiffName, DiffRow } from "../data/page";
import { memo } from "../memo";
import { matcher } from "../model/search";
import { frameColour, GROWN, mix, SHRUNK, swatch, type Rgb } from "../ui/colours";
import { button, fill, make } from "../ui/dom";
import { Flame } from "../ui/flame";
import { amount } from "../ui/format";
import { Grid, type Column } from "../ui/grid";

const UNCHANGED: Rgb = [226, 226, 226];

class Node {
  readonly below: Node[] = [];
  private sorted?: Node[];

  /** `func` is a place among the names, and `total` the weight on the side that gives the widths. */
  constructor(readonly func: number, readonly before: number, readonly after: number, readonly total: number) {}

  children(): Node[] {
    return (this.sorted ??= this.below.filter(({ total }) => total > 0).sort((a, b) => b.total - a.total));
  }
}

function treeOf({ nodes }: DiffData, isAfter: boolean): { root: Node; largest: number } {
  const node = (name: number, before: number, after: number): Node => new Node(name, before, after, isAfter ? after : before);
  const sum = (side: "before" | "after"): number => nodes.reduce((all, each) => all + (each.depth === 0 ? each[side] : 0), 0);
  const path = [node(-1, sum("before"), sum("after"))];
  let largest = Math.abs(path[0]!.after - path[0]!.before);
  for (const { name, depth, before, after } of nodes) {
    path[depth]!.below.push((path[depth + 1] = node(name, before, after)));
    largest = Math.max(largest, Math.abs(after - before));
  }
  // Where next to nothing has changed, the largest change is no cause for alarm.
  return { root: path[0]!, largest: Math.max(largest, path[0]!.before / 20) };
}

export function diffView(app: App): View {
  const data = (): DiffData => app.diffs.find(({ event }) => event === app.event.name) ?? app.diffs[0]!;
  const grow = memo(treeOf);
  const tree = (): ReturnType<typeof treeOf> => grow(data(), app.state.side === 1);
  const search = memo((query: string) => (query ? matcher(query) : (): boolean => true));
  const lit = memo(({ names }: DiffData, query: string) => names.map(({ full }) => search(query)(full)));
  const nameOf = ({ func }: Node): DiffName => data().names[func] ?? { full: "all", short: "all" };
  const colourOf = ({ before, after }: Node): Rgb => mix(UNCHANGED, after > before ? GROWN : SHRUNK, (Math.abs(after - before) / (tree().largest || 1)) ** 0.6);
  const functionOf = (name: string): number => app.profile.functions.findIndex((info) => info.name === name);
  const withFunction = (name: string, act: (func: number) => void): void => void (functionOf(name) >= 0 && act(functionOf(name)));

  const flame = new Flame<Node>("Flame graph of the difference", {
    look(node) {
      const isLit = lit(data(), app.state.query)[node.func] ?? !app.state.query;
      return { colour: frameColour(colourOf(node), false, isLit), label: nameOf(node).short, isLit };
    },
    tip(node) {
      const [{ before, after }, { unit }] = [node, data()];
      const [sign, size] = [after < before ? "-" : "+", Math.abs(after - before)];
      const change = ["Change", sign + amount(size, unit), before > 0 ? `${sign}${((100 * size) / before).toFixed(1)}%` : "new"];
      return { title: nameOf(node).full, mark: swatch(colourOf(node)), figures: [["Total before", amount(before, unit)], ["Total after", amount(after, unit)], change] };
    },
    lookahead: () => Infinity,
    zoom: (diffZoom) => app.set({ diffZoom }),
    select: (node) => withFunction(nameOf(node).full, (func) => app.select(func)),
    open: (node) => withFunction(nameOf(node).full, (func) => app.open(func)),
  });

  const column = (title: string, index: number, width: number, order: (row: DiffRow) => number): Column<DiffRow> => ({ title, width: `${width}px`, kind: "number", cell: ({ cells }) => cells[index]!, order });
  const columns: Column<DiffRow>[] = [
    column("Change", 0, 124, ({ rank }) => -rank),
    column("Margin", 1, 116, ({ margin }) => margin),
    column("Relative", 2, 88, ({ before, after }) => after / before),
    column("Before", 3, 116, ({ before }) => before),
    column("After", 4, 116, ({ after }) => after),
    column("Share", 5, 136, ({ after }) => after),
    { title: "Verdict", width: "108px", cell: ({ cells }) => cells[6]!, order: ({ cells }) => cells[6]! },
    { title: "Function", width: "minmax(120px, 1fr)", kind: "name", cell: ({ name, withCallees, cells }) => [make("span", { title: name }, withCallees ? `${cells[7]!}, with callees` : cells[7])], order: ({ name }) => name },
  ];
  const table = new Grid<DiffRow>("Changes by function", {
    columns,
    key: ({ name, withCallees }) => `${withCallees ? "total" : "self"} ${name}`,
    mark: (row) => (row.isSignificant ? (row.after > row.before ? "grown" : "shrunk") : "unchanged"),
    select: ([row]) => withFunction(row!.name, (func) => app.select(func)),
    open: ({ name }) => withFunction(name, (func) => app.open(func)),
  }, 0);

  const verdict = make("div", "verdict");
  const reset = button({ title: "0" }, () => app.set({ diffZoom: [] }), "Reset zoom");
  const widths = make("span", "faint");
  const legend = make("ul", "legend", ...Object.entries({ grown: GROWN, unchanged: UNCHANGED, shrunk: SHRUNK }).map(([name, colour]) => make("li", "", swatch(colour), name)));
  const showText = memo(({ headlines, method, rows }: DiffData, query: string) => {
    fill(verdict, make("h2", "", headlines[0]), ...headlines.slice(1).map((line) => make("p", "", line)), make("p", "faint", method));
    table.show(rows.filter(({ name }) => search(query)(name)), "No function matches.");
  });
  return {
    element: make("div", "diff column", verdict, make("div", "bar", widths, reset, legend), flame.pane.element, table.element),
    focus: () => flame.pane.element.focus(),
    render() {
      showText(data(), app.state.query);
      widths.textContent = app.state.side === 1 ? "Widths are those after. Choose Before to see what is gone." : "Widths are those before.";
      reset.hidden = app.state.diffZoom.length === 0;
      flame.show(tree().root, app.state.diffZoom);
    },
  };
}
