/** The calls in a lane: runs of stretches that have one node on their stacks. */

import type { Span } from "../data/span";
import { PAUSE, type Lane } from "./lane";
import { NONE, ROOT, type Tree } from "./tree";

export interface Call {
  node: number;
  row: number;
  /** The place in the lane of one of its stretches. */
  index: number;
  span: Span;
  self: number;
  total: number;
  joined: number;
  /** How many runs it is made of. It is 1 unless they are too close to be drawn apart. */
  runs: number;
  /** The microseconds in it for which the thread was not sampled, and those which went to interruptions. */
  paused: number;
  interrupted: number;
  /** The microseconds of the samples in it whose stacks are cut. */
  cut: number;
}

export class Calls {
  /** For each stretch, the node of the stack. In an interruption, that is what the stacks before and after it share. */
  readonly hosts: Int32Array;

  constructor(readonly lane: Lane, readonly tree: Tree) {
    const { samples, interruptions, start, end } = lane;
    const hosts = (this.hosts = new Int32Array(samples.length));
    for (let index = 0; index < samples.length; index++) hosts[index] = Math.max(ROOT, this.leafOf(index));
    for (let next = 0; next < interruptions.length; ) {
      const first = interruptions[next++]!;
      let last = first;
      while (interruptions[next] === last + 1 && end[last] === start[last + 1]) last = interruptions[next++]!;
      if (end[first - 1] !== start[first] || end[last] !== start[last + 1]) continue;
      let shared = hosts[first - 1]!;
      while (!this.isUnder(hosts[last + 1]!, shared)) shared = tree.parent[shared]!;
      // A function that was itself running is not known to have called anything.
      if (shared !== ROOT && lane.cuts.has(first) && (shared === hosts[first - 1] || shared === hosts[last + 1])) shared = tree.parent[shared]!;
      for (let index = first; index <= last; index++) if (!this.isUnder(hosts[index]!, shared)) hosts[index] = shared;
    }
  }

  isUnder(node: number, above: number): boolean {
    return node >= above && node < this.tree.end[above]!;
  }

  /** The node of what interrupted, which is drawn as a callee of the host. Of a cut stack, that is only `[cut]`. */
  guestOf(index: number): number {
    let guest = this.leafOf(index);
    if (guest === this.hosts[index]) return NONE;
    while (this.lane.cuts.has(index) && this.tree.depth[guest]! > 1) guest = this.tree.parent[guest]!;
    return guest;
  }

  /** How many rows a stretch fills. */
  depthOf(index: number): number {
    return this.tree.depth[this.hosts[index]!]! + (this.guestOf(index) === NONE ? 0 : 1);
  }

  /** What a stretch has in a row, or `NONE`. */
  nodeAt(index: number, row: number): number {
    if (index < 0 || index >= this.hosts.length || row < 0 || row >= this.depthOf(index)) return NONE;
    let node = this.hosts[index]!;
    if (row === this.tree.depth[node]) return this.guestOf(index);
    while (this.tree.depth[node]! > row + 1) node = this.tree.parent[node]!;
    return node;
  }

  /** A test for the stretches that have the same in a row as the one at `index`. */
  sameAs(index: number, row: number): (other: number) => boolean {
    const [{ hosts }, node] = [this, this.nodeAt(index, row)];
    if (row === this.tree.depth[hosts[index]!]) return (other) => hosts[other] === hosts[index] && this.guestOf(other) === node;
    return (other) => this.isUnder(hosts[other] ?? NONE, node);
  }

  /** The call in a row of the stretch `first`, taken together with any others of its node as far as the stretch `last`. */
  callAt(row: number, range: Span, first: number, last = first): Call {
    const [{ start, end, samples }, node, index, isSame] = [this.lane, this.nodeAt(first, row), first, this.sameAs(first, row)];
    const goesOn = (from: number): boolean => end[from] === start[from + 1] && isSame(from) && isSame(from + 1);
    while (goesOn(first - 1) && start[first]! > range[0]) first--;
    while (goesOn(last) && end[last]! < range[1]) last++;
    const span: Span = [Math.max(range[0], start[first]!), Math.min(range[1], end[last]!)];
    const call: Call = { node, row, index, span, self: 0, total: 0, joined: 0, runs: 0, paused: 0, interrupted: 0, cut: 0 };
    for (let at = first; at <= last; at++) {
      if (!isSame(at)) continue;
      if (at === first || !goesOn(at - 1)) call.runs++;
      const leaf = this.leafOf(at);
      if (!this.isUnder(leaf, node)) {
        call[samples[at] === PAUSE ? "paused" : this.lane.cuts.has(at) ? "cut" : "interrupted"] += Math.min(span[1], end[at]!) - Math.max(span[0], start[at]!);
        continue;
      }
      const weight = this.lane.weightIn(at, range);
      call.total += weight;
      if (leaf === node) call.self += weight;
      if (this.isUnder(this.tree.seam[samples[at]!]!, node)) call.joined += weight;
    }
    return call;
  }

  private leafOf(index: number): number {
    const sample = this.lane.samples[index]!;
    return sample === PAUSE ? NONE : this.tree.leaf[sample]!;
  }
}
