/** The tracks of the timeline: in small above the other views, and in large as a view. */

import type { App } from "../app";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { activityOf, type Activity } from "../model/activity";
import { matcher, type Found } from "../model/search";
import { lowerBound } from "../model/selection";
import { tracksOf, type Marker, type Track } from "../model/tracks";
import { NONE, type Tree } from "../model/tree";
import { fitted } from "../ui/boxes";
import { css, isDark, mix, theme } from "../ui/colours";
import { clamp, make, onKeys } from "../ui/dom";
import { amount, duration, grouped, moment, spanText } from "../ui/format";
import { FONT, moved, Pane, type Point } from "../ui/pane";
import { drawRuler, RULER } from "../ui/ruler";
import { hideTip, showTip, type Tip } from "../ui/tooltip";
import { chartSpan } from "./chart";
import { activityImage, markerAt, paintCounter, paintLane } from "./track-painter";

const LABELS = 220;
const SMALL = { graph: 20, lane: 5, maxLanes: 3 };
const LARGE = { graph: 36, lane: 17, maxLanes: Infinity };
/** How near to an edge of the range a drag must begin to move it. */
const GRIP = 5;

interface Row {
  track: Track;
  top: number;
  /** The heights of its graph, and of that with its lanes. */
  graph: number;
  height: number;
}

interface Graph {
  activity: Activity;
  image?: ImageData;
}

export class Tracks {
  readonly pane: Pane;
  private readonly sizes: typeof SMALL;
  private readonly buffer = make("canvas").getContext("2d")!;
  private cursor = -1;

  private readonly layOut = memo((profile: Profile) => {
    let bottom = RULER;
    return tracksOf(profile).map((track): Row => {
      const graph = track.series.length > 0 || track.counter ? this.sizes.graph : track.lanes.length > 0 ? 2 : SMALL.graph;
      const height = Math.max(SMALL.graph, graph + Math.min(track.lanes.length, this.sizes.maxLanes) * this.sizes.lane + 1);
      return { track, graph, height, top: (bottom += height) - height };
    });
  });
  /** Filled as tracks come into view. */
  private readonly graphs = memo((..._: [Tree, Found | undefined, number, number, number, number, number, boolean]) => new Map<Track, Graph>());

  constructor(private readonly app: App, private readonly isLarge: boolean) {
    this.sizes = isLarge ? LARGE : SMALL;
    this.pane = new Pane(isLarge ? "Timeline" : "Small timeline", {
      draw: () => this.draw(),
      hover: (at) => this.hover(at),
      click: (at, event) => this.click(at, event.ctrlKey || event.metaKey || event.shiftKey),
      drag: (from) => this.drag(from),
      release: () => app.endGesture(),
    });
    const whole = (): Span => [0, app.profile.data.duration];
    const zoom = (factor: number, across = 0.5, shift = 0): void => {
      const span = moved(this.span, whole(), 10, factor, across, shift);
      app.set({ timelineSpan: span[1] - span[0] < whole()[1] ? span : undefined }, "timeline");
    };
    const adjust = (factor: number, shift: number) => (): void => {
      const [start, end] = this.span;
      this.select(app.state.range ? moved(app.state.range, whole(), 1, factor, 0, shift) : [start, start + (end - start) / 4]);
    };
    onKeys(this.pane.element, {
      ArrowLeft: adjust(1, -0.25),
      ArrowRight: adjust(1, 0.25),
      "Shift+ArrowLeft": adjust(0.8, 0),
      "Shift+ArrowRight": adjust(1.25, 0),
      ArrowUp: () => this.moveCursor(-1),
      ArrowDown: () => this.moveCursor(1),
      Enter: () => this.choose(this.rows[this.cursor], false),
      " ": () => this.choose(this.rows[this.cursor], true),
    });
    this.pane.element.addEventListener("blur", () => this.draw());
    if (!isLarge) return;
    this.pane.onWheel(() => false, (factor, x) => zoom(factor, (x - LABELS) / this.columns), (pixels) => zoom(1, 0, pixels / this.columns));
    onKeys(this.pane.element, { "+": () => zoom(0.7), "=": () => zoom(0.7), "-": () => zoom(1 / 0.7), "0": () => app.set({ timelineSpan: undefined }) });
  }

  get height(): number {
    const last = this.rows.at(-1);
    return last ? last.top + last.height : RULER;
  }

  private get rows(): Row[] {
    return this.layOut(this.app.profile);
  }

  private get span(): Span {
    return (this.isLarge && this.app.state.timelineSpan) || [0, this.app.profile.data.duration];
  }

  private get columns(): number {
    return Math.max(1, this.pane.width - LABELS);
  }

  /** The event whose samples count as running. */
  private get running(): number {
    const { events } = this.app.profile.data;
    return this.app.event.isWait ? events.findIndex(({ isWait }) => !isWait) : (this.app.event.parts[0]?.event ?? -1);
  }

