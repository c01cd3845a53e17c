/** A time axis along the top of a canvas. */

import type { Span } from "../data/span";
import { css, theme } from "./colours";
import { moment } from "./format";

export const RULER = 18;
const MIN_TICK_SPACING = 100;

export function drawRuler(context: CanvasRenderingContext2D, [start, end]: Span, left: number, width: number): void {
  const least = Math.max(1, ((end - start) * MIN_TICK_SPACING) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  context.fillStyle = css(theme().back);
  context.fillRect(0, 0, left + width, RULER);
  for (let tick = Math.ceil(start / step); tick * step < end; tick++) {
    const x = left + Math.round(((tick * step - start) / (end - start)) * width);
    const text = moment(tick * step, step);
    context.fillStyle = theme().faint;
    context.fillRect(x, RULER - 6, 1, 5);
    if (x + 4 + context.measureText(text).width < left + width) context.fillText(text, x + 4, RULER / 2);
  }
  context.fillStyle = theme().line;
  context.fillRect(0, RULER - 1, left + width, 1);
}
