/** The colours of canvases. Those of the rest of the page are in `styles/base.css`. */

import { make } from "./dom";

export type Rgb = readonly [number, number, number];

/** A test keeps these apart under each kind of colour blindness. Dark text can be read on all of them. */
const APPLICATION: Rgb = [252, 170, 72];
const LIBRARY: Rgb = [156, 200, 252];
const KERNEL: Rgb = [237, 104, 98];
const SCRIPT: Rgb = [96, 199, 146];
const NAPI: Rgb = [244, 222, 124];
const GC: Rgb = [164, 120, 228];
const WAITING: Rgb = [110, 146, 168];
const NEUTRAL: Rgb = [218, 218, 218];
const LIBRARY_TINTS: Rgb[] = [LIBRARY, [110, 170, 255], [140, 235, 250], [185, 195, 255], [90, 195, 240]];
const [WHITE, BLACK]: [Rgb, Rgb] = [[255, 255, 255], [0, 0, 0]];

export const GROWN: Rgb = [248, 112, 96];
export const SHRUNK: Rgb = [100, 166, 250];
export const INK = "#14171c";

const CATEGORIES: Record<string, Rgb> = {
  application: APPLICATION,
  library: LIBRARY,
  kernel: KERNEL,
  waiting: WAITING,
  JS: SCRIPT,
  JIT: SCRIPT,
  interpreted: SCRIPT,
  compiled: mix(SCRIPT, BLACK, 0.14),
  AOT: mix(SCRIPT, BLACK, 0.14),
  AINT: mix(SCRIPT, NAPI, 0.3),
  "AINT-D": mix(SCRIPT, NAPI, 0.3),
  CINT: mix(SCRIPT, NAPI, 0.45),
  NAPI,
  native: NAPI,
  ARKUI_ENGINE: mix(NAPI, BLACK, 0.16),
  BUILTIN: mix(LIBRARY, SCRIPT, 0.4),
  RUNTIME: mix(GC, WHITE, 0.45),
  compiler: mix(GC, WHITE, 0.65),
  GC,
  "(idle)": WAITING,
};

const LIGHT = { back: WHITE, text: "#1b1f24", faint: "#626c78", line: "#e1e4e8", accent: "#1f66d0", selected: "#0b47b8", veil: "rgb(246 247 249 / 68%)", unlit: [214, 218, 224] as Rgb };
const DARK = { back: [23, 25, 29] as Rgb, text: "#e3e6ea", faint: "#98a2ae", line: "#2f333b", accent: "#7db4ff", selected: "#1a5fe8", veil: "rgb(15 16 19 / 66%)", unlit: [70, 75, 85] as Rgb };

let current = LIGHT;

export function setDark(dark: boolean): void {
  current = dark ? DARK : LIGHT;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

export function isDark(): boolean {
  return current === DARK;
}

export function theme(): typeof LIGHT {
  return current;
}

export function mix(one: Rgb, other: Rgb, part: number): Rgb {
  return [one[0] + (other[0] - one[0]) * part, one[1] + (other[1] - one[1]) * part, one[2] + (other[2] - one[2]) * part];
}

export function css([red, green, blue]: Rgb): string {
  return `rgb(${Math.round(red)} ${Math.round(green)} ${Math.round(blue)})`;
}

/** As a pixel of an `ImageData`, on a little-endian machine. */
export function pixel(colour: Rgb): number {
  return (255 << 24) | (colour[2] << 16) | (colour[1] << 8) | colour[0];
}

export function categoryColour(category: string): Rgb {
  return CATEGORIES[category] ?? NEUTRAL;
}

/** A tint for each module and a shade for each function, so that neighbours of one category differ. */
export function varied(base: Rgb, module: number, func: number): Rgb {
  const tint = base === LIBRARY ? mix(base, LIBRARY_TINTS[module % LIBRARY_TINTS.length] ?? base, 0.5) : base;
  return mix(tint, WHITE, ((func * 7) % 5) * 0.035);
}

/** A hue for each name, at a lightness on which dark text can be read. */
export function nameColour(name: string): Rgb {
  let hash = 0x811c9dc5;
  for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
  const hue = (2 * Math.PI * (Math.imul(hash ^ (hash >>> 15), 0x9e3779b1) >>> 0)) / 2 ** 32;
  const channel = (third: number): number => 190 + 60 * Math.cos(hue - (2 * Math.PI * third) / 3);
  return [channel(0), channel(1), channel(2)];
}

/** Large bright areas glare on a dark page. */
export function frameColour(base: Rgb, isInlined: boolean, isLit: boolean): Rgb {
  const shaded = mix(base, WHITE, isInlined ? 0.4 : 0);
  return mix(shaded, theme().back, isLit ? (isDark() ? 0.12 : 0) : isDark() ? 0.8 : 0.76);
}

export function swatch(colour: Rgb, kind = ""): HTMLElement {
  const element = make("i", `swatch ${kind}`);
  element.style.backgroundColor = css(colour);
  return element;
}
