/** A canvas that fills a scrolling box, and the gestures on it. Only what is in view is ever drawn. */

import type { Span } from "../data/span";
import { clamp, make } from "./dom";
import { hideTip } from "./tooltip";

export const FONT = '12px system-ui, -apple-system, "Segoe UI", sans-serif';
/** A press that moves less than this is a click. */
const SLOP = 4;

/** From the canvas's top left corner. */
export interface Point {
  x: number;
  y: number;
}

export interface Gestures {
  draw: () => void;
  hover: (at: Point | undefined) => void;
  click: (at: Point, event: MouseEvent) => void;
  /** Returns what to do as the pointer moves on. */
  drag: (from: Point) => (to: Point) => void;
  release?: () => void;
  menu?: (at: Point, event: MouseEvent) => void;
}

export class Pane {
  readonly element: HTMLElement;
  readonly canvas = make("canvas");
  readonly context = this.canvas.getContext("2d")!;
  private readonly content = make("div", "pane-content", this.canvas);
  width = 0;
  height = 0;

  constructor(label: string, gestures: Gestures) {
    const { canvas } = this;
    this.element = make("div", { class: "pane", tabindex: "0", role: "application", "aria-label": label }, this.content);
    new ResizeObserver(() => this.isShown && gestures.draw()).observe(this.element);
    this.element.addEventListener("scroll", () => {
      hideTip();
      gestures.draw();
    });
    let pressed: Point | undefined;
    let dragging: ((to: Point) => void) | undefined;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      [pressed, dragging] = [this.point(event), undefined];
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      const at = this.point(event);
      if (pressed && !dragging && Math.hypot(at.x - pressed.x, at.y - pressed.y) >= SLOP) dragging = gestures.drag(pressed);
      gestures.hover(pressed && dragging ? undefined : at);
      if (pressed) dragging?.(at);
    });
    canvas.addEventListener("lostpointercapture", () => {
      pressed = undefined;
      if (dragging) gestures.release?.();
    });
    canvas.addEventListener("pointerleave", () => gestures.hover(undefined));
    canvas.addEventListener("click", (event) => dragging || gestures.click(this.point(event), event));
    canvas.addEventListener("contextmenu", (event) => gestures.menu?.(this.point(event), event));
  }

  get isShown(): boolean {
    return this.element.clientWidth > 0 && this.element.clientHeight > 0;
  }

  get top(): number {
    return Math.round(this.element.scrollTop);
  }

  set contentHeight(height: number) {
    this.content.style.height = `${height}px`;
  }

  /** Fits the canvas to the box and clears it. Drawing is then in CSS pixels. */
  begin(): CanvasRenderingContext2D {
    const { canvas, context } = this;
    [this.width, this.height] = [this.element.clientWidth, this.element.clientHeight];
    const [width, height] = [Math.round(this.width * devicePixelRatio), Math.round(this.height * devicePixelRatio)];
    if (canvas.width !== width || canvas.height !== height) {
      [canvas.width, canvas.height] = [width, height];
      [canvas.style.width, canvas.style.height] = [`${this.width}px`, `${this.height}px`];
    }
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    [context.font, context.textBaseline] = [FONT, "middle"];
    return context;
  }

  /** Scrolls as little as it takes to show from `top` to `bottom`. */
  reveal(top: number, bottom: number): void {
    this.element.scrollTop = clamp(this.top, bottom - this.height, top);
  }

  point({ clientX, clientY }: MouseEvent): Point {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  onScreen({ x, y }: Point): [number, number] {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [left + x, top + y];
  }

  /** The wheel zooms when `zooms` says so, as a pinch always does. Sideways, it pans. */
  onWheel(zooms: (event: WheelEvent) => boolean, zoom: (factor: number, x: number) => void, pan: (pixels: number) => void): void {
    const turn = (event: WheelEvent): void => {
      const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY) && !event.shiftKey) pan(event.deltaX * scale);
      else if (event.ctrlKey || event.metaKey || zooms(event)) zoom(2 ** clamp((event.deltaY * scale) / (event.ctrlKey ? 100 : 250), -0.6, 0.6), this.point(event).x);
      else return;
      event.preventDefault();
      hideTip();
    };
    this.canvas.addEventListener("wheel", turn, { passive: false });
  }
}

/** `span` made `factor` times as long around a point some way `across` it, and moved by `shift` of its length. */
export function moved([start, end]: Span, limits: Span, least: number, factor: number, across = 0.5, shift = 0): Span {
  const length = Math.min(limits[1] - limits[0], Math.max(least, (end - start) * factor));
  const from = clamp(start + (end - start - length) * across + length * shift, limits[0], limits[1] - length);
  return [from, from + length];
}
