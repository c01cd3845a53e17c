/** The sums that stand beside the timeline: by span, by thread, by program, and what memory grew by. */

import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { payersOf } from "./charges";
import { runsOf, type Selection } from "./selection";
import { NONE, type Tree } from "./tree";

export interface SpanTotal {
  name: string;
  count: number;
  total: number;
  longest: Span;
}

export interface ProgramTotal {
  name: string;
  runs: number;
  weight: number;
  longest: number;
  threads: number[];
}

export interface Growth {
  func: number;
  allocated: number;
  freed: number;
  resident: number;
}

/** A span counts for its part in the range, as with `--time`. */
export function spanTotals({ texts }: Profile, threads: readonly number[], range: Span | undefined): SpanTotal[] {
  const [byName, chosen, [from, to]] = [new Map<number, SpanTotal>(), new Set(threads), range ?? [0, Infinity]];
  for (const { thread, name, start, length } of texts.spans) {
    if ((chosen.size > 0 && !chosen.has(thread)) || start >= to || (start < from && start + length <= from)) continue;
    const part: Span = [Math.max(from, start), Math.min(to, start + length)];
    const sum = byName.get(name) ?? { name: texts.markerNames[name]!, count: 0, total: 0, longest: part };
    byName.set(name, sum);
    sum.count++;
    sum.total += part[1] - part[0];
    if (part[1] - part[0] > sum.longest[1] - sum.longest[0]) sum.longest = part;
  }
  return [...byName.values()];
}

/** The weight of each thread in a selection. */
export function threadWeights(profile: Profile, { leaf }: Tree, selection: Selection): Float64Array {
  const sums = new Float64Array(profile.data.threads.length);
  for (const { thread, from, weights } of runsOf(profile, selection)) {
    let sum = 0;
    for (let index = 0; index < weights.length; index++) if (leaf[from + index] !== NONE) sum += weights[index]!;
    sums[thread]! += sum;
  }
  return sums;
}

/** The programs of `report --processes`, of the runs that reach into the selection. `weights` are by thread. */
export function programTotals({ texts }: Profile, weights: Float64Array, threads: readonly number[], range: Span | undefined): ProgramTotal[] {
  const [byName, chosen, [from, to]] = [new Map<string, ProgramTotal>(), new Set(threads), range ?? [0, Infinity]];
  for (const { program: name, start, length, threads: all } of texts.tracks.processes) {
    const own = all.filter((thread) => chosen.size === 0 || chosen.has(thread));
    const weight = own.reduce((sum, thread) => sum + weights[thread]!, 0);
    if (weight === 0 && ((chosen.size > 0 && own.length === 0) || start >= to || start + length < from)) continue;
    const sum = byName.get(name) ?? { name, runs: 0, weight: 0, longest: 0, threads: [] };
    byName.set(name, sum);
    [sum.runs, sum.weight, sum.longest] = [sum.runs + 1, sum.weight + weight, Math.max(sum.longest, length)];
    for (const thread of own) sum.threads.push(thread);
  }
  const listed = new Set(texts.tracks.processes.flatMap(({ threads: all }) => all));
  const others = [...weights.keys()].filter((thread) => weights[thread]! > 0 && !listed.has(thread) && (chosen.size === 0 || chosen.has(thread)));
  const weight = others.reduce((sum, thread) => sum + weights[thread]!, 0);
  return [...byName.values(), ...(weight > 0 ? [{ name: "[process not known]", runs: 0, weight, longest: 0, threads: others }] : [])];
}

/** A freed block has the time of the free and the stack of its allocation, so the difference is what a function's memory grew by. */
export function growthOf(profile: Profile, tree: Tree, threads: readonly number[], range: Span | undefined): Growth[] {
  const { allocatedEvent, freedEvent, residentEvent } = profile.texts.tracks;
  const [byFunction, payers] = [new Map<number, Growth>(), payersOf(profile, tree)];
  for (const [figure, index] of [["allocated", allocatedEvent], ["freed", freedEvent], ["resident", residentEvent]] as const) {
    const event = profile.data.events[index ?? -1];
    for (const { from, weights } of event ? runsOf(profile, { event, threads, range }) : []) {
      weights.forEach((weight, offset) => {
        const node = tree.leaf[from + offset]!;
        // Nothing says when unsampled memory came.
        if (node === NONE || profile.samples.count[from + offset] === 0) return;
        const func = payers[node]!;
        const growth = byFunction.get(func) ?? { func, allocated: 0, freed: 0, resident: 0 };
        byFunction.set(func, growth);
        growth[figure] += weight;
      });
    }
  }
  return [...byFunction.values()];
}
