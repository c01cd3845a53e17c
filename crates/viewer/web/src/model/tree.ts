/** Stacks merged by function. The tree has the shape only, so that a new selection needs no new tree. */

import type { Profile } from "../data/profile";

export const ROOT = 0;
/** The node of a sample that is left out. */
export const NONE = -1;

/** Nodes in depth-first order: those under `node` run from `node + 1` to `end[node]`. */
export interface Tree {
  size: number;
  parent: Int32Array;
  end: Int32Array;
  depth: Int32Array;
  func: Int32Array;
  category: Uint8Array;
  /** Whether every call here was inlined. */
  inlined: Uint8Array;
  /** Whether no caller is the same function. Only these count towards a function's total. */
  outermost: Uint8Array;
  /** For each sample, its node, and the innermost node that was joined on or else the root. */
  leaf: Int32Array;
  seam: Int32Array;
}

/** A tree in which threads are not apart, so that each recorded call has at most one node. */
export interface MergedTree extends Tree {
  /** The node of a call in a stack's innermost frame, `levels` outside its innermost location. `NONE` if it was taken out. */
  callAt: (stack: number, levels: number) => number;
}

/** Finds or adds a node by its parent and function. A `Map` takes several times as long for a million. */
export class Builder {
  size = 1;
  parent = new Int32Array(1024);
  func = new Int32Array(1024);
  private category = new Uint8Array(1024);
  private inlined = new Uint8Array(1024);
  private slots = new Int32Array(2048);

  constructor(private readonly profile: Profile) {
    [this.parent[ROOT], this.func[ROOT]] = [NONE, profile.root];
    this.category[ROOT] = profile.functions[profile.root]!.category;
  }

  child(parent: number, func: number, category: number, inlined: number): number {
    if (this.size === this.parent.length) this.grow();
    const slot = this.slotOf(parent, func);
    let node = this.slots[slot]!;
    if (node === ROOT) {
      node = this.slots[slot] = this.size++;
      this.parent[node] = parent;
      this.func[node] = func;
      this.category[node] = category;
      this.inlined[node] = inlined;
    } else {
      this.inlined[node]! &= inlined;
      this.category[node] = this.profile.blend(this.category[node]!, category);
    }
    return node;
  }

  /** A node that stands for no recorded function. */
  standIn(parent: number, func: number): number {
    return this.child(parent, func, this.profile.functions[func]!.category, 0);
  }

  /** Takes over `leaf` and `seam`, which hold this builder's nodes, and gives `others` the tree's numbers too. */
  finish(leaf: Int32Array, seam: Int32Array, others: Int32Array = new Int32Array(0)): Tree {
    const { size } = this;
    const counts = new Int32Array(size).fill(1);
    for (let node = size - 1; node > ROOT; node--) counts[this.parent[node]!]! += counts[node]!;
    const [parent, end, depth, func] = [new Int32Array(size), new Int32Array(size), new Int32Array(size), new Int32Array(size)];
    const [category, inlined, outermost] = [new Uint8Array(size), new Uint8Array(size), new Uint8Array(size)];
    const places = new Int32Array(size);
    for (let node = ROOT; node < size; node++) {
      // Until all of a node's children have their places, its end is the next free one.
      const above = node === ROOT ? NONE : places[this.parent[node]!]!;
      const place = (places[node] = node === ROOT ? ROOT : end[above]!);
      if (node !== ROOT) end[above]! += counts[node]!;
      parent[place] = above;
      end[place] = place + 1;
      depth[place] = node === ROOT ? 0 : depth[above]! + 1;
      func[place] = this.func[node]!;
      category[place] = this.category[node]!;
      inlined[place] = this.inlined[node]!;
    }
    const coveredUntil = new Int32Array(this.profile.functions.length);
    for (let node = ROOT; node < size; node++) {
      if (node < coveredUntil[func[node]!]!) continue;
      outermost[node] = 1;
      coveredUntil[func[node]!] = end[node]!;
    }
    for (let sample = 0; sample < leaf.length; sample++) {
      if (leaf[sample] !== NONE) leaf[sample] = places[leaf[sample]!]!;
      if (seam[sample] !== ROOT) seam[sample] = places[seam[sample]!]!;
    }
    for (let index = 0; index < others.length; index++) if (others[index] !== NONE) others[index] = places[others[index]!]!;
    return { size, parent, end, depth, func, category, inlined, outermost, leaf, seam };
  }

