/** A profile as columns: sample → stack → frame → locations → function. No sample or stack is an object. */

import type { CodeColumns, Listing, ProfileData, SampleColumns, Texts } from "./page";
import { inflateColumns, inflateJson, Scratch, signed, type InflatedColumn } from "./unpack";

/** The tiers in which a script's function may run, and the other tags that ArkTS writes after a name. */
const TIERS = ["AINT", "AINT-D", "CINT", "AOT", "JIT"];
const TAGS = [...TIERS, "BUILTIN", "NAPI", "ARKUI_ENGINE", "RUNTIME", "GC"];
const MACHINE_CODE = ["application", "library", "kernel"];

export interface FunctionInfo {
  name: string;
  short: string;
  /** What another profile in the page calls it too. */
  stable: string;
  /** Its own number, or for a function with a tag that of the recorded one. */
  base: number;
  /** -1 for none. */
  module: number;
  moduleName: string;
  category: number;
  /** The first place in its source that was recorded. */
  file: string;
  line: number;
  isCut: boolean;
  isCode: boolean;
  /** Whether it is a frame that Calor adds, such as `[cut]`. */
  isRemark: boolean;
  isOwn: boolean;
  /** Whether it stands for the unsampled weight of the threads whose name it has. */
  isUnsampled: boolean;
}

/** The samples of one event and thread. */
export interface Series {
  event: number;
  thread: number;
  from: number;
  to: number;
}

type Inflated<Table> = Record<keyof Table, InflatedColumn>;

export class Profile {
  /** The recorded functions, then those that stand for a module, a thread, missing frames, the root, and a function with a tag. */
  readonly functions: FunctionInfo[];
  readonly firstModule: number;
  readonly firstThread: number;
  readonly hidden: number;
  readonly noOwnCode: number;
  readonly root: number;
  readonly hasOwnCode: boolean;
  readonly hasTiers: boolean;
  /** Whether a runtime's own profiler wrote it, and gave the tiers. ArkTS's does. */
  readonly isOfTiers: boolean;
  /** For each location, its function with the tag of its frame. */
  readonly tagged: Int32Array;
  /** Those of the profile, and a last one for what is in none. */
  readonly categories: string[];
  readonly series: Series[] = [];
  /** A frame's locations run from its `first` to the next frame's. */
  readonly frames: { offset: Float64Array; category: Uint8Array; isTagged: Uint8Array; first: Int32Array };
  /** `file` is 0 for none, and otherwise counts from 1. */
  readonly locations: { func: Int32Array; file: Int32Array; line: Float64Array };
  /** In depth-first order. A root's parent is -1, and its depth 0. */
  readonly stacks: { depth: Int32Array; parent: Int32Array; frame: Int32Array };
  readonly samples: { stack: Int32Array; time: Float64Array; weight: Float64Array; count: Uint32Array; joined: Uint16Array; category: Uint8Array };
  private listings?: Promise<Record<number, Listing>>;

  static async load(data: ProfileData): Promise<Profile> {
    const [texts, code, samples] = await Promise.all([inflateJson<Texts>(data.texts), inflateColumns(data.code), inflateColumns(data.samples)]);
    return new Profile(data, texts, code, samples);
  }

  private constructor(readonly data: ProfileData, readonly texts: Texts, code: Inflated<CodeColumns>, samples: Inflated<SampleColumns>) {
    const scratch = new Scratch();
    const modules = code.functionModule.decode(Int32Array, scratch);
    this.frames = {
      offset: code.frameOffset.decode(Float64Array, scratch),
      category: code.frameCategory.decode(Uint8Array, scratch),
      isTagged: code.frameIsTagged.decode(Uint8Array, scratch),
      first: code.frameFirstLocation.decode(Int32Array, scratch),
    };
    this.locations = {
      func: code.locationFunction.decode(Int32Array, scratch),
      file: code.locationFile.decode(Int32Array, scratch),
      line: code.locationLine.decode(Float64Array, scratch),
    };
    this.stacks = linkStacks(code.stackDepth.decode(Int32Array, scratch), code.stackFrame.decode(Int32Array, scratch), this.frames.offset.length);
    const stack = samples.stack.decode(Int32Array, scratch);
    this.samples = {
      stack,
      category: pick(code.stackCategory.decode(Uint8Array, scratch), stack),
      time: samples.time.decode(Float64Array, scratch),
      weight: samples.weight.decode(Float64Array, scratch),
      count: samples.count.decode(Uint32Array, scratch),
      joined: samples.joined.decode(Uint16Array, scratch),
    };
    const fineTimes = samples.fineTime.decode(Uint16Array, scratch);
    let [from, fine] = [0, 0];
    for (const { event, thread, length } of data.series) {
      this.series.push({ event, thread, from, to: from + length });
      if (data.events[event]!.isInterval) for (let sample = from; sample < from + length; sample++) this.samples.time[sample]! += fineTimes[fine++]! / 1000;
      from += length;
    }

    this.categories = [...data.categories, ""];
    const none = data.categories.length;
    const functions: FunctionInfo[] = (this.functions = []);
    const add = (name: string, module = -1, more: Partial<FunctionInfo> = {}): number => {
      const { name: moduleName = "", isCode = false } = data.modules[module] ?? {};
      const marks = { isCut: false, isCode: false, isRemark: !isCode, isOwn: false, isUnsampled: false };
      return functions.push({ name, short: name, stable: name, base: functions.length, module, moduleName, category: none, file: "", line: 0, ...marks, ...more }) - 1;
    };
    const own = code.functionIsOwn.decode(Uint8Array, scratch);
    data.names.forEach((short, func) => {
      const [module, name] = [data.modules[modules[func]!]!, texts.fullNames[func] || short];
      const marks = { isCut: module.isCut, isCode: module.isCode, isOwn: own[func] === 1, isUnsampled: module.isUnsampled && name !== module.name };
      add(name, modules[func], { short, stable: texts.stableNames[func] || name, ...marks });
    });
    this.hasOwnCode = own.includes(1);
    this.firstModule = functions.length;
    data.modules.forEach(({ name }, module) => add(name, module));
    this.firstThread = functions.length;
    data.threads.forEach((_, thread) => add(this.threadName(thread)));
    [this.hidden, this.noOwnCode, this.root] = [add("[hidden]"), add("[no own code]"), add("all")];
    this.placeFunctions();
    this.tagged = this.tagFunctions();
    const has = (names: string[]): boolean => names.some((name) => this.frames.category.includes(data.categories.indexOf(name)));
    this.hasTiers = has(TIERS);
    this.isOfTiers = this.hasTiers && !has(MACHINE_CODE);
  }