  private x(time: number): number {
    return LABELS + ((time - this.span[0]) / (this.span[1] - this.span[0])) * this.columns;
  }

  private time(x: number): number {
    return this.span[0] + clamp((x - LABELS) / this.columns, 0, 1) * (this.span[1] - this.span[0]);
  }

  private rowAt(y: number): Row | undefined {
    return y < RULER ? undefined : this.rows.find(({ top, height }) => y + this.pane.top < top + height);
  }

  private markerAt({ x, y }: Point): Marker | undefined {
    const row = this.rowAt(y);
    const lane = row?.track.lanes[Math.floor((y + this.pane.top - row.top - row.graph) / this.sizes.lane)];
    return lane && x >= LABELS ? markerAt(lane, this.time(x), this.time(LABELS + 2) - this.span[0]) : undefined;
  }

  private select([one, other]: Span): void {
    const [start, end] = [Math.floor(Math.min(one, other)), Math.ceil(Math.max(one, other))];
    if (start < end) this.app.set({ range: [start, end], chartSpan: undefined }, "range");
  }

  private gripped(x: number): number {
    return this.app.state.range?.findIndex((time) => Math.abs(this.x(time) - x) <= GRIP) ?? -1;
  }

  private drag(from: Point): (to: Point) => void {
    const edge = this.gripped(from.x);
    const anchor = edge < 0 ? this.time(from.x) : this.app.state.range![1 - edge]!;
    return (to) => this.select([anchor, this.time(to.x)]);
  }

  private click(at: Point, adds: boolean): void {
    const marker = this.markerAt(at);
    if (at.x < LABELS) this.choose(this.rowAt(at.y), adds);
    else if (marker) this.select([marker.start, marker.start + marker.length]);
    else this.app.set({ range: undefined });
    this.app.endGesture();
  }

  /** Choosing again what is chosen goes back to all threads. */
  private choose(row: Row | undefined, adds: boolean): void {
    if (!row) return;
    const [old, own] = [new Set(this.app.state.threads), new Set(row.track.threads)];
    const isChosen = row.track.threads.every((thread) => old.has(thread));
    const others = [...old].filter((thread) => !own.has(thread));
    this.app.set({ threads: adds ? [...others, ...(isChosen ? [] : own)] : isChosen && others.length === 0 ? [] : [...own] });
  }

  private moveCursor(step: number): void {
    const row = this.rows[(this.cursor = clamp(this.cursor + step, 0, this.rows.length - 1))];
    if (row) this.pane.reveal(row.top - RULER, row.top + row.height);
    this.draw();
  }

  private graphOf({ track }: Row): Graph {
    const { profile, tree, found, state } = this.app;
    const graphs = this.graphs(tree, found, this.running, ...this.span, this.columns, devicePixelRatio, isDark());
    const isLit = found || state.steps.length > 0 ? (sample: number): boolean => tree.leaf[sample] !== NONE && found?.under[tree.leaf[sample]!] !== 0 : undefined;
    if (!graphs.has(track)) graphs.set(track, { activity: activityOf(profile, track.series, this.running, this.span, this.columns, isLit) });
    return graphs.get(track)!;
  }

  private tipAt(at: Point, row: Row): Tip {
    const [{ track }, { profile }, marker] = [row, this.app, this.markerAt(at)];
    const [time, step] = [this.time(at.x), (this.span[1] - this.span[0]) / this.columns];
    const title = track.kind === "thread" ? profile.threadName(track.threads[0]!) : `${track.name} ${track.detail}`;
    if (at.x < LABELS) return { title, notes: ["Click to select it. With Ctrl or Shift, add it to the selection."] };
    if (marker) {
      const { name, start, length, task } = marker;
      return { title: profile.texts.markerNames[name]!, figures: [["Length", duration(length)]], notes: [task !== null && `Task ${task}`, spanText([start, start + length])] };
    }
    const value = track.counter?.values[lowerBound(track.counter.times, time + 1e-6) - 1];
    if (track.counter) return { title, figures: [["Value", value === undefined ? "none yet" : grouped(value)]], notes: [moment(time, step)] };
    const [{ running, waiting }, column, kinds] = [this.graphOf(row).activity, Math.floor(at.x - LABELS), profile.categories.length];
    const [event, weight] = [profile.data.events[this.running], running.subarray(column * kinds, (column + 1) * kinds).reduce((a, b) => a + b, 0)];
    const ofTime = (nanoseconds: number): string => `${Math.round(nanoseconds / step / 10)}%`;
    const figures = event ? [event.nanoseconds > 0 ? ["CPU", ofTime(weight * event.nanoseconds)] : [event.name, amount(weight, event.unit)]] : [];
    if (waiting[column]) figures.push(["Waiting", ofTime(waiting[column] / track.threads.length)]);
    return { title, figures, notes: [moment(time, step)] };
  }

