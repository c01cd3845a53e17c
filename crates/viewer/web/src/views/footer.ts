/** The bar at the foot of the page: the selected function, and what can be done with it. */

import type { App } from "../app";
import { memo } from "../memo";
import type { Found } from "../model/search";
import type { Weights } from "../model/weights";
import { button, fill, make } from "../ui/dom";
import { percent } from "../ui/format";
import { actionsFor, openMenu } from "./actions";
import { nameOf } from "./describe";

export function footer(app: App): { element: HTMLElement; render(): void } {
  const element = make("footer");
  const show = memo((weights: Weights, func: number | undefined, _: Found | undefined) => {
    element.hidden = app.profile.series.length === 0;
    if (func === undefined) return fill(element, make("span", "faint", "Click a function to select it. A double click zooms to a frame, or opens a row's source. ? lists the keys."));
    const { self, total } = weights.cost(func);
    const buttons = actionsFor(app, func).map(({ key, label, about, act }) => button({ title: `${about} (${key})` }, act, label));
    fill(
      element,
      make("span", { class: "name", "aria-live": "polite" }, ...nameOf(app, func)),
      make("span", "faint", `Self ${percent(self, weights.whole)} · Total ${percent(total, weights.whole)}`),
      make("span", "group", ...buttons, button({ class: "more", "aria-haspopup": "menu" }, (event) => openMenu(app, func, event), "More…")),
    );
  });
  return { element, render: () => show(app.weights, app.selected, app.found) };
}
