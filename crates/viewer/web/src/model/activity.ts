/** How busy threads were, by column of the timeline. */

import type { Span } from "../data/span";
import type { Profile, Series } from "../data/profile";
import { lowerBound } from "./selection";
import { isRunnable } from "./stacks";

/** Why a thread did not run. Only a runtime says `idle`, of its event loop. */
export const RESTS = ["waiting", "runnable", "idle"] as const;
const [WAITING, RUNNABLE, IDLE] = [0, 1, 2];

export interface Activity {
  /** For each column, the weight in each category. The last category takes what is not lit. */
  running: Float64Array;
  /** For each column, the nanoseconds in each of `RESTS`. */
  resting: Float64Array;
  /** The weight of the heaviest column. */
  peak: number;
}

/** A series' samples are added up this many at a time, so that a column with thousands need not look at each. */
const BLOCK = 16;

interface Blocks {
  /** The categories that the series has. */
  kinds: Uint8Array;
  /** For each block, the weight in each of those. */
  weights: Float64Array;
  /** For each block, the time at which the last of its samples ends. It is infinite if one of them is idle. */
  ends: Float64Array;
}

const blocksBySeries = new WeakMap<Series, Blocks>();

function blocksOf(profile: Profile, series: Series, idle: number): Blocks {
  const known = blocksBySeries.get(series);
  if (known) return known;
  const { time, weight, category } = profile.samples;
  const count = Math.floor((series.to - series.from) / BLOCK);
  const kinds = Uint8Array.from(new Set(category.subarray(series.from, series.to)));
  const lengthOfOne = profile.data.events[series.event]!.nanoseconds / 1000;
  const [weights, ends] = [new Float64Array(count * kinds.length), new Float64Array(count)];
  for (let index = 0, sample = series.from; index < count * BLOCK; index++, sample++) {
    const block = Math.floor(index / BLOCK);
    weights[block * kinds.length + kinds.indexOf(category[sample]!)]! += weight[sample]!;
    ends[block] = Math.max(ends[block]!, category[sample] === idle ? Infinity : time[sample]! + weight[sample]! * lengthOfOne);
  }
  blocksBySeries.set(series, { kinds, weights, ends });
  return { kinds, weights, ends };
}

/** `event` is the one that counts as running. A sample's weight is spread over the time that it stands for. */
export function activityOf(profile: Profile, all: Series[], event: number, span: Span, columns: number, isLit?: (sample: number) => boolean): Activity {
  const { time, weight, category } = profile.samples;
  const kinds = profile.categories.length;
  const [running, resting] = [new Float64Array(columns * kinds), new Float64Array(columns * RESTS.length)];
  const [start, scale] = [span[0], columns / (span[1] - span[0])];
  for (const series of all) {
    const { isWait, nanoseconds, unit } = profile.data.events[series.event]!;
    if (!isWait && series.event !== event) continue;
    const idle = unit === "nanoseconds" ? profile.categories.indexOf("(idle)") : -1;
    const [lengthOfOne, to] = [(nanoseconds / 1000) * scale, lowerBound(time, span[1], series.from, series.to)];
    // The sample before the span may reach into it.
    const from = Math.max(series.from, lowerBound(time, start, series.from, to) - 1);
    const blocks = isWait || isLit ? undefined : blocksOf(profile, series, idle);
    for (let sample = from; sample < to; sample++) {
      const left = (time[sample]! - start) * scale;
      let column = Math.max(0, Math.floor(left));
      if (blocks && (sample - series.from) % BLOCK === 0 && sample + BLOCK <= to && left >= 0) {
        const block = (sample - series.from) / BLOCK;
        if ((blocks.ends[block]! - start) * scale < column + 1) {
          const count = blocks.kinds.length;
          for (let at = 0; at < count; at++) running[column * kinds + blocks.kinds[at]!]! += blocks.weights[block * count + at]!;
          sample += BLOCK - 1;
          continue;
        }
      }
      const rests = isWait || category[sample] === idle;
      const bins = rests ? resting : running;
      const stride = rests ? RESTS.length : kinds;
      let kind: number;
      if (isWait) kind = isRunnable(profile, sample) ? RUNNABLE : WAITING;
      else if (rests) kind = IDLE;
      else kind = !isLit || isLit(sample) ? category[sample]! : kinds - 1;
      const right = left + weight[sample]! * lengthOfOne;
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
  return { running, resting, peak };
}

export function restsAt({ resting }: Activity, column: number): Record<(typeof RESTS)[number], number> {
  const at = column * RESTS.length;
  return { waiting: resting[at + WAITING] ?? 0, runnable: resting[at + RUNNABLE] ?? 0, idle: resting[at + IDLE] ?? 0 };
}
