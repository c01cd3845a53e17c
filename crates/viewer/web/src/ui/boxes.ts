/**
 * Paints rows of frames. A row is first written as one line of pixels and then stretched, so ten thousand
 * slivers cost no more than one wide frame.
 */

import { INK, isDark, pixel, theme, type Rgb } from "./colours";
import { make } from "./dom";
import { FONT, type Pane } from "./pane";

export const ROW = 18;
const MIN_LABELLED_WIDTH = 22;
const PADDING = 4;

export interface Look {
  colour: Rgb;
  label: string;
  isLit: boolean;
  isSelected?: boolean;
  isInlined?: boolean;
  isCut?: boolean;
  /** The share of the frame that was joined on. */
  joined?: number;
}

const letterWidths = new Map<string, number>();

/** As much of `text` as fits. Measuring each label would take longer than drawing it. */
export function fitted(context: CanvasRenderingContext2D, text: string, room: number): string {
  let [used, fits] = [0, 0];
  for (let index = 0; index < text.length; index++) {
    const letter = text[index]!;
    if (!letterWidths.has(letter)) letterWidths.set(letter, context.measureText(letter).width);
    used += letterWidths.get(letter)!;
    if (used > room) return fits > 0 ? `${text.slice(0, fits)}…` : "";
    if (used + 12 <= room) fits = index + 1;
  }
  return text;
}

export class Boxes {
  private readonly lines = make("canvas").getContext("2d")!;
  private image = new ImageData(1, 1);
  private pixels = new Int32Array(0);
  private wide: [left: number, right: number, y: number, look: Look][] = [];
  firstRow = 0;
  lastRow = 0;

  /** `inset` is the height of what lies above the first row. */
  constructor(private readonly pane: Pane, private readonly inset = 0) {}

  begin(): void {
    const { pane, lines } = this;
    pane.begin();
    this.firstRow = Math.floor(pane.top / ROW);
    this.lastRow = this.firstRow + Math.ceil(pane.height / ROW);
    const [width, rows] = [Math.max(1, pane.canvas.width), this.lastRow - this.firstRow + 1];
    if (this.image.width !== width || this.image.height !== rows) {
      [lines.canvas.width, lines.canvas.height] = [width, rows];
      this.image = new ImageData(width, rows);
      this.pixels = new Int32Array(this.image.data.buffer);
    }
    this.pixels.fill(0);
    this.wide = [];
  }

  shows(row: number): boolean {
    return row >= this.firstRow && row <= this.lastRow;
  }

  yOf(row: number): number {
    return this.inset + row * ROW - this.pane.top;
  }

  rowAt(y: number): number {
    return y < this.inset ? -1 : Math.floor((y - this.inset + this.pane.top) / ROW);
  }

  /** The row must be one that it shows. */
  add(left: number, right: number, row: number, look: Look): void {
    const { width } = this.image;
    [left, right] = [Math.max(0, left), Math.min(this.pane.width, right)];
    const [from, to] = [Math.round(left * devicePixelRatio), Math.round(right * devicePixelRatio)];
    const line = (row - this.firstRow) * width;
    this.pixels.fill(pixel(look.colour), line + from, line + Math.min(width, to - from > 2 ? to - 1 : Math.max(to, from + 1)));
    if (right - left >= MIN_LABELLED_WIDTH || (right - left >= 4 && (look.isCut || look.joined || look.isSelected))) this.wide.push([left, right - 1, this.yOf(row), look]);
  }

  /** Gives part of the boxes in a row another colour. The gaps between them stay. */
  tint(left: number, right: number, row: number, colour: Rgb): void {
    const [{ pixels, image: { width } }, value] = [this, pixel(colour)];
    const line = (row - this.firstRow) * width;
    const end = line + Math.min(width, Math.round(right * devicePixelRatio));
    for (let at = line + Math.round(left * devicePixelRatio); at < end; at++) if (pixels[at] !== 0) pixels[at] = value;
  }

  finish(): void {
    const { context, width } = this.pane;
    this.lines.putImageData(this.image, 0, 0);
    context.imageSmoothingEnabled = false;
    for (let row = this.firstRow; row <= this.lastRow; row++) {
      context.drawImage(this.lines.canvas, 0, row - this.firstRow, this.image.width, 1, 0, this.yOf(row), width, ROW - 1);
    }
    this.paintMarks();
    const unlit = isDark() ? "#8b939e" : "#7a838e";
    for (const isInlined of [false, true]) {
      context.font = isInlined ? `italic ${FONT}` : FONT;
      for (const [left, right, y, look] of this.wide) {
        if (!!look.isInlined !== isInlined || right - left < MIN_LABELLED_WIDTH - 1) continue;
        context.fillStyle = look.isLit ? INK : unlit;
        context.fillText(fitted(context, look.label, right - left - 1.5 * PADDING), Math.round(left) + PADDING, y + ROW / 2);
      }
    }
    context.font = FONT;
  }

  outline(left: number, right: number, row: number, isStrong: boolean): void {
    const { context, width } = this.pane;
    [context.strokeStyle, context.lineWidth] = isStrong ? [theme().text, 2] : [theme().text, 1];
    const [from, to, half] = [Math.round(Math.max(0, left)), Math.round(Math.min(width, right)), context.lineWidth / 2];
    if (right > 0 && left < width) context.strokeRect(from + half, this.yOf(row) + half, Math.max(1, to - from - 1 - 2 * half), ROW - 1 - 2 * half);
  }

  /** Hatches what is cut, dots the foot of what was joined on, and frames each call of the selected function. */
  private paintMarks(): void {
    const { context } = this.pane;
    [context.strokeStyle, context.lineWidth] = ["rgb(20 23 28 / 28%)", 1];
    context.beginPath();
    for (const [left, right, y] of this.wide.filter((box) => box[3].isCut)) {
      for (let x = left - ROW; x < right; x += 5) {
        const [from, to] = [Math.max(x, left), Math.min(x + ROW - 1, right)];
        if (from >= to) continue;
        context.moveTo(from, y + ROW - 1 - (from - x));
        context.lineTo(to, y + ROW - 1 - (to - x));
      }
    }
    context.stroke();
    [context.strokeStyle, context.lineWidth] = ["rgb(20 23 28 / 60%)", 2];
    context.setLineDash([2, 2]);
    for (const [left, right, y, { joined }] of this.wide) {
      if (!joined) continue;
      context.beginPath();
      context.moveTo(Math.round(left), y + ROW - 2);
      context.lineTo(Math.round(left + (right - left) * joined), y + ROW - 2);
      context.stroke();
    }
    context.setLineDash([]);
    [context.strokeStyle, context.lineWidth] = [theme().selected, 2];
    for (const [left, right, y, { isSelected }] of this.wide) if (isSelected) context.strokeRect(Math.round(left) + 1, y + 1, Math.round(right) - Math.round(left) - 2, ROW - 3);
  }
}
