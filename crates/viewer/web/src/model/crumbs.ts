/** The ranges that the tracks were zoomed to, each within the one before. Only the state's `range` selects samples. */

import type { Span } from "../data/span";
import type { State } from "../state";

type Zoom = Pick<State, "range" | "crumbs">;

/** A crumb lasts for as long as the range lies in it, whoever changes the range. */
export function crumbsOf({ range, crumbs }: Zoom): Span[] {
  return range ? crumbs.filter(([start, end]) => start <= range[0] && range[1] <= end) : [];
}

/** The range, unless it is all that the tracks show. */
export function looseRange(state: Zoom): Span | undefined {
  return crumbsOf(state).at(-1)?.join() === state.range?.join() ? undefined : state.range;
}

/** Selects a range, widened to whole microseconds. */
export function withRange(state: Zoom, [start, end]: Span): Zoom & Partial<State> {
  const range: Span = [Math.floor(start), Math.max(Math.floor(start) + 1, Math.ceil(end))];
  return { range, crumbs: crumbsOf({ range, crumbs: crumbsOf(state) }), chartSpan: undefined };
}

/** Keeps the first `count` crumbs, and selects all of the last of them. */
export function backTo(state: Zoom, count: number): Partial<State> {
  const crumbs = crumbsOf(state).slice(0, count);
  return { crumbs, range: crumbs.at(-1), chartSpan: undefined, timelineSpan: undefined };
}

/** Zooms the tracks to the range. */
export function committed(state: Zoom): Partial<State> {
  const range = looseRange(state);
  return range ? { range, crumbs: [...crumbsOf(state), range], chartSpan: undefined, timelineSpan: undefined } : state;
}

/** Takes back the range, or else the last zoom. */
export function widened(state: Zoom): Partial<State> {
  const crumbs = crumbsOf(state);
  return looseRange(state) ? { crumbs, range: crumbs.at(-1) } : backTo(state, crumbs.length - 1);
}
