/** The bar at the foot of the page: the selected function, and what can be done with it. */

import type { App } from "../app";
import { memo } from "../memo";
import type { Weights } from "../model/weights";
import { button, fill, make } from "../ui/dom";
import { percent } from "../ui/format";
import { actionsFor } from "./actions";
import { functionSwatch } from "./describe";

export function footer(app: App): { element: HTMLElement; render(): void } {
  const element = make("footer");
  const show = memo((weights: Weights, func: number | undefined) => {
    element.hidden = app.profile.series.length === 0;
    if (func === undefined) return fill(element, make("span", "faint", "Click a function to select it. A double click opens its source, and ? lists the keys."));
    const [{ name, short }, { self, total }] = [app.profile.functions[func]!, weights.cost(func)];
    fill(
      element,
      make("span", { class: "name", "aria-live": "polite" }, functionSwatch(app, func), make("span", { title: name }, short)),
      make("span", "faint", `Self ${percent(self, weights.whole)} · Total ${percent(total, weights.whole)}`),
      make("span", "group", ...actionsFor(app, func).map(({ key, label, act }) => button({ title: key }, act, label))),
    );
  });
  return { element, render: () => show(app.weights, app.state.func) };
}
