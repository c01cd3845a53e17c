/** One thread's stacks in the order of time. */

import type { App, View } from "../app";
import type { EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { Calls, type Call } from "../model/calls";
import { withRange } from "../model/crumbs";
import { Lane, PAUSE, threadsThatRan } from "../model/lane";
import type { Tree } from "../model/tree";
import type { Weights } from "../model/weights";
import { Boxes, ROW, type Look } from "../ui/boxes";
import { swatch } from "../ui/colours";
import { button, clamp, fill, make, onKeys, select, setOptions } from "../ui/dom";
import { amount, duration, grouped, spanText } from "../ui/format";
import { moved, Pane, type Point } from "../ui/pane";
import { drawRuler, RULER } from "../ui/ruler";
import { hideTip, showTip } from "../ui/tooltip";
import { openMenu } from "./actions";
import { ChartCanvas, OFF_CPU } from "./chart-canvas";
import { colourToggle, figure, legendOf, lookOf, tipOf, type Frame } from "./describe";

const SHORTEST_SPAN = 10;
const ALWAYS: Span = [0, Infinity];

const lastLane = memo((profile: Profile, event: EventData, thread: number) => new Lane(profile, event, thread));
const lastCandidates = memo(threadsThatRan);

function candidatesOf({ profile, tree, event, state }: App): ReturnType<typeof threadsThatRan> {
  return lastCandidates(profile, tree, event, state.threads, state.range);
}

function threadOf(app: App): number {
  const { all, first } = candidatesOf(app);
  return all.find((thread) => thread === app.state.lane) ?? first;
}

function laneOf(app: App): Lane {
  return lastLane(app.profile, app.event, threadOf(app));
}

/** The range, or just the thread's time if that is a small part of it, as one compiler's is of a build. */
function limitsOf(app: App): Span {
  const [[from, to], { start, end }] = [app.state.range ?? [0, app.profile.data.duration], laneOf(app)];
  const own: Span = [Math.max(from, start[0] ?? from), Math.min(to, end.at(-1) ?? to)];
  return own[0] < own[1] && 2 * (own[1] - own[0]) < to - from ? own : [from, to];
}

/** What the chart has in view. */
export function chartSpan(app: App): Span {
  const limits = limitsOf(app);
  return moved(app.state.chartSpan ?? limits, limits, SHORTEST_SPAN, 1);
}

/** The compilers of a build all have one name, and differ in their command lines. */
function threadOptions(profile: Profile, threads: number[]): [number, string][] {
  const labels = new Map(profile.texts.tracks.processes.flatMap(({ label, threads: own }) => own.map((thread) => [thread, label])));
  const isMixed = new Set(threads.map((thread) => labels.get(thread))).size > 1;
  return threads.map((thread) => [thread, profile.threadName(thread) + (isMixed && labels.has(thread) ? `: ${labels.get(thread)}` : "")]);
}

export class ChartView implements View {
  readonly element: HTMLElement;
  private readonly pane: Pane;
  private readonly boxes: Boxes;
  private readonly threads = select("Thread in the chart", (lane) => this.app.set({ lane }));
  private readonly legend = make("ul", { class: "legend", "aria-label": "Colours" });
  private readonly whenZoomed: HTMLElement;
  private readonly colours: ReturnType<typeof colourToggle>;
  private canvas: ChartCanvas | undefined;
  private hovered: Call | undefined;
  private cursor: Call | undefined;

  private readonly callsOf = memo((lane: Lane, tree: Tree) => new Calls(lane, tree));
  private readonly showThreads = memo((profile: Profile, _list: string, thread: number) => setOptions(this.threads, threadOptions(profile, candidatesOf(this.app).all), thread));
  private readonly showLegend = memo((_: Weights, _byName: boolean, lane: Lane) => {
    fill(this.legend, ...legendOf(this.app, false), lane.isOff.includes(1) && make("li", "", swatch(OFF_CPU), "pale: not running"));
  });
  private readonly forgetCursor = memo((_: Calls, _range: Span | undefined) => (this.cursor = undefined));

  constructor(private readonly app: App) {
    const withCall = (at: Point, act: (func: number, call: Call) => void): void => {
      const call = this.callAt(at);
      if (call) act(app.tree.func[call.node]!, call);
    };
    this.pane = new Pane("Chart of stacks in time", {
      draw: () => this.draw(),
      hover: (at) => this.hover(at),
      click: (at, event) => withCall(at, (_, call) => (event.detail === 2 ? app.set({ chartSpan: call.span }) : this.choose(call))),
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
    const selectSpan = (): void => app.set({ ...withRange(app.state, chartSpan(app)), lane: threadOf(app) });
    this.colours = colourToggle(app);
    this.whenZoomed = make("span", "group", button({ title: "0" }, () => app.set({ chartSpan: undefined }), "Reset zoom"), button("", selectSpan, "Select this range"));
    this.element = make("div", "chart column", make("div", "bar", this.threads, this.colours.element, this.whenZoomed, this.legend), this.pane.element);
  }

  focus(): void {
    this.pane.element.focus();
  }

  render(): void {
    const { app } = this;
    this.showThreads(app.profile, candidatesOf(app).all.join(), threadOf(app));
    this.showLegend(app.weights, app.state.byName, this.calls.lane);
    this.colours.render();
    this.forgetCursor(this.calls, app.state.range);
    if (this.cursor && app.tree.func[this.cursor.node] !== app.state.func) this.cursor = undefined;
    this.whenZoomed.hidden = !app.state.chartSpan;
    this.hovered = undefined;
    this.draw();
  }

  private get calls(): Calls {
    return this.callsOf(laneOf(this.app), this.app.tree);
  }

  private move(factor: number, across = 0.5, shift = 0, from = chartSpan(this.app)): void {
    const limits = limitsOf(this.app);
    const span = moved(from, limits, SHORTEST_SPAN, factor, across, shift);
    this.app.set({ chartSpan: span[1] - span[0] < limits[1] - limits[0] ? span : undefined }, "chart");
  }

  private x(time: number): number {
    const [start, end] = chartSpan(this.app);
    return ((time - start) / (end - start)) * this.pane.width;
  }

  private callAt({ x, y }: Point): Call | undefined {
    return this.canvas?.callAt(x, this.boxes.rowAt(y), this.app.state.range ?? ALWAYS);
  }

  private frameOf(node: number): Frame {
    const { tree, weights } = this.app;
    const [total, joined, waiting] = [weights.total[node]!, weights.joined[node]!, weights.waiting[node] ?? 0];
    return { func: tree.func[node]!, category: tree.category[node]!, inlined: tree.inlined[node] === 1, total, joined, waiting };
  }

  private describe(call: Call, at: Point): void {
    const { app } = this;
    const [{ node, self, total, joined, span, runs, paused, interrupted, cut }, { unit }] = [call, app.event];
    const word = unit === "nanoseconds" ? " time" : "";
    const figures = [
      [`Self${word}`, amount(self, unit)],
      [`Total${word}`, amount(total, unit)],
      figure(app, `Aggregated self${word}`, app.weights.self[node]!),
      figure(app, `Aggregated total${word}`, app.weights.total[node]!),
    ];
    const tip = tipOf(app, { ...this.frameOf(node), total, joined, waiting: 0 }, figures);
    // The weights of the samples around a pause may cover it, and a late sample leaves a gap that is no pause.
    const missing = unit === "nanoseconds" && paused > 0 ? span[1] - span[0] - interrupted - cut - total / 1000 : paused;
    const notes = [
      spanText(span),
      interrupted > 0 && `Interrupted for ${duration(interrupted)}, which the total leaves out.`,
      cut > 0 && `The stack was cut for ${duration(cut)}, which the total leaves out.`,
      missing >= 1 && 100 * missing >= span[1] - span[0] && `Not sampled for ${duration(missing)}, which the total leaves out. It may have returned and been called again meanwhile.`,
      runs > 1 && `These are ${grouped(runs)} calls or more. Zoom in to tell them apart.`,
    ];
    showTip({ ...tip, notes: [...(tip.notes ?? []), ...notes] }, ...this.pane.onScreen(at));
  }

  private hover(at: Point | undefined): void {
    const call = at && this.callAt(at);
    if (call) this.describe(call, at);
    else hideTip();
    if (call?.node === this.hovered?.node && call?.span[0] === this.hovered?.span[0]) return;
    this.hovered = call;
    this.draw();
  }

  private choose(call: Call): void {
    this.cursor = call;
    this.app.select(this.app.tree.func[call.node]!);
  }

  /** Moves the cursor to the next call in time, or in depth. A shallower stack gives its innermost call. */
  private step(across: number, down: number): void {
    const [{ cursor, calls, app }, range] = [this, this.app.state.range ?? ALWAYS];
    const { lane } = calls;
    let index = !cursor ? lane.after(chartSpan(app)[0]) : across > 0 ? lane.after(cursor.span[1]) : across < 0 ? lane.after(cursor.span[0]) - 1 : cursor.index;
    const isInRange = (): boolean => (lane.end[index] ?? -1) > range[0] && lane.start[index]! < range[1];
    while (isInRange() && (lane.samples[index] === PAUSE || calls.depthOf(index) === 0)) index += across || 1;
    if (!isInRange()) return;
    const call = calls.callAt(clamp(cursor ? cursor.row + down : 0, 0, calls.depthOf(index) - 1), range, index);
    this.choose(call);
    const [left, right] = [this.x(call.span[0]), this.x(call.span[1])];
    if (right < 1 || left > this.pane.width - 1) this.move(1, 0, (left > 0 ? left : right) / this.pane.width - 0.5);
    this.pane.reveal((call.row - 1) * ROW, RULER + (call.row + 2) * ROW);
    // After the scroll's event, which hides the tooltip.
    requestAnimationFrame(() => this.describe(call, { x: clamp(this.x(call.span[0]), 0, this.pane.width), y: this.boxes.yOf(call.row) + ROW / 2 }));
  }

  private draw(): void {
    const { pane, boxes, app } = this;
    if (!pane.isShown) return;
    boxes.begin();
    const looks = new Map<number, Look>();
    this.canvas = new ChartCanvas(this.calls, chartSpan(app), pane.width);
    this.canvas.draw(boxes, (node) => looks.get(node) ?? looks.set(node, { ...lookOf(app, this.frameOf(node)), joined: 0 }).get(node)!);
    boxes.finish();
    for (const call of [this.cursor, this.hovered]) if (call) boxes.outline(this.x(call.span[0]), this.x(call.span[1]), call.row, call === this.cursor);
    drawRuler(pane.context, chartSpan(app), 0, pane.width);
    pane.contentHeight = Math.max(RULER + (this.canvas.depth + 1) * ROW, pane.top + pane.height);
  }
}
