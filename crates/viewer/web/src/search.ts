/** Which functions a search means. */

import type { FunctionInfo } from "./data";

/**
 * Matches as plain text or as a regular expression, since names such as `f(int*)` are full of operators.
 * Case counts only if the query has a capital.
 */
export function search(functions: FunctionInfo[], query: string): boolean[] {
  const anyCase = query === query.toLowerCase();
  const pattern = compile(query, anyCase);
  return functions.map(({ name }) => (anyCase ? name.toLowerCase() : name).includes(query) || !!pattern?.test(name));
}

function compile(query: string, anyCase: boolean): RegExp | undefined {
  try {
    const pattern = new RegExp(query, anyCase ? "i" : "");
    // `operator|` is not meant to match everything.
    return pattern.test("") ? undefined : pattern;
  } catch {
    return undefined;
  }
}
