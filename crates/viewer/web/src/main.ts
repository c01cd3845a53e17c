/** Unpacks the data, puts the page together, and binds the keys that work everywhere. */

import { App, type View } from "./app";
import type { DiffData, PageData } from "./data/page";
import { Profile } from "./data/profile";
import { inflateJson } from "./data/unpack";
import type { State, ViewName } from "./state";
import { isDark, setDark } from "./ui/colours";
import { fill, make } from "./ui/dom";
import { hideTip, tooltip } from "./ui/tooltip";
import { actionsFor, closeMenu, menu, toggleStep } from "./views/actions";
import { ChartView } from "./views/chart";
import { diffView } from "./views/diff";
import { flameView } from "./views/flame";
import { footer } from "./views/footer";
import { functionView } from "./views/function";
import { helpSheet } from "./views/help";
import { sourceView } from "./views/source";
import { summaryView } from "./views/summary";
import { timelineView } from "./views/timeline";
import { REPEATS, Toolbar } from "./views/toolbar";
import { Tracks } from "./views/tracks";
import { heavyView, treeView } from "./views/trees";

const MAKERS: Record<ViewName, (app: App) => View> = {
  summary: summaryView,
  timeline: timelineView,
  flame: flameView,
  chart: (app) => new ChartView(app),
  tree: treeView,
  heavy: heavyView,
  function: functionView,
  source: sourceView,
  diff: diffView,
};

/** Escape takes back one thing at a time. */
function escaped({ query, zoom, diffZoom, chartSpan, timelineSpan, range, threads }: State, view: ViewName): Partial<State> {
  if (query) return { query: "" };
  if (zoom.length > 0 && (view === "flame" || view === "summary")) return { zoom: [] };
  if (diffZoom.length > 0 && view === "diff") return { diffZoom: [] };
  if (chartSpan && view === "chart") return { chartSpan: undefined };
  if (timelineSpan && view === "timeline") return { timelineSpan: undefined };
  return range ? { range: undefined } : threads.length > 0 ? { threads: [] } : { func: undefined };
}

function start(app: App): void {
  const views = new Map<ViewName, View>();
  const current = (): View => views.get(app.view) ?? views.set(app.view, MAKERS[app.view](app)).get(app.view)!;
  const setTheme = (dark: boolean): void => {
    setDark(dark);
    app.onChange();
  };
  const sheet = helpSheet();
  const toolbar = new Toolbar(app, { help: () => sheet.showModal(), theme: () => setTheme(!isDark()), leave: () => current().focus() });
  const [strip, foot, main] = [new Tracks(app, false), footer(app), make("main", { role: "tabpanel" })];
  strip.pane.element.id = "strip";
  fill(document.body, toolbar.element, strip.pane.element, main, toolbar.chips, foot.element, tooltip, menu, sheet);

  app.onChange = (): void => {
    const view = current();
    const isNew = !view.element.isConnected || view.element.hidden;
    toolbar.render();
    foot.render();
    strip.pane.element.hidden = !app.profile.data.hasTimes || app.view === "timeline" || app.view === "diff";
    strip.pane.element.style.height = `${strip.height}px`;
    // Views stay in the document, and so keep how far they were scrolled.
    for (const other of views.values()) other.element.hidden = other !== view;
    if (!view.element.isConnected) main.append(view.element);
    if (isNew) hideTip();
    strip.draw();
    view.render();
    if (isNew || document.activeElement === document.body) view.focus();
  };
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", () => setTheme(scheme.matches));
  setTheme(scheme.matches);
  requestAnimationFrame(() => setTimeout(() => performance.mark("shown")));

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || sheet.open || event.target === toolbar.search) return;
    const { state, profile } = app;
    const func = state.func ?? (app.view === "function" || app.view === "source" ? app.subject : undefined);
    const keys: Record<string, () => void> = {
      "/": () => toolbar.search.select(),
      "?": () => sheet.showModal(),
      Escape: () => app.set(escaped(state, app.view)),
      b: () => app.showSide((state.side + 1) % app.profiles.length),
      d: () => setTheme(!isDark()),
      e: () => app.set({ event: (state.event + 1) % Math.max(1, profile.data.events.length) }),
      i: () => app.set({ inverted: !state.inverted, zoom: [] }),
      R: () => toggleStep(app, REPEATS),
      t: () => app.set({ apart: !state.apart, zoom: [] }),
      u: () => app.set({ steps: state.steps.slice(0, -1), zoom: [] }),
    };
    if (app.profiles.length < 2) delete keys.b;
    app.views.forEach((view, index) => (keys[index + 1] = (): void => app.set({ view })));
    for (const { key, act } of func === undefined ? [] : actionsFor(app, func)) keys[key] = act;
    if (!Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    closeMenu();
    hideTip();
    keys[event.key]!();
  });
}

async function load(): Promise<App> {
  const data = JSON.parse(document.getElementById("data")!.textContent) as PageData;
  const profiles = await Promise.all(data.profiles.map((profile) => Profile.load(profile)));
  return new App(profiles, data.diffs === null ? [] : await inflateJson<DiffData[]>(data.diffs), data.served);
}

load().then(start, (error: unknown) => fill(document.body, make("p", "empty", `The profile in this page cannot be read: ${String(error)}`)));
