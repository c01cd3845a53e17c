/** The tracks of the timeline, and the gestures on them: in small above the other views, and in large as a view. */

import type { App } from "../app";
import type { Span } from "../data/span";
import { committed, looseRange, widened, withRange } from "../model/crumbs";
import { sampleAt, type Moment, type Wait } from "../model/moments";
import { withFold } from "../model/shown-tracks";
import type { TreeTrack } from "../model/tracks";
import { ROOT } from "../model/tree";
import type { State } from "../state";
import { button, clamp, make, onKeys } from "../ui/dom";
import { moved, Pane, type Point } from "../ui/pane";
import { RULER } from "../ui/ruler";
import { hideTip, showTip } from "../ui/tooltip";
import { TrackCanvas } from "./track-canvas";
import { SHORTEST_SPAN, TrackLayout, type Row } from "./track-layout";
import { tipAt } from "./track-tips";

/** How near to an edge of the range a drag must begin to move it, and how near to a sample a click must be. */
const GRIP = 5;

export class Tracks {
  readonly pane: Pane;
  readonly layout: TrackLayout;
  private readonly canvas: TrackCanvas;
  /** The key z does the same, so the button is no stop for Tab. */
  private readonly zoomButton = button({ tabindex: "-1", title: "Zoom the tracks to the range (z)" }, () => this.app.set(committed(this.app.state)), "Zoom to the range");
  private cursor: TreeTrack | undefined;
  private hovered: Wait | undefined;

  constructor(private readonly app: App, isLarge: boolean) {
    this.pane = new Pane(isLarge ? "Timeline" : "Small timeline", {
      draw: () => this.draw(),
      hover: (at) => this.hover(at),
      click: (at, event) => this.click(at, event.ctrlKey || event.metaKey || event.shiftKey, event.detail === 2),
      drag: (from) => this.drag(from),
      release: () => app.endGesture(),
    });
    const layout = (this.layout = new TrackLayout(app, this.pane, isLarge));
    this.canvas = new TrackCanvas(layout);
    this.pane.element.prepend(make("div", "track-corner", this.zoomButton));
    const zoom = (factor: number, across = 0.5, shift = 0): void => {
      const [span, [start, end]] = [moved(layout.span, layout.limits, SHORTEST_SPAN, factor, across, shift), layout.limits];
      app.set({ timelineSpan: span[1] - span[0] < end - start ? span : undefined }, "timeline");
    };
    const adjust = (factor: number, shift: number) => (): void => {
      const [[start, end], range] = [layout.span, looseRange(app.state)];
      this.select(range ? moved(range, layout.limits, 1, factor, 0, shift) : [start, start + (end - start) / 4]);
    };
    onKeys(this.pane.element, {
      ArrowLeft: adjust(1, -0.25),
      ArrowRight: adjust(1, 0.25),
      "Shift+ArrowLeft": adjust(0.8, 0),
      "Shift+ArrowRight": adjust(1.25, 0),
      ArrowUp: () => this.moveCursor(-1),
      ArrowDown: () => this.moveCursor(1),
      Enter: () => this.choose(this.cursor, false),
      " ": () => this.choose(this.cursor, true),
      "*": () => this.fold(this.cursorRow),
    });
    this.pane.element.addEventListener("blur", () => this.draw());
    if (!isLarge) return;
    this.pane.onWheel(() => false, (factor, x) => zoom(factor, (x - layout.labels) / layout.columns), (pixels) => zoom(1, 0, pixels / layout.columns));
    onKeys(this.pane.element, { "+": () => zoom(0.7), "=": () => zoom(0.7), "-": () => zoom(1 / 0.7), "0": () => app.set({ timelineSpan: undefined }) });
  }

  get height(): number {
    return this.layout.height;
  }

  draw(): void {
    const { pane } = this;
    pane.contentHeight = this.height;
    this.zoomButton.hidden = !looseRange(this.app.state);
    if (pane.isShown) this.canvas.draw(document.activeElement === pane.element ? this.cursorRow : undefined, this.hovered);
  }

  private get cursorRow(): Row | undefined {
    return this.layout.rows.find(({ track }) => track === this.cursor);
  }

  private select([one, other]: Span): void {
    if (one !== other) this.app.set(withRange(this.app.state, [Math.min(one, other), Math.max(one, other)]), "range");
  }

  private gripped(x: number): number {
    return looseRange(this.app.state)?.findIndex((time) => Math.abs(this.layout.x(time) - x) <= GRIP) ?? -1;
  }

  private drag(from: Point): (to: Point) => void {
    const edge = this.gripped(from.x);
    const anchor = edge < 0 ? this.layout.time(from.x) : this.app.state.range![1 - edge]!;
    return (to) => this.select([anchor, this.layout.time(to.x)]);
  }

