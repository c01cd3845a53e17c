/** All functions, and the callers and callees of the selected one. */

import type { App, View } from "../app";
import { memo } from "../memo";
import { calleesOf, callersOf, type Branch } from "../model/branches";
import type { Found } from "../model/search";
import type { Cost, Weights } from "../model/weights";
import { make } from "../ui/dom";
import { Grid } from "../ui/grid";
import { nameColumn, weightColumn } from "./describe";
import { functionRows, titled, UNFOLDING } from "./trees";

export function functionView(app: App): View {
  const columns = [weightColumn<Cost>(app, "Self", ({ self }) => self, true), weightColumn<Cost>(app, "Total", ({ total }) => total, true), nameColumn<Cost>(app)];
  const list = new Grid<Cost>("Functions", { ...functionRows(app), columns }, 0);
  // A click must not replace the table under the pointer, so it takes a double click to go on to a neighbour.
  const neighbours = { ...functionRows<Branch>(app), ...UNFOLDING, select: undefined, open: ({ func }: Branch) => app.set({ func }) };
  const [total, self] = [weightColumn<Branch>(app, "Total", (branch) => branch.total), weightColumn<Branch>(app, "Self", (branch) => branch.self, true)];
  const callers = new Grid<Branch>("Callers", { ...neighbours, columns: [total, nameColumn(app, "Caller")] }, 0);
  const callees = new Grid<Branch>("Callees", { ...neighbours, columns: [total, self, nameColumn(app, "Callee")] }, 0);
  const [above, below] = [make("span"), make("span")];

  const showList = memo((weights: Weights, found: Found | undefined) => {
    list.show(weights.costs().filter(({ func }) => found?.functions[func] ?? true), "No function is in the selection.");
  });
  const follow = memo((subject: number | undefined) => {
    for (const grid of [callers, callees]) grid.reset();
    list.choose(({ func }) => func === subject);
  });
  const showNeighbours = memo((weights: Weights, subject: number | undefined, _: Found | undefined) => {
    const name = subject === undefined ? "" : ` of ${app.profile.functions[subject]!.short}`;
    [above.textContent, below.textContent] = [`Callers${name}`, `Callees${name}`];
    const isThere = subject !== undefined && weights.cost(subject).total > 0;
    callers.show(isThere ? callersOf(weights, subject).children() : [], isThere ? "Its stacks begin with it." : "It is not in the selection.");
    callees.show(isThere ? calleesOf(weights, subject).children() : [], isThere ? "No sample was taken in a function that it called." : "");
  });
  return {
    element: make("div", "function", list.element, titled(above, callers.element), titled(below, callees.element)),
    focus: () => list.element.focus(),
    render() {
      showList(app.weights, app.found);
      follow(app.subject);
      showNeighbours(app.weights, app.subject, app.found);
    },
  };
}