  private hover(at: Point | undefined): void {
    const row = at && this.rowAt(at.y);
    if (row) showTip(this.tipAt(at, row), ...this.pane.onScreen(at));
    else hideTip();
    if (at) this.pane.canvas.style.cursor = at.x < LABELS || this.markerAt(at) ? "pointer" : this.gripped(at.x) >= 0 ? "ew-resize" : "crosshair";
  }

  private drawGraph(row: Row, y: number): void {
    const [graph, { profile }, { context }] = [this.graphOf(row), this.app, this.pane];
    const [rate, column] = [profile.data.events[this.running]?.nanoseconds ?? 0, (1000 * (this.span[1] - this.span[0])) / this.columns];
    // A thread's graph is full at one CPU, and a process's at as many as it used. Other events fill it at their peak.
    const cpus = row.track.kind === "process" ? Math.max(1, Math.round((graph.activity.peak * rate) / column)) : 1;
    graph.image ??= activityImage(graph.activity, profile.categories, row.graph - 2, rate > 0 ? (cpus * column) / rate : graph.activity.peak, column * row.track.threads.length);
    const { buffer } = this;
    [buffer.canvas.width, buffer.canvas.height] = [graph.image.width, graph.image.height];
    buffer.putImageData(graph.image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(buffer.canvas, LABELS, y + 2);
  }

  private drawRow(row: Row, chosen: Set<number>): void {
    const [{ track, height }, { context, width }, { profile, state }] = [row, this.pane, this.app];
    const [y, isChosen] = [row.top - this.pane.top, track.threads.every((thread) => chosen.has(thread))];
    const area = { left: LABELS, top: y, width: this.columns, height: row.graph };
    if (track.series.length > 0) this.drawGraph(row, y);
    if (track.counter) paintCounter(context, track.counter, this.span, area);
    track.lanes.slice(0, this.sizes.maxLanes).forEach((lane, index) => {
      const place = { ...area, top: y + row.graph + 1 + index * this.sizes.lane, height: this.sizes.lane };
      paintLane(context, lane, profile.texts.markerNames, this.span, place, matcher(state.query));
    });
    context.fillStyle = isChosen ? css(mix(theme().back, [60, 130, 230], 0.2)) : theme().veil;
    if (isChosen) context.fillRect(0, y, LABELS - 1, height);
    else if (chosen.size > 0) context.fillRect(LABELS, y, this.columns, height);

    const [left, middle, detail] = [track.isInner ? 22 : 10, y + Math.min(height, LARGE.graph) / 2, context.measureText(track.detail).width];
    context.fillStyle = theme().faint;
    context.fillText(track.detail, LABELS - 8 - detail, middle);
    const name = fitted(context, track.name, (LABELS - left - detail - 14) / (track.kind === "process" ? 1.15 : 1));
    context.fillStyle = chosen.size > 0 && !isChosen ? theme().faint : theme().text;
    context.font = track.kind === "process" ? `600 ${FONT}` : FONT;
    context.fillText(name, left, middle);
    context.font = FONT;
    context.fillStyle = theme().line;
    context.fillRect(0, y + height - 1, width, 1);
    [context.strokeStyle, context.lineWidth] = [theme().accent, 2];
    if (row === this.rows[this.cursor] && document.activeElement === this.pane.element) context.strokeRect(1, y + 1, LABELS - 3, height - 3);
  }

  draw(): void {
    const { pane, app } = this;
    pane.contentHeight = this.height;
    if (!pane.isShown) return;
    const [context, chosen] = [pane.begin(), new Set(app.state.threads)];
    for (const row of this.rows) if (row.top + row.height > pane.top && row.top < pane.top + pane.height) this.drawRow(row, chosen);
    drawRuler(context, this.span, LABELS, this.columns);
    const bottom = Math.min(pane.height, this.height - pane.top);
    context.fillStyle = theme().line;
    context.fillRect(LABELS - 1, 0, 1, bottom);
    const edges = (span: Span): number[] => span.map((time) => Math.round(clamp(this.x(time), LABELS, pane.width)));
    if (app.state.range) {
      const [left = 0, right = 0] = edges(app.state.range);
      context.fillStyle = theme().veil;
      context.fillRect(LABELS, RULER, left - LABELS, bottom - RULER);
      context.fillRect(right, RULER, pane.width - right, bottom - RULER);
      context.fillStyle = theme().accent;
      for (const x of [left, right]) context.fillRect(x - 1, RULER - 3, 2, bottom);
      context.fillRect(left, RULER - 3, right - left, 2);
    }
    if (app.view === "chart" && app.state.chartSpan) {
      const [left = 0, right = 0] = edges(chartSpan(app));
      [context.strokeStyle, context.lineWidth] = [theme().text, 1];
      context.strokeRect(left + 0.5, RULER + 0.5, Math.max(1, right - left - 1), bottom - RULER - 1);
    }
  }
}
