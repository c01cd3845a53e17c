/** One thread's time as stretches that do not overlap, for the chart. A stretch is a sample, or a pause between two. */

import type { EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile, Series } from "../data/profile";
import { lowerBound, runsOf, weightWithin } from "./selection";
import { cutStacks, isInterruption, isRunnable } from "./stacks";
import { NONE, type Tree } from "./tree";

/** The sample of a stretch that has none. */
export const PAUSE = -1;
/** A busy scheduler keeps a thread from its CPU for up to about this many microseconds. A longer gap ends all calls. */
const MAX_PAUSE = 50_000;

/** A stack that is cut does not say that the calls around it have ended. They go on through this many in a row. */
const MAX_CUT_RUN = 4;

type Part = Series & { scale: number; isWait: boolean; isInterval: boolean };

/** The real samples of some series in the order of time, and the part that each is from. */
function inOrder({ samples: { time, count } }: Profile, parts: Part[]): [samples: Int32Array, owners: Uint8Array] {
  const rows = parts.reduce((sum, { from, to }) => sum + to - from, 0);
  const [samples, owners, next] = [new Int32Array(rows), new Uint8Array(rows), parts.map(({ from }) => from)];
  let size = 0;
  for (let row = 0; row < rows; row++) {
    let owner = -1;
    for (let part = 0; part < parts.length; part++) {
      if (next[part]! < parts[part]!.to && (owner < 0 || time[next[part]!]! < time[next[owner]!]!)) owner = part;
    }
    const sample = next[owner]!++;
    // Unsampled weight has no stack, and would break up the calls around it.
    if (count[sample] === 0) continue;
    samples[size] = sample;
    owners[size++] = owner;
  }
  return [samples.subarray(0, size), owners.subarray(0, size)];
}

function medianGap({ samples: { time } }: Profile, samples: Int32Array): number {
  const gaps = Float64Array.from(samples.subarray(1), (sample, index) => time[sample]! - time[samples[index]!]!).sort();
  return Math.max(1, gaps[gaps.length >> 1] ?? 1000);
}

/** Whether the calls are drawn on through the gap between two samples. A recorded wait for a CPU may have any length. */
function isPause(profile: Profile, waits: Series | undefined, [from, to]: Span): boolean {
  const { time, weight } = profile.samples;
  let rest = to - from;
  for (let wait = waits ? lowerBound(time, from, waits.from, waits.to) : 0; waits && wait < waits.to && time[wait]! < to; wait++) {
    if (isRunnable(profile, wait)) rest -= weight[wait]! / 1000;
  }
  return rest <= MAX_PAUSE;
}

/** For each of some samples in order, 1 if it is in a brief run of cut stacks. */
function strayCuts(profile: Profile, samples: Int32Array): Uint8Array {
  const [isCut, marks] = [cutStacks(profile), new Uint8Array(samples.length)];
  for (let [first, index] = [0, 0]; index <= samples.length; index++) {
    if (index < samples.length && isCut[profile.samples.stack[samples[index]!]!]) continue;
    if (index > first && index - first <= MAX_CUT_RUN) marks.fill(1, first, index);
    first = index + 1;
  }
  return marks;
}

export class Lane {
  readonly samples: Int32Array;
  readonly start: Float64Array;
  readonly end: Float64Array;
  /** Whether the thread was not seen to run: in a wait, or in a pause. */
  readonly isOff: Uint8Array;
  /** The stretches that have no stack of their own, in order. The calls around them go on. */
  readonly interruptions: number[] = [];
  /** Those of them that are samples with a cut stack. */
  readonly cuts = new Set<number>();
  private readonly weight: Float64Array;
  private readonly isInterval: Uint8Array;