  threadName(thread: number): string {
    const { name, tid } = this.data.threads[thread]!;
    return tid === 0 ? name || "all threads" : `${name} (tid ${tid})`.trimStart();
  }

  /** What people read for a category. */
  wordFor(category: string): string {
    return this.data.categoryWords[this.categories.indexOf(category)] ?? category;
  }

  /** The category of something that has been seen in two. A script's function that ran in several tiers is just JS. */
  blend(known: number, next: number): number {
    if (known === next || known === this.categories.length - 1) return next;
    return this.data.scriptCategories.includes(known) ? this.data.scriptCategories[0]! : known;
  }

  /** The listing that came in the page, if one did. */
  async embeddedListing(func: number): Promise<Listing | undefined> {
    return (await (this.listings ??= inflateJson(this.data.listings)))[func];
  }

  private tagFunctions(): Int32Array {
    const { first, category } = this.frames;
    const [tagged, known, isTag] = [this.locations.func.slice(), new Map<number, number>(), this.categories.map((name) => TAGS.includes(name))];
    for (let frame = 0; frame < category.length; frame++) {
      const kind = category[frame]!;
      for (let at = first[frame]!; isTag[kind] && at < first[frame + 1]!; at++) {
        const [info, tag] = [this.functions[tagged[at]!]!, `(${this.data.categoryWords[kind]!})`];
        const key = info.base * isTag.length + kind;
        if (!info.isCode || info.name === tag) continue;
        if (!known.has(key)) {
          known.set(key, this.functions.length);
          this.functions.push({ ...info, name: `${info.name} ${tag}`, short: `${info.short} ${tag}`, stable: `${info.stable} ${tag}`, category: kind });
        }
        tagged[at] = known.get(key)!;
      }
    }
    return tagged;
  }

  private placeFunctions(): void {
    const { first, category } = this.frames;
    for (let frame = 0; frame < category.length; frame++) {
      for (let at = first[frame]!; at < first[frame + 1]!; at++) {
        const info = this.functions[this.locations.func[at]!]!;
        const library = this.functions[this.firstModule + info.module]!;
        info.category = this.blend(info.category, category[frame]!);
        library.category = this.blend(library.category, category[frame]!);
        library.isOwn ||= info.isOwn;
        if (this.locations.file[at] === 0) continue;
        const file = this.texts.files[this.locations.file[at]! - 1]!;
        const line = this.locations.line[at]!;
        if (info.line === 0 || (file === info.file && line > 0 && line < info.line)) [info.file, info.line] = [file, line];
      }
    }
  }
}

function pick(values: Uint8Array, places: Int32Array): Uint8Array {
  const picked = new Uint8Array(places.length);
  for (let index = 0; index < places.length; index++) picked[index] = values[places[index]!]!;
  return picked;
}

/** A stack's frame is given as the difference from the last frame that its caller's frame called. */
function linkStacks(depth: Int32Array, frame: Int32Array, frameCount: number): Profile["stacks"] {
  const parent = new Int32Array(depth.length);
  const lastCallee = new Int32Array(frameCount + 1);
  const path: number[] = [];
  for (let stack = 0; stack < depth.length; stack++) {
    const level = depth[stack]!;
    const caller = level === 0 ? -1 : path[level - 1]!;
    const slot = caller < 0 ? frameCount : frame[caller]!;
    frame[stack] = lastCallee[slot] = lastCallee[slot]! + signed(frame[stack]!);
    parent[stack] = caller;
    path[level] = stack;
  }
  return { depth, parent, frame };
}