  private isOnFold({ x }: Point, { track }: Row): boolean {
    return track.children.length > 0 && x < this.layout.indentOf(track);
  }

  private click(at: Point, adds: boolean, isDouble: boolean): void {
    const { layout, app } = this;
    const [row, marker, waker] = [layout.rowAt(at.y), layout.markerAt(at), layout.waitAt(at)?.waker];
    if (row && this.isOnFold(at, row)) this.fold(row);
    else if (at.x < layout.labels && isDouble && row?.track.life) this.zoomTo(row.track, row.track.life);
    else if (at.x < layout.labels) this.choose(row?.track, adds);
    else if (marker) this.select([marker.start, marker.start + marker.length]);
    else if (waker && isDouble) this.goTo(waker.thread);
    else this.pick(row, layout.time(at.x));
    app.endGesture();
  }

  /** Choosing again what is chosen goes back to all threads. */
  private choose(track: TreeTrack | undefined, adds: boolean): void {
    if (!track?.threads.length) return;
    const [old, own] = [new Set(this.app.state.threads), new Set(track.threads)];
    const isChosen = track.threads.every((thread) => old.has(thread));
    const others = [...old].filter((thread) => !own.has(thread));
    this.app.set({ threads: adds ? [...others, ...(isChosen ? [] : own)] : isChosen && others.length === 0 ? [] : [...own] });
  }

  private fold(row: Row | undefined): void {
    if (row?.track.children.length) this.app.set({ folds: withFold(this.app.state.folds, row.track, !row.isOpen) });
  }

  private zoomTo(track: TreeTrack, life: Span): void {
    const { state } = this.app;
    this.app.set({ ...committed(withRange(state, life)), threads: track.threads, folds: withFold(state.folds, track, true) });
  }

  /** Selects a thread, and brings its track into view. */
  private goTo(thread: number): void {
    const { app, layout } = this;
    this.cursor = layout.tracks.findLast(({ kind, threads }) => kind !== "counter" && threads.includes(thread));
    let { folds } = app.state;
    for (let above = this.cursor?.parent; above; above = above.parent) folds = withFold(folds, above, true);
    // What the other thread did meanwhile is in the event that counts as running.
    app.set({ threads: [thread], event: app.event.isWait ? Math.max(0, layout.running) : app.state.event, func: undefined, folds, trackQuery: "" });
    this.moveCursor(0);
  }

  /** Selects the thread and the stack of the sample at a time. A range that does not have that time goes. */
  private pick(row: Row | undefined, time: number): void {
    const { app, layout } = this;
    const { profile, state } = app;
    const series = (row?.track.series ?? []).filter(({ event }) => event === layout.running || profile.data.events[event]!.isWait);
    const running = series.filter(({ event }) => event === layout.running);
    // Some thread of a process is always waiting, so there the click is meant for one that runs.
    const found = sampleAt(profile, row?.track.idCount === 1 ? series : running, time, GRIP * layout.step);
    const range = looseRange(state);
    const isOutside = range && (!found || time < range[0] || time >= range[1]);
    app.set({ ...(isOutside && widened(state)), ...(found && this.selectionOf(found)) });
  }

  private selectionOf({ series, sample }: Moment): Partial<State> {
    const { profile, tree, event, state } = this.app;
    let node = tree.leaf[sample]!;
    // Every wait ends in the kernel's scheduler.
    while (profile.data.events[series.event]!.isWait && tree.depth[node]! > 1 && profile.categories[tree.category[node]!] === "kernel") node = tree.parent[node]!;
    return {
      threads: [series.thread],
      event: event.parts.some((part) => part.event === series.event) ? state.event : series.event,
      func: node > ROOT ? tree.func[node] : undefined,
    };
  }

  private moveCursor(step: number): void {
    const { rows } = this.layout;
    const row = rows[clamp(rows.findIndex(({ track }) => track === this.cursor) + step, 0, rows.length - 1)];
    this.cursor = row?.track;
    if (row) this.pane.reveal(row.top - RULER, row.top + row.height);
    this.draw();
  }

  private hover(at: Point | undefined): void {
    const { layout, pane } = this;
    const [row, wait] = [at && layout.rowAt(at.y), at && layout.waitAt(at)];
    const [lineX] = wait?.waker ? pane.onScreen({ x: layout.x(wait.span[1]), y: 0 }) : [];
    if (at && row) showTip(tipAt(layout, at, row), ...pane.onScreen(at), lineX);
    else hideTip();
    if (at) pane.canvas.style.cursor = at.x < layout.labels || layout.markerAt(at) ? "pointer" : this.gripped(at.x) >= 0 ? "ew-resize" : "crosshair";
    if (wait?.sample === this.hovered?.sample) return;
    this.hovered = wait;
    this.draw();
  }
}
