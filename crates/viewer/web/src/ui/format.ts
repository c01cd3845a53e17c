/** Numbers as `calor report` prints them. */

import type { Unit } from "../data/page";
import type { Span } from "../data/span";

const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** Rust rounds an exact half to the even digit, and `toFixed` rounds it up. */
function fixed(value: number, digits: number): string {
  const isHalf = (value * 2 ** (digits + 1)) % 2 === 1;
  return (isHalf ? (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits : value).toFixed(digits);
}

export function grouped(value: number): string {
  return GROUPED.format(value);
}

export function share(part: number, whole: number): number {
  return whole === 0 ? 0 : part / whole;
}

export function percent(part: number, whole: number): string {
  return `${fixed(100 * share(part, whole), 2)}%`;
}

export function amount(weight: number, unit: Unit): string {
  if (unit === "bytes" && weight >= 1e9) return `${fixed(weight / 1e9, 2)} GB`;
  if (unit === "bytes" && weight >= 1e4) return weight >= 1e6 ? `${fixed(weight / 1e6, 1)} MB` : `${fixed(weight / 1e3, 1)} kB`;
  if (unit !== "nanoseconds") return grouped(weight) + (unit === "count" ? "" : ` ${unit}`);
  if (weight >= 1e9) return `${fixed(weight / 1e9, 2)} s`;
  return weight >= 1e6 ? `${fixed(weight / 1e6, 1)} ms` : `${fixed(weight / 1e3, 0)} µs`;
}

export function signed(change: number, unit: Unit): string {
  return (change < 0 ? "-" : "+") + amount(Math.abs(change), unit);
}

/** A change as a share of what there was before. */
export function relative(before: number, after: number): string {
  if (before === 0) return after === 0 ? "+0.0%" : "new";
  return `${after < before ? "-" : "+"}${fixed((100 * Math.abs(after - before)) / before, 1)}%`;
}

/** For a column, which has no room for the word `cycles`. */
export function bare(weight: number, unit: Unit): string {
  return amount(weight, unit === "cycles" ? "count" : unit);
}

export function duration(microseconds: number): string {
  return amount(microseconds * 1000, "nanoseconds");
}

/** A moment, with enough digits to tell it from one that is `step` away. */
export function moment(microseconds: number, step: number): string {
  const [scale, unit] = microseconds < 1e6 && step < 1e5 ? [1e3, "ms"] : [1e6, "s"];
  return `${(microseconds / scale).toFixed(Math.max(0, Math.ceil(Math.log10(scale / Math.max(1, step)) - 1e-9)))} ${unit}`;
}

export function spanText([start, end]: Span): string {
  const step = (end - start) / 20;
  return `${moment(start, step)} – ${moment(end, step)}`;
}
