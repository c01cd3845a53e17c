/** What Diff compares: a baseline with the selection, or the selection in two profiles. */

import type { App } from "../app";
import type { DiffData, DiffName, DiffRow, EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { changesOf, comparedTree, eventOn, isSameEvent, judgedTree, namesOf, threadsOn, type Change, type ComparedNode, type Names, type Side } from "../model/comparison";
import { reshaped, transformOf, type Step } from "../model/reshape";
import { wholeTree, type MergedTree, type Tree } from "../model/tree";
import { Weights } from "../model/weights";
import type { Part } from "../state";
import { amount, relative, signed } from "../ui/format";
import { partText } from "./toolbar";

export interface Compared {
  headlines: string[];
  method: string;
  names: DiffName[];
  /** The place among the names of each function of the profile in view, or -1. */
  keys: number[];
  root: ComparedNode;
  /** The change that has the strongest colour. */
  largest: number;
  /** The table of `calor diff`, which is of whole profiles. Any other comparison has `changes`. */
  verdicts?: DiffRow[];
  changes?: Change[];
}

/** Where next to nothing has changed, the largest change is no cause for alarm. */
function largestOf(root: ComparedNode, parts: { before: number; after: number }[]): number {
  return [root, ...parts].reduce((most, { before, after }) => Math.max(most, Math.abs(after - before)), root.before / 20);
}

function judged(data: DiffData, { functions }: Profile, isAfter: boolean): Compared {
  const { headlines, method, names, nodes, rows } = data;
  const [root, places] = [judgedTree(data, isAfter), new Map(names.map(({ full }, place) => [full, place]))];
  return { headlines, method, names, keys: functions.map(({ base }) => places.get(functions[base]!.stable) ?? -1), root, largest: largestOf(root, nodes), verdicts: rows };
}

function measured(sides: Side[], names: Names, side: number, method: string): Compared {
  const [root, changes, { name, unit }] = [comparedTree(sides, names, side === 1), changesOf(sides, names), sides[side]!.weights.selection.event];
  const headline = `${name}: ${amount(root.before, unit)} → ${amount(root.after, unit)}, ${signed(root.after - root.before, unit)} (${relative(root.before, root.after)})`;
  return { headlines: [headline], method, names: names.all, keys: names.keys[side]!, root, largest: largestOf(root, changes), changes };
}

/** The weights of one of two profiles, under a selection that was made in `other`. Both sides go by name, so that they hold the same. */
function weigher(profile: Profile): (app: App, event: EventData) => Weights {
  const whole = memo((tiers: boolean) => wholeTree(profile, tiers));
  const shaped = memo((tree: MergedTree, other: Profile, steps: readonly Step[], own: boolean) => reshaped(profile, tree, steps.map((step) => transformOf(profile, step, other)), own));
  const weighed = memo((tree: Tree, other: Profile, event: EventData, chosen: readonly number[], range: Span | undefined) => {
    // No thread has the number -1, and an empty list would stand for all.
    return new Weights(profile, tree, { event, threads: chosen.length > 0 ? [-1, ...threadsOn(profile, other, chosen)] : [], range });
  });
  return ({ profile: other, state }, event) => weighed(shaped(whole(state.tiers), other, state.steps, state.own), other, event, state.threads, state.range);
}

/** Returns a function that gives the comparison as it is now, or the reason why there is none. */
export function comparer(app: App): () => Compared | string {
  const [names, ofWholes, weighers] = [memo(namesOf), memo(judged), app.profiles.map(weigher)];
  const weigh = (tree: Tree, event: EventData, { threads, range }: Part): Weights => new Weights(app.profile, tree, { event, threads, range });
  const weighBaseline = memo(weigh);
  const withBaseline = memo((weights: Weights, baseline: Part) => {
    const { profile, merged, event, state } = app;
    const sides = [weighBaseline(merged, event, baseline), weights.tree === merged ? weights : weigh(merged, event, state)];
    const [before, after] = [partText(profile, baseline), partText(profile, state)];
    const method = before === after ? `The baseline is ${before}. Now select another range or thread.` : `Before: ${before}. After: ${after}. The changes are not tested against noise.`;
    return measured(sides.map((each) => ({ weights: each, divisor: 1 })), names(profile, profile), 1, method);
  });
  const ofSelections = memo((before: Weights, after: Weights, side: number) => {
    const { runs, work } = app.diffs[0]!;
    const sides = [before, after].map((weights, index) => ({ weights, divisor: runs[index]! * work[index]! }));
    const method = "The selection in each profile, with threads and functions matched by name. For margins and verdicts, give `calor diff` the same filters.";
    return measured(sides, names(before.profile, after.profile), side, method);
  });
  return () => {
    const { state, event, profile, profiles, diffs } = app;
    if (state.baseline) return withBaseline(app.weights, state.baseline);
    const isWhole = state.steps.length === 0 && state.threads.length === 0 && !state.range && !state.own;
    const data = diffs.find((each) => isSameEvent(each.event, event.name));
    if (isWhole && data) return ofWholes(data, profile, state.side === 1);
    const [before, after] = profiles.map((each) => eventOn(each, event));
    if (!before || !after) return `The other profile has no event ${event.name}.`;
    if (state.range && !profiles.every((each) => each.data.hasTimes)) return "The other profile has no times, so a range cannot be compared.";
    if (state.range && diffs[0]!.runs.some((runs) => runs > 1)) return "The runs of a side are added up here, so a range cannot be compared. `calor diff --time` takes it from each run.";
    return ofSelections(weighers[0]!(app, before), weighers[1]!(app, after), state.side);
  };
}
