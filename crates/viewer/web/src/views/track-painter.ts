/** Paints what is on the tracks of the timeline. */

import type { CounterData } from "../data/page";
import type { Span } from "../data/span";
import { restsAt, type Activity } from "../model/activity";
import { lowerBound } from "../model/selection";
import type { Marker, MarkerLane } from "../model/tracks";
import { fitted } from "../ui/boxes";
import { categoryColour, css, INK, mix, pixel, theme, type Rgb } from "../ui/colours";
import { amount, grouped } from "../ui/format";

const SLICE: Rgb = [160, 200, 220];
const ASYNC: Rgb = [206, 184, 236];
const COUNTER: Rgb = [64, 150, 170];
/** A thread that could run, and has no CPU. */
export const RUNNABLE: Rgb = [214, 92, 160];

/** In CSS pixels. */
export interface Area {
  left: number;
  top: number;
  width: number;
  height: number;
}

/** What ran is solid, and stacked by category so that `full` reaches the top. What did not is a hatched band along the foot. */
export function activityImage(activity: Activity, categories: string[], height: number, full: number, fullRest: number): ImageData {
  const { running } = activity;
  const columns = running.length / categories.length;
  const image = new ImageData(columns, height);
  const pixels = new Int32Array(image.data.buffer);
  const colours = categories.map((name) => pixel(name ? categoryColour(name) : theme().unlit));
  const band = Math.round(height / 3);
  for (let column = 0; column < columns; column++) {
    const { waiting, runnable, idle } = restsAt(activity, column);
    const rested = Math.min(1, (waiting + runnable + idle) / fullRest);
    const colour = runnable > waiting ? RUNNABLE : categoryColour("waiting");
    for (let y = height - band; y < height && rested > 0.02; y++) {
      pixels[y * columns + column] = pixel(mix(theme().back, colour, (0.3 + 0.7 * rested) * ((column + y) % 4 === 0 ? 1 : 0.25)));
    }
    let [sum, filled] = [0, 0];
    for (let kind = 0; kind < colours.length; kind++) {
      const weight = running[column * colours.length + kind]!;
      if (weight === 0) continue;
      sum += weight;
      for (const reach = Math.min(height, Math.max(1, Math.round((sum / full) * height))); filled < reach; filled++) {
        pixels[(height - 1 - filled) * columns + column] = colours[kind]!;
      }
    }
  }
  return image;
}

export function markerAt({ markers, reach }: MarkerLane, time: number, slack: number): Marker | undefined {
  const exact = markers[lowerBound(reach, time)];
  const marker = exact && exact.start <= time ? exact : markers[lowerBound(reach, time - slack)];
  return marker && marker.start <= time + slack ? marker : undefined;
}

export function paintLane(context: CanvasRenderingContext2D, { markers, reach }: MarkerLane, names: string[], [start, end]: Span, area: Area, isLit: (name: string) => boolean): void {
  const scale = area.width / (end - start);
  for (let index = lowerBound(reach, start); index < markers.length && markers[index]!.start < end; ) {
    const { name, start: time, length, task } = markers[index]!;
    const left = Math.max(0, (time - start) * scale);
    const width = Math.max(1, Math.min(area.width, (time + length - start) * scale) - left);
    const lit = isLit(names[name]!);
    context.fillStyle = css(lit ? mix(task === null ? SLICE : ASYNC, [255, 255, 255], (name % 3) * 0.14) : theme().unlit);
    context.fillRect(area.left + left, area.top, width > 3 ? width - 1 : width, area.height - 1);
    context.fillStyle = lit ? INK : theme().faint;
    if (width > 22 && area.height > 12) context.fillText(fitted(context, names[name]!, width - 7), area.left + left + 4, area.top + area.height / 2);
    index = lowerBound(reach, start + (left + width) / scale, index + 1);
  }
}

export function counterText({ isMemory }: CounterData, value: number): string {
  return isMemory ? amount(value, "bytes") : grouped(value);
}

/** Each column has the largest value that held in it, so that no peak is lost. */
export function paintCounter(context: CanvasRenderingContext2D, counter: CounterData, [start, end]: Span, area: Area): void {
  const { times, values } = counter;
  const inView = values.slice(Math.max(0, lowerBound(times, start) - 1), lowerBound(times, end));
  const [least, most] = [inView.reduce((a, b) => Math.min(a, b), 0), inView.reduce((a, b) => Math.max(a, b), 0)];
  const y = (value: number): number => Math.round(area.top + area.height - 1 - ((value - least) / (most - least || 1)) * (area.height - 2));
  let next = lowerBound(times, start);
  for (let column = 0; column < area.width; column++) {
    let value = values[next - 1];
    for (const until = start + ((column + 1) / area.width) * (end - start); next < times.length && times[next]! < until; next++) {
      if (value === undefined || Math.abs(values[next]!) > Math.abs(value)) value = values[next];
    }
    if (value === undefined) continue;
    context.fillStyle = css(mix(theme().back, COUNTER, 0.35));
    context.fillRect(area.left + column, y(value), 1, y(0) - y(value));
    context.fillStyle = css(COUNTER);
    context.fillRect(area.left + column, y(value) - 1, 1, 2);
  }
  context.fillStyle = theme().faint;
  if (area.height > 24) context.fillText(`up to ${counterText(counter, most)}`, area.left + 4, area.top + 8);
}
