/** A stretch of time, in microseconds from the start of the recording. */
export type Span = readonly [start: number, end: number];
