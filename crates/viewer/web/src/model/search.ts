/** Which functions a search means, and which stacks have one of them. */

import type { FunctionInfo, Profile } from "../data/profile";
import { nodesUnder, type Tree } from "./tree";
import { addUp, type Weights } from "./weights";

/** What is shown before the name of a thread whose time no sample saw. */
export const UNSAMPLED = "unsampled in";
const EXPRESSION = /^\/(.+)\/$/;

/**
 * A query is text, since names such as `[kernel]` and `f(int*)` are full of operators. One between slashes is also
 * a regular expression. Case counts only if the query has a capital.
 */
export function matcher(query: string): (name: string) => boolean {
  const source = EXPRESSION.exec(query)?.[1];
  const anyCase = !/\p{Lu}/u.test(source?.replaceAll(/\\./g, "") ?? query);
  const pattern = source === undefined ? undefined : compile(source, anyCase);
  return (name) => (anyCase ? name.toLowerCase() : name).includes(query) || !!pattern?.test(name);
}

function compile(source: string, anyCase: boolean): RegExp | undefined {
  try {
    return new RegExp(source, anyCase ? "i" : "");
  } catch {
    return undefined;
  }
}

export class Found {
  readonly functions: boolean[];
  /** Whether a node or one of its callers matches. */
  readonly under: Uint8Array;
  private readonly byName: boolean[];
  private readonly isExact: (func: number) => boolean;

  constructor(profile: Profile, private readonly tree: Tree, query: string) {
    const matches = matcher(query);
    // A word that is in the name of a project's folder would match every function.
    const isOfPath = (EXPRESSION.exec(query)?.[1] ?? query).includes("/");
    const matchesPlace = ({ file, moduleName }: FunctionInfo): boolean => matches(moduleName) || matches(isOfPath ? file : file.slice(file.lastIndexOf("/") + 1));
    this.byName = profile.functions.map(({ name, short, isUnsampled }, func) => func !== profile.root && (matches(name) || (short !== name && matches(short)) || (isUnsampled && query === `${UNSAMPLED} ${short}`)));
    this.isExact = (func) => profile.functions[func]!.name.split("(")[0] === query;
    this.functions = profile.functions.map((info, func) => this.byName[func]! || (info.module >= 0 && matchesPlace(info)));
    this.under = nodesUnder(tree, (func) => this.functions[func]!);
  }

  /** For each node, the weight under it whose stacks have a match. */
  weigh({ self }: Weights): Float64Array {
    const matched = new Float64Array(self.length);
    for (let node = 0; node < matched.length; node++) matched[node] = self[node]! * this.under[node]!;
    addUp(matched, this.tree.parent);
    return matched;
  }

  /** The matches that have weight, with the hottest first. Those with exactly that name lead, and those that match only by their file or module come last. */
  ranked(weights: Weights): number[] {
    const all = weights.costs().map(({ func }) => func).filter((func) => this.functions[func]);
    const rank = (func: number): number => (this.isExact(func) ? 0 : this.byName[func] ? 1 : 2);
    return all.sort((a, b) => rank(a) - rank(b));
  }
}
