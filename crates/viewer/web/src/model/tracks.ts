/** The rows of the timeline: each process, its threads with their spans, and its counters. */

import type { CounterData, SpanData } from "../data/page";
import type { Profile, Series } from "../data/profile";

/** Spans that overlap more deeply than this share the last lane. */
const MAX_LANES = 24;

export type Marker = SpanData;
export type Counter = CounterData;

export interface MarkerLane {
  markers: Marker[];
  /** The latest end so far, by which the first marker in view is found. */
  reach: number[];
}

export interface Track {
  kind: "process" | "thread" | "counter";
  name: string;
  /** A process or thread id. */
  detail: string;
  isInner: boolean;
  threads: number[];
  series: Series[];
  lanes: MarkerLane[];
  counter?: Counter & { least: number; most: number };
}

function grouped<T>(items: Iterable<T>, key: (item: T) => number): Map<number, T[]> {
  const groups = new Map<number, T[]>();
  for (const item of items) {
    const group = groups.get(key(item));
    if (group) group.push(item);
    else groups.set(key(item), [item]);
  }
  return groups;
}

/** Each marker takes the first lane that is free, so a slice lies under the one that holds it. */
function lanesOf(markers: Marker[]): MarkerLane[] {
  const lanes: MarkerLane[] = [];
  for (const marker of markers.sort((a, b) => a.start - b.start || b.length - a.length)) {
    const { start, length } = marker;
    let lane = lanes.find(({ reach }) => reach.at(-1)! <= start) ?? lanes[MAX_LANES - 1];
    if (!lane) lanes.push((lane = { markers: [], reach: [] }));
    lane.markers.push(marker);
    lane.reach.push(Math.max(start + length, lane.reach.at(-1) ?? 0));
  }
  return lanes;
}

/** Threads come from the profile with the busiest first, and so do their processes here. */
export function tracksOf(profile: Profile): Track[] {
  const { threads } = profile.data;
  const { spans, counters, markerNames } = profile.texts;
  const [series, markers] = [grouped(profile.series, ({ thread }) => thread), grouped(spans, ({ thread }) => thread)];
  const countersOf = grouped(counters, ({ thread }) => threads[thread]!.pid);
  return [...grouped(threads.keys(), (thread) => threads[thread]!.pid)].flatMap(([pid, members]) => {
    const isInner = members.length > 1;
    const process: Track = {
      kind: "process",
      name: threads[members[0]!]!.process || "process",
      detail: pid === 0 ? "" : `pid ${pid}`,
      isInner: false,
      threads: members,
      series: members.flatMap((thread) => series.get(thread) ?? []),
      lanes: [],
    };
    const ofThreads = members.map((thread): Track => {
      const [{ name, tid }, own] = [threads[thread]!, markers.get(thread) ?? []];
      const lanes = [false, true].flatMap((isAsync) => lanesOf(own.filter((marker) => (marker.task !== null) === isAsync)));
      return { kind: "thread", name: name || "thread", detail: tid === 0 ? "" : `${tid}`, isInner, threads: [thread], series: series.get(thread) ?? [], lanes };
    });
    const ofCounters = (countersOf.get(pid) ?? []).map((counter): Track => {
      const [least, most] = [counter.values.reduce((a, b) => Math.min(a, b), 0), counter.values.reduce((a, b) => Math.max(a, b), 0)];
      return { ...process, kind: "counter", name: markerNames[counter.name]!, detail: "", isInner: true, series: [], counter: { ...counter, least, most } };
    });
    return [...(isInner ? [process] : []), ...ofThreads, ...ofCounters];
  });
}
