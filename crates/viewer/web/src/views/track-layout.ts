/** Where the tracks of a timeline are on its canvas, and what lies under a point. */

import type { App } from "../app";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { activityOf, type Activity } from "../model/activity";
import { crumbsOf } from "../model/crumbs";
import { waitAt, type Wait } from "../model/moments";
import type { Found } from "../model/search";
import { shownTracks, type ShownTrack } from "../model/shown-tracks";
import { FEW_TRACKS, tracksOf, type Marker, type TreeTrack } from "../model/tracks";
import { NONE, type Tree } from "../model/tree";
import { isDark } from "../ui/colours";
import { clamp } from "../ui/dom";
import { moved, type Pane, type Point } from "../ui/pane";
import { RULER } from "../ui/ruler";
import { markerAt } from "./track-painter";

const LABELS = 220;
/** Command lines get this share of a large timeline. */
const WIDE_LABELS = 0.32;
const SMALL = { graph: 20, lane: 5, maxLanes: 3 };
const LARGE = { graph: 36, lane: 17, maxLanes: Infinity };
const MEMORY_GRAPH = 72;
const INDENT = 12;
const MAX_INDENTS = 8;
export const SHORTEST_SPAN = 10;

export interface Row extends ShownTrack {
  top: number;
  /** The heights of its graph, and of that with its lanes. */
  graph: number;
  height: number;
}

export interface Graph {
  activity: Activity;
  image?: ImageData;
}

/** Both timelines show the same tracks. */
const treeOf = memo(tracksOf);

export class TrackLayout {
  readonly sizes: typeof SMALL;

  private readonly layOut = memo((tracks: TreeTrack[], folds: readonly number[], query: string, start: number, end: number) => {
    let bottom = RULER;
    return shownTracks(tracks, folds, query, [start, end]).map((shown): Row => {
      const graph = this.graphHeight(shown.track);
      const height = Math.max(SMALL.graph, graph + Math.min(shown.track.lanes.length, this.sizes.maxLanes) * this.sizes.lane + 1);
      return { ...shown, graph, height, top: (bottom += height) - height };
    });
  });
  /** Filled as tracks come into view. */
  private readonly graphs = memo((..._: [Tree, Found | undefined, number, number, number, number, number, boolean]) => new Map<TreeTrack, Graph>());
  private readonly hasFamily = memo(({ texts: { tracks } }: Profile) => tracks.processes.some(({ pid, parent }) => parent !== null && tracks.processes[parent]!.pid !== pid));

  constructor(readonly app: App, readonly pane: Pane, readonly isLarge: boolean) {
    this.sizes = isLarge ? LARGE : SMALL;
  }

  get tracks(): TreeTrack[] {
    return treeOf(this.app.profile);
  }

  get rows(): Row[] {
    return this.layOut(this.tracks, this.app.state.folds, this.app.state.trackQuery, ...this.limits);
  }

  get height(): number {
    const last = this.rows.at(-1);
    return last ? last.top + last.height : RULER;
  }

  /** Whether the labels have room for command lines and weights. */
  get isWide(): boolean {
    return this.isLarge && this.hasFamily(this.app.profile);
  }

  /** The width of the labels. */
  get labels(): number {
    return this.isWide ? Math.max(LABELS, Math.round(this.pane.width * WIDE_LABELS)) : LABELS;
  }

  get columns(): number {
    return Math.max(1, this.pane.width - this.labels);
  }

  /** The range that the tracks were zoomed to, or else the whole recording. */
  get limits(): Span {
    return crumbsOf(this.app.state).at(-1) ?? [0, this.app.profile.data.duration];
  }

  /** The time in view. */
  get span(): Span {
    const { timelineSpan } = this.app.state;
    return this.isLarge && timelineSpan ? moved(timelineSpan, this.limits, SHORTEST_SPAN, 1) : this.limits;
  }

  /** The microseconds in a column. */
  get step(): number {
    const [start, end] = this.span;
    return (end - start) / this.columns;
  }

  /** The event whose samples count as running. */
  get running(): number {
    const { events } = this.app.profile.data;
    return this.app.event.isWait ? events.findIndex(({ isWait }) => !isWait) : (this.app.event.parts[0]?.event ?? -1);
  }

  /** A time that is out of view is at the nearer edge. */
  x(time: number): number {
    return this.labels + clamp((time - this.span[0]) / this.step, 0, this.columns);
  }

  time(x: number): number {
    return this.span[0] + clamp(x - this.labels, 0, this.columns) * this.step;
  }

  /** Where a track's name begins. Its fold is just before that. */
  indentOf({ depth }: TreeTrack): number {
    return 18 + Math.min(depth, MAX_INDENTS) * INDENT;
  }

  rowAt(y: number): Row | undefined {
    return y < RULER ? undefined : this.rows.find(({ top, height }) => y + this.pane.top < top + height);
  }

  /** The innermost row in view that has a thread. */
  rowOf(thread: number): Row | undefined {
    return this.rows.findLast(({ track }) => track.kind !== "counter" && track.threads.includes(thread));
  }

  markerAt({ x, y }: Point): Marker | undefined {
    const row = this.rowAt(y);
    const lane = row?.track.lanes[Math.floor((y + this.pane.top - row.top - row.graph) / this.sizes.lane)];
    return lane && x >= this.labels ? markerAt(lane, this.time(x), 2 * this.step) : undefined;
  }

  /** A track of several threads has many waits at once, and so has none to point at. */
  waitAt(at: Point): Wait | undefined {
    const track = this.rowAt(at.y)?.track;
    return track?.idCount === 1 && at.x >= this.labels && !this.markerAt(at) ? waitAt(this.app.profile, track.series, this.time(at.x)) : undefined;
  }

  graphOf(track: TreeTrack): Graph {
    const { profile, tree, found, state } = this.app;
    const graphs = this.graphs(tree, found, this.running, ...this.span, this.columns, devicePixelRatio, isDark());
    const isLit = found || state.steps.length > 0 ? (sample: number): boolean => tree.leaf[sample] !== NONE && found?.under[tree.leaf[sample]!] !== 0 : undefined;
    if (!graphs.has(track)) graphs.set(track, { activity: activityOf(profile, track.series, this.running, this.span, this.columns, isLit) });
    return graphs.get(track)!;
  }

  private graphHeight({ series, counter, lanes, position }: TreeTrack): number {
    if (series.length === 0 && !counter) return lanes.length > 0 ? 2 : SMALL.graph;
    if (this.tracks.length > FEW_TRACKS && position > 0) return SMALL.graph;
    return this.isLarge && counter?.isMemory ? MEMORY_GRAPH : this.sizes.graph;
  }
}
