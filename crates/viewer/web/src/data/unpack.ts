/** Reads what `pack.rs` writes. */

import type { Column, Packed } from "./page";

async function inflate(packed: Packed): Promise<Uint8Array> {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new DecompressionStream("deflate");
  const writer = stream.writable.getWriter();
  const [, , result] = await Promise.all([writer.write(bytes), writer.close(), new Response(stream.readable).arrayBuffer()]);
  return new Uint8Array(result);
}

export async function inflateJson<T>(packed: Packed): Promise<T> {
  return JSON.parse(new TextDecoder().decode(await inflate(packed))) as T;
}

type Numbers = Uint8Array | Uint16Array | Int32Array | Uint32Array | Float64Array;

/** Each of a table's columns, inflated. */
export async function inflateColumns<Name extends string>(table: Record<Name, Column>): Promise<Record<Name, InflatedColumn>> {
  const inflated = Object.entries<Column>(table).map(async ([name, column]) => [name, new InflatedColumn(column, await inflate(column.bytes))]);
  return Object.fromEntries(await Promise.all(inflated)) as Record<Name, InflatedColumn>;
}

/** Every column is read into this first. A loop that fills several types of array is several times as slow. */
export class Scratch {
  private values = new Float64Array(0);

  take(length: number): Float64Array {
    if (this.values.length < length) this.values = new Float64Array(length);
    return this.values.subarray(0, length);
  }
}

export class InflatedColumn {
  constructor(private readonly column: Column, private readonly bytes: Uint8Array) {}

  decode<T extends Numbers>(type: new (values: ArrayLike<number>) => T, scratch: Scratch): T {
    const values = scratch.take(this.column.length);
    readVarints(this.bytes, values);
    if (this.column.isDelta) addUp(values);
    return new type(values);
  }
}

function readVarints(bytes: Uint8Array, values: Float64Array): void {
  for (let index = 0, at = 0; index < values.length; index++) {
    let byte = bytes[at++]!;
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = bytes[at++]!;
      value += (byte & 127) * scale;
    }
    values[index] = value;
  }
}

function addUp(deltas: Float64Array): void {
  for (let index = 0, value = 0; index < deltas.length; index++) deltas[index] = value += signed(deltas[index]!);
}

/** Undoes the zigzag that makes small negative numbers short. */
export function signed(value: number): number {
  return value & 1 ? -(value + 1) / 2 : value / 2;
}
