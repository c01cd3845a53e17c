/** All functions, and the callers and callees of the selected one. */

import type { App, View } from "../app";
import { memo } from "../memo";
import { calleesOf, callersOf, type Branch } from "../model/branches";
import type { Found } from "../model/search";
import type { Cost, Weights } from "../model/weights";
import { make } from "../ui/dom";
import { Grid, type Column } from "../ui/grid";
import { splitter } from "../ui/splitter";
import { nameColumn, weightColumn } from "./describe";
import { functionRows, titled, UNFOLDING } from "./trees";

export function functionView(app: App): View {
  const columns = [weightColumn<Cost>(app, "Self", ({ self }) => self, true), weightColumn<Cost>(app, "Total", ({ total }) => total, true), nameColumn<Cost>(app)];
  /** The function whose neighbours are shown, and the table of them in which one is being selected. */
  let centre: number | undefined;
  let picker: Grid<Branch> | undefined;
  const list = new Grid<Cost>("Functions", { ...functionRows(app), columns, mark: ({ func }) => (func === centre ? "tied" : "") }, 0);
  // A click must not replace the table under the pointer, so it takes a double click to go on to a neighbour.
  const neighbours = (label: string, columns: Column<Branch>[]): Grid<Branch> => {
    const select = (path: Branch[]): void => {
      picker = grid;
      app.select(path.at(-1)!.func);
      picker = undefined;
    };
    const grid: Grid<Branch> = new Grid<Branch>(label, { ...functionRows<Branch>(app), ...UNFOLDING, columns, select, open: ({ func }) => app.set({ func }) }, 0);
    return grid;
  };
  const [total, self] = [weightColumn<Branch>(app, "Total", (branch) => branch.total), weightColumn<Branch>(app, "Self", (branch) => branch.self, true)];
  const [callers, callees] = [neighbours("Callers", [total, nameColumn(app, "Caller")]), neighbours("Callees", [total, self, nameColumn(app, "Callee")])];
  const [above, below] = [make("span"), make("span")];

  const showList = memo((weights: Weights, found: Found | undefined, unmatched: number | undefined) => {
    list.show(weights.costs().filter(({ func }) => func === unmatched || (found?.functions[func] ?? true)), "No function is in the selection.");
  });
  const forgetFolds = memo((_: number | undefined) => [callers, callees].forEach((grid) => grid.reset()));
  const showNeighbours = memo((weights: Weights, subject: number | undefined, _: Found | undefined) => {
    const name = subject === undefined ? "" : ` of ${app.profile.functions[subject]!.short}`;
    [above.textContent, below.textContent] = [`Callers${name}`, `Callees${name}`];
    const isThere = subject !== undefined && weights.cost(subject).total > 0;
    callers.show(isThere ? callersOf(weights, subject).children() : [], isThere ? "Its stacks begin with it." : "It is not in the selection.");
    callees.show(isThere ? calleesOf(weights, subject).children() : [], isThere ? "No sample was taken in a function that it called." : "");
  });
  const lower = titled(below, callees.element);
  const beside = make("div", "column", titled(above, callers.element), splitter("the callees", lower), lower);
  return {
    element: make("div", "function", list.element, splitter("the list of functions", list.element), beside),
    focus: () => list.element.focus(),
    render() {
      const { weights, found, selected } = app;
      if (!picker) centre = selected;
      showList(weights, found, found && !found.functions[centre ?? -1] ? centre : undefined);
      forgetFolds(centre);
      showNeighbours(weights, centre, found);
      if (picker || list.path[0]?.func !== selected) list.choose(({ func }) => !picker && func === selected);
      for (const grid of [callers, callees]) if (grid !== picker && grid.path.length > 0) grid.reveal([]);
    },
  };
}
