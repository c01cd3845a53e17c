/** Numbers as `calor report` prints them. */

import type { Unit } from "./data";

export function percent(part: number, whole: number): string {
  return `${(whole === 0 ? 0 : (100 * part) / whole).toFixed(2)}%`;
}

export function amount(weight: number, unit: Unit): string {
  if (unit !== "nanoseconds") return weight.toLocaleString("en") + (unit === "count" ? "" : ` ${unit}`);
  if (weight >= 1e9) return `${(weight / 1e9).toFixed(2)} s`;
  return weight >= 1e6 ? `${(weight / 1e6).toFixed(1)} ms` : `${(weight / 1e3).toFixed(0)} µs`;
}
