/** Draws a timeline: its rows with their labels, and over them the range and the wait that is pointed at. */

import type { EventData } from "../data/page";
import type { Span } from "../data/span";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { looseRange } from "../model/crumbs";
import type { Wait } from "../model/moments";
import { matcher } from "../model/search";
import { threadWeights } from "../model/totals";
import type { Tree } from "../model/tree";
import { fitted } from "../ui/boxes";
import { css, mix, theme, type Rgb } from "../ui/colours";
import { make } from "../ui/dom";
import { amount } from "../ui/format";
import { FONT } from "../ui/pane";
import { drawRuler, RULER } from "../ui/ruler";
import { chartSpan } from "./chart";
import type { Row, TrackLayout } from "./track-layout";
import { activityImage, paintCounter, paintLane } from "./track-painter";

const CHOSEN: Rgb = [60, 130, 230];
const MATCHED: Rgb = [240, 200, 40];
const LIFE: Rgb = [128, 136, 148];
/** A label is centred in this much of its row. */
const LABEL_HEIGHT = 36;

/** The weight of every thread, chosen or not. The table of programs shares it with the labels. */
export const weightsByThread = memo((profile: Profile, tree: Tree, event: EventData, range: Span | undefined) => threadWeights(profile, tree, { event, threads: [], range }));

export class TrackCanvas {
  private readonly buffer = make("canvas").getContext("2d")!;

  constructor(private readonly layout: TrackLayout) {}

  draw(cursor: Row | undefined, wait: Wait | undefined): void {
    const { layout } = this;
    const { pane, app } = layout;
    const [context, chosen] = [pane.begin(), new Set(app.state.threads)];
    for (const row of layout.rows) if (row.top + row.height > pane.top && row.top < pane.top + pane.height) this.drawRow(row, chosen);
    [context.strokeStyle, context.lineWidth] = [theme().accent, 2];
    if (cursor) context.strokeRect(1, cursor.top - pane.top + 1, layout.labels - 3, cursor.height - 3);
    if (wait) this.drawWait(wait);
    drawRuler(context, layout.span, layout.labels, layout.columns);
    this.drawRange(Math.min(pane.height, layout.height - pane.top));
  }

  private drawRow(row: Row, chosen: Set<number>): void {
    const { layout } = this;
    const [{ track, height }, { context, width, top }, { profile, state }, { labels, columns, span, sizes }] = [row, layout.pane, layout.app, layout];
    const area = { left: labels, top: row.top - top, width: columns, height: row.graph };
    if (track.life && (track.parent ?? layout.isWide)) {
      const left = Math.floor(layout.x(track.life[0]));
      context.fillStyle = css(mix(theme().back, LIFE, 0.16));
      context.fillRect(left, area.top + 2, Math.ceil(layout.x(track.life[1])) - left, row.graph - 2);
    }
    if (track.series.length > 0) this.drawGraph(row);
    if (track.counter) paintCounter(context, track.counter, span, area);
    track.lanes.slice(0, sizes.maxLanes).forEach((lane, index) => {
      const place = { ...area, top: area.top + row.graph + 1 + index * sizes.lane, height: sizes.lane };
      paintLane(context, lane, profile.texts.markerNames, span, place, matcher(state.query));
    });
    const count = track.threads.filter((thread) => chosen.has(thread)).length;
    const [isChosen, isLeftOut] = [count > 0 && count === track.threads.length, chosen.size > 0 && count === 0];
    context.fillStyle = theme().veil;
    if (isLeftOut) context.fillRect(labels, area.top, columns, height);
    context.fillStyle = css(mix(theme().back, isChosen ? CHOSEN : MATCHED, 0.2));
    if (isChosen || row.isMatch) context.fillRect(0, area.top, labels - 1, height);
    this.drawLabel(row, isLeftOut);
    context.fillStyle = theme().line;
    context.fillRect(0, area.top + height - 1, width, 1);
  }

