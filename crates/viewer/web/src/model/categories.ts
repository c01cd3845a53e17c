/** Weight by category, as `report --sort category` has it. */

import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { runsOf, type Selection } from "./selection";
import { NONE, type MergedTree } from "./tree";

const UNTAGGED = 255;

/** A sample counts under the innermost tag that is left on its stack, or else under the category of the last frame left. */
const reshapedCategories = memo(({ stacks, frames, samples, categories, hidden, noOwnCode }: Profile, tree: MergedTree): Uint8Array => {
  const [tags, leaves, other] = [new Uint8Array(stacks.frame.length), new Uint8Array(stacks.frame.length), categories.indexOf("other")];
  for (let stack = 0; stack < tags.length; stack++) {
    const [frame, parent] = [stacks.frame[stack]!, stacks.parent[stack]!];
    let isLeft = false;
    for (let level = 0; !isLeft && level < frames.first[frame + 1]! - frames.first[frame]!; level++) isLeft = tree.callAt(stack, level) !== NONE;
    tags[stack] = isLeft && frames.isTagged[frame] ? frames.category[frame]! : parent < 0 ? UNTAGGED : tags[parent]!;
    leaves[stack] = isLeft ? frames.category[frame]! : parent < 0 ? other : leaves[parent]!;
  }
  return samples.category.map((_, sample) => {
    const stack = samples.stack[sample]!;
    if (tags[stack] !== UNTAGGED) return tags[stack]!;
    const leaf = tree.func[tree.leaf[sample]!];
    return leaf === hidden || leaf === noOwnCode ? other : leaves[stack]!;
  });
});

/** `isReshaped` says whether the tree may lack some of the recorded frames. */
export function categoryWeights(profile: Profile, tree: MergedTree, selection: Selection, isReshaped: boolean): Float64Array {
  const categories = isReshaped ? reshapedCategories(profile, tree) : profile.samples.category;
  const [sums, { leaf }] = [new Float64Array(profile.categories.length), tree];
  for (const { from, weights } of runsOf(profile, selection)) {
    for (let index = 0; index < weights.length; index++) if (leaf[from + index] !== NONE) sums[categories[from + index]!]! += weights[index]!;
  }
  return sums;
}
