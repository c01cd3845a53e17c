/** The one tooltip. */

import { clamp, fill, make } from "./dom";

const GAP = 14;

export interface Tip {
  title: string;
  mark?: HTMLElement;
  /** A label and up to two figures. */
  figures?: string[][];
  notes?: (string | false)[];
}

export const tooltip = make("div", { id: "tooltip", role: "tooltip", hidden: "hidden" });

/** It stands to the right of the point, unless it would then cover what is at `clearX`. */
export function showTip({ title, mark, figures = [], notes = [] }: Tip, x: number, y: number, clearX = -1): void {
  const row = ([label = "", ...values]: string[]): HTMLElement => make("tr", "", make("th", "", label), ...values.map((value) => make("td", "", value)));
  fill(
    tooltip,
    make("div", "tip-title", mark, make("span", "", title)),
    figures.length > 0 && make("table", "", ...figures.map(row)),
    ...notes.map((note) => !!note && make("p", "", note)),
  );
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const top = y + GAP + height < innerHeight ? y + GAP : Math.max(0, y - GAP - height);
  const most = innerWidth - width - 8;
  let left = Math.min(x + GAP, most);
  if (clearX >= x && clearX < left + width + GAP) left = clearX + GAP <= most ? clearX + GAP : x - GAP - width;
  tooltip.style.translate = `${Math.round(clamp(left, 0, most))}px ${Math.round(top)}px`;
}

export function hideTip(): void {
  tooltip.hidden = true;
}
