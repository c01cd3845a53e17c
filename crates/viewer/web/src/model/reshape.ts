/** Changes to the shape of a tree. Each makes a new one. */

import type { Profile } from "../data/profile";
import { Builder, NONE, ROOT, type Tree } from "./tree";

/** The target of `library` is a module, `repeats` has none, and that of the others is a function. */
export const STEP_KINDS = ["focus", "hide", "recursion", "library", "repeats"] as const;

export interface Step {
  kind: (typeof STEP_KINDS)[number];
  target: number;
}

export function reshape(profile: Profile, tree: Tree, { kind, target }: Step): Tree {
  const builder = new Builder(profile);
  const moved = new Int32Array(tree.size);
  const copy = (node: number, parent: number): number => builder.child(parent, tree.func[node]!, tree.category[node]!, tree.inlined[node]!);
  // The last outermost call of the target. Nodes come depth first, so any inner call is under it.
  let outerCall = ROOT;
  const place = (node: number, func: number, parent: number): number => {
    switch (kind) {
      case "focus":
        return parent === ROOT && func !== target ? ROOT : copy(node, parent);
      case "hide":
        return func === target ? parent : copy(node, parent);
      case "repeats":
        return func === builder.func[parent] ? parent : copy(node, parent);
      case "recursion":
        if (func !== target) return copy(node, parent);
        return tree.outermost[node] ? (outerCall = copy(node, parent)) : outerCall;
      case "library": {
        if (profile.functions[func]!.module !== target) return copy(node, parent);
        const whole = profile.firstModule + target;
        return builder.func[parent] === whole ? parent : builder.standIn(parent, whole);
      }
    }
  };
  for (let node = 1; node < tree.size; node++) moved[node] = place(node, tree.func[node]!, moved[tree.parent[node]!]!);
  const emptied = kind === "hide" ? builder.standIn(ROOT, profile.hidden) : NONE;
  const leaf = tree.leaf.map((node) => (node === NONE ? NONE : moved[node] || emptied));
  return builder.finish(leaf, tree.seam.map((node) => moved[node]!));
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
