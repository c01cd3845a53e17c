/** Keeps the last result of `compute`, and runs it again only when an argument is another value or object. */
export function memo<A extends unknown[], R>(compute: (...inputs: A) => R): (...inputs: A) => R {
  let last: { inputs: A; result: R } | undefined;
  return (...inputs) => {
    if (!last?.inputs.every((input, index) => input === inputs[index])) last = { inputs, result: compute(...inputs) };
    return last.result;
  };
}
