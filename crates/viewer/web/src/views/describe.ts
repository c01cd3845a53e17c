/** How functions and frames look and are described, the same in every view. */

import type { App } from "../app";
import type { FunctionInfo } from "../data/profile";
import { UNSAMPLED } from "../model/search";
import type { Look } from "../ui/boxes";
import { categoryColour, frameColour, nameColour, swatch, varied } from "../ui/colours";
import { button, make } from "../ui/dom";
import { amount, bare, percent, share } from "../ui/format";
import type { Column } from "../ui/grid";
import type { Tip } from "../ui/tooltip";

export interface Frame {
  func: number;
  category: number;
  inlined: boolean;
  total: number;
  joined: number;
  waiting: number;
}

/** In wall time, a frame that only waits has the colour of waiting. */
function categoryOf(app: App, { category, total, waiting }: Frame): string {
  return total > 0 && waiting === total ? "waiting" : app.profile.categories[category]!;
}

export function lookOf(app: App, frame: Frame): Look {
  const { short, isCut, module, isRemark, isUnsampled } = app.profile.functions[frame.func]!;
  const isLit = app.found?.functions[frame.func] ?? true;
  const { inlined } = frame;
  const base = app.state.byName && !isRemark ? nameColour(short) : varied(categoryColour(categoryOf(app, frame)), module, frame.func);
  const [colour, label] = [frameColour(base, inlined, isLit), isUnsampled ? `${UNSAMPLED} ${short}` : short];
  return { colour, label, isLit, isSelected: frame.func === app.state.func, isInlined: inlined, isCut, joined: share(frame.joined, frame.total) };
}

/** The switch between colours by category and by name. */
export function colourToggle(app: App): { element: HTMLElement; render(): void } {
  const element = button({ class: "toggle", title: "A colour for each function, so that phases stand out (v)" }, () => app.set({ byName: !app.state.byName }), "Colour by name");
  return { element, render: () => void (element.ariaPressed = `${app.state.byName}`) };
}

export function placeOf({ file, line }: FunctionInfo): string {
  return line > 0 ? `${file}:${line}` : file;
}

/** A weight, and its share of the selection. */
export function figure(app: App, label: string, weight: number): string[] {
  return [label, amount(weight, app.event.unit), percent(weight, app.weights.whole)];
}

export function tipOf(app: App, frame: Frame, figures: string[][]): Tip {
  const info = app.profile.functions[frame.func]!;
  const [tag, place] = [app.profile.data.categoryWords[frame.category] ?? "", placeOf(info)];
  const isTagged = !tag || info.name.endsWith(tag) || info.name.endsWith(`(${tag})`);
  return {
    title: info.isUnsampled ? `${UNSAMPLED} ${info.name}` : isTagged ? info.name : `${info.name} (${tag})`,
    mark: swatch(categoryColour(categoryOf(app, frame))),
    figures: frame.waiting > 0 ? [...figures, figure(app, "Waiting", frame.waiting)] : figures,
    notes: [
      info.isCode && !place.includes(info.moduleName) && info.moduleName,
      place,
      info.isUnsampled && "No sample saw this part of the thread, so its functions are not known.",
      frame.inlined && "Inlined into its caller.",
      frame.joined > 0 && `Inferred in ${percent(frame.joined, frame.total)} of this: an earlier Calor took it from another moment, and it may be wrong.`,
      info.isCut && "The callers of these stacks are not known. The summary says why.",
    ],
  };
}

export function functionSwatch(app: App, func: number, category = app.profile.functions[func]!.category): HTMLElement {
  return swatch(categoryColour(app.profile.categories[category]!), app.profile.functions[func]!.isCut ? "cut" : "");
}

/** A function's colour and name, for an element of the class `name`. A remark is set so that it looks like no function. */
export function nameOf(app: App, func: number, category?: number): HTMLElement[] {
  const { name, short, isRemark, isUnsampled } = app.profile.functions[func]!;
  const text = make(app.found?.functions[func] ? "mark" : "span", { title: name, class: isRemark ? "remark" : "" }, short);
  return [functionSwatch(app, func, category), ...(isUnsampled ? [make("em", "remark", UNSAMPLED)] : []), text];
}

interface Named {
  func: number;
  category?: number;
  inlined?: boolean;
}

export function nameColumn<T extends Named>(app: App, title = "Function"): Column<T> {
  const info = ({ func }: T): FunctionInfo => app.profile.functions[func]!;
  return {
    title,
    width: "minmax(120px, 1fr)",
    kind: "name",
    cell: (item) => [...nameOf(app, item.func, item.category), ...(item.inlined ? [make("small", "", "inlined")] : [])],
    order: (item) => info(item).short.toLowerCase(),
  };
}

export function moduleColumn<T extends Named>(app: App): Column<T> {
  const name = ({ func }: T): string => app.profile.functions[func]!.moduleName;
  return { title: "Module", width: "minmax(60px, 16%)", kind: "faint", cell: name, order: name };
}

/** A share of the selection with a bar, and unless it is `narrow` the weight too. */
export function weightColumn<T>(app: App, title: string, weight: (item: T) => number | undefined, narrow = false): Column<T> {
  const cell = (value: number): HTMLElement[] => [
    ...(narrow ? [] : [make("span", "weight", bare(value, app.event.unit))]),
    make("span", "share", percent(value, app.weights.whole)),
  ];
  return {
    title,
    width: narrow ? "76px" : "var(--weight-column)",
    kind: "number",
    cell: (item) => (weight(item) ? cell(weight(item)!) : ""),
    order: (item) => weight(item) ?? 0,
    bar: (item) => share(weight(item) ?? 0, app.weights.whole),
  };
}

/** The colours and marks that the selection has. */
export function legendOf(app: App, showsJoins = true): HTMLElement[] {
  const { tree, weights, profile } = app;
  const categories = new Set<number>();
  let [inlined, cut, joined] = [false, false, false];
  for (let node = 1; node < tree.size; node++) {
    if (weights.total[node]! * 2000 <= weights.whole) {
      node = tree.end[node]! - 1;
      continue;
    }
    categories.add(tree.category[node]!);
    inlined ||= tree.inlined[node] === 1;
    joined ||= showsJoins && weights.joined[node]! > 0;
    cut ||= profile.functions[tree.func[node]!]!.isCut;
  }
  const names = profile.categories.filter((name, index) => name && !app.state.byName && (categories.has(index) || (name === "waiting" && weights.waiting[0])));
  const marks = Object.entries({ inlined, inferred: joined, cut }).flatMap(([name, isThere]) => (isThere ? [name] : []));
  return [
    ...names.map((name) => make("li", "", swatch(categoryColour(name)), profile.wordFor(name))),
    ...marks.map((name) => make("li", name, swatch(frameColour(categoryColour(""), name === "inlined", true), name), name)),
  ];
}
