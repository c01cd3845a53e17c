/** Questions about recorded stacks, whatever has been done to the tree. */

import type { FunctionInfo, Profile } from "../data/profile";
import { memo } from "../memo";

/** The functions of a stack, from its leaf to its root. */
export function functionsOn({ stacks, frames, locations, functions }: Profile, leaf: number): FunctionInfo[] {
  const found: FunctionInfo[] = [];
  for (let stack = leaf; stack >= 0; stack = stacks.parent[stack]!) {
    const frame = stacks.frame[stack]!;
    for (let at = frames.first[frame + 1]! - 1; at >= frames.first[frame]!; at--) found.push(functions[locations.func[at]!]!);
  }
  return found;
}

/** Whether the thread of a wait could have run, but had no CPU. */
export function isRunnable({ samples, stacks, frames, locations, functions, texts }: Profile, sample: number): boolean {
  const func = locations.func[frames.first[stacks.frame[samples.stack[sample]!]!]!]!;
  return texts.tracks.runnableModules.includes(functions[func]?.module ?? -1);
}

/** For each stack, 1 if it lacks its outer frames. */
export const cutStacks = memo(({ stacks, frames, locations, functions }: Profile): Uint8Array => {
  const marks = new Uint8Array(stacks.frame.length);
  stacks.parent.forEach((parent, stack) => {
    marks[stack] = parent >= 0 ? marks[parent]! : Number(functions[locations.func[frames.first[stacks.frame[stack]!]!]!]?.isCut ?? false);
  });
  return marks;
});

/** Whether a sample tells what interrupted the thread, but not where: V8's garbage collector, or a preemption whose stack was not read. */
export function isInterruption(profile: Profile, sample: number, isWait: boolean): boolean {
  const stack = profile.samples.stack[sample]!;
  const isAlone = profile.stacks.depth[stack] === 0;
  if (!isWait) return isAlone && profile.categories[profile.samples.category[sample]!] === "GC";
  return isRunnable(profile, sample) && (isAlone || cutStacks(profile)[stack] === 1);
}
