/** Unpacks the data, puts the page together, and binds the keys that work everywhere. */

import { App, type View } from "./app";
import type { DiffData, PageData } from "./data/page";
import { Profile } from "./data/profile";
import { inflateJson } from "./data/unpack";
import { committed, widened } from "./model/crumbs";
import type { State, ViewName } from "./state";
import { fill, make } from "./ui/dom";
import { splitter } from "./ui/splitter";
import { followTheme, toggleTheme } from "./ui/theme";
import { hideTip, tooltip } from "./ui/tooltip";
import { actionsFor, closeMenu, compareWithOthers, menu, switches } from "./views/actions";
import { breadcrumbs } from "./views/breadcrumbs";
import { ChartView } from "./views/chart";
import { diffView } from "./views/diff";
import { flameView } from "./views/flame";
import { footer } from "./views/footer";
import { functionView } from "./views/function";
import { helpSheet } from "./views/help";
import { sourceView } from "./views/source";
import { summaryView } from "./views/summary";
import { timelineView } from "./views/timeline";
import { Toolbar } from "./views/toolbar";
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
function escaped(state: State, view: ViewName): Partial<State> {
  const { query, zoom, diffZoom, chartSpan, timelineSpan, range, threads } = state;
  if (query) return { query: "" };
  if (zoom.length > 0 && (view === "flame" || view === "summary")) return { zoom: [] };
  if (diffZoom.length > 0 && view === "diff") return { diffZoom: [] };
  if (chartSpan && view === "chart") return { chartSpan: undefined };
  if (timelineSpan && view === "timeline") return { timelineSpan: undefined };
  return range ? widened(state) : threads.length > 0 ? { threads: [] } : { func: undefined };
}

/** Whether what had the keyboard is gone, hidden or disabled. */
function isFocusLost(): boolean {
  const active = document.activeElement ?? document.body;
  return active === document.body || active.getClientRects().length === 0 || active.matches(":disabled");
}

function start(app: App): void {
  const views = new Map<ViewName, View>();
  const current = (): View => views.get(app.view) ?? views.set(app.view, MAKERS[app.view](app)).get(app.view)!;
  const theme = (): void => {
    toggleTheme();
    app.onChange();
  };
  const sheet = helpSheet();
  const toolbar = new Toolbar(app, { help: () => sheet.showModal(), theme, leave: () => current().focus() });
  const [crumbs, strip, foot, main] = [breadcrumbs(app), new Tracks(app, false), footer(app), make("main", { role: "tabpanel" })];
  strip.pane.element.id = "strip";
  const stripEdge = splitter("the tracks", strip.pane.element);
  fill(document.body, toolbar.element, crumbs.element, strip.pane.element, stripEdge, main, toolbar.chips, foot.element, tooltip, menu, sheet);

  app.onChange = (): void => {
    const view = current();
    const isNew = !view.element.isConnected || view.element.hidden;
    toolbar.render();
    crumbs.render();
    foot.render();
    strip.pane.element.hidden = stripEdge.hidden = !app.profile.data.hasTimes || app.view === "timeline";
    strip.pane.element.style.height = `${strip.height}px`;
    // Views stay in the document, and so keep how far they were scrolled.
    for (const other of views.values()) other.element.hidden = other !== view;
    if (!view.element.isConnected) main.append(view.element);
    if (isNew) hideTip();
    strip.draw();
    view.render();
    if (isNew || isFocusLost()) view.focus();
  };
  addEventListener("popstate", hideTip);
  menu.addEventListener("toggle", () => isFocusLost() && current().focus());
  followTheme(app.onChange);
  requestAnimationFrame(() => setTimeout(() => performance.mark("shown")));

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || sheet.open || event.target instanceof HTMLInputElement) return;
    const { state, profile } = app;
    const func = app.selected;
    const keys: Record<string, () => void> = {
      "/": () => toolbar.search.select(),
      "?": () => sheet.showModal(),
      Escape: () => app.set(escaped(state, app.view)),
      b: () => app.showSide((state.side + 1) % app.profiles.length),
      d: theme,
      e: () => app.set({ event: (state.event + 1) % Math.max(1, profile.data.events.length) }),
      i: () => app.set({ inverted: !state.inverted, zoom: [] }),
      n: () => app.turn(1),
      N: () => app.turn(-1),
      p: () => compareWithOthers(app),
      v: () => app.set({ byName: !state.byName }),
      u: () => app.set({ steps: state.steps.slice(0, -1), zoom: [] }),
      z: () => app.set(committed(state)),
    };
    if (app.profiles.length < 2) delete keys.b;
    for (const { key, act } of switches(app)) keys[key] = act;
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
