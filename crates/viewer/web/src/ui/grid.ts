/** A sortable table whose rows may unfold. Only the rows in view are in the document. */

import { button, clamp, fill, make, onKeys } from "./dom";

const ROW = 22;
const INDENT = 12;
/** When rows in view are deeper than this, all move left. */
const MAX_INDENTS = 16;

export interface Column<T> {
  title: string;
  /** What its heading's tooltip says. */
  about?: string;
  /** A track of a CSS grid. */
  width: string;
  /** Numbers are set right, and sort largest first. The name has the folds. */
  kind?: "number" | "name" | "code" | "faint";
  cell(item: T): string | (Node | string)[];
  order?: (item: T) => number | string;
  /** How much of the cell a bar fills. */
  bar?(item: T): number;
}

export interface GridModel<T> {
  columns: Column<T>[];
  /** Tells an item from its siblings, also after the data has changed. */
  key(item: T): number | string;
  children?(item: T): T[];
  hasChildren?(item: T): boolean;
  /** A class for the row. */
  mark?(item: T): string;
  select?(path: T[]): void;
  open?(item: T): void;
  menu?(item: T, event: MouseEvent): void;
}

/** What the user has done to a row. It outlives the row. */
interface Fold {
  isOpen: boolean;
  inner: Map<number | string, Fold>;
}

interface Row<T> {
  item: T;
  depth: number;
  fold: Fold;
  parent: Row<T> | undefined;
}

const newFold = (): Fold => ({ isOpen: false, inner: new Map() });

export class Grid<T> {
  readonly element: HTMLElement;
  private readonly head = make("div", { class: "grid-head", role: "row" });
  private readonly body = make("div", { class: "grid-body", role: "rowgroup" });
  private readonly empty = make("p", "empty");
  private items: T[] = [];
  private rows: Row<T>[] = [];
  private folds = newFold();
  private chosen: Fold | undefined;
  private isReversed = false;
  private paintedTop = 0;

  constructor(private readonly label: string, private readonly model: GridModel<T>, private sortedBy?: number) {
    const role = model.children ? "treegrid" : "grid";
    this.element = make("div", { class: "grid", role, tabindex: "0", "aria-label": label }, this.head, this.body, this.empty);
    this.element.style.setProperty("--columns", model.columns.map(({ width }) => width).join(" "));
    model.columns.forEach(({ title, about = "", kind, order }, index) => {
      const text = order ? button("", () => this.sort(index), title) : title;
      this.head.append(make("div", { class: kind === "number" ? kind : "", role: "columnheader", title: about }, text));
    });
    this.element.addEventListener("scroll", () => this.paintedTop !== this.element.scrollTop && this.paint());
    new ResizeObserver(() => this.paint()).observe(this.element);
    this.listen();
  }

  /** From a root to the selected row. */
  get path(): T[] {
    const path: T[] = [];
    for (let row: Row<T> | undefined = this.rows[this.index]; row; row = row.parent) path.push(row.item);
    return path.reverse();
  }

  private get index(): number {
    return this.rows.findIndex(({ fold }) => fold === this.chosen);
  }

  show(items: T[], whenEmpty = "Nothing is selected."): void {
    this.items = items;
    this.empty.textContent = items.length === 0 ? whenEmpty : "";
    this.layOut();
  }

  /** Forgets the folds, the selection and the scrolling. */
  reset(): void {
    [this.folds, this.chosen, this.element.scrollTop] = [newFold(), undefined, 0];
  }

  /** Opens rows along the first of each one's children, for as long as `goesOn` allows. */
  unfold(goesOn: (item: T, depth: number) => boolean, from = this.items, fold = this.folds): void {
    for (let [item, depth] = [from[0], 0]; item !== undefined && goesOn(item, depth); item = this.model.children?.(item)[0], depth++) {
      fold = this.foldOf(fold, this.model.key(item));
      fold.isOpen = true;
    }
    this.layOut();
  }

