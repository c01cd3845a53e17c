/** All that a link must hold to show someone else the same thing, and its form in the URL. */

import type { Span } from "./data/span";
import type { Profile } from "./data/profile";
import { crumbsOf } from "./model/crumbs";
import { STEP_KINDS, type Step } from "./model/reshape";

export const VIEWS = ["summary", "timeline", "flame", "chart", "tree", "heavy", "function", "source", "diff"] as const;
export type ViewName = (typeof VIEWS)[number];

/** A part of a profile. */
export interface Part {
  /** Empty for all. */
  threads: readonly number[];
  range: Span | undefined;
}

export interface State {
  view: ViewName;
  /** Which of two compared profiles. */
  side: number;
  event: number;
  /** Empty for all. */
  threads: readonly number[];
  range: Span | undefined;
  query: string;
  steps: readonly Step[];
  /** What Diff compares the threads and the range with. */
  baseline: Part | undefined;
  own: boolean;
  /** Whether each thread has stacks of its own, and each tier of a function a row of its own. */
  apart: boolean;
  tiers: boolean;
  inverted: boolean;
  /** Whether frames are coloured by name, and not by category. */
  byName: boolean;
  /** The selected function. */
  func: number | undefined;
  /** The path to the frame that fills the flame graph, or the graph of the difference. */
  zoom: readonly number[];
  diffZoom: readonly number[];
  /** The thread in the chart. */
  lane: number | undefined;
  chartSpan: Span | undefined;
  timelineSpan: Span | undefined;
  /** The ranges that the tracks were zoomed to. See `model/crumbs.ts`. */
  crumbs: readonly Span[];
  /** The tracks that were folded or unfolded, and the search among them. */
  folds: readonly number[];
  trackQuery: string;
}

/** A link may have been cut or edited, so whatever does not fit the profile is left out. */
export function parse(hash: string, profiles: Profile[], home: ViewName): State {
  const fields = new URLSearchParams(hash.slice(1));
  const numbers = (name: string): number[] => fields.get(name)?.split(",").filter(Boolean).map(Number) ?? [];
  const isBelow = (limit: number) => (value: number) => Number.isInteger(value) && value >= 0 && value < limit;
  const indices = (name: string, limit: number): number[] => numbers(name).filter(isBelow(limit));
  const side = indices("side", profiles.length)[0] ?? profiles.length - 1;
  const { data, functions, hasOwnCode, hasTiers, isOfTiers } = profiles[side]!;
  const span = (name: string, index = 0): Span | undefined => {
    const [start = NaN, end = NaN] = numbers(name).slice(2 * index).map((seconds) => Math.min(data.duration, Math.round(seconds * 1e6)));
    return data.hasTimes && start >= 0 && start < end ? [start, end] : undefined;
  };
  const steps = (fields.get("steps") ?? "").split(",").flatMap((text) => {
    const [name, number = "0"] = text.split("-");
    const [kind, target] = [STEP_KINDS.find((known) => known === name), Number(number)];
    return kind && isBelow(kind === "library" ? data.modules.length : functions.length)(target) ? [{ kind, target }] : [];
  });
  return {
    view: VIEWS.find((view) => view === fields.get("view")) ?? home,
    side,
    event: Math.max(0, data.events.findIndex(({ name }) => name === fields.get("event"))),
    threads: indices("threads", data.threads.length),
    range: span("time"),
    query: fields.get("search") ?? "",
    steps,
    baseline: fields.has("baseline") ? { threads: indices("baseline-threads", data.threads.length), range: span("baseline-time") } : undefined,
    own: hasOwnCode && fields.has("own"),
    apart: fields.has("apart"),
    tiers: fields.has("tiers") ? hasTiers && fields.get("tiers") === "1" : isOfTiers,
    byName: fields.has("by-name"),
    inverted: fields.has("inverted"),
    func: indices("function", functions.length)[0],
    zoom: indices("zoom", functions.length),
    diffZoom: indices("diff-zoom", Infinity),
    lane: indices("lane", data.threads.length)[0],
    chartSpan: span("chart"),
    timelineSpan: span("timeline"),
    crumbs: numbers("crumbs").map((_, index) => span("crumbs", index)).filter((crumb) => crumb !== undefined),
    folds: indices("folds", Infinity),
    trackQuery: fields.get("tracks") ?? "",
  };
}

export function format(state: State, profiles: Profile[]): string {
  const seconds = (span: Span | undefined): string | undefined => span?.map((time) => Math.round(time) / 1e6).join();
  const fields = {
    view: state.view,
    side: state.side < profiles.length - 1 ? state.side : "",
    event: state.event > 0 ? profiles[state.side]!.data.events[state.event]!.name : "",
    threads: state.threads.join(),
    time: seconds(state.range),
    search: state.query,
    steps: state.steps.map(({ kind, target }) => `${kind}-${target}`).join(),
    baseline: state.baseline ? 1 : "",
    "baseline-threads": state.baseline?.threads.join(),
    "baseline-time": seconds(state.baseline?.range),
    own: state.own ? 1 : "",
    apart: state.apart ? 1 : "",
    tiers: state.tiers === profiles[state.side]!.isOfTiers ? "" : Number(state.tiers),
    "by-name": state.byName ? 1 : "",
    inverted: state.inverted ? 1 : "",
    function: state.func,
    zoom: state.zoom.join(),
    "diff-zoom": state.diffZoom.join(),
    lane: state.lane,
    chart: seconds(state.chartSpan),
    timeline: seconds(state.timelineSpan),
    crumbs: crumbsOf(state).map(seconds).join(),
    folds: state.folds.join(),
    tracks: state.trackQuery,
  };
  const given = Object.entries(fields).flatMap(([name, value = ""]) => (value === "" ? [] : [[name, String(value)]]));
  return `#${new URLSearchParams(given).toString().replaceAll("%2C", ",")}`;
}
