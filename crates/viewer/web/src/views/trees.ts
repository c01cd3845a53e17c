/** Tree and Heavy: the call tree from its roots and from its leaves, with the heaviest stack beside it. */

import type { App, View } from "../app";
import { memo } from "../memo";
import { bottomUp, pathDownTo, pathUpTo, topDown, type Branch } from "../model/branches";
import type { Found } from "../model/search";
import type { Tree } from "../model/tree";
import type { Weights } from "../model/weights";
import { make } from "../ui/dom";
import { Grid, type GridModel } from "../ui/grid";
import { splitter } from "../ui/splitter";
import { openMenu } from "./actions";
import { moduleColumn, nameColumn, weightColumn } from "./describe";

/** A tree opens by itself along branches with this share. */
const NOTABLE = 0.05;

/** What every table of functions does with its rows. */
export function functionRows<T extends { func: number }>(app: App): Omit<GridModel<T>, "columns"> {
  return {
    key: ({ func }) => func,
    select: (path) => app.select(path.at(-1)!.func),
    open: ({ func }) => app.open(func),
    menu: ({ func }, event) => openMenu(app, func, event),
  };
}

export const UNFOLDING = { children: (branch: Branch) => branch.children(), hasChildren: (branch: Branch) => branch.hasChildren() };

export function titled(title: string | HTMLElement, content: HTMLElement): HTMLElement {
  return make("section", "column", make("h2", "bar", title), content);
}

/**
 * `update` returns the table's top rows, and `locate` the path in it to a function. The stack leads to the selected
 * row, and on by the heaviest branches.
 */
function withHeaviestStack(app: App, grid: Grid<Branch>, update: () => Branch[], locate: (weights: Weights, func: number) => number[]): View {
  let frames: Branch[] = [];
  const stack = new Grid<Branch>("Heaviest stack", {
    ...functionRows(app),
    key: ({ node }) => node,
    select([frame]) {
      grid.reveal(frames.slice(0, frames.indexOf(frame!) + 1).map(({ func }) => func));
      app.select(frame!.func);
    },
    columns: [weightColumn<Branch>(app, "Share", ({ total }) => total, true), nameColumn<Branch>(app)].map((column) => ({ ...column, order: undefined })),
  });
  const showStack = memo((top: Branch[], selected: Branch | undefined) => {
    frames = grid.path;
    for (let next = (selected?.children() ?? top)[0]; next; next = next.children()[0]) frames.push(next);
    stack.show(frames, "");
    stack.choose((frame) => frame === selected);
  });
  const beside = titled("Heaviest stack", stack.element);
  const edge = splitter("the heaviest stack", beside);
  return {
    element: make("div", "trees", grid.element, edge, beside),
    focus: () => grid.element.focus(),
    render() {
      const [top, { func }] = [update(), app.state];
      if (grid.path.at(-1)?.func !== func) grid.reveal(func === undefined ? [] : locate(app.weights, func));
      beside.hidden = edge.hidden = !app.profile.data.hasStacks;
      showStack(top, grid.path.at(-1));
    },
  };
}

export function treeView(app: App): View {
  const matched = ({ node }: Branch): number => app.matched?.[node] ?? 1;
  const children = (branch: Branch): Branch[] => branch.children().filter((child) => matched(child) > 0).sort((a, b) => matched(b) - matched(a));
  const columns = [weightColumn<Branch>(app, "Total", ({ total }) => total), weightColumn<Branch>(app, "Self", ({ self }) => self), nameColumn<Branch>(app), moduleColumn<Branch>(app)];
  const grid = new Grid<Branch>("Call tree", { ...functionRows(app), children, hasChildren: (branch) => children(branch).length > 0, columns }, 0);
  const unfold = memo((_: Tree, found: Found | undefined, _event: number) => {
    grid.reset();
    grid.unfold(({ func, total }, depth) => (found ? !found.functions[func] : total >= NOTABLE * app.weights.whole && depth < 60));
  });
  const update = memo((weights: Weights, found: Found | undefined) => {
    const top = children(topDown(weights));
    grid.show(top, found ? "No stack in the selection matches." : "The selection has no samples.");
    unfold(weights.tree, found, app.state.event);
    return top;
  });
  return withHeaviestStack(app, grid, () => update(app.weights, app.found), pathDownTo);
}

export function heavyView(app: App): View {
  let leaves = new Set<Branch>();
  const total = (branch: Branch): number | undefined => (leaves.has(branch) ? app.weights.cost(branch.func).total : undefined);
  const columns = [weightColumn<Branch>(app, "Self", (branch) => branch.total), weightColumn(app, "Total", total), nameColumn<Branch>(app), moduleColumn<Branch>(app)];
  const grid = new Grid<Branch>("Functions and their callers", { ...functionRows(app), ...UNFOLDING, columns }, 0);
  const update = memo((weights: Weights, found: Found | undefined, leaf: number | undefined) => {
    const all = bottomUp(weights).children();
    const wanted = all.filter(({ func }) => func === leaf || (found?.functions[func] ?? true));
    leaves = new Set(wanted);
    grid.show(wanted, found ? "No function that was running matches. The Function view also lists callers." : "The selection has no samples.");
    return wanted;
  });
  // A search narrows the table, but never takes away the way to the selected function.
  const leafOf = memo((weights: Weights, found: Found | undefined, func: number | undefined) => {
    const leaf = found && func !== undefined ? (grid.path.at(-1)?.func === func ? grid.path[0]!.func : pathUpTo(weights, func)[0]) : undefined;
    return found?.functions[leaf ?? -1] ? undefined : leaf;
  });
  return withHeaviestStack(app, grid, () => update(app.weights, app.found, leafOf(app.weights, app.found, app.state.func)), pathUpTo);
}
