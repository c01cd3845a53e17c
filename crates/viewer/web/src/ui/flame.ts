/** A flame graph of any tree, with its root at the top. */

import type { Span } from "../data/span";
import { Boxes, ROW, type Look } from "./boxes";
import { onKeys } from "./dom";
import { moved, Pane, type Point } from "./pane";
import { hideTip, showTip, type Tip } from "./tooltip";

const MIN_WIDTH = 0.5;
const GLIDE_MS = 140;

export interface FlameNode<T> {
  func: number;
  total: number;
  /** The heaviest first. */
  children(): T[];
}

export interface FlameModel<T> {
  look(node: T): Look;
  tip(node: T): Tip;
  /** How many rows below the view are laid out, if that is costly. */
  lookahead(): number;
  zoom(path: number[]): void;
  select(node: T): void;
  menu?(node: T, event: MouseEvent): void;
}

/** A node, and the weight to its left. */
interface Placed<T> {
  node: T;
  start: number;
  row: number;
  parent?: Placed<T>;
}

function childrenOf<T extends FlameNode<T>>(parent: Placed<T>): Placed<T>[] {
  let end = parent.start;
  return parent.node.children().map((node) => ({ node, start: (end += node.total) - node.total, row: parent.row + 1, parent }));
}

function pathOf<T extends FlameNode<T>>(placed: Placed<T>): number[] {
  const path: number[] = [];
  for (let at = placed; at.parent; at = at.parent) path.push(at.node.func);
  return path.reverse();
}

/** The path from `root` to the heaviest frame of a function under it. It is empty if there is none. */
export function pathUnder<T extends FlameNode<T>>(root: T, func: number): number[] {
  const [pending, path]: [[T, number][], number[]] = [[[root, 0]], []];
  let best = { path: [] as number[], total: 0 };
  for (let next = pending.pop(); next; next = pending.pop()) {
    const [node, depth] = next;
    if (node.total <= best.total) continue;
    path.splice(depth, Infinity, node.func);
    if (node.func === func) best = { path: path.slice(1), total: node.total };
    else for (const child of node.children().toReversed()) pending.push([child, depth + 1]);
  }
  return best.path;
}

export class Flame<T extends FlameNode<T>> {
  readonly pane: Pane;
  private readonly boxes: Boxes;
  private root: T | undefined;
  private zoomPath: readonly number[] = [];
  /** What is in view, as shares of the whole. */
  private span: Span = [0, 1];
  private cursor: readonly number[] = [];
  private hovered: Placed<T> | undefined;
  private gliding = 0;

  constructor(label: string, private readonly model: FlameModel<T>) {
    this.pane = new Pane(label, {
      draw: () => this.draw(),
      hover: (at) => this.hover(at),
      click: (at, event) => this.withFrame(at, (placed) => (event.detail === 2 ? this.zoomTo(placed) : this.choose(placed))),
      menu: (at, event) => this.withFrame(at, (placed) => this.openMenu(placed, event)),
      drag: (from) => {
        const [span, top] = [this.span, this.pane.top];
        return (to) => {
          this.pane.element.scrollTop = top + from.y - to.y;
          this.look(moved(span, [0, 1], 0, 1, 0, (from.x - to.x) / this.pane.width));
        };
      },
    });
    this.boxes = new Boxes(this.pane);
    const scale = (factor: number, across: number, shift = 0): void => this.look(moved(this.span, [0, 1], 1e-7, factor, across, shift));
    this.pane.onWheel(() => false, (factor, x) => scale(factor, x / this.pane.width), (pixels) => scale(1, 0, pixels / this.pane.width));
    const sibling = (step: number) => () => this.moveCursor((at) => at.parent && childrenOf(at.parent)[at.parent.node.children().indexOf(at.node) + step]);
    onKeys(this.pane.element, {
      ArrowUp: () => this.moveCursor((at) => at.parent),
      ArrowDown: () => this.moveCursor((at) => childrenOf(at)[0]),
      ArrowLeft: sibling(-1),
      ArrowRight: sibling(1),
      Enter: () => model.zoom([...this.cursor]),
      "+": () => scale(0.7, 0.5),
      "=": () => scale(0.7, 0.5),
      "-": () => scale(1 / 0.7, 0.5),
      "0": () => model.zoom([]),
    });
    this.pane.element.addEventListener("blur", hideTip);
  }

  show(root: T, zoomPath: readonly number[]): void {
    const [isNew, isMoved] = [root !== this.root, zoomPath !== this.zoomPath];
    [this.root, this.zoomPath, this.hovered] = [root, zoomPath, undefined];
    const { start, node } = this.find(zoomPath);
    const target: Span = root.total > 0 ? [start / root.total, (start + node.total) / root.total] : [0, 1];
    if (isNew) this.look(target);
    else if (isMoved) this.glide(target);
    else this.draw();
  }

  /** Keeps the cursor on the selected function, and zooms out if it must. `locate` gives the path to it from the root. */
  follow(func: number | undefined, locate: (func: number) => number[]): void {
    if (!this.root || (this.cursor.at(-1) === func && this.find(this.cursor).row === this.cursor.length)) return;
    const near = func === undefined ? [] : this.pathInZoom(func);
    const path = func === undefined || near.length > 0 ? near : locate(func);
    if (path.length === 0 && this.cursor.length === 0) return;
    this.cursor = path;
    const { row } = this.find(this.cursor);
    // A row that is far down may not have been laid out yet.
    this.pane.contentHeight = Math.max(this.pane.element.scrollHeight, (row + 3) * ROW);
    if (row > 0) this.pane.reveal((row - 1) * ROW, (row + 3) * ROW);
    if (path.length > near.length && this.zoomPath.length > 0) this.model.zoom([]);
    else this.draw();
  }

