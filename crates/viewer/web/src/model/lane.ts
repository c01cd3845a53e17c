/** One thread's samples as spans of time that do not overlap, for the chart. */

import type { EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { lowerBound, waitWithin } from "./selection";
import type { Tree } from "./tree";

/** A run of samples that all have one node on their stacks. */
export interface Call {
  node: number;
  span: Span;
  self: number;
  total: number;
  joined: number;
}

export class Lane {
  /** The samples, in the order of time. Unsampled weight has no stack, and would break up the calls around it. */
  readonly samples: Int32Array;
  readonly start: Float64Array;
  readonly end: Float64Array;
  readonly isWait: Uint8Array;
  private readonly weight: Float64Array;

  constructor(profile: Profile, event: EventData, thread: number) {
    const { time, weight, count } = profile.samples;
    const parts = profile.series.flatMap((series) => {
      const scale = event.parts.find((part) => part.event === series.event)?.scale;
      return series.thread === thread && scale !== undefined ? [{ ...series, scale, isWait: profile.data.events[series.event]!.isWait }] : [];
    });
    const size = parts.reduce((sum, { from, to }) => sum + count.subarray(from, to).reduce((taken, each) => taken + Math.sign(each), 0), 0);
    [this.samples, this.isWait] = [new Int32Array(size), new Uint8Array(size)];
    [this.start, this.end, this.weight] = [new Float64Array(size), new Float64Array(size), new Float64Array(size)];
    for (let index = 0; index < size; ) {
      let next = parts[0]!;
      for (const part of parts) if (part.from < part.to && (next.from === next.to || time[part.from]! < time[next.from]!)) next = part;
      const sample = next.from++;
      if (count[sample] === 0) continue;
      this.samples[index] = sample;
      this.start[index] = time[sample]!;
      this.weight[index] = Math.floor(weight[sample]! * next.scale);
      this.isWait[index++] = next.isWait ? 1 : 0;
    }
    const usualGap = event.nanoseconds > 0 ? 0 : this.medianGap();
    for (let index = 0; index < size; index++) {
      const length = usualGap || (this.weight[index]! * event.nanoseconds) / 1000;
      const [start, next] = [this.start[index]!, index + 1 < size ? this.start[index + 1]! : Infinity];
      // Samples come a little early or late. That is no pause.
      this.end[index] = next <= start + length * (this.isWait[index] ? 1 : 2) ? next : start + length;
    }
  }

  /** The first sample from `from` on that ends after `time`. */
  after(time: number, from = 0): number {
    return lowerBound(this.end, time + 1e-6, from);
  }

  /** The call of `node` that has the sample at `index`. A pause of up to `slack` does not end it. */
  callAt(tree: Tree, index: number, node: number, range: Span | undefined, slack: number): Call {
    const [from, to] = range ?? [0, Infinity];
    const isUnder = (other: number): boolean => other >= node && other < tree.end[node]!;
    const belongs = (at: number): boolean => isUnder(tree.leaf[this.samples[at]!]!) && this.end[at]! > from && this.start[at]! < to;
    let [first, last] = [index, index];
    while (first > 0 && belongs(first - 1) && this.start[first]! - this.end[first - 1]! <= slack) first--;
    while (last + 1 < this.samples.length && belongs(last + 1) && this.start[last + 1]! - this.end[last]! <= slack) last++;
    const call: Call = { node, span: [Math.max(from, this.start[first]!), Math.min(to, this.end[last]!)], self: 0, total: 0, joined: 0 };
    for (let at = first; at <= last; at++) {
      const [sample, start] = [this.samples[at]!, this.start[at]!];
      const weight = this.isWait[at] ? waitWithin(start, this.weight[at]!, [from, to]) : start >= from ? this.weight[at]! : 0;
      call.total += weight;
      if (tree.leaf[sample] === node) call.self += weight;
      if (isUnder(tree.seam[sample]!)) call.joined += weight;
    }
    return call;
  }

  private medianGap(): number {
    const gaps = this.start.slice(1).map((time, index) => time - this.start[index]!).sort();
    return Math.max(1, gaps[gaps.length >> 1] ?? 1000);
  }
}
