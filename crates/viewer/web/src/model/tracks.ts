/** The rows of the timeline, as a tree: each process with its counters, its threads and the processes that it started. */

import type { CounterData, SpanData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile, Series } from "../data/profile";

/** Spans that overlap more deeply than this share the last lane. */
const MAX_LANES = 24;
/** With more tracks than this, most start folded. */
export const FEW_TRACKS = 40;
/** A thread's name is a passing one if it has at most this many samples of work, in at most this part of the time of another. */
const PASSING = { samples: 3, part: 1 / 20 };

export type Marker = SpanData;
export interface MarkerLane {
  markers: Marker[];
  /** The latest end so far, by which the first marker in view is found. */
  reach: number[];
}

export interface Track {
  /** A process with one thread and no child is a `thread`. */
  kind: "process" | "thread" | "counter";
  name: string;
  /** A process or thread id. */
  detail: string;
  /** A process's command line. */
  command: string;
  /** When a process lived, if that is known. */
  life?: Span;
  /** A process has these three of all that is under it. A thread that was renamed is several threads with one id. */
  threads: number[];
  series: Series[];
  idCount: number;
  lanes: MarkerLane[];
  counter?: CounterData;
  children: Track[];
}

/** A track with its place in the tree. These are in depth-first order, and a track's position is its name in a link. */
export interface TreeTrack extends Track {
  position: number;
  depth: number;
  parent: TreeTrack | undefined;
  startsOpen: boolean;
}

