/** Two selections side by side, of one profile or of two. Whether a change is more than noise is for `calor diff` to say. */

import type { DiffData, DiffName, EventData } from "../data/page";
import type { FunctionInfo, Profile } from "../data/profile";
import { topDown, type Branch } from "./branches";
import type { Step } from "./reshape";
import { UNSAMPLED } from "./search";
import type { Weights } from "./weights";

/** The threads of `profile` that have the names of some of `other`. */
export function threadsOn(profile: Profile, other: Profile, threads: readonly number[]): number[] {
  const names = new Set(threads.map((thread) => other.data.threads[thread]!.name));
  return profile.data.threads.flatMap(({ name }, thread) => (names.has(name) ? [thread] : []));
}

/** Those steps of `other` whose targets have a namesake in `profile`. */
export function stepsOn(profile: Profile, other: Profile, steps: readonly Step[]): Step[] {
  const namesake = ({ kind, target }: Step): number => {
    if (kind === "repeats") return target;
    if (kind === "library") return profile.data.modules.findIndex(({ name }) => name === other.data.modules[target]!.name);
    return profile.functions.findIndex(({ stable }) => stable === other.functions[target]!.stable);
  };
  return steps.map((step) => ({ ...step, target: namesake(step) })).filter(({ target }) => target >= 0);
}

/** The names of two profiles, and for each side the place among them of each of its functions. */
export interface Names {
  all: DiffName[];
  keys: number[][];
}

function labelOf({ isUnsampled }: FunctionInfo, name: string): string {
  return isUnsampled ? `[${UNSAMPLED} ${name}]` : name;
}

export function namesOf(before: Profile, after: Profile): Names {
  if (before === after) return { all: after.functions.map((info) => ({ full: info.name, short: labelOf(info, info.short) })), keys: [before, after].map(({ functions }) => [...functions.keys()]) };
  const [all, places] = [[] as DiffName[], new Map<string, number>()];
  const keysOf = ({ functions }: Profile): number[] =>
    functions.map((info) => {
      const { stable, name, short } = info;
      if (!places.has(stable)) places.set(stable, all.push({ full: stable, short: labelOf(info, stable === name ? short : stable) }) - 1);
      return places.get(stable)!;
    });
  return { all, keys: [keysOf(before), keysOf(after)] };
}

/** A frame of both sides. `func` is a place among the names, and `total` the weight on the side that gives the widths. */
export class ComparedNode {
  readonly total: number;
  private sorted?: ComparedNode[];

  constructor(readonly func: number, readonly before: number, readonly after: number, isAfter: boolean, private readonly below: () => ComparedNode[]) {
    this.total = isAfter ? after : before;
  }

  children(): ComparedNode[] {
    return (this.sorted ??= this.below().filter(({ total }) => total > 0).sort((a, b) => b.total - a.total));
  }
}

/** The weights of one side, and what they are divided by. */
export interface Side {
  weights: Weights;
  divisor: number;
}

export function comparedTree(sides: Side[], { keys }: Names, isAfter: boolean): ComparedNode {
  const node = (key: number, branches: Branch[][]): ComparedNode => {
    const [before, after] = branches.map((all, side) => all.reduce((sum, { total }) => sum + total, 0) / sides[side]!.divisor);
    return new ComparedNode(key, before!, after!, isAfter, () => {
      const groups = new Map<number, Branch[][]>();
      branches.forEach((all, side) => {
        for (const child of all.flatMap((branch) => branch.children())) {
          const name = keys[side]![child.func]!;
          if (!groups.has(name)) groups.set(name, [[], []]);
          groups.get(name)![side]!.push(child);
        }
      });
      return [...groups].map(([name, group]) => node(name, group));
    });
  };
  return node(-1, sides.map(({ weights }) => [topDown(weights)]));
}

/** The self weight of a name. */
export interface Change {
  name: number;
  before: number;
  after: number;
}

export function changesOf(sides: Side[], { keys }: Names): Change[] {
  const changes = new Map<number, Change>();
  sides.forEach(({ weights, divisor }, side) => {
    for (const { func, self } of weights.costs().filter(({ self }) => self > 0)) {
      const name = keys[side]![func]!;
      if (!changes.has(name)) changes.set(name, { name, before: 0, after: 0 });
      changes.get(name)![side === 0 ? "before" : "after"] += self / divisor;
    }
  });
  return [...changes.values()];
}

/** The event of `profile` that is the same as one of another, which may spell it in its own way. */
export function eventOn({ data }: Profile, { name, unit }: EventData): EventData | undefined {
  return data.events.find((event) => event.unit === unit && isSameEvent(event.name, name));
}

export function isSameEvent(one: string, other: string): boolean {
  const plain = (name: string): string => name.replace(/^[sh]w-/, "").replace("cpu-cycles", "cycles").replace("task-clock", "cpu-clock");
  return plain(one) === plain(other);
}

/** The tree that `calor diff` has merged. */
export function judgedTree({ nodes }: DiffData, isAfter: boolean): ComparedNode {
  const sum = (side: "before" | "after"): number => nodes.reduce((all, each) => all + (each.depth === 0 ? each[side] : 0), 0);
  const path: ComparedNode[][] = [[]];
  for (const { name, depth, before, after } of nodes) {
    const below = (path[depth + 1] = [] as ComparedNode[]);
    path[depth]!.push(new ComparedNode(name, before, after, isAfter, () => below));
  }
  return new ComparedNode(-1, sum("before"), sum("after"), isAfter, () => path[0]!);
}
