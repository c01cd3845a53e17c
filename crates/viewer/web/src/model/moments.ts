/** What threads were doing at one moment. */

import type { Span } from "../data/span";
import type { Profile, Series } from "../data/profile";
import { lowerBound } from "./selection";

export interface Moment {
  series: Series;
  sample: number;
}

export interface Wait extends Moment {
  span: Span;
  /** The thread that ended it, and its stack at that moment. */
  waker: { thread: number; stack: number } | undefined;
}

function endOf({ samples, data }: Profile, { series, sample }: Moment): number {
  return samples.time[sample]! + (samples.weight[sample]! * data.events[series.event]!.nanoseconds) / 1000;
}

/** The sample that is nearest to a time, if it is no further than `slack`. Of several, that of the first series. */
export function sampleAt(profile: Profile, all: Series[], time: number, slack: number): Moment | undefined {
  let [nearest, least]: [Moment | undefined, number] = [undefined, slack + 1e-6];
  for (const series of all) {
    const next = lowerBound(profile.samples.time, time, series.from, series.to);
    for (let sample = Math.max(series.from, next - 1); sample <= next && sample < series.to; sample++) {
      const distance = Math.max(0, profile.samples.time[sample]! - time, time - endOf(profile, { series, sample }));
      if (distance < least) [nearest, least] = [{ series, sample }, distance];
    }
  }
  return nearest;
}

function wakerOf({ texts }: Profile, sample: number): Wait["waker"] {
  const { samples, threads, stacks } = texts.tracks.wakes;
  const index = lowerBound(samples, sample);
  return samples[index] === sample ? { thread: threads[index]!, stack: stacks[index]! } : undefined;
}

/** The wait that has a time in it. One that outlasts a segment of the recording is several samples, end to end. */
export function waitAt(profile: Profile, all: Series[], time: number): Wait | undefined {
  const found = sampleAt(profile, all.filter(({ event }) => profile.data.events[event]!.isWait), time, 0);
  if (!found) return undefined;
  const [{ series }, { stack, time: starts }] = [found, profile.samples];
  const goesOn = (sample: number): boolean =>
    stack[sample] === stack[sample + 1] && starts[sample + 1]! - endOf(profile, { series, sample }) < 1 && !wakerOf(profile, sample);
  let [first, last] = [found.sample, found.sample];
  while (first > series.from && goesOn(first - 1)) first--;
  while (last + 1 < series.to && goesOn(last)) last++;
  return { ...found, span: [starts[first]!, endOf(profile, { series, sample: last })], waker: wakerOf(profile, last) };
}
