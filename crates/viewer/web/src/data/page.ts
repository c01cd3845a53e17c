/** What the Rust side embeds in the page. Times are microseconds from the start of the recording. */

export type Unit = "nanoseconds" | "cycles" | "count" | "bytes";
export type ModuleKind = "program" | "library" | "kernel" | "anonymous" | "marker";
/** Base64 of a zlib stream. */
export type Packed = string;
export type Span = readonly [start: number, end: number];

export interface PageData {
  /** One, or the sides before and after. */
  profiles: ProfileData[];
  /** Packed JSON of `DiffData[]`, with one for each event that the sides share. */
  diffs: Packed | null;
  /** Whether `calor view` is there to be asked for listings. */
  served: boolean;
}

export interface ProfileData {
  title: string;
  facts: [string, string][];
  quality: [string, string][];
  events: EventData[];
  threads: ThreadData[];
  /** The samples come in runs of one event and thread, each in the order of time. */
  series: [event: number, thread: number, length: number][];
  modules: [name: string, kind: ModuleKind][];
  categories: string[];
  /** Those of a script's own functions. The first names no tier. */
  scriptCategories: number[];
  /** Functions, as reports shorten them. */
  names: string[];
  hasTimes: boolean;
  hasStacks: boolean;
  duration: number;
  /** JSON of `Texts`. */
  texts: Packed;
  /** See `profile.ts`. */
  columns: Packed;
  /** JSON of `Listing`s by function. */
  listings: Packed;
}

export interface EventData {
  name: string;
  unit: Unit;
  /** The recorded events that it is made of, and what their weights are multiplied by. Only wall time has two. */
  parts: [event: number, scale: number][];
  /** How long a weight of 1 lasts, or 0 if it is no time. */
  nanoseconds: number;
  isWait: boolean;
  findings: { title: string; evidence: string; advice: string }[];
}

export interface ThreadData {
  pid: number;
  tid: number;
  name: string;
  process: string;
}

export interface Texts {
  /** Empty where the short name is the whole name. */
  fullNames: string[];
  files: string[];
  markerNames: string[];
  spans: [thread: number, name: number, start: number, length: number, task: string | null][];
  counters: { thread: number; name: number; times: number[]; values: number[] }[];
}

export interface Listing {
  files: { path: string; isNewer: boolean; lines: [number, string][] }[];
  bodies: { host: string; instructions: Instruction[] }[];
  /** Why there is no machine code. */
  trouble: string | null;
}

export interface Instruction {
  /** In the module's file, as a frame's is. */
  offset: number;
  length: number;
  address: string;
  text: string;
  file: string | null;
  line: number;
  /** The functions that were inlined here. */
  inlined: string;
}

export interface DiffData {
  event: string;
  unit: Unit;
  /** A line for each total. The event's own comes first. */
  headlines: string[];
  method: string;
  /** The cells are those of `calor diff`. */
  rows: { name: string; rank: number; withCallees: boolean; before: number; after: number; margin: number; isSignificant: boolean; cells: string[] }[];
  names: [full: string, short: string][];
  /** The merged call tree, callers first. */
  nodes: [name: number, depth: number, before: number, after: number][];
}
