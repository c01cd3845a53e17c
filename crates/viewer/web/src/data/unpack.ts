/** Reads what `pack.rs` writes. */

import type { Packed } from "./page";

export async function inflate(packed: Packed): Promise<Uint8Array> {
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

/** Columns, each a count and then that many LEB128 numbers. */
export class Columns {
  private at = 0;
  /** Every column is read into this first. A loop that fills several types of array is several times as slow. */
  private room = new Float64Array(1);

  constructor(private readonly bytes: Uint8Array) {}

  plain<T extends Numbers>(type: new (values: ArrayLike<number>) => T): T {
    return new type(this.read(this.read(1)[0]!));
  }

  /** Each number is the difference from the one before. */
  differences<T extends Numbers>(type: new (values: ArrayLike<number>) => T): T {
    const values = this.read(this.read(1)[0]!);
    for (let index = 0, value = 0; index < values.length; index++) values[index] = value += signed(values[index]!);
    return new type(values);
  }

  private read(count: number): Float64Array {
    if (this.room.length < count) this.room = new Float64Array(count);
    const { bytes, room } = this;
    let { at } = this;
    for (let index = 0; index < count; index++) {
      let byte = bytes[at++]!;
      let value = byte & 127;
      for (let scale = 128; byte > 127; scale *= 128) {
        byte = bytes[at++]!;
        value += (byte & 127) * scale;
      }
      room[index] = value;
    }
    this.at = at;
    return room.subarray(0, count);
  }
}

/** Undoes the zigzag that makes small negative numbers short. */
export function signed(value: number): number {
  return value & 1 ? -(value + 1) / 2 : value / 2;
}
