/** The way back from the ranges that the tracks were zoomed to. */

import type { App } from "../app";
import type { Span } from "../data/span";
import { memo } from "../memo";
import { backTo, crumbsOf } from "../model/crumbs";
import { button, fill, make } from "../ui/dom";
import { duration, spanText } from "../ui/format";

export function breadcrumbs(app: App): { element: HTMLElement; render(): void } {
  const element = make("div", { id: "crumbs", role: "navigation", "aria-label": "Zoomed ranges" });
  const show = memo((..._: unknown[]) => {
    const spans: Span[] = [[0, app.profile.data.duration], ...crumbsOf(app.state)];
    const crumb = ([start, end]: Span, index: number): HTMLElement => {
      const text = `${index === 0 ? "Whole recording" : spanText([start, end])} (${duration(end - start)})`;
      return button({ class: "link", "aria-current": index === spans.length - 1 ? "location" : "" }, () => app.set(backTo(app.state, index)), text);
    };
    element.hidden = spans.length === 1;
    fill(element, ...spans.map(crumb));
  });
  return { element, render: () => show(app.profile, crumbsOf(app.state).join()) };
}
