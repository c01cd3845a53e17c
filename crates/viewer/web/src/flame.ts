/** The flame graph, with the root at the top. Only the rows in view are drawn, so any depth scrolls. */

import { functionColour, kindColour, LABEL, MATCH } from "./colours";
import { at, type FunctionInfo } from "./data";
import { find } from "./dom";
import type { Tree } from "./tree";

const ROW = 18;
/** A frame narrower than this many pixels is left out, and so are its callees. */
const NARROWEST = 0.25;
const FONT = "12px ui-monospace, monospace";

export interface FlameListener {
  hover(node: number | undefined, pointer: MouseEvent): void;
  zoomed(isZoomed: boolean): void;
}

export class Flame {
  private readonly pane = find("#flame", HTMLElement);
  private readonly canvas = find("#flame canvas", HTMLCanvasElement);
  private readonly colours: (string | undefined)[] = [];
  private focus: number | undefined;
  private matches: boolean[] | undefined;

  constructor(
    private tree: Tree,
    private readonly functions: FunctionInfo[],
    private readonly listener: FlameListener,
  ) {
    this.pane.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.pane);
    this.canvas.addEventListener("mousemove", (pointer) => listener.hover(this.nodeUnder(pointer), pointer));
    this.canvas.addEventListener("mouseleave", (pointer) => listener.hover(undefined, pointer));
    this.canvas.addEventListener("click", (pointer) => {
      const node = this.nodeUnder(pointer);
      if (node !== undefined || this.rowUnder(pointer) === 0) this.zoom(node);
    });
    this.show(tree);
  }

  show(tree: Tree): void {
    this.tree = tree;
    find("#rows", HTMLElement).style.height = `${(tree.height + 1) * ROW}px`;
    this.zoom(undefined);
  }

  /** Widens a node to the whole graph, or with none shows everything. */
  zoom(node: number | undefined): void {
    this.focus = node;
    this.listener.zoomed(node !== undefined);
    this.draw();
  }

  highlight(matches: boolean[] | undefined): void {
    this.matches = matches;
    this.draw();
  }

  /** The part of the weight axis that is in view. */
  private range(): [start: number, length: number] {
    const { tree, focus } = this;
    return focus === undefined ? [0, tree.total] : [at(tree.starts, focus), at(tree.totals, focus)];
  }

  /** Row 0 is the whole profile, and a node's row is one more than its depth. */
  private rowUnder(pointer: MouseEvent): number {
    return Math.floor((pointer.offsetY + this.pane.scrollTop) / ROW);
  }

  private nodeUnder(pointer: MouseEvent): number | undefined {
    const [start, length] = this.range();
    return this.tree.nodeAt(this.rowUnder(pointer) - 1, start + (pointer.offsetX / this.canvas.clientWidth) * length);
  }

  private draw(): void {
    const { tree, canvas } = this;
    const { clientWidth: width, clientHeight: height, scrollTop } = this.pane;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    if (!pen) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = FONT;
    pen.textBaseline = "middle";
    const letter = pen.measureText("m").width;
    const box = (left: number, right: number, top: number, colour: string, label: string): void => {
      pen.fillStyle = colour;
      pen.fillRect(left, top, right - left - (right - left > 3 ? 1 : 0), ROW - 1);
      const room = Math.floor((right - left - 7) / letter);
      if (room < 3) return;
      pen.fillStyle = LABEL;
      pen.fillText(label.length <= room ? label : `${label.slice(0, room - 1)}…`, left + 4, top + ROW / 2, right - left - 7);
    };

    box(0, width, -scrollTop, kindColour("marker", 10), tree.total > 0 ? "all" : "There are no samples.");
    const [start, length] = this.range();
    const scale = width / length;
    const focusDepth = this.focus === undefined ? 0 : at(tree.event.depths, this.focus);
    let node = 0;
    while (node < tree.ends.length) {
      const depth = at(tree.event.depths, node);
      const top = (depth + 1) * ROW - scrollTop;
      const from = (at(tree.starts, node) - start) * scale;
      const [left, right] = [Math.max(from, 0), Math.min(from + at(tree.totals, node) * scale, width)];
      if (right - left < NARROWEST || top > height) {
        node = at(tree.ends, node);
        continue;
      }
      if (top > -ROW) {
        const index = at(tree.event.functions, node);
        const info = at(this.functions, index);
        const colour = this.matches?.[index] ? MATCH : (this.colours[index] ??= functionColour(info));
        pen.globalAlpha = depth < focusDepth ? 0.6 : 1;
        box(left, right, top, colour, info.short);
      }
      node++;
    }
  }
}
