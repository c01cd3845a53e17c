/** Lays a call tree out on an axis of weight. A node is its index in the walk. */

import { at, type EventData } from "./data";

export class Tree {
  /** Where each node starts on the axis, and its length there. */
  readonly starts: Float64Array;
  readonly totals: Float64Array;
  /** The node after each node's last descendant, so that a walk can skip a subtree. */
  readonly ends: Uint32Array;
  readonly total: number;
  readonly height: number;

  constructor(readonly event: EventData) {
    const count = event.depths.length;
    this.starts = new Float64Array(count);
    this.totals = new Float64Array(count);
    this.ends = new Uint32Array(count);
    const path: number[] = [];
    let position = 0;
    let height = 0;
    for (let node = 0; node <= count; node++) {
      // A node's own weight lies after that of its callees.
      for (const left of path.splice(event.depths[node] ?? 0).reverse()) {
        position += at(event.own, left);
        this.totals[left] = position - at(this.starts, left);
        this.ends[left] = node;
      }
      if (node < count) {
        this.starts[node] = position;
        height = Math.max(height, path.push(node));
      }
    }
    this.total = position;
    this.height = height;
  }

  /** The node at a depth that covers a position. */
  nodeAt(depth: number, position: number): number | undefined {
    let node = 0;
    while (node < this.ends.length && at(this.starts, node) <= position) {
      if (position >= at(this.starts, node) + at(this.totals, node)) node = at(this.ends, node);
      else if (at(this.event.depths, node) === depth) return node;
      else node++;
    }
    return undefined;
  }

  /** The weight of the samples that have a matching function on their stack, each counted once. */
  matchedWeight(matches: boolean[]): number {
    let weight = 0;
    let node = 0;
    while (node < this.ends.length) {
      const matched = at(matches, at(this.event.functions, node));
      weight += matched ? at(this.totals, node) : 0;
      node = matched ? at(this.ends, node) : node + 1;
    }
    return weight;
  }
}
