/** Which samples count, and for how much. The rules are those of `calor report --event --tids --time`. */

import type { EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";

export interface Selection {
  event: EventData;
  /** Empty for all. */
  threads: readonly number[];
  range: Span | undefined;
}

/** The first place from `from` to `to` whose value is at least `value`, or else `to`. */
export function lowerBound(values: ArrayLike<number>, value: number, from = 0, to = values.length): number {
  while (from < to) {
    const middle = (from + to) >>> 1;
    if (values[middle]! < value) from = middle + 1;
    else to = middle;
  }
  return from;
}

/** The part of a wait, in nanoseconds, that lies in a range. */
export function waitWithin(time: number, weight: number, [start, end]: Span): number {
  return Math.max(0, Math.min(weight, (end - time) * 1000) - Math.max(0, (start - time) * 1000));
}

/** Samples that lie together, from `from` on, with what each counts for. */
export interface Run {
  from: number;
  weights: Float64Array;
  isWait: boolean;
}

export function runsOf(profile: Profile, { event, threads, range }: Selection): Run[] {
  const { time, weight } = profile.samples;
  const chosen = new Set(threads);
  return profile.series.flatMap((series) => {
    const scale = event.parts.find((part) => part.event === series.event)?.scale;
    if (scale === undefined || (chosen.size > 0 && !chosen.has(series.thread))) return [];
    const { isWait } = profile.data.events[series.event]!;
    const to = range ? lowerBound(time, range[1], series.from, series.to) : series.to;
    // A wait that began before the range may reach into it.
    const from = range && !isWait ? lowerBound(time, range[0], series.from, to) : series.from;
    const whole = weight.subarray(from, to);
    if (range && isWait) return { from, isWait, weights: whole.map((each, index) => waitWithin(time[from + index]!, each, range)) };
    return { from, isWait, weights: scale === 1 ? whole : whole.map((each) => Math.floor(each * scale)) };
  });
}
