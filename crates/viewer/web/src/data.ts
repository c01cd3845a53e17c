/** The profile as `calor-viewer` embeds it. */

export type ModuleKind = "program" | "library" | "kernel" | "anonymous" | "marker";
export type Unit = "nanoseconds" | "cycles" | "count" | "bytes";

/** A function's index, its self weight and its total weight. */
export type Cost = [number, number, number];

export interface EventData {
  name: string;
  unit: Unit;
  /** These four describe the call tree's nodes, in the order of a depth-first walk. */
  depths: number[];
  functions: number[];
  own: number[];
  inlined: number[];
  table: Cost[];
}

export interface PageData {
  title: string;
  facts: [string, string][];
  modules: [string, ModuleKind][];
  /** A short name is empty where the full one is short. */
  functions: { names: string[]; short: string[]; modules: number[] };
  events: EventData[];
}

export interface FunctionInfo {
  name: string;
  short: string;
  module: string;
  kind: ModuleKind;
}

/** An item that the data's own structure guarantees. */
export function at<T>(items: ArrayLike<T>, index: number): T {
  const item = items[index];
  if (item === undefined) throw new RangeError(`the profile has no item ${index}`);
  return item;
}

export function listFunctions({ functions, modules }: PageData): FunctionInfo[] {
  return functions.names.map((name, index) => {
    const [module, kind] = at(modules, at(functions.modules, index));
    return { name, short: at(functions.short, index) || name, module, kind };
  });
}
