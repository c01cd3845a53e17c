/** Changes to the shape of a tree. Each makes a new one. */

import type { Profile } from "../data/profile";
import { Builder, nodesUnder, NONE, ROOT, type MergedTree, type Tree } from "./tree";

/**
 * The first five do what the command line's flags of their names do. The target of `library` is a module, `repeats`
 * has none, and that of the others is a function.
 */
export const STEP_KINDS = ["focus", "ignore", "root", "collapse", "hide", "recursion", "library", "repeats"] as const;

export interface Step {
  kind: (typeof STEP_KINDS)[number];
  target: number;
}

/** A step, with a test of the functions that it is about. */
export interface Transform {
  kind: Step["kind"] | "own";
  isTarget: (func: number) => boolean;
}

/**
 * As a flag is, a step is about all functions of one name, in any module. That of a function with a tag is about that tier alone.
 * With `other`, the step is of that profile.
 */
export function transformOf({ functions }: Profile, { kind, target }: Step, other?: Profile): Transform {
  if (kind === "library") return { kind, isTarget: (func) => (other ? functions[func]!.moduleName === other.data.modules[target]!.name : functions[func]!.module === target) };
  const [wanted, key] = [(other?.functions ?? functions)[target], other ? "stable" : "name"] as const;
  const isNamed = functions.map((info) => info.isCode === wanted?.isCode && [info[key], functions[info.base]![key]].includes(wanted[key]));
  return { kind, isTarget: (func) => isNamed[func]! };
}

/** Each transform works on what the last has left. Own code is taken last, as `--own` takes it. */
export function reshaped(profile: Profile, whole: MergedTree, transforms: Transform[], own: boolean): MergedTree {
  const isForeign = (func: number): boolean => !profile.functions[func]!.isOwn && !profile.functions[func]!.isRemark;
  const all: Transform[] = own ? [...transforms, { kind: "own", isTarget: isForeign }] : transforms;
  return all.reduce((tree, transform) => reshape(profile, tree, transform, own), whole);
}

function reshape(profile: Profile, tree: MergedTree, { kind, isTarget }: Transform, own: boolean): MergedTree {
  if (kind === "focus" || kind === "ignore") {
    const [under, kept] = [nodesUnder(tree, isTarget), kind === "focus" ? 1 : 0];
    return { ...tree, leaf: tree.leaf.map((node) => (under[node] === kept ? node : NONE)) };
  }
  const builder = new Builder(profile);
  // Where each node's weight goes, and the same for the nodes whose calls are still shown.
  const [moved, shown] = [new Int32Array(tree.size), new Int32Array(tree.size).fill(NONE)];
  const copy = (node: number, parent: number): number => (shown[node] = builder.child(parent, tree.func[node]!, tree.category[node]!, tree.inlined[node]!));
  // The last outermost call of a target. Nodes come depth first, so those under it follow it.
  let outer = ROOT;
  const place = (node: number, func: number, parent: number): number => {
    const isInside = outer !== ROOT && node < tree.end[outer]!;
    if (!isInside && isTarget(func)) outer = node;
    switch (kind) {
      case "root":
        return isInside || outer === node ? copy(node, parent) : ROOT;
      case "collapse":
        return isInside ? parent : copy(node, parent);
      case "hide":
      case "own":
        return isTarget(func) ? parent : copy(node, parent);
      case "repeats":
        return func === builder.func[parent] ? (shown[node] = parent) : copy(node, parent);
      case "recursion":
        return isInside && isTarget(func) ? (shown[node] = moved[outer]!) : copy(node, parent);
      case "library": {
        if (!isTarget(func)) return copy(node, parent);
        const whole = profile.firstModule + profile.functions[func]!.module;
        return (shown[node] = builder.func[parent] === whole ? parent : builder.standIn(parent, whole));
      }
    }
  };
  for (let node = 1; node < tree.size; node++) moved[node] = place(node, tree.func[node]!, moved[tree.parent[node]!]!);
  const leafOf = (node: number): number => {
    if (node === NONE || (kind === "root" && moved[node] === ROOT)) return NONE;
    if (shown[node] !== NONE || (kind !== "hide" && kind !== "own")) return moved[node]!;
    // The function that was running is gone, and no code may be left to take its weight.
    if (own && profile.functions[builder.func[moved[node]!]!]!.isRemark) return builder.standIn(moved[node]!, profile.noOwnCode);
    return moved[node] || builder.standIn(ROOT, profile.hidden);
  };
  return { ...builder.finish(tree.leaf.map(leafOf), tree.seam.map((node) => moved[node]!), shown), callAt: followed(tree.callAt, shown) };
}

/** It is a function of its own so that the result holds on to no earlier tree. */
function followed(callAt: MergedTree["callAt"], shown: Int32Array): MergedTree["callAt"] {
  return (stack, levels) => shown[callAt(stack, levels)] ?? NONE;
}

/** Puts each thread's stacks under a node of its own. */
export function threadsApart(profile: Profile, tree: Tree): Tree {
  const builder = new Builder(profile);
  const [moved, movedFor] = [new Int32Array(tree.size), new Int32Array(tree.size).fill(-1)];
  const [leaf, seam] = [tree.leaf.slice(), tree.seam.slice()];
  const missing: number[] = [];
  const move = (node: number, thread: number): number => {
    for (; movedFor[node] !== thread; node = tree.parent[node]!) missing.push(node);
    let parent = moved[node]!;
    for (let next = missing.pop(); next !== undefined; next = missing.pop()) {
      parent = moved[next] = builder.child(parent, tree.func[next]!, tree.category[next]!, tree.inlined[next]!);
      movedFor[next] = thread;
    }
    return parent;
  };
  for (const { thread, from, to } of profile.series) {
    [moved[ROOT], movedFor[ROOT]] = [builder.standIn(ROOT, profile.firstThread + thread), thread];
    for (let sample = from; sample < to; sample++) {
      if (leaf[sample] !== NONE) leaf[sample] = move(leaf[sample]!, thread);
      if (seam[sample] !== ROOT) seam[sample] = move(seam[sample]!, thread);
    }
  }
  return builder.finish(leaf, seam);
}
