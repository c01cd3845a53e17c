/** The tree as views walk it, towards callees or callers. A branch is made only when it is looked at. */

import { pathTo, ROOT } from "./tree";
import type { Weights } from "./weights";

/**
 * For each function, its place among the siblings that are being gathered. An entry that is left from others leads
 * to the wrong function or to none, so nothing needs clearing. A Map would be the most of an inverted tree's cost.
 */
let places = new Int32Array(0);

/**
 * The nodes that some siblings stand for, as a linked list for each. Most siblings are too light ever to be
 * shown, and arrays of their own would cost more than the rest of the work.
 */
class Siblings {
  readonly nodes: Int32Array;
  /** The weight that is followed through each node. */
  readonly traced: Float64Array;
  readonly next: Int32Array;
  readonly branches: Branch[] = [];
  private size = 0;

  constructor(readonly weights: Weights, room: number, private readonly type: typeof Callees | typeof Callers, readonly above?: Branch) {
    const functions = weights.profile.functions.length;
    if (places.length < functions) places = new Int32Array(functions);
    const buffer = new ArrayBuffer(16 * room);
    this.traced = new Float64Array(buffer, 0, room);
    this.nodes = new Int32Array(buffer, 8 * room, room);
    this.next = new Int32Array(buffer, 12 * room, room);
  }

  /** It may be called only until the next siblings are gathered. */
  of(func: number): Branch {
    const place = places[func]!;
    if (place < this.branches.length && this.branches[place]!.func === func) return this.branches[place]!;
    const branch = new this.type(this, func);
    places[func] = this.branches.push(branch) - 1;
    return branch;
  }

  add(node: number, weight: number): void {
    const branch = this.of(this.weights.tree.func[node]!);
    this.nodes[this.size] = node;
    this.traced[this.size] = weight;
    this.next[this.size] = branch.head;
    branch.head = this.size++;
    branch.length++;
    branch.total += weight;
  }
}

export abstract class Branch {
  total = 0;
  /** Its list among its siblings. */
  head = -1;
  length = 0;
  private below: Branch[] | undefined = undefined;

  constructor(protected readonly siblings: Siblings, readonly func: number) {}

  /** Towards callers, the weight of the stacks that end here. */
  abstract get self(): number;
  /** The parts of the total in which it was joined on, and waiting. */
  abstract get joined(): number;
  abstract get waiting(): number;

  /** One of the nodes that it stands for. */
  get node(): number {
    return this.siblings.nodes[this.head] ?? ROOT;
  }

  get category(): number {
    return this.siblings.weights.tree.category[this.node]!;
  }

  get inlined(): boolean {
    return this.every((node) => this.siblings.weights.tree.inlined[node] === 1);
  }

  /** The heaviest first. */
  children(): Branch[] {
    return (this.below ??= this.split().branches.sort((a, b) => b.total - a.total || a.func - b.func));
  }

  hasChildren(): boolean {
    return this.total > this.self;
  }

  protected every(test: (node: number, traced: number) => boolean): boolean {
    const { nodes, traced, next } = this.siblings;
    for (let at = this.head; at >= 0; at = next[at]!) if (!test(nodes[at]!, traced[at]!)) return false;
    return true;
  }

  protected sum(figure: (node: number, traced: number) => number): number {
    const { nodes, traced, next } = this.siblings;
    let sum = 0;
    for (let at = this.head; at >= 0; at = next[at]!) sum += figure(nodes[at]!, traced[at]!);
    return sum;
  }

  protected abstract split(): Siblings;
}

function calleesAt(weights: Weights, nodes: number[], type = Callees): Siblings {
  const siblings = new Siblings(weights, nodes.length, type);
  for (const node of nodes) siblings.add(node, weights.total[node]!);
  return siblings;
}

class Callees extends Branch {
  get self(): number {
    return this.sum((node) => this.siblings.weights.self[node]!);
  }

  get joined(): number {
    return this.sum((node) => this.siblings.weights.joined[node]!);
  }

  get waiting(): number {
    return this.sum((node) => this.siblings.weights.waiting[node] ?? 0);
  }

  protected split(): Siblings {
    const { weights, nodes, next } = this.siblings;
    const { end } = weights.tree;
    const callees: number[] = [];
    for (let at = this.head; at >= 0; at = next[at]!) {
      for (let child = nodes[at]! + 1; child < end[nodes[at]!]!; child = end[child]!) if (weights.total[child]! > 0) callees.push(child);
    }
    return calleesAt(weights, callees);
  }
}