  /** Opens the rows along a path of keys, and selects the last. An empty path selects nothing. */
  reveal(keys: (number | string)[]): void {
    let fold = this.folds;
    for (const key of keys) {
      fold.isOpen = true;
      fold = this.foldOf(fold, key);
    }
    if (keys.length > 1) this.layOut();
    this.showChosen(this.rows.findIndex((row) => row.fold === fold));
  }

  /** Marks the first such row as selected, and brings it into view. */
  choose(test: (item: T) => boolean): void {
    this.showChosen(this.rows.findIndex(({ item }) => test(item)));
  }

  private showChosen(index: number): void {
    this.chosen = this.rows[index]?.fold;
    const [top, room] = [this.element.scrollTop, this.element.clientHeight - 2 * ROW];
    if (index >= 0 && (index * ROW < top || index * ROW > top + room)) this.element.scrollTop = Math.round(index - room / ROW / 3) * ROW;
    this.paint();
  }

  private listen(): void {
    const indexAt = ({ clientY }: MouseEvent): number => Math.floor((clientY - this.body.getBoundingClientRect().top) / ROW);
    // The first click replaces the row's element, so no dblclick would arrive.
    this.body.addEventListener("click", (event) => {
      // It would also end a selection of text. A double click makes one, which must not keep a row from opening.
      if (!this.model.open && getSelection()?.isCollapsed === false && this.body.contains(getSelection()!.anchorNode)) return;
      const [index, isOnFold] = [indexAt(event), event.target instanceof Element && event.target.matches(".fold")];
      const row = this.rows[index];
      if (row && isOnFold) this.toggle(row, !row.fold.isOpen);
      if (row && event.detail === 2 && !isOnFold) this.model.open?.(row.item);
      else this.moveTo(index);
    });
    this.body.addEventListener("contextmenu", (event) => {
      const row = this.rows[indexAt(event)];
      this.moveTo(indexAt(event));
      if (row) this.model.menu?.(row.item, event);
    });
    const withRow = (act: (row: Row<T>, index: number) => void) => (): void => {
      const row = this.rows[this.index];
      if (row) act(row, this.index);
      else this.moveTo(0);
    };
    const page = (): number => Math.floor(this.element.clientHeight / ROW) - 2;
    this.head.addEventListener("keydown", (event) => event.key === "Enter" && event.stopPropagation());
    onKeys(this.element, {
      ArrowDown: () => this.moveTo(this.index + 1),
      ArrowUp: () => this.moveTo(this.index - 1),
      PageDown: () => this.moveTo(this.index + page()),
      PageUp: () => this.moveTo(this.index - page()),
      Home: () => this.moveTo(0),
      End: () => this.moveTo(Infinity),
      Enter: withRow((row) => this.model.open?.(row.item)),
    });
    // Without folds, these keys scroll sideways.
    if (!this.model.children) return;
    onKeys(this.element, {
      ArrowRight: withRow((row, index) => (row.fold.isOpen ? this.moveTo(index + 1) : this.toggle(row, true))),
      ArrowLeft: withRow((row) => (row.fold.isOpen ? this.toggle(row, false) : row.parent && this.moveTo(this.rows.indexOf(row.parent)))),
      "*": withRow((row) => this.unfold(() => true, [row.item], row.parent?.fold)),
    });
  }

  /** Opening a row also opens any run of only children under it. */
  private toggle(row: Row<T>, opens: boolean): void {
    let hasOne = true;
    const goesOn = (item: T): boolean => {
      const [hadOne, count] = [hasOne, this.model.children?.(item).length ?? 0];
      hasOne = count === 1;
      return hadOne && count > 0;
    };
    row.fold.isOpen = false;
    this.unfold(goesOn, opens ? [row.item] : [], row.parent?.fold);
  }

