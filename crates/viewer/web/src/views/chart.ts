/** One thread's stacks in the order of time. */

import type { App, View } from "../app";
import type { EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { Lane, type Call } from "../model/lane";
import { NONE, ROOT, type Tree } from "../model/tree";
import type { Weights } from "../model/weights";
import { Boxes, ROW, type Look } from "../ui/boxes";
import { button, clamp, fill, make, onKeys, select, setOptions } from "../ui/dom";
import { amount, spanText } from "../ui/format";
import { moved, Pane, type Point } from "../ui/pane";
import { drawRuler, RULER } from "../ui/ruler";
import { hideTip, showTip } from "../ui/tooltip";
import { openMenu } from "./actions";
import { figure, legendOf, lookOf, tipOf, type Frame } from "./describe";

const SHORTEST_SPAN = 10;

/** A call, and the place in the lane of one of its samples. */
type Hit = Call & { index: number };

/** What the chart has in view. */
export function chartSpan({ state, profile }: App): Span {
  const limits = state.range ?? [0, profile.data.duration];
  return moved(state.chartSpan ?? limits, limits, SHORTEST_SPAN, 1);
}

export class ChartView implements View {
  readonly element: HTMLElement;
  private readonly pane: Pane;
  private readonly boxes: Boxes;
  private readonly threads = select("Thread in the chart", (lane) => this.app.set({ lane }));
  private readonly legend = make("ul", { class: "legend", "aria-label": "Colours" });
  private readonly whenZoomed: HTMLElement;
  /** For each column of pixels, the place in the lane of the sample that is drawn there. */
  private drawn = new Int32Array(0);
  private hovered: Hit | undefined;
  private cursor: Hit | undefined;

  private readonly laneOf = memo((profile: Profile, event: EventData, thread: number) => new Lane(profile, event, thread));
  private readonly candidates = memo((profile: Profile, event: EventData, chosen: readonly number[]) => {
    const all = profile.series.filter((series) => event.parts.some((part) => part.event === series.event)).map(({ thread }) => thread);
    return [...new Set(all)].filter((thread) => chosen.length === 0 || chosen.includes(thread)).sort((a, b) => a - b);
  });
  private readonly showThreads = memo((all: number[], thread: number) => setOptions(this.threads, all.map((each) => [each, this.app.profile.threadName(each)]), thread));
  private readonly showLegend = memo((_: Weights) => fill(this.legend, ...legendOf(this.app, false)));
  private readonly forgetCursor = memo((_: Lane, _tree: Tree, _range: Span | undefined) => (this.cursor = undefined));

  constructor(private readonly app: App) {
    const withCall = (at: Point, act: (func: number, hit: Hit) => void): void => {
      const hit = this.callAt(at);
      if (hit) act(app.tree.func[hit.node]!, hit);
    };
    this.pane = new Pane("Chart of stacks in time", {
      draw: () => this.draw(),
      hover: (at) => this.hover(at),
      click: (at, event) => withCall(at, (func, hit) => (event.detail === 2 ? app.open(func) : this.choose(hit))),
      menu: (at, event) => withCall(at, (func) => openMenu(app, func, event)),
      release: () => app.endGesture(),
      drag: (from) => {
        const [span, top] = [chartSpan(app), this.pane.top];
        return (to) => {
          this.pane.element.scrollTop = top + from.y - to.y;
          this.move(1, 0, (from.x - to.x) / this.pane.width, span);
        };
      },
    });
    this.boxes = new Boxes(this.pane, RULER + 1);
    this.pane.onWheel((event) => !event.shiftKey, (factor, x) => this.move(factor, x / this.pane.width), (pixels) => this.move(1, 0, pixels / this.pane.width));
    this.pane.canvas.addEventListener("wheel", (event) => event.shiftKey && this.pane.element.scrollBy(0, event.deltaY || event.deltaX), { passive: true });
    this.pane.element.addEventListener("blur", hideTip);
    onKeys(this.pane.element, {
      ArrowLeft: () => this.step(-1, 0),
      ArrowRight: () => this.step(1, 0),
      ArrowUp: () => this.step(0, -1),
      ArrowDown: () => this.step(0, 1),
      Enter: () => this.cursor && app.set({ chartSpan: this.cursor.span }),
      "Shift+ArrowLeft": () => this.move(1, 0, -0.2),
      "Shift+ArrowRight": () => this.move(1, 0, 0.2),
      "+": () => this.move(0.7),
      "=": () => this.move(0.7),
      "-": () => this.move(1 / 0.7),
      "0": () => app.set({ chartSpan: undefined }),
    });
    const selectSpan = (): void => app.set({ range: [Math.floor(chartSpan(app)[0]), Math.ceil(chartSpan(app)[1])], chartSpan: undefined });
    this.whenZoomed = make("span", "group", button({ title: "0" }, () => app.set({ chartSpan: undefined }), "Reset zoom"), button("", selectSpan, "Select this range"));
    this.element = make("div", "chart column", make("div", "bar", this.threads, this.whenZoomed, this.legend), this.pane.element);
  }

  focus(): void {
    this.pane.element.focus();
  }

  render(): void {
    const { app } = this;
    this.showThreads(this.candidates(app.profile, app.event, app.state.threads), this.thread);
    this.showLegend(app.weights);
    this.forgetCursor(this.lane, app.tree, app.state.range);
    this.whenZoomed.hidden = !app.state.chartSpan;
    this.hovered = undefined;
    this.draw();
  }

  private get thread(): number {
    const all = this.candidates(this.app.profile, this.app.event, this.app.state.threads);
    return all.find((thread) => thread === this.app.state.lane) ?? all[0] ?? -1;
  }

  private get lane(): Lane {
    return this.laneOf(this.app.profile, this.app.event, this.thread);
  }

  private move(factor: number, across = 0.5, shift = 0, from = chartSpan(this.app)): void {
    const limits = this.app.state.range ?? [0, this.app.profile.data.duration];
    const span = moved(from, limits, SHORTEST_SPAN, factor, across, shift);
    this.app.set({ chartSpan: span[1] - span[0] < limits[1] - limits[0] ? span : undefined }, "chart");
  }

  private x(time: number): number {
    const [start, end] = chartSpan(this.app);
    return ((time - start) / (end - start)) * this.pane.width;
  }

  /** The call at some depth in a sample. With `orAbove`, a shallower stack gives its innermost call. */
  private callIn(index: number, depth: number, orAbove = false): Hit | undefined {
    const [{ tree, state }, [start, end]] = [this.app, chartSpan(this.app)];
    let node = tree.leaf[this.lane.samples[index] ?? -1] ?? NONE;
    if (node === NONE || depth < 1 || (tree.depth[node]! < depth && !orAbove)) return undefined;
    while (tree.depth[node]! > depth) node = tree.parent[node]!;
    return { ...this.lane.callAt(tree, index, node, state.range, (end - start) / this.pane.width), index };
  }

  private callAt({ x, y }: Point): Hit | undefined {
    return this.callIn(this.drawn[Math.floor(x)] ?? -1, this.boxes.rowAt(y) + 1);
  }

  private frameOf(node: number): Frame {
    const { tree, weights } = this.app;
    const [total, joined, waiting] = [weights.total[node]!, weights.joined[node]!, weights.waiting[node] ?? 0];
    return { func: tree.func[node]!, category: tree.category[node]!, inlined: tree.inlined[node] === 1, total, joined, waiting };
  }

  /** A function may run in several tiers. This is the one in the sample. */
  private tagIn({ index, node }: Hit): number {
    const [{ stacks, frames, locations, samples }, { tree }] = [this.app.profile, this.app];
    for (let stack = samples.stack[this.lane.samples[index]!]!; stack >= 0; stack = stacks.parent[stack]!) {
      const frame = stacks.frame[stack]!;
      if (locations.func[frames.first[frame]!] === tree.func[node]) return frames.category[frame]!;
    }
    return tree.category[node]!;
  }

  private describe(hit: Hit, at: Point): void {
    const { app } = this;
    const [{ node, self, total, joined, span }, { unit }] = [hit, app.event];
    const word = unit === "nanoseconds" ? " time" : "";
    const figures = [
      [`Self${word}`, amount(self, unit)],
      [`Total${word}`, amount(total, unit)],
      figure(app, `Aggregated self${word}`, app.weights.self[node]!),
      figure(app, `Aggregated total${word}`, app.weights.total[node]!),
    ];
    const tip = tipOf(app, { ...this.frameOf(node), category: this.tagIn(hit), total, joined, waiting: 0 }, figures);
    showTip({ ...tip, notes: [...(tip.notes ?? []), spanText(span)] }, ...this.pane.onScreen(at));
  }

  private hover(at: Point | undefined): void {
    const hit = at && this.callAt(at);
    if (hit) this.describe(hit, at);
    else hideTip();
    if (hit?.node === this.hovered?.node && hit?.span[0] === this.hovered?.span[0]) return;
    this.hovered = hit;
    this.draw();
  }

  private choose(hit: Hit): void {
    this.cursor = hit;
    this.app.select(this.app.tree.func[hit.node]!);
  }

  /** Moves the cursor to the next call in time, or in depth. */
  private step(across: number, down: number): void {
    const { cursor, lane, app } = this;
    const [from, to] = app.state.range ?? [0, Infinity];
    let index = !cursor ? lane.after(chartSpan(app)[0]) : across > 0 ? lane.after(cursor.span[1]) : across < 0 ? lane.after(cursor.span[0]) - 1 : cursor.index;
    while (app.tree.leaf[lane.samples[index] ?? -1] === NONE) index += across || 1;
    const isInRange = (lane.end[index] ?? -1) > from && lane.start[index]! < to;
    const hit = isInRange ? this.callIn(index, cursor ? app.tree.depth[cursor.node]! + down : 1, true) : undefined;
    if (!hit) return;
    this.choose(hit);
    const [left, right, row] = [this.x(hit.span[0]), this.x(hit.span[1]), app.tree.depth[hit.node]! - 1];
    if (right < 1 || left > this.pane.width - 1) this.move(1, 0, (left > 0 ? left : right) / this.pane.width - 0.5);
    this.pane.reveal((row - 1) * ROW, RULER + (row + 2) * ROW);
    // After the scroll's event, which hides the tooltip.
    requestAnimationFrame(() => this.describe(hit, { x: clamp(this.x(hit.span[0]), 0, this.pane.width), y: this.boxes.yOf(row) + ROW / 2 }));
  }

  /** Takes at most one sample for each column of pixels, so the time does not grow with the recording. */
  private draw(): void {
    const { pane, boxes, lane, app } = this;
    if (!pane.isShown) return;
    boxes.begin();
    const [{ leaf, parent, depth, end: nodeEnd }, span] = [app.tree, chartSpan(app)];
    const scale = pane.width / (span[1] - span[0]);
    const drawn = (this.drawn = new Int32Array(pane.width).fill(-1));
    const looks = new Map<number, Look>();
    const lefts: number[] = [];
    let [open, right, deepest] = [ROOT, 0, 0];
    const closeDownTo = (node: number): void => {
      for (; open !== ROOT && (node < open || node >= nodeEnd[open]!); open = parent[open]!) {
        const row = depth[open]! - 1;
        if (!boxes.shows(row)) continue;
        if (!looks.has(open)) looks.set(open, { ...lookOf(app, this.frameOf(open)), joined: 0 });
        boxes.add(lefts[row]!, right, row, looks.get(open)!);
      }
    };
    for (let index = lane.after(span[0]); index < lane.start.length && lane.start[index]! < span[1] && right < pane.width; ) {
      const node = Math.max(ROOT, leaf[lane.samples[index]!]!);
      let left = Math.max(right, (lane.start[index]! - span[0]) * scale);
      if (left > right + 1) closeDownTo(ROOT);
      else left = right;
      closeDownTo(node);
      for (let row = depth[open]!; row < depth[node]!; row++) lefts[row] = left;
      [open, right, deepest] = [node, Math.max(left + 1, (lane.end[index]! - span[0]) * scale), Math.max(deepest, depth[node]!)];
      drawn.fill(index, Math.round(left), Math.round(right));
      index = lane.after(span[0] + right / scale, index + 1);
    }
    closeDownTo(ROOT);
    boxes.finish();
    for (const hit of [this.cursor, this.hovered]) if (hit) boxes.outline(this.x(hit.span[0]), this.x(hit.span[1]), depth[hit.node]! - 1, hit === this.cursor);
    drawRuler(pane.context, span, 0, pane.width);
    pane.contentHeight = Math.max(RULER + (deepest + 1) * ROW, pane.top + pane.height);
  }
}
