/** The weight of a selection, by node and function. */

import type { Profile } from "../data/profile";
import { runsOf, type Run, type Selection } from "./selection";
import { NONE, ROOT, type Tree } from "./tree";

export interface Cost {
  func: number;
  self: number;
  /** Each sample counts once, however deep the function recurses. */
  total: number;
}

/** Adds each node's figure to those of its callers. */
export function addUp(column: Float64Array, parent: Int32Array): void {
  for (let node = column.length - 1; node > ROOT; node--) column[parent[node]!]! += column[node]!;
}

export class Weights {
  readonly self: Float64Array;
  readonly total: Float64Array;
  /** The part of `total` in which the node was joined on. */
  readonly joined: Float64Array;
  /** The part of `total` that is waiting. It is empty unless the event is wall time. */
  readonly waiting: Float64Array;
  readonly whole: number;
  readonly samples: number;
  private byFunction?: { self: Float64Array; total: Float64Array };
  private sorted?: Cost[];

  /** Takes over the memory of `spent`, since a drag asks for new weights in every frame. */
  constructor(readonly profile: Profile, readonly tree: Tree, readonly selection: Selection, spent?: Weights) {
    const isWall = selection.event.parts.length > 1;
    const zeros = (old: Float64Array | undefined, size: number): Float64Array => (old?.length === size ? old.fill(0) : new Float64Array(size));
    this.self = zeros(spent?.self, tree.size);
    this.total = zeros(spent?.total, tree.size);
    this.joined = zeros(spent?.joined, tree.size);
    this.waiting = zeros(spent?.waiting, isWall ? tree.size : 0);
    this.samples = runsOf(profile, selection).reduce((sum, run) => sum + this.add(run), 0);
    this.total.set(this.self);
    for (const column of [this.total, this.joined, this.waiting]) addUp(column, tree.parent);
    this.joined[ROOT] = 0;
    this.whole = this.total[ROOT]!;
  }

  cost(func: number): Cost {
    const { self, total } = (this.byFunction ??= this.sumFunctions());
    return { func, self: self[func]!, total: total[func]! };
  }

  /** The functions that have weight, by falling self weight and then total weight. */
  costs(): Cost[] {
    return (this.sorted ??= this.profile.functions
      .map((_, func) => this.cost(func))
      .filter(({ func, total }) => total > 0 && func !== this.profile.root)
      .sort((a, b) => b.self - a.self || b.total - a.total));
  }

  /** Returns how many samples it has. */
  private add({ from, weights, isWait }: Run): number {
    const { self, joined, waiting } = this;
    const { leaf, seam } = this.tree;
    const { count, time } = this.profile.samples;
    const start = this.selection.range?.[0] ?? 0;
    const countsAsWaiting = isWait && waiting.length > 0;
    let samples = 0;
    for (let index = 0, sample = from; index < weights.length; index++, sample++) {
      const node = leaf[sample]!;
      const weight = weights[index]!;
      if (node === NONE || (weight === 0 && time[sample]! < start)) continue;
      self[node]! += weight;
      if (seam[sample] !== ROOT) joined[seam[sample]!]! += weight;
      if (countsAsWaiting) waiting[node]! += weight;
      samples += count[sample]!;
    }
    return samples;
  }

  private sumFunctions(): { self: Float64Array; total: Float64Array } {
    const { size, func, outermost } = this.tree;
    const { self: nodeSelf, total: nodeTotal } = this;
    const [self, total] = [new Float64Array(this.profile.functions.length), new Float64Array(this.profile.functions.length)];
    for (let node = ROOT; node < size; node++) {
      self[func[node]!]! += nodeSelf[node]!;
      if (outermost[node]) total[func[node]!]! += nodeTotal[node]!;
    }
    return { self, total };
  }
}
