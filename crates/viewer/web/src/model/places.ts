/** A function's weight by line and by address. As in `calor annotate`, what was inlined into it is its own. */

import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { runsOf, type Selection } from "./selection";
import { nodesUnder, NONE, type MergedTree } from "./tree";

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

  add({ stack, end }: Site, self: number, total: number): void {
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

/** A stack whose innermost frame has a call of the function, the end of those under it, and what they count towards. */
interface Site {
  stack: number;
  end: number;
  path: string;
  line: number;
  offset: number;
  /** The nodes of the call, and of what is inlined in it there. */
  nodes: number[];
}

/** The owner of a stack in which the function is not shown, and of one in which it is calling another. */
const [ABSENT, CALLING] = [-2, -1];

/** The calls that the tree still shows, and for each stack the one among them whose self weight it is. */
const sitesOf = memo(({ stacks, frames, locations, samples, texts, functions }: Profile, tree: MergedTree, func: number) => {
  const { base } = functions[func]!;
  const locationOf = new Int32Array(frames.offset.length).fill(-1);
  for (let frame = 0; frame < locationOf.length; frame++) {
    for (let at = frames.first[frame + 1]! - 1; at >= frames.first[frame]!; at--) if (locations.func[at] === base) locationOf[frame] = at;
  }
  const leafOf = new Int32Array(stacks.frame.length).fill(NONE);
  for (let sample = 0; sample < tree.leaf.length; sample++) leafOf[samples.stack[sample]!] = tree.leaf[sample]!;
  const [under, owners] = [nodesUnder(tree, (each) => each === func), new Int32Array(leafOf.length).fill(ABSENT)];

  const siteAt = (stack: number): Site | undefined => {
    const frame = stacks.frame[stack]!;
    const [nodes, last] = [[] as number[], frames.first[frame + 1]! - 1];
    let site: Site | undefined;
    // From the innermost location outwards, so that the outermost call that is shown is the one to remain.
    for (let at = last; at >= locationOf[frame]!; at--) {
      nodes.push(tree.callAt(stack, last - at));
      if (tree.func[nodes.at(-1)!] !== func) continue;
      const path = locations.line[at]! > 0 ? (texts.files[locations.file[at]! - 1] ?? "") : "";
      site = { stack, end: leafOf.length, path, line: path ? locations.line[at]! : 0, offset: frames.offset[frame]!, nodes };
    }
    return site;
  };
  const [sites, open]: [Site[], number[]] = [[], []];
  for (let stack = 0; stack < leafOf.length; stack++) {
    while (open.length > 0 && stacks.depth[sites[open.at(-1)!]!.stack]! >= stacks.depth[stack]!) sites[open.pop()!]!.end = stack;
    const site = locationOf[stacks.frame[stack]!]! < 0 ? undefined : siteAt(stack);
    if (site) open.push(sites.push(site) - 1);
    if (open.length > 0 && under[leafOf[stack]!]) owners[stack] = sites[open.at(-1)!]!.nodes.includes(leafOf[stack]!) ? open.at(-1)! : CALLING;
  }
  return { sites, owners };
});

const roomFor = memo((size: number) => new Float64Array(size));

export function placesOf(profile: Profile, tree: MergedTree, selection: Selection, func: number): Places {
  const { sites, owners } = sitesOf(profile, tree, func);
  // For each stack, the weight of all that come before it.
  const [before, selfs] = [roomFor(owners.length + 1).fill(0), new Float64Array(sites.length)];
  const { stack } = profile.samples;
  for (const { from, weights } of runsOf(profile, selection)) {
    for (let index = 0; index < weights.length; index++) before[stack[from + index]! + 1]! += weights[index]!;
  }
  for (let index = 0; index < owners.length; index++) {
    const owner = owners[index]!;
    if (owner >= 0) selfs[owner]! += before[index + 1]!;
    before[index + 1] = before[index]! + (owner === ABSENT ? 0 : before[index + 1]!);
  }

  const [whole, files, offsets] = [new Tally(), new Map<string, Map<number, Tally>>(), new Map<number, Tally>()];
  sites.forEach((site, index) => {
    const [self, total] = [selfs[index]!, before[site.end]! - before[site.stack]!];
    if (total === 0) return;
    whole.add(site, self, total);
    entry(entry(files, site.path, Map<number, Tally>), site.line, Tally).add(site, self, total);
    entry(offsets, site.offset, Tally).add(site, self, total);
  });
  return { whole, files, offsets };
}
