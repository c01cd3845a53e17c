/** The sortable table of functions. */

import { at, type Cost, type FunctionInfo } from "./data";
import { find, make } from "./dom";
import { amount, percent } from "./format";
import type { Tree } from "./tree";

/** How many rows are shown at first. Each request for more doubles it. */
const FIRST_ROWS = 100;

export class Table {
  private readonly more = find("#more", HTMLButtonElement);
  private readonly headings = document.querySelectorAll<HTMLElement>("[data-sort]");
  private sort = "own";
  private limit = FIRST_ROWS;
  private matches: boolean[] | undefined;

  constructor(
    private tree: Tree,
    private readonly functions: FunctionInfo[],
    private readonly choose: (index: number) => void,
  ) {
    for (const heading of this.headings) {
      heading.addEventListener("click", () => {
        this.sort = heading.dataset.sort ?? "own";
        this.draw();
      });
    }
    this.more.addEventListener("click", () => {
      this.limit *= 2;
      this.draw();
    });
    this.draw();
  }

  /** Shows the matching functions of a tree, or all of them. */
  show(tree: Tree, matches: boolean[] | undefined): void {
    [this.tree, this.matches, this.limit] = [tree, matches, FIRST_ROWS];
    this.draw();
  }

  private compare(a: Cost, b: Cost): number {
    const { sort } = this;
    if (sort === "name" || sort === "module") {
      return at(this.functions, a[0])[sort].localeCompare(at(this.functions, b[0])[sort]);
    }
    return sort === "total" ? b[2] - a[2] : b[1] - a[1];
  }

  private draw(): void {
    const costs = this.tree.event.table.filter(([index]) => this.matches?.[index] ?? true);
    costs.sort((a, b) => this.compare(a, b));
    const rows = document.createDocumentFragment();
    for (const cost of costs.slice(0, this.limit)) rows.append(this.row(cost));
    find("#functions tbody", HTMLElement).replaceChildren(rows);
    this.more.hidden = costs.length <= this.limit;
    this.more.textContent = `Show more of the ${costs.length.toLocaleString("en")} functions`;
    const direction = this.sort === "own" || this.sort === "total" ? "descending" : "ascending";
    for (const { dataset, parentElement } of this.headings) {
      if (parentElement) parentElement.ariaSort = dataset.sort === this.sort ? direction : null;
    }
  }

  private row([index, own, total]: Cost): HTMLElement {
    const { name, short, module } = at(this.functions, index);
    const row = make("tr");
    for (const weight of [own, total]) {
      const share = percent(weight, this.tree.total);
      const cell = row.appendChild(make("td", share));
      cell.style.setProperty("--share", share);
      cell.title = amount(weight, this.tree.event.unit);
    }
    row.appendChild(make("td", short)).title = name;
    row.append(make("td", module));
    row.addEventListener("click", () => this.choose(index));
    return row;
  }
}
