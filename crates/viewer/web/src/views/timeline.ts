/** The timeline as a view, with the program's own spans summed up under it. */

import type { App, View } from "../app";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { matcher } from "../model/search";
import type { Weights } from "../model/weights";
import { categoryColour, swatch } from "../ui/colours";
import { button, fill, make } from "../ui/dom";
import { duration, grouped } from "../ui/format";
import { Grid, type Column } from "../ui/grid";
import { Tracks } from "./tracks";

interface Sum {
  name: string;
  count: number;
  total: number;
  longest: Span;
}

/** A span that reaches into the range counts with all of its length. */
function sums({ texts }: Profile, threads: readonly number[], range: Span | undefined, query: string): Sum[] {
  const [byName, chosen, [from, to]] = [new Map<number, Sum>(), new Set(threads), range ?? [0, Infinity]];
  for (const { thread, name, start, length } of texts.spans) {
    if ((chosen.size > 0 && !chosen.has(thread)) || start >= to || (start < from && start + length <= from)) continue;
    const sum = byName.get(name) ?? { name: texts.markerNames[name]!, count: 0, total: 0, longest: [start, start] };
    byName.set(name, sum);
    sum.count++;
    sum.total += length;
    if (length > sum.longest[1] - sum.longest[0]) sum.longest = [start, start + length];
  }
  const matches = matcher(query);
  return [...byName.values()].filter(({ name }) => matches(name));
}

export function timelineView(app: App): View {
  const tracks = new Tracks(app, true);
  const column = (title: string, value: (sum: Sum) => number, text = duration): Column<Sum> => ({ title, width: "96px", kind: "number", cell: (sum) => text(value(sum)), order: value });
  const spans = new Grid<Sum>("Spans", {
    columns: [
      column("Total", ({ total }) => total),
      column("Count", ({ count }) => count, grouped),
      column("Mean", ({ total, count }) => total / count),
      column("Longest", ({ longest }) => longest[1] - longest[0]),
      { title: "Span", width: "1fr", kind: "name", cell: ({ name }) => [make("span", "", name)], order: ({ name }) => name },
    ],
    key: ({ name }) => name,
    open: ({ longest: [start, end] }) => app.set({ range: [Math.floor(start), Math.floor(end) + 1] }),
  }, 0);
  const showSpans = memo((...selection: Parameters<typeof sums>) => spans.show(sums(...selection), "The selection has no spans."));
  const zoom = button("", () => app.set({ timelineSpan: app.state.range }), "Zoom to the range");
  const reset = button({ title: "0" }, () => app.set({ timelineSpan: undefined }), "Reset zoom");
  const legend = make("ul", { class: "legend", "aria-label": "Colours" });
  const showLegend = memo(({ profile, byCategory }: Weights) => {
    const hasWaits = profile.data.events.some(({ isWait }) => isWait);
    const names = profile.categories.filter((name, index) => byCategory[index]! > 0 || (name === "waiting" && hasWaits));
    fill(legend, ...names.map((name) => make("li", "", swatch(categoryColour(name)), name)));
  });
  const hint = make("span", "faint", "Drag to select a range. Click a name to select its threads. Ctrl and the wheel zoom.");
  return {
    element: make("div", "timeline column", make("div", "bar", zoom, reset, hint, legend), tracks.pane.element, spans.element),
    focus: () => tracks.pane.element.focus(),
    render() {
      const { profile, state } = app;
      [zoom.disabled, reset.hidden, spans.element.hidden] = [!state.range, !state.timelineSpan, profile.texts.spans.length === 0];
      showSpans(profile, state.threads, state.range, state.query);
      showLegend(app.weights);
      tracks.draw();
    },
  };
}
