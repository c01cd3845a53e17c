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

/** The part of a wait or a slice, in nanoseconds, that lies in a range. */
export function weightWithin(time: number, weight: number, [start, end]: Span): number {
  return Math.max(0, Math.min(weight, Math.round((end - time) * 1000)) - Math.max(0, Math.round((start - time) * 1000)));
}

/** Samples that lie together, from `from` on, with what each counts for. */
export interface Run {
  from: number;
  weights: Float64Array;
  thread: number;
  isWait: boolean;
}

/** The weights of the intervals before `to`, from the first that reaches into the range. */
function cutTo({ samples: { time, weight } }: Profile, from: number, to: number, range: Span): Pick<Run, "from" | "weights"> {
  while (from < to && time[from]! < range[0] && weight[from]! <= (range[0] - time[from]!) * 1000) from++;
  const weights = weight.slice(from, to);
  for (let index = 0; index < weights.length; index++) weights[index] = weightWithin(time[from + index]!, weights[index]!, range);
  return { from, weights };
}

export function runsOf(profile: Profile, { event, threads, range }: Selection): Run[] {
  const { time, weight } = profile.samples;
  const chosen = new Set(threads);
  return profile.series.flatMap((series) => {
    const scale = event.parts.find((part) => part.event === series.event)?.scale;
    if (scale === undefined || (chosen.size > 0 && !chosen.has(series.thread))) return [];
    const [{ thread }, { isWait, isInterval }] = [series, profile.data.events[series.event]!];
    const to = range ? lowerBound(time, range[1], series.from, series.to) : series.to;
    if (range && isInterval) return { ...cutTo(profile, series.from, to, range), thread, isWait };
    const from = range ? lowerBound(time, range[0], series.from, to) : series.from;
    const whole = weight.subarray(from, to);
    return { from, thread, isWait, weights: scale === 1 ? whole : whole.map((each) => Math.floor(each * scale)) };
  });
}
