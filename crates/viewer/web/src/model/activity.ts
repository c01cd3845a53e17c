/** How busy threads were, by column of the timeline. */

import type { Span } from "../data/span";
import type { Profile, Series } from "../data/profile";
import { lowerBound } from "./selection";

export interface Activity {
  /** For each column, the weight in each category. The last category takes what is not lit. */
  running: Float64Array;
  /** Nanoseconds by column. */
  waiting: Float64Array;
  /** The weight of the heaviest column. */
  peak: number;
}

/** `event` is the one that counts as running. A sample's weight is spread over the time that it stands for. */
export function activityOf(profile: Profile, all: Series[], event: number, span: Span, columns: number, isLit?: (sample: number) => boolean): Activity {
  const { time, weight, category } = profile.samples;
  const kinds = profile.categories.length;
  const [running, waiting] = [new Float64Array(columns * kinds), new Float64Array(columns)];
  const [start, scale] = [span[0], columns / (span[1] - span[0])];
  for (const series of all) {
    const { isWait, nanoseconds } = profile.data.events[series.event]!;
    if (!isWait && series.event !== event) continue;
    const [bins, stride] = isWait ? [waiting, 1] : [running, kinds];
    const [lengthOfOne, to] = [(nanoseconds / 1000) * scale, lowerBound(time, span[1], series.from, series.to)];
    // The sample before the span may reach into it.
    const from = Math.max(series.from, lowerBound(time, start, series.from, to) - 1);
    for (let sample = from; sample < to; sample++) {
      const kind = isWait ? 0 : !isLit || isLit(sample) ? category[sample]! : kinds - 1;
      const left = (time[sample]! - start) * scale;
      const right = left + weight[sample]! * lengthOfOne;
      let column = Math.max(0, Math.floor(left));
      if (left >= 0 && right <= column + 1) {
        bins[column * stride + kind]! += weight[sample]!;
        continue;
      }
      for (; column < columns && column < right; column++) {
        bins[column * stride + kind]! += (Math.min(right, column + 1) - Math.max(left, column)) / lengthOfOne;
      }
    }
  }
  let peak = 0;
  for (let column = 0; column < columns; column++) {
    let sum = 0;
    for (let kind = 0; kind < kinds; kind++) sum += running[column * kinds + kind]!;
    peak = Math.max(peak, sum);
  }
  return { running, waiting, peak };
}
