/** The timeline as a view, with its sums under it. */

import type { App, View } from "../app";
import { memo } from "../memo";
import { categoryWeights } from "../model/categories";
import { matchingTracks } from "../model/shown-tracks";
import type { Weights } from "../model/weights";
import { categoryColour, swatch } from "../ui/colours";
import { button, fill, make, onKeys } from "../ui/dom";
import { splitter } from "../ui/splitter";
import { timelineTables } from "./timeline-tables";
import { RUNNABLE } from "./track-painter";
import { Tracks } from "./tracks";

/** What ran is solid, and what did not is hatched. */
function legendOf({ profile, merged, weights }: App, running: number): HTMLElement[] {
  const byCategory = categoryWeights(profile, merged, { ...weights.selection, event: profile.data.events[running] ?? weights.selection.event }, false);
  const hasWaits = profile.data.events.some(({ isWait }) => isWait);
  const names = profile.categories.filter((name, index) => (name === "waiting" ? hasWaits : byCategory[index]! > 0));
  const items = names.map((name) => make("li", "", swatch(categoryColour(name), name === "waiting" || name === "(idle)" ? "resting" : ""), profile.wordFor(name)));
  return profile.texts.tracks.runnableModules.length > 0 ? [...items, make("li", "", swatch(RUNNABLE, "resting"), "waiting for a CPU")] : items;
}

export function timelineView(app: App): View {
  const [tracks, tables] = [new Tracks(app, true), timelineTables(app)];
  const focus = (): void => tracks.pane.element.focus();
  const search = make("input", { type: "search", placeholder: "Find a process or thread", "aria-label": "Find a process or thread", spellcheck: "false" });
  const matching = (): number[] => [...new Set(matchingTracks(tracks.layout.tracks, app.state.trackQuery).flatMap(({ threads }) => threads))];
  const chooseMatching = (): void => app.set({ threads: matching() });
  const clear = (): void => {
    app.set({ trackQuery: "" });
    focus();
  };
  search.addEventListener("input", () => app.set({ trackQuery: search.value }, "track search"));
  search.addEventListener("blur", () => app.endGesture());
  onKeys(search, { Enter: chooseMatching, ArrowDown: focus, Escape: clear });
  const choose = button({ title: "Enter" }, chooseMatching, "Select these");
  const foldAll = (isOpen: boolean) => (): void => {
    const turned = tracks.layout.tracks.filter(({ children, startsOpen, position }) => children.length > 0 && startsOpen !== (isOpen || position === 0));
    app.set({ folds: turned.map(({ position }) => position) });
  };
  const folding = make("span", "group", button("", foldAll(true), "Unfold all"), button("", foldAll(false), "Fold all"));
  const reset = button({ title: "0" }, () => app.set({ timelineSpan: undefined }), "Reset zoom");
  const hint = make("span", "faint", "Drag to select a range. Click a name or a graph to select it. Ctrl and the wheel zoom.");
  const legend = make("ul", { class: "legend", "aria-label": "Colours" });
  const showLegend = memo((_: Weights) => fill(legend, ...legendOf(app, tracks.layout.running)));
  const sums = make("div", "timeline-tables", ...tables.map(({ element }) => element));
  const divider = splitter("the tables", sums);
  return {
    element: make("div", "timeline column", make("div", "bar", search, choose, folding, reset, hint, legend), tracks.pane.element, divider, sums),
    focus,
    render() {
      const [{ profile, state }, all] = [app, tracks.layout.tracks];
      if (search.value !== state.trackQuery) search.value = state.trackQuery;
      [search.hidden, folding.hidden] = [all.length < 2, !all.some(({ position, children }) => position > 0 && children.length > 0)];
      [choose.hidden, reset.hidden] = [matching().length === 0, !state.timelineSpan];
      for (const table of tables) table.element.hidden = !table.suits(profile);
      sums.hidden = divider.hidden = tables.every(({ element }) => element.hidden);
      for (const table of tables) if (!table.element.hidden) table.render();
      showLegend(app.weights);
      tracks.draw();
    },
  };
}