  /** The path to a frame of a function that the zoom leaves in view, if it is zoomed. */
  private pathInZoom(func: number): number[] {
    const zoomed = this.find(this.zoomPath);
    const above = pathOf(zoomed);
    if (above.length === 0 || above.includes(func)) return above.slice(0, above.lastIndexOf(func) + 1);
    const below = pathUnder(zoomed.node, func);
    return below.length > 0 ? [...above, ...below] : [];
  }

  private choose(placed: Placed<T>): void {
    this.cursor = pathOf(placed);
    this.model.select(placed.node);
  }

  private openMenu(placed: Placed<T>, event: MouseEvent): void {
    this.choose(placed);
    this.model.menu?.(placed.node, event);
  }

  private zoomTo(placed: Placed<T>): void {
    this.model.zoom(pathOf(placed));
  }

  /** The frame at the end of as much of a path as the tree has. */
  private find(path: readonly number[]): Placed<T> {
    let placed: Placed<T> = { node: this.root!, start: 0, row: 0 };
    for (const func of path) {
      const next = childrenOf(placed).find(({ node }) => node.func === func);
      if (!next) break;
      placed = next;
    }
    return placed;
  }

  private edges({ start, node }: Placed<T>): [number, number] {
    const [from, to] = this.span;
    const x = (weight: number): number => ((weight / this.root!.total - from) / (to - from)) * this.pane.width;
    return [x(start), x(start + node.total)];
  }

  private frameAt({ x, y }: Point): Placed<T> | undefined {
    if (!this.root?.total || y < 0) return undefined;
    let placed: Placed<T> | undefined = this.find([]);
    const weight = (this.span[0] + (x / this.pane.width) * (this.span[1] - this.span[0])) * this.root.total;
    while (placed && placed.row < this.boxes.rowAt(y)) placed = childrenOf(placed).find(({ start, node }) => weight < start + node.total);
    return placed && this.edges(placed)[1] - this.edges(placed)[0] >= MIN_WIDTH ? placed : undefined;
  }

  private withFrame(at: Point, act: (placed: Placed<T>) => void): void {
    const placed = this.frameAt(at);
    if (placed) act(placed);
  }

  private hover(at: Point | undefined): void {
    const placed = at && this.frameAt(at);
    if (placed) showTip(this.model.tip(placed.node), ...this.pane.onScreen(at));
    else hideTip();
    if (placed?.node === this.hovered?.node) return;
    this.hovered = placed;
    this.pane.canvas.style.cursor = placed ? "pointer" : "";
    this.draw();
  }

  private moveCursor(next: (at: Placed<T>) => Placed<T> | undefined): void {
    const placed = this.root?.total ? next(this.find(this.cursor)) : undefined;
    if (!placed) return;
    this.choose(placed);
    const [left, right] = this.edges(placed);
    if (placed.parent && (right < 1 || left > this.pane.width - 1)) this.model.zoom(pathOf(placed.parent));
    this.pane.reveal((placed.row - 1) * ROW, (placed.row + 2) * ROW);
    this.draw();
    // After the scroll's event, which hides the tooltip.
    requestAnimationFrame(() => showTip(this.model.tip(placed.node), ...this.pane.onScreen({ x: Math.max(0, left), y: this.boxes.yOf(placed.row) + ROW / 2 })));
  }

  private look(span: Span): void {
    cancelAnimationFrame(this.gliding);
    this.span = span;
    this.draw();
  }

  private glide(target: Span): void {
    const [origin, began] = [this.span, performance.now()];
    const step = (): void => {
      const left = Math.max(0, 1 - (performance.now() - began) / GLIDE_MS) ** 3;
      this.look([target[0] + (origin[0] - target[0]) * left, target[1] + (origin[1] - target[1]) * left]);
      if (left > 0) this.gliding = requestAnimationFrame(step);
    };
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) this.look(target);
    else step();
  }

  private draw(): void {
    const { boxes, pane, root, model } = this;
    if (!root || !pane.isShown) return;
    boxes.begin();
    const scale = pane.width / (root.total * (this.span[1] - this.span[0]));
    const pending: [node: T, left: number, row: number][] = root.total > 0 ? [[root, -this.span[0] * root.total * scale, 0]] : [];
    const lastRow = boxes.lastRow + model.lookahead();
    let deepest = 0;
    for (let next = pending.pop(); next; next = pending.pop()) {
      const [node, left, row] = next;
      if (boxes.shows(row)) boxes.add(left, left + node.total * scale, row, model.look(node));
      deepest = Math.max(deepest, row);
      let x = left;
      for (const child of row < lastRow ? node.children() : []) {
        const width = child.total * scale;
        if (width < MIN_WIDTH || x > pane.width) break;
        if (x + width > 0) pending.push([child, x, row + 1]);
        x += width;
      }
    }
    boxes.finish();
    const cursor = this.find(this.cursor);
    if (cursor.row > 0) boxes.outline(...this.edges(cursor), cursor.row, true);
    if (this.hovered) boxes.outline(...this.edges(this.hovered), this.hovered.row, false);
    // A frame stays under the pointer that zoomed to it, however few rows are left below it.
    pane.contentHeight = Math.max((deepest + 2) * ROW, deepest >= boxes.firstRow ? pane.top + pane.height : 0);
  }
}
