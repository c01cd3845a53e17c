/** Weight by the innermost function of own code, as `--own` charges it, without a tree of its own. */

import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { runsOf, type Selection } from "./selection";
import { NONE, type Tree } from "./tree";

export interface Charge {
  func: number;
  weight: number;
}

/** For each node, the function that takes its self weight. In a profile with no own code, that is its own. */
export const payersOf = memo(({ functions, noOwnCode, hasOwnCode }: Profile, { size, func, parent }: Tree): Int32Array => {
  if (!hasOwnCode) return func;
  const payers = new Int32Array(size).fill(noOwnCode);
  for (let node = 1; node < size; node++) {
    const [{ isOwn, isRemark }, above] = [functions[func[node]!]!, payers[parent[node]!]!];
    payers[node] = isOwn || isRemark ? func[node]! : functions[above]!.isOwn ? above : noOwnCode;
  }
  return payers;
});

/** The heaviest first. */
export function chargesOf(profile: Profile, tree: Tree, selection: Selection): Charge[] {
  const [payers, sums, { leaf }] = [payersOf(profile, tree), new Float64Array(profile.functions.length), tree];
  for (const { from, weights } of runsOf(profile, selection)) {
    for (let index = 0; index < weights.length; index++) {
      const node = leaf[from + index]!;
      if (node !== NONE) sums[payers[node]!]! += weights[index]!;
    }
  }
  const charges: Charge[] = [];
  sums.forEach((weight, func) => weight > 0 && charges.push({ func, weight }));
  return charges.sort((a, b) => b.weight - a.weight);
}
