/** The flame graph, as a view of its own and under the summary. */

import type { App, View } from "../app";
import { memo } from "../memo";
import { bottomUp, pathDownTo, pathUpTo, topDown, type Branch } from "../model/branches";
import type { Weights } from "../model/weights";
import { button, fill, make } from "../ui/dom";
import { Flame } from "../ui/flame";
import { openMenu } from "./actions";
import { colourToggle, figure, legendOf, lookOf, tipOf } from "./describe";

export function flameView(app: App): View {
  const figures = (branch: Branch): string[][] => {
    const { self, total } = app.weights.cost(branch.func);
    const here = [figure(app, "Total", branch.total), ...(app.state.inverted ? [] : [figure(app, "Self", branch.self)])];
    return total === branch.total ? here : [...here, figure(app, "Total, in all stacks", total), figure(app, "Self, in all stacks", self)];
  };
  const flame = new Flame<Branch>("Flame graph", {
    look: (branch) => lookOf(app, branch),
    tip: (branch) => tipOf(app, branch, figures(branch)),
    lookahead: () => (app.state.inverted ? 3 : Infinity),
    zoom: (zoom) => app.set({ zoom }),
    select: ({ func }) => app.select(func),
    menu: ({ func }, event) => openMenu(app, func, event),
  });
  const invert = button({ class: "toggle", title: "Start from the functions that were running (i)" }, () => app.set({ inverted: !app.state.inverted, zoom: [] }), "Inverted");
  const reset = button({ title: "0" }, () => app.set({ zoom: [] }), "Reset zoom");
  const legend = make("ul", { class: "legend", "aria-label": "Colours" });
  const empty = make("p", "empty", "The selection has no samples.");
  const colours = colourToggle(app);
  const showLegend = memo((_: Weights, _byName: boolean) => fill(legend, ...legendOf(app)));
  const rootOf = memo((weights: Weights, inverted: boolean) => (inverted ? bottomUp(weights) : topDown(weights)));
  return {
    element: make("section", "flame column", make("div", "bar", invert, colours.element, reset, legend), empty, flame.pane.element),
    focus: () => flame.pane.element.focus({ preventScroll: true }),
    render() {
      invert.ariaPressed = `${app.state.inverted}`;
      colours.render();
      showLegend(app.weights, app.state.byName);
      reset.hidden = app.state.zoom.length === 0;
      empty.hidden = app.weights.whole > 0;
      flame.show(rootOf(app.weights, app.state.inverted), app.state.zoom);
      flame.follow(app.state.func, (func) => (app.state.inverted ? pathUpTo : pathDownTo)(app.weights, func));
    },
  };
}