/** A process through all the programs that it ran, under the name of the last. */
interface Family {
  pid: number;
  name: string;
  command: string;
  life?: Span;
  threads: number[];
  parent?: Family;
  children: Track[];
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

/** A parent comes before its children. Threads whose process was not followed are grouped by its id. */
function familiesOf({ data: { threads }, texts }: Profile): Family[] {
  const byProcess: Family[] = [];
  const unlisted = new Set(threads.keys());
  for (const { pid, parent: above, start, length, label, command, threads: own } of texts.tracks.processes) {
    const parent = byProcess[above ?? -1];
    const family: Family = parent?.pid === pid ? parent : { pid, name: "", command, life: [start, start + length], threads: [], parent, children: [] };
    [family.name, family.command, family.threads] = [label || family.name, command, family.threads.concat(own)];
    for (const thread of own) unlisted.delete(thread);
    byProcess.push(family);
  }
  const others = [...grouped(unlisted, (thread) => threads[thread]!.pid)];
  return [...new Set(byProcess), ...others.map(([pid, own]) => ({ pid, name: "", command: "", threads: own, children: [] }))];
}

/** Threads come from the profile with the busiest first. */
function rank({ threads }: Pick<Track, "threads">): number {
  return threads[0] ?? Number.MAX_SAFE_INTEGER;
}

/** The microseconds from a track's first sample to the end of its last. */
function lengthOf({ samples: { time, weight }, data }: Profile, { series }: Track): number {
  const ends = series.map(({ event, to }) => time[to - 1]! + (weight[to - 1]! * data.events[event]!.nanoseconds) / 1000);
  return Math.max(0, Math.max(...ends) - Math.min(...series.map(({ from }) => time[from]!)));
}

function hasWork({ samples, data }: Profile, { series, lanes }: Track): boolean {
  let count = 0;
  for (const { event, from, to } of series) {
    if (data.events[event]!.isWait) continue;
    for (let sample = from; sample < to && count <= PASSING.samples; sample++) count += samples.count[sample]!;
  }
  return count > PASSING.samples || lanes.length > 0;
}

/** A new thread has its creator's name until it sets its own. That would double the tracks, so it is folded under the lasting name. */
function withPassingNamesFolded(profile: Profile, tracks: Track[]): Track[] {
  const folded = new Set<Track>();
  for (const [tid, names] of grouped(tracks, ({ threads }) => profile.data.threads[threads[0]!]!.tid)) {
    if (tid === 0 || names.length === 1) continue;
    const lasting = names.reduce((one, other) => (lengthOf(profile, other) > lengthOf(profile, one) ? other : one));
    lasting.children = names.filter((name) => lengthOf(profile, name) < PASSING.part * lengthOf(profile, lasting) && !hasWork(profile, name));
    for (const name of lasting.children) folded.add(name);
  }
  return tracks.filter((track) => !folded.has(track));
}

function rootsOf(profile: Profile): Track[] {
  const { threads } = profile.data;
  const { spans, counters, markerNames } = profile.texts;
  const byThread = <T extends { thread: number }>(items: T[]): Map<number, T[]> => grouped(items, ({ thread }) => thread);
  const [seriesOf, markersOf, countersOf] = [byThread(profile.series), byThread(spans), byThread(counters)];
  const trackOf = (kind: Track["kind"], name: string, detail: string, own: number[]): Track => {
    const [series, idCount] = [own.flatMap((thread) => seriesOf.get(thread) ?? []), new Set(own.map((thread) => threads[thread]!.tid || -thread)).size];
    return { kind, name, detail, command: "", threads: own.toSorted((a, b) => a - b), series, idCount, lanes: [], children: [] };
  };
  const threadTrack = (thread: number): Track => {
    const [{ name, tid }, markers] = [threads[thread]!, markersOf.get(thread) ?? []];
    const lanes = [false, true].flatMap((isAsync) => lanesOf(markers.filter((marker) => (marker.task !== null) === isAsync)));
    return { ...trackOf("thread", name || "thread", tid === 0 ? "" : `${tid}`, [thread]), lanes };
  };
  const counterTrack = (counter: CounterData, own: number[]): Track => {
    return { ...trackOf("counter", markerNames[counter.name]!, "", own), series: [], counter };
  };

  const roots: Track[] = [];
  for (const { pid, name, command, life, threads: own, parent, children } of familiesOf(profile).reverse()) {
    own.sort((a, b) => a - b);
    const ofCounters = own.flatMap((thread) => countersOf.get(thread) ?? []).map((counter) => counterTrack(counter, own));
    let track: Track;
    if (own.length === 1 && children.length === 0) {
      track = { ...threadTrack(own[0]!), children: ofCounters };
      // The command line says more than the thread's name only where there are others to tell it from.
      if (parent && name) track.name = name;
    } else {
      const all = own.concat(children.flatMap((child) => child.threads));
      track = trackOf("process", name || (threads[own[0] ?? -1]?.process ?? "") || "process", pid === 0 ? "" : `pid ${pid}`, all);
      children.sort((a, b) => a.life![0] - b.life![0] || rank(a) - rank(b));
      const [ofThreads, isLauncher] = [withPassingNamesFolded(profile, own.map(threadTrack)), rank(track) !== own[0]];
      const [memory, others] = [true, false].map((isMemory) => ofCounters.filter(({ counter }) => counter!.isMemory === isMemory));
      track.children = (isLauncher ? [children, memory!, ofThreads, others!] : [memory!, ofThreads, others!, children]).flat();
    }
    (parent?.children ?? roots).push({ ...track, command, life });
  }
  return roots.sort((a, b) => rank(a) - rank(b));
}

export function tracksOf(profile: Profile): TreeTrack[] {
  const tracks: TreeTrack[] = [];
  const pending = rootsOf(profile).reverse().map((track): [Track, TreeTrack | undefined] => [track, undefined]);
  for (let next = pending.pop(); next; next = pending.pop()) {
    const [track, parent] = next;
    const placed = { ...track, position: tracks.length, depth: parent ? parent.depth + 1 : 0, parent, startsOpen: false };
    tracks.push(placed);
    for (const child of track.children.toReversed()) pending.push([child, placed]);
  }
  for (const track of tracks) {
    // A single thread, and a thread's passing name, add nothing to the track above them.
    const hasSeveral = track.kind === "process" && track.children.length > 1;
    const showsMore = hasSeveral || track.children.some(({ counter, lanes, life }) => counter ?? life ?? lanes.length > 0);
    track.startsOpen = showsMore && (tracks.length <= FEW_TRACKS || track.position === 0 || 2 * track.threads.length > profile.data.threads.length);
  }
  return tracks;
}
