/** A function's weight by line and by address. As in `calor annotate`, what was inlined into it is its own. */

import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { runsOf } from "./selection";
import { NONE } from "./tree";
import type { Weights } from "./weights";

export interface PlaceCost {
  self: number;
  /** With the calls that were made from here. */
  total: number;
}

/** Stacks come depth first, so a sample was counted before if its stack is under the last one that was. */
class Tally implements PlaceCost {
  self = 0;
  total = 0;
  private countedUntil = 0;

  add(stack: number, end: number, self: number, total: number): void {
    this.self += self;
    if (stack < this.countedUntil) return;
    this.total += total;
    this.countedUntil = end;
  }
}

export interface Places {
  whole: PlaceCost;
  /** By path, which is empty where the line is not known, and then by line. */
  files: Map<string, Map<number, PlaceCost>>;
  offsets: Map<number, PlaceCost>;
}

function entry<K, V>(map: Map<K, V>, key: K, type: new () => V): V {
  if (!map.has(key)) map.set(key, new type());
  return map.get(key)!;
}

/** A stack whose innermost frame has the function, the end of those under it, and what they count towards. */
interface Site {
  stack: number;
  end: number;
  path: string;
  line: number;
  offset: number;
}

const sitesOf = memo(({ stacks, frames, locations, texts }: Profile, func: number): Site[] => {
  const locationOf = new Int32Array(frames.offset.length).fill(-1);
  for (let frame = 0; frame < locationOf.length; frame++) {
    for (let at = frames.first[frame + 1]! - 1; at >= frames.first[frame]!; at--) if (locations.func[at] === func) locationOf[frame] = at;
  }
  const sites: Site[] = [];
  const open: Site[] = [];
  for (let stack = 0; stack < stacks.frame.length; stack++) {
    while (open.length > 0 && stacks.depth[open.at(-1)!.stack]! >= stacks.depth[stack]!) open.pop()!.end = stack;
    const frame = stacks.frame[stack]!;
    const at = locationOf[frame]!;
    if (at < 0) continue;
    const path = locations.line[at]! > 0 ? (texts.files[locations.file[at]! - 1] ?? "") : "";
    const site = { stack, end: stacks.frame.length, path, line: path ? locations.line[at]! : 0, offset: frames.offset[frame]! };
    sites.push(site);
    open.push(site);
  }
  return sites;
});

const roomFor = memo((size: number) => new Float64Array(size));

/** For each stack, the weight of all that come before it. */
function weightBefore({ profile, tree: { leaf }, selection }: Weights): Float64Array {
  const before = roomFor(profile.stacks.frame.length + 1).fill(0);
  const { stack } = profile.samples;
  for (const { from, weights } of runsOf(profile, selection)) {
    for (let index = 0; index < weights.length; index++) if (leaf[from + index] !== NONE) before[stack[from + index]! + 1]! += weights[index]!;
  }
  for (let index = 1; index < before.length; index++) before[index]! += before[index - 1]!;
  return before;
}

export function placesOf(weights: Weights, func: number): Places {
  const before = weightBefore(weights);
  const [whole, files, offsets] = [new Tally(), new Map<string, Map<number, Tally>>(), new Map<number, Tally>()];
  for (const { stack, end, path, line, offset } of sitesOf(weights.profile, func)) {
    const self = before[stack + 1]! - before[stack]!;
    const total = before[end]! - before[stack]!;
    if (total === 0) continue;
    whole.add(stack, end, self, total);
    entry(entry(files, path, Map<number, Tally>), line, Tally).add(stack, end, self, total);
    entry(offsets, offset, Tally).add(stack, end, self, total);
  }
  return { whole, files, offsets };
}