/** The weights do not say which of a node's samples were joined or waiting, so here it is all or nothing. */
class Callers extends Branch {
  private onlyWaits: boolean | undefined = undefined;

  get self(): number {
    return this.sum((node, traced) => (this.siblings.weights.tree.parent[node] === ROOT ? traced : 0));
  }

  get joined(): number {
    const { joined, total } = this.siblings.weights;
    return this.every((node) => joined[node] === total[node]) ? this.total : 0;
  }

  get waiting(): number {
    const { weights, above } = this.siblings;
    if (weights.waiting.length === 0) return 0;
    this.onlyWaits ??= !!above?.waiting || this.every((node) => weights.waiting[node] === weights.total[node]);
    return this.onlyWaits ? this.total : 0;
  }

  protected split(): Siblings {
    const { weights, nodes, traced, next } = this.siblings;
    const { parent } = weights.tree;
    const callers = new Siblings(weights, this.length, Callers, this);
    for (let at = this.head; at >= 0; at = next[at]!) {
      const caller = parent[nodes[at]!]!;
      if (caller > ROOT) callers.add(caller, traced[at]!);
    }
    return callers;
  }
}

class Leaves extends Callees {
  protected override split(): Siblings {
    const { weights } = this.siblings;
    const { self } = weights;
    const leaves = new Siblings(weights, self.length, Callers);
    for (let node = 1; node < self.length; node++) if (self[node]! > 0) leaves.add(node, self[node]!);
    return leaves;
  }
}

/** Its children are the functions that stacks begin with. */
export function topDown(weights: Weights): Branch {
  return calleesAt(weights, [ROOT]).of(weights.profile.root);
}

/** Its children are the functions that were running. */
export function bottomUp(weights: Weights): Branch {
  return calleesAt(weights, [ROOT], Leaves).of(weights.profile.root);
}

function callsOf({ tree, total }: Weights, func: number): number[] {
  const calls: number[] = [];
  for (let node = tree.func.indexOf(func); node >= 0; node = tree.func.indexOf(func, node + 1)) if (total[node]! > 0) calls.push(node);
  return calls;
}

/** The path in the top-down tree to a function's heaviest call. It is empty if the function has no weight. */
export function pathDownTo(weights: Weights, func: number): number[] {
  return pathTo(weights.tree, heaviest(callsOf(weights, func), weights.total));
}

/** The same in the bottom-up tree. A function that never ran is found among the callers of one that did. */
export function pathUpTo(weights: Weights, func: number): number[] {
  if (weights.cost(func).self > 0) return [func];
  const { tree, total, self } = weights;
  const call = heaviest(callsOf(weights, func), total);
  if (call === ROOT) return [];
  const leaf = heaviest(Array.from({ length: tree.end[call]! - call }, (_, index) => call + index), self);
  return pathTo(tree, leaf).slice(tree.depth[call]! - 1).reverse();
}

/** The functions on a path from the root, and those with weight under its end. */
export function functionsAround(weights: Weights, path: readonly number[]): Set<number> {
  const { tree, total } = weights;
  const { node } = path.reduce((branch, func) => branch.children().find((child) => child.func === func) ?? branch, topDown(weights));
  const functions = new Set(pathTo(tree, node));
  for (let under = node + 1; under < tree.end[node]!; under++) if (total[under]! > 0) functions.add(tree.func[under]!);
  return functions;
}

function heaviest(nodes: number[], weight: Float64Array): number {
  return nodes.reduce((best, node) => (weight[node]! > weight[best]! ? node : best), nodes[0] ?? ROOT);
}

/** A sample starts at the outermost call, so that recursion counts once and every callee is on its path. */
export function calleesOf(weights: Weights, func: number): Branch {
  return calleesAt(weights, callsOf(weights, func).filter((node) => weights.tree.outermost[node])).of(func);
}

/** A sample starts at the innermost call, so that recursion counts once and every caller is on its path. */
export function callersOf(weights: Weights, func: number): Branch {
  const calls = callsOf(weights, func).map((node) => ({ node, traced: weights.total[node]! }));
  const open: typeof calls = [];
  for (const call of calls) {
    while (open.length > 0 && weights.tree.end[open.at(-1)!.node]! <= call.node) open.pop();
    if (open.length > 0) open.at(-1)!.traced -= call.traced;
    open.push(call);
  }
  const siblings = new Siblings(weights, calls.length, Callers);
  for (const { node, traced } of calls) if (traced > 0) siblings.add(node, traced);
  return siblings.of(func);
}
