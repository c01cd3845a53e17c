/** The figures of the frame under the pointer. */

import { at, type FunctionInfo } from "./data";
import { find, make } from "./dom";
import { amount, percent } from "./format";
import type { Tree } from "./tree";

const GAP = 14;
const LONGEST_NAME = 1000;

export function showTooltip(tree: Tree, functions: FunctionInfo[], node: number | undefined, pointer: MouseEvent): void {
  const tooltip = find("#tooltip", HTMLElement);
  tooltip.hidden = node === undefined;
  if (node === undefined) return;
  const { event } = tree;
  const { name, short, module } = at(functions, at(event.functions, node));
  const figure = (weight: number): string => `${percent(weight, tree.total)} (${amount(weight, event.unit)})`;
  tooltip.replaceChildren(
    make("div", name.length > LONGEST_NAME ? short : name),
    make("div", module + (at(event.inlined, node) ? ", inlined" : "")),
    make("div", `Total ${figure(at(tree.totals, node))} · Self ${figure(at(event.own, node))}`),
  );
  // Measured at the left edge, where its width is not squeezed.
  tooltip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const below = pointer.clientY + GAP;
  tooltip.style.left = `${Math.max(0, Math.min(pointer.clientX + GAP, innerWidth - width - GAP))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : Math.max(0, pointer.clientY - GAP - height)}px`;
}
