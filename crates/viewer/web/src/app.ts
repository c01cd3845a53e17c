/** The state, its history, and what follows from it. Views read from here, and change it with `set`. */

import type { DiffData, EventData } from "./data/page";
import type { Span } from "./data/span";
import type { Profile } from "./data/profile";
import { memo } from "./memo";
import { functionsAround } from "./model/branches";
import { stepsOn, threadsOn } from "./model/comparison";
import { reshaped, threadsApart, transformOf, type Step } from "./model/reshape";
import { Found } from "./model/search";
import { wholeTree, type MergedTree, type Tree } from "./model/tree";
import { Weights } from "./model/weights";
import { format, parse, VIEWS, type State, type ViewName } from "./state";

/** Browsers limit how often the URL may change. */
const SETTLE_MS = 250;
const NO_EVENT: EventData = { name: "", unit: "count", parts: [], nanoseconds: 0, isWait: false, isInterval: false, isLeading: false, findings: [] };

export interface View {
  readonly element: HTMLElement;
  /** Called after every change while the view is shown. */
  render(): void;
  /** Takes the keyboard. */
  focus(): void;
}

export class App {
  state: State;
  onChange = (): void => {};
  /** The gesture that made the last change. All of its changes are one step for Back. */
  private gesture: string | undefined;
  private pending: number | undefined;
  private spent: Weights | undefined;

  private readonly wholeTree = memo(wholeTree);
  private readonly shaped = memo((profile: Profile, whole: MergedTree, steps: readonly Step[], own: boolean) => {
    return reshaped(profile, whole, steps.map((step) => transformOf(profile, step)), own);
  });
  private readonly split = memo((profile: Profile, tree: Tree, apart: boolean) => (apart ? threadsApart(profile, tree) : tree));
  private readonly weighed = memo((tree: Tree, event: EventData, threads: readonly number[], range: Span | undefined) => {
    return (this.spent = new Weights(this.profile, tree, { event, threads, range }, this.spent));
  });
  private readonly searched = memo((tree: Tree, query: string) => (query ? new Found(this.profile, tree, query) : undefined));
  private readonly matchedOf = memo((found: Found | undefined, weights: Weights) => found?.weigh(weights));
  private readonly ranked = memo((found: Found | undefined, weights: Weights) => found?.ranked(weights) ?? []);