  private slotOf(parent: number, func: number): number {
    const { slots } = this;
    const hash = Math.imul(parent, 0x9e3779b1) + Math.imul(func, 0x85ebca6b);
    for (let slot = hash ^ (hash >>> 15); ; slot++) {
      const node = slots[(slot &= slots.length - 1)]!;
      if (node === ROOT || (this.parent[node] === parent && this.func[node] === func)) return slot;
    }
  }

  private grow(): void {
    const doubled = <T extends Int32Array | Uint8Array>(old: T, type: new (length: number) => T): T => {
      const larger = new type(2 * old.length);
      larger.set(old);
      return larger;
    };
    [this.parent, this.func] = [doubled(this.parent, Int32Array), doubled(this.func, Int32Array)];
    [this.category, this.inlined] = [doubled(this.category, Uint8Array), doubled(this.inlined, Uint8Array)];
    this.slots = new Int32Array(2 * this.slots.length);
    for (let node = 1; node < this.size; node++) this.slots[this.slotOf(this.parent[node]!, this.func[node]!)] = node;
  }
}

/** The tree of all samples, with inlined functions as nodes of their own. With `tiers`, so is each tag of a function. */
export function wholeTree(profile: Profile, tiers: boolean): MergedTree {
  const { stacks, frames, samples } = profile;
  const functions = tiers ? profile.tagged : profile.locations.func;
  const builder = new Builder(profile);
  const nodeOf = new Int32Array(stacks.frame.length);
  // Native code has the category of the runtime's frame that it works for, as its samples have. The kernel keeps its own.
  const [tags, kernel] = [new Int16Array(nodeOf.length), profile.categories.indexOf("kernel")];
  for (let stack = 0; stack < nodeOf.length; stack++) {
    const frame = stacks.frame[stack]!;
    const own = frames.category[frame]!;
    const tag = (tags[stack] = frames.isTagged[frame] ? own : stacks.depth[stack] === 0 ? NONE : tags[stacks.parent[stack]!]!);
    const category = tag === NONE || own === kernel ? own : tag;
    const first = frames.first[frame]!;
    let node = stacks.depth[stack] === 0 ? ROOT : nodeOf[stacks.parent[stack]!]!;
    for (let at = first; at < frames.first[frame + 1]!; at++) {
      node = builder.child(node, functions[at]!, category, at > first ? 1 : 0);
    }
    nodeOf[stack] = node;
  }
  const [leaf, seam] = [new Int32Array(samples.stack.length), new Int32Array(samples.stack.length)];
  // The samples of one stack are nearly always joined at the same depth.
  const lastSeam = new Int32Array(nodeOf.length);
  for (let sample = 0; sample < leaf.length; sample++) {
    const stack = samples.stack[sample]!;
    const depth = samples.joined[sample]! - 1;
    leaf[sample] = nodeOf[stack]!;
    if (depth < 0) continue;
    let outer = lastSeam[stack]! - 1;
    if (outer < 0 || stacks.depth[outer]! < depth) outer = stack;
    while (stacks.depth[outer]! > depth) outer = stacks.parent[outer]!;
    lastSeam[stack] = outer + 1;
    seam[sample] = nodeOf[outer]!;
  }
  const tree = builder.finish(leaf, seam, nodeOf);
  const callAt = (stack: number, levels: number): number => {
    let node = nodeOf[stack]!;
    for (let level = 0; level < levels; level++) node = tree.parent[node]!;
    return node;
  };
  return { ...tree, callAt };
}

/** For each node, 1 if it or one of its callers is of a function that passes the test. */
export function nodesUnder({ size, func, parent }: Tree, test: (func: number) => boolean): Uint8Array {
  const under = new Uint8Array(size);
  for (let node = 1; node < size; node++) under[node] = under[parent[node]!] || (test(func[node]!) ? 1 : 0);
  return under;
}

/** The functions from the root down to a node. */
export function pathTo({ func, parent }: Tree, node: number): number[] {
  const path: number[] = [];
  for (; node > ROOT; node = parent[node]!) path.push(func[node]!);
  return path.reverse();
}
