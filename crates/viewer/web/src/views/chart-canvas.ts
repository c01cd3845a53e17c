/** Draws a lane's calls. It takes at most one stretch for each column of pixels, so the time does not grow with the recording. */

import type { Span } from "../data/span";
import type { Call, Calls } from "../model/calls";
import { NONE, ROOT } from "../model/tree";
import type { Boxes, Look } from "../ui/boxes";
import { mix, theme, type Rgb } from "../ui/colours";

export const OFF_CPU: Rgb = [206, 214, 222];

/** Neighbouring columns that have one node. */
interface Strip {
  left: number;
  right: number;
  node: number;
  /** The row of a guest. */
  row: number;
}

function extend(strips: Strip[], next: Strip): void {
  const last = strips.at(-1);
  if (last?.right === next.left && last.node === next.node && last.row === next.row) last.right = next.right;
  else strips.push(next);
}

export class ChartCanvas {
  /** For each column of pixels, the place in the lane of the stretch that is drawn there. */
  private readonly drawn: Int32Array;
  /** How many rows are in use. */
  depth = 0;

  constructor(private readonly calls: Calls, private readonly span: Span, width: number) {
    this.drawn = new Int32Array(width).fill(NONE);
  }

  /** A box is pale where its thread was not running. */
  draw(boxes: Boxes, lookOf: (node: number) => Look): void {
    const [{ calls, span, drawn }, { lane, tree: { parent, depth } }] = [this, this.calls];
    const scale = drawn.length / (span[1] - span[0]);
    const [lefts, guests, offCpu]: [number[], Strip[], Strip[]] = [[], [], []];
    let [open, right] = [ROOT, 0];
    const closeDownTo = (node: number): void => {
      for (; !calls.isUnder(node, open); open = parent[open]!) {
        const row = depth[open]! - 1;
        if (boxes.shows(row)) boxes.add(lefts[row]!, right, row, lookOf(open));
      }
    };
    for (let index = lane.after(span[0]); index < lane.start.length && lane.start[index]! < span[1] && right < drawn.length; ) {
      const [node, guest] = [calls.hosts[index]!, calls.guestOf(index)];
      let left = Math.max(right, (lane.start[index]! - span[0]) * scale);
      if (left > right + 1) closeDownTo(ROOT);
      else left = right;
      closeDownTo(node);
      for (let row = depth[open]!; row < depth[node]!; row++) lefts[row] = left;
      [open, right, this.depth] = [node, Math.max(left + 1, (lane.end[index]! - span[0]) * scale), Math.max(this.depth, calls.depthOf(index))];
      if (guest !== NONE) extend(guests, { left, right, node: guest, row: depth[node]! });
      if (lane.isOff[index]) extend(offCpu, { left, right, node, row: 0 });
      drawn.fill(index, Math.round(left), Math.round(right));
      index = lane.after(span[0] + right / scale, index + 1);
    }
    closeDownTo(ROOT);
    for (const strip of guests) if (boxes.shows(strip.row)) boxes.add(strip.left, strip.right, strip.row, lookOf(strip.node));
    const pale = new Map<number, Rgb>();
    for (const strip of offCpu) {
      for (let { node } = strip; depth[node]! > boxes.firstRow; node = parent[node]!) {
        if (!boxes.shows(depth[node]! - 1)) continue;
        const { colour, isLit } = lookOf(node);
        if (!pale.has(node)) pale.set(node, mix(colour, isLit ? mix(OFF_CPU, theme().back, 0.15) : theme().back, 0.7));
        boxes.tint(strip.left, strip.right, depth[node]! - 1, pale.get(node)!);
      }
    }
  }

  /** All that is drawn as the one box at a point, so that every point of a box tells the same. */
  callAt(x: number, row: number, range: Span): Call | undefined {
    const { calls, drawn } = this;
    let [first, last] = [Math.floor(x), Math.floor(x)];
    if (calls.nodeAt(drawn[first] ?? NONE, row) === NONE) return undefined;
    const isSame = calls.sameAs(drawn[first]!, row);
    while (isSame(drawn[first - 1] ?? NONE)) first--;
    while (isSame(drawn[last + 1] ?? NONE)) last++;
    return calls.callAt(row, range, drawn[first]!, drawn[last]);
  }
}