  constructor(readonly profiles: Profile[], readonly diffs: DiffData[], readonly served: boolean) {
    this.state = this.fromUrl();
    addEventListener("popstate", () => {
      clearTimeout(this.pending);
      this.pending = this.gesture = undefined;
      // What is the same stays the same object, so that nothing is worked out again for it.
      const [old, next] = [this.state, this.fromUrl()];
      const changed = Object.entries(next).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(old[name as keyof State]));
      this.state = { ...old, ...Object.fromEntries(changed) };
      this.onChange();
    });
  }

  get profile(): Profile {
    return this.profiles[this.state.side]!;
  }

  get event(): EventData {
    return this.profile.data.events[this.state.event] ?? NO_EVENT;
  }

  get tree(): Tree {
    return this.split(this.profile, this.merged, this.state.apart);
  }

  /** The tree before threads are set apart. */
  get merged(): MergedTree {
    const { profile, state } = this;
    return this.shaped(profile, this.wholeTree(profile, state.tiers), state.steps, state.own);
  }

  get weights(): Weights {
    return this.weighed(this.tree, this.event, this.state.threads, this.state.range);
  }

  get found(): Found | undefined {
    return this.searched(this.tree, this.state.query);
  }

  /** By node, the weight whose stacks have a match. */
  get matched(): Float64Array | undefined {
    return this.matchedOf(this.found, this.weights);
  }

  /** The functions that match the search, in the order in which next goes through them. */
  get matches(): number[] {
    return this.ranked(this.found, this.weights);
  }

  /** The selected function. Views that are about one function take the best match or the hottest if none is, and Source the hottest that has a file. */
  get selected(): number | undefined {
    if (this.state.func !== undefined || (this.view !== "function" && this.view !== "source")) return this.state.func;
    if (this.matches.length > 0) return this.matches[0];
    const code = this.weights.costs().map(({ func }) => func).filter((func) => this.profile.functions[func]!.isCode);
    return (this.view === "source" ? code.find((func) => this.profile.functions[func]!.file) : undefined) ?? code[0];
  }

  /** The views that make sense for the profile. */
  get views(): ViewName[] {
    const { hasTimes, hasStacks, series } = this.profile.data;
    const hasSamples = series.length > 0;
    const isUseful: Record<ViewName, boolean> = {
      summary: true,
      timeline: hasTimes,
      flame: hasStacks,
      chart: hasTimes && hasStacks,
      tree: hasStacks,
      heavy: hasSamples,
      function: hasStacks,
      source: hasSamples,
      diff: this.diffs.length > 0 || !!this.state.baseline,
    };
    return VIEWS.filter((view) => isUseful[view]);
  }

  get view(): ViewName {
    return this.views.includes(this.state.view) ? this.state.view : "summary";
  }

  set(change: Partial<State>, gesture?: string): void {
    const goesOn = gesture !== undefined && gesture === this.gesture;
    if (!goesOn && this.pending !== undefined) this.settle();
    const before = format(this.state, this.profiles);
    this.state = { ...this.state, ...change };
    const after = format(this.state, this.profiles);
    if (goesOn) {
      this.pending ??= setTimeout(() => this.settle(), SETTLE_MS);
    } else if (after !== before) {
      history.pushState(null, "", after);
      this.gesture = gesture;
    }
    this.onChange();
  }

  endGesture(): void {
    if (this.pending !== undefined) this.settle();
    this.gesture = undefined;
  }

  /** The root is no function, and selects none. */
  select(func: number): void {
    this.set({ func: func === this.profile.root ? undefined : func }, "select");
  }

  /** The selection moves to the best match, so that what is highlighted is what the keys act on. A zoom stays if it has one. */
  search(query: string): void {
    if (!query) return this.set({ query }, "search");
    const { tree, weights, state, view } = this;
    const matches = this.ranked(this.searched(tree, query), weights);
    const isZoomed = state.zoom.length > 0 && !state.inverted && (view === "flame" || view === "summary");
    const inZoom = isZoomed ? functionsAround(weights, state.zoom) : undefined;
    this.set({ query, func: matches.find((func) => inZoom?.has(func)) ?? matches[0] }, "search");
  }

  /** Selects the next match, or with a `step` of -1 the one before. */
  turn(step: number): void {
    const { matches } = this;
    const place = matches.indexOf(this.state.func ?? -1);
    if (matches.length > 0) this.set({ func: matches.at((place < 0 ? Math.min(0, step) : place + step) % matches.length), zoom: [] }, "select");
  }

  /** Shows the source of a function, or what there is to show of a frame that is no code. */
  open(func: number): void {
    if (this.profile.functions[func]!.isCode) this.set({ func, view: "source" });
    else if (func !== this.profile.root && this.views.includes("function")) this.set({ func, view: "function" });
  }

  /** The other profile numbers its threads and functions in its own way, so what it has of the same names carries over. */
  showSide(side: number): void {
    const [{ state, profile }, other] = [this, this.profiles[side]!];
    const kept = new URLSearchParams(format(state, this.profiles).slice(1));
    const fields = new URLSearchParams([...kept].filter(([name]) => ["view", "time", "search", "own", "tiers", "inverted", "by-name"].includes(name)));
    fields.set("side", `${side}`);
    fields.set("event", this.event.name);
    this.set({ ...parse(`#${fields}`, this.profiles, "summary"), steps: stepsOn(other, profile, state.steps), threads: threadsOn(other, profile, state.threads) });
  }

  private settle(): void {
    clearTimeout(this.pending);
    this.pending = undefined;
    history.replaceState(null, "", format(this.state, this.profiles));
  }

  private fromUrl(): State {
    return parse(location.hash, this.profiles, this.diffs.length > 0 ? "diff" : "summary");
  }
}
