/** Which functions a search means, and which stacks have one of them. */

import type { Profile } from "../data/profile";
import type { Tree } from "./tree";
import { addUp, type Weights } from "./weights";

/**
 * Matches as plain text or as a regular expression, since names such as `f(int*)` are full of operators.
 * Case counts only if the query has a capital.
 */
export function matcher(query: string): (name: string) => boolean {
  const anyCase = !/\p{Lu}/u.test(query.replaceAll(/\\./g, ""));
  const pattern = compile(query, anyCase);
  return (name) => (anyCase ? name.toLowerCase() : name).includes(query) || !!pattern?.test(name);
}

function compile(query: string, anyCase: boolean): RegExp | undefined {
  try {
    const pattern = new RegExp(query, anyCase ? "i" : "");
    // `operator|` is not meant to match everything.
    return query.endsWith("|") || query.includes("||") ? undefined : pattern;
  } catch {
    return undefined;
  }
}

export class Found {
  readonly functions: boolean[];
  /** Whether a node or one of its callers matches. */
  readonly under: Uint8Array;

  constructor(profile: Profile, private readonly tree: Tree, query: string) {
    const matches = matcher(query);
    this.functions = profile.functions.map(({ name }, func) => func !== profile.root && matches(name));
    this.under = new Uint8Array(tree.size);
    for (let node = 1; node < tree.size; node++) {
      this.under[node] = this.functions[tree.func[node]!] ? 1 : this.under[tree.parent[node]!]!;
    }
  }

  /** For each node, the weight under it whose stacks have a match. */
  weigh({ self }: Weights): Float64Array {
    const matched = new Float64Array(self.length);
    for (let node = 0; node < matched.length; node++) matched[node] = self[node]! * this.under[node]!;
    addUp(matched, this.tree.parent);
    return matched;
  }
}
