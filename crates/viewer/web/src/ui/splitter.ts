/** A handle between two panes, which resizes one of them by drag or by key. */

import { clamp, make, onKeys } from "./dom";

const [LEAST, MOST, KEY_STEP] = [0.08, 0.85, 0.04];

/** It must stand just before or after `pane`, in a flex box. A double click gives the pane its old size. */
export function splitter(label: string, pane: HTMLElement): HTMLElement {
  const element = make("div", { class: "splitter", role: "separator", tabindex: "0", "aria-label": `Size of ${label}` });
  const isAcross = (): boolean => getComputedStyle(element.parentElement!).flexDirection === "row";
  const length = (of: HTMLElement): number => (isAcross() ? of.offsetWidth : of.offsetHeight);
  const part = (): number => length(pane) / length(element.parentElement!);
  /** `shift` is towards the right or the foot, as a part of the box. */
  const resize = (from: number, shift: number): void => {
    const wanted = clamp(from + (element.previousElementSibling === pane ? shift : -shift), LEAST, MOST);
    [pane.style.flex, pane.style.maxHeight] = [`0 0 ${100 * wanted}%`, "none"];
    element.ariaValueNow = `${Math.round(100 * wanted)}`;
  };
  let grip: { at: number; part: number } | undefined;
  const position = ({ clientX, clientY }: PointerEvent): number => (isAcross() ? clientX : clientY);
  element.addEventListener("pointerdown", (event) => {
    grip = { at: position(event), part: part() };
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => grip && resize(grip.part, (position(event) - grip.at) / length(element.parentElement!)));
  element.addEventListener("lostpointercapture", () => (grip = undefined));
  element.addEventListener("dblclick", () => (pane.style.flex = pane.style.maxHeight = ""));
  element.addEventListener("focus", () => {
    [element.ariaOrientation, element.ariaValueNow] = [isAcross() ? "vertical" : "horizontal", `${Math.round(100 * part())}`];
  });
  const [back, on] = [(): void => resize(part(), -KEY_STEP), (): void => resize(part(), KEY_STEP)];
  onKeys(element, { ArrowLeft: back, ArrowUp: back, ArrowRight: on, ArrowDown: on });
  return element;
}
