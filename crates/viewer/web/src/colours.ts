/** Frames are coloured by where their code is, and shaded by name so that neighbours differ. */

import type { FunctionInfo, ModuleKind } from "./data";

/** Hue, saturation and lightness. They differ in more than red and green. */
export const KINDS: Record<ModuleKind, { label: string; colour: [number, number, number] }> = {
  program: { label: "Program", colour: [34, 95, 68] },
  library: { label: "Library", colour: [54, 80, 74] },
  kernel: { label: "Kernel", colour: [205, 75, 72] },
  anonymous: { label: "Generated code", colour: [165, 45, 66] },
  marker: { label: "Cut or unsampled", colour: [0, 0, 76] },
};

export const MATCH = "hsl(300 75% 76%)";
export const LABEL = "#16181b";

export function kindColour(kind: ModuleKind, shade = 0): string {
  const [hue, saturation, lightness] = KINDS[kind].colour;
  return `hsl(${hue} ${saturation}% ${lightness + shade}%)`;
}

export function functionColour({ short, kind }: FunctionInfo): string {
  let hash = 0;
  for (let index = 0; index < short.length; index++) hash = (hash * 31 + short.charCodeAt(index)) % 1009;
  return kindColour(kind, (hash % 11) - 5);
}