  private moveTo(wanted: number): void {
    const index = clamp(wanted, 0, this.rows.length - 1);
    this.chosen = this.rows[index]?.fold;
    this.element.scrollTop = clamp(this.element.scrollTop, (index + 2) * ROW + 4 - this.element.clientHeight, index * ROW);
    this.paint();
    if (this.chosen) this.model.select?.(this.path);
  }

  private sort(column: number): void {
    this.isReversed = column === this.sortedBy && !this.isReversed;
    [this.sortedBy, this.element.scrollTop] = [column, 0];
    this.layOut();
  }

  private foldOf({ inner }: Fold, key: number | string): Fold {
    if (!inner.has(key)) inner.set(key, newFold());
    return inner.get(key)!;
  }

  private sorted(items: T[]): T[] {
    const column = this.model.columns[this.sortedBy ?? -1];
    const sign = (column?.kind === "number") === this.isReversed ? 1 : -1;
    const keyed = items.map((item) => ({ item, value: column?.order?.(item) ?? 0 }));
    return keyed.sort((a, b) => sign * (a.value < b.value ? -1 : a.value > b.value ? 1 : 0)).map(({ item }) => item);
  }

  private layOut(): void {
    const pending: Row<T>[] = [];
    const queue = (items: T[], parent?: Row<T>): void => {
      for (const item of this.sorted(items).reverse()) {
        pending.push({ item, depth: parent ? parent.depth + 1 : 0, fold: this.foldOf(parent?.fold ?? this.folds, this.model.key(item)), parent });
      }
    };
    this.rows = [];
    queue(this.items);
    for (let row = pending.pop(); row; row = pending.pop()) {
      this.rows.push(row);
      if (row.fold.isOpen) queue(this.model.children?.(row.item) ?? [], row);
    }
    this.body.style.height = `${this.rows.length * ROW}px`;
    this.element.ariaRowCount = `${this.rows.length + 1}`;
    [...this.head.children].forEach((heading, index) => {
      heading.ariaSort = index !== this.sortedBy ? null : heading.matches(".number") === this.isReversed ? "ascending" : "descending";
    });
    this.paint();
  }

  private paint(): void {
    this.paintedTop = this.element.scrollTop;
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW) - 2);
    const rows = this.rows.slice(first, first + Math.ceil(this.element.clientHeight / ROW) + 4);
    const depths = rows.map(({ depth }) => depth);
    const outdent = Math.max(0, Math.max(...depths) - MAX_INDENTS > 0 ? Math.min(...depths) : 0);
    const indent = Math.min(INDENT, (this.element.clientWidth * 0.3) / Math.max(1, Math.max(...depths) - outdent));
    this.body.style.paddingTop = `${first * ROW}px`;
    this.element.removeAttribute("aria-activedescendant");
    fill(this.body, ...rows.map((row, index) => this.paintRow(row, first + index, (row.depth - outdent) * indent)));
  }

  private paintRow({ item, depth, fold }: Row<T>, index: number, indent: number): HTMLElement {
    const { model } = this;
    const row = make("div", { class: `grid-row ${model.mark?.(item) ?? ""}`, role: "row", "aria-rowindex": `${index + 2}` });
    row.ariaSelected = `${fold === this.chosen}`;
    if (fold === this.chosen) this.element.setAttribute("aria-activedescendant", (row.id = `row-of-${this.label.replaceAll(" ", "-")}`));
    for (const column of model.columns) {
      const cell = make("div", { class: column.kind ?? "", role: "gridcell" }, ...[column.cell(item)].flat());
      if (column.bar) cell.style.setProperty("--bar", `${100 * column.bar(item)}%`);
      if (column.kind === "name" && model.children) {
        row.ariaLevel = `${depth + 1}`;
        row.ariaExpanded = model.hasChildren?.(item) ? `${fold.isOpen}` : null;
        cell.style.paddingLeft = `${indent}px`;
        cell.prepend(make("i", "fold"));
      }
      row.append(cell);
    }
    return row;
  }
}