  private drawGraph({ track, top, graph: height }: Row): void {
    const { layout, buffer } = this;
    const [graph, { profile }, { context }] = [layout.graphOf(track), layout.app, layout.pane];
    const [rate, column] = [profile.data.events[layout.running]?.nanoseconds ?? 0, 1000 * layout.step];
    // A thread's graph is full at one CPU, and a process's at as many as it used. Other events fill it at their peak.
    const cpus = track.idCount > 1 ? Math.max(1, Math.round((graph.activity.peak * rate) / column)) : 1;
    graph.image ??= activityImage(graph.activity, profile.categories, height - 2, rate > 0 ? (cpus * column) / rate : graph.activity.peak, column * track.idCount);
    [buffer.canvas.width, buffer.canvas.height] = [graph.image.width, graph.image.height];
    buffer.putImageData(graph.image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(buffer.canvas, layout.labels, top - layout.pane.top + 2);
  }

  /** Among many processes, a weight says more than an id. */
  private detailOf({ track }: Row): string {
    const { profile, tree, event, state } = this.layout.app;
    if (!this.layout.isWide || track.counter || !event.name) return track.detail;
    const weights = weightsByThread(profile, tree, event, state.range);
    return amount(track.threads.reduce((sum, thread) => sum + weights[thread]!, 0), event.unit);
  }

  private drawLabel(row: Row, isFaint: boolean): void {
    const [{ track, isOpen }, { labels, pane }, detail] = [row, this.layout, this.detailOf(row)];
    const { context } = pane;
    const [left, middle] = [this.layout.indentOf(track), row.top - pane.top + Math.min(row.height, LABEL_HEIGHT) / 2];
    const [right, isBold] = [labels - 8 - context.measureText(detail).width, track.kind === "process"];
    context.fillStyle = theme().faint;
    context.fillText(detail, right, middle);
    if (track.children.length > 0) {
      context.beginPath();
      for (const [x, y] of isOpen ? [[-4, -3], [4, -3], [0, 3]] : [[-3, -4], [-3, 4], [3, 0]]) context.lineTo(left - 9 + x!, middle + y!);
      context.fill();
    }
    const name = fitted(context, track.name, (right - left - 6) / (isBold ? 1.15 : 1));
    context.fillStyle = isFaint ? theme().faint : theme().text;
    context.font = isBold ? `600 ${FONT}` : FONT;
    context.fillText(name, left, middle);
    context.font = FONT;
  }

  /** Outlines a wait, and draws a line from its end to the thread that woke it. */
  private drawWait({ series, span, waker }: Wait): void {
    const { layout } = this;
    const [{ context, top }, row, other] = [layout.pane, layout.rowOf(series.thread), waker && layout.rowOf(waker.thread)];
    if (!row) return;
    const [left, right] = [Math.round(layout.x(span[0])), Math.round(layout.x(span[1]))];
    [context.strokeStyle, context.fillStyle, context.lineWidth] = [theme().text, theme().text, 1];
    context.strokeRect(left + 0.5, row.top - top + 2.5, Math.max(1, right - left - 1), row.graph - 3);
    if (!other || span[1] > layout.span[1]) return;
    const [from, to] = [row.top - top + row.graph / 2, other.top - top + other.graph / 2];
    context.fillRect(right - 1, Math.min(from, to), 2, Math.abs(to - from));
    context.beginPath();
    context.arc(right, to, 4, 0, 2 * Math.PI);
    context.fill();
  }

  private drawRange(bottom: number): void {
    const { layout } = this;
    const [{ pane, app, labels }, range] = [layout, looseRange(layout.app.state)];
    const { context } = pane;
    const edges = (span: Span): number[] => span.map((time) => Math.round(layout.x(time)));
    context.fillStyle = theme().line;
    context.fillRect(labels - 1, 0, 1, bottom);
    if (range) {
      const [left = 0, right = 0] = edges(range);
      context.fillStyle = theme().veil;
      context.fillRect(labels, RULER, left - labels, bottom - RULER);
      context.fillRect(right, RULER, pane.width - right, bottom - RULER);
      context.fillStyle = theme().accent;
      for (const x of [left, right]) context.fillRect(x - 1, RULER - 3, 2, bottom - RULER + 3);
      context.fillRect(left, RULER - 3, right - left, 2);
    }
    if (app.view === "chart" && app.state.chartSpan) {
      const [left = 0, right = 0] = edges(chartSpan(app));
      [context.strokeStyle, context.lineWidth] = [theme().text, 1];
      context.strokeRect(left + 0.5, RULER + 0.5, Math.max(1, right - left - 1), bottom - RULER - 1);
    }
  }
}