  constructor(profile: Profile, event: EventData, thread: number) {
    const { time, weight } = profile.samples;
    const own = profile.series.filter((series) => series.thread === thread);
    const parts = own.flatMap((series): Part[] => {
      const [scale, { isWait, isInterval }] = [event.parts.find((part) => part.event === series.event)?.scale, profile.data.events[series.event]!];
      return scale === undefined ? [] : [{ ...series, scale, isWait, isInterval }];
    });
    const waits = own.find((series) => profile.data.events[series.event]!.isWait);
    // Between two samples of any other event, such as allocations, the thread may well have run.
    const isOfTime = event.unit === "nanoseconds" || event.unit === "cycles";
    const [taken, owners] = inOrder(profile, parts);
    const usualGap = event.nanoseconds > 0 ? 0 : medianGap(profile, taken);
    const isStrayCut = strayCuts(profile, taken);

    const room = 2 * taken.length;
    const [samples, start, end] = [new Int32Array(room), new Float64Array(room), new Float64Array(room)];
    [this.weight, this.isOff, this.isInterval] = [new Float64Array(room), new Uint8Array(room), new Uint8Array(room)];
    let size = 0;
    for (let index = 0; index < taken.length; index++) {
      const sample = taken[index]!;
      const { scale, isWait, isInterval } = parts[owners[index]!]!;
      const begins = time[sample]!;
      const next = index + 1 < taken.length ? time[taken[index + 1]!]! : Infinity;
      this.weight[size] = Math.floor(weight[sample]! * scale);
      const length = usualGap || (this.weight[size]! * event.nanoseconds) / 1000;
      // Samples come a little early or late, and times are rounded to microseconds. That is no gap.
      const ends = next <= begins + length + (isInterval ? 1 : length) ? next : begins + length;
      if (isInterruption(profile, sample, isWait)) {
        this.interruptions.push(size);
      } else if (isStrayCut[index] && !isWait) {
        this.interruptions.push(size);
        this.cuts.add(size);
      }
      samples[size] = sample;
      start[size] = begins;
      this.isOff[size] = isWait ? 1 : 0;
      this.isInterval[size] = isInterval ? 1 : 0;
      end[size++] = ends;
      if (ends === next || event.isInterval || !isPause(profile, waits, [isWait ? ends : begins, next])) continue;
      this.interruptions.push(size);
      [samples[size], start[size], end[size], this.isOff[size]] = [PAUSE, ends, next, isOfTime ? 1 : 0];
      size++;
    }
    [this.samples, this.start, this.end] = [samples.subarray(0, size), start.subarray(0, size), end.subarray(0, size)];
  }

  /** The first stretch from `from` on that ends after `time`. */
  after(time: number, from = 0): number {
    return lowerBound(this.end, time + 1e-6, from);
  }

  /** What a stretch counts for in a range, by the rule of every other view. */
  weightIn(index: number, range: Span): number {
    const start = this.start[index]!;
    if (this.isInterval[index]) return weightWithin(start, this.weight[index]!, range);
    return start >= range[0] && start < range[1] ? this.weight[index]! : 0;
  }
}

/** The threads that have a real sample in a selection and in what the transforms have left, and the one of them to show first. */
export function threadsThatRan(profile: Profile, { leaf }: Tree, event: EventData, threads: readonly number[], range: Span | undefined): { all: number[]; first: number } {
  const { count } = profile.samples;
  const sizes = new Map<number, number>();
  for (const { thread, from, weights } of runsOf(profile, { event, threads, range })) {
    let size = 0;
    for (let index = 0; index < weights.length; index++) if (weights[index]! > 0 && count[from + index]! > 0 && leaf[from + index] !== NONE) size++;
    if (size > 0) sizes.set(thread, (sizes.get(thread) ?? 0) + size);
  }
  const [all, most] = [[...sizes.keys()].sort((a, b) => a - b), [...sizes.values()].reduce((a, b) => Math.max(a, b), 0)];
  // Threads that are about as busy as each other should not take turns while a range is dragged.
  return { all, first: all.find((thread) => 2 * sizes.get(thread)! >= most) ?? -1 };
}
