/** A function's lines and instructions, with their cost in the selection. */

import type { App, View } from "../app";
import type { Instruction, Listing } from "../data/page";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { placesOf, type PlaceCost, type Places } from "../model/places";
import { lowerBound } from "../model/selection";
import type { Weights } from "../model/weights";
import { fill, make } from "../ui/dom";
import { amount, percent, share } from "../ui/format";
import { Grid, type Column } from "../ui/grid";
import { functionSwatch } from "./describe";

const NO_COST: PlaceCost = { self: 0, total: 0 };
const NOT_EMBEDDED = "The page holds the code of the heaviest functions only. `calor view` finds that of any function.";

interface Line extends PlaceCost {
  kind: "code" | "heading" | "note";
  /** A line's number or an address. */
  label: string;
  text: string;
  remark: string;
  /** File and line, which tie an instruction to its source. */
  place: string;
}

const plain = (kind: Line["kind"], text: string): Line => ({ ...NO_COST, kind, label: "", text, remark: "", place: "" });
const baseName = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

async function listingOf(app: App, profile: Profile, func: number): Promise<Listing> {
  const missing = (trouble: string): Listing => ({ files: [], bodies: [], trouble });
  if (!app.served) return (await profile.embeddedListing(func)) ?? missing(NOT_EMBEDDED);
  try {
    const response = await fetch(`listing/${app.profiles.indexOf(profile)}/${func}`);
    return ((await response.json()) as Listing | null) ?? missing("It has no weight.");
  } catch {
    return missing("`calor view` does not answer. It may have been stopped.");
  }
}

function sourceLines(places: Places, listing: Listing): Line[] {
  const weight = (costs: Map<number, PlaceCost>): number => [...costs.values()].reduce((sum, { total }) => sum + total, 0);
  return [...places.files].sort((a, b) => weight(b[1]) - weight(a[1])).flatMap(([path, costs]) => {
    if (!path) return [{ ...plain("note", "No lines are known. Build it with -g, or give its debug file with --symbol-dir."), self: costs.get(0)!.self, total: costs.get(0)!.total }];
    const file = listing.files.find((each) => each.path === path);
    const texts = new Map(file?.lines.map(({ number, text }) => [number, text]));
    const lines = [plain("heading", path)];
    if (!file && listing.trouble !== NOT_EMBEDDED) lines.push(plain("note", "The file was not found. --src-dir says where to look, and scripts are looked for only there."));
    if (file?.isNewer) lines.push(plain("note", "The file is newer than the binary, so its lines may have moved."));
    let last = Infinity;
    for (const number of [...new Set([...texts.keys(), ...costs.keys()])].sort((a, b) => a - b)) {
      if (file && number > last + 1) lines.push(plain("note", "…"));
      const { self, total } = costs.get((last = number)) ?? NO_COST;
      lines.push({ self, total, kind: "code", label: `${number}`, text: texts.get(number) ?? "", remark: "", place: `${path}:${number}` });
    }
    return lines;
  });
}

function instructionLines(places: Places, listing: Listing): Line[] {
  const offsets = [...places.offsets.keys()].sort((a, b) => a - b);
  let unlisted = places.whole.self;
  const line = ({ offset, length, address, text, file, line, inlined }: Instruction): Line => {
    const costs = offsets.slice(lowerBound(offsets, offset), lowerBound(offsets, offset + length)).map((at) => places.offsets.get(at)!);
    const [self, total] = [costs.reduce((sum, cost) => sum + cost.self, 0), costs.reduce((sum, cost) => sum + cost.total, 0)];
    unlisted -= self;
    const remark = [file && line > 0 && `${baseName(file)}:${line}`, inlined].filter(Boolean).join(" › ");
    return { self, total, kind: "code", label: address, text, remark, place: file ? `${file}:${line}` : "" };
  };
  const lines = listing.bodies.flatMap(({ host, instructions }) => [
    ...(listing.bodies.length > 1 || host ? [plain("heading", host ? `Inlined in ${host}` : "A part of the function")] : []),
    ...instructions.flatMap((each, index) => {
      const before = instructions[index - 1];
      return before && before.offset + before.length < each.offset ? [plain("note", "…"), line(each)] : [line(each)];
    }),
  ]);
  return lines.length > 0 && unlisted >= 1 ? [...lines, { ...plain("note", "In copies that are not listed"), self: unlisted }] : lines;
}

export function sourceView(app: App): View {
  let whole = NO_COST;
  let place = "";
  const cost = (title: string, part: keyof PlaceCost): Column<Line> => ({
    title,
    width: "72px",
    kind: "number",
    cell: (line) => (line[part] > 0 ? percent(line[part], whole.total) : ""),
    bar: (line) => share(line[part], whole.total),
  });
  const table = (label: string, number: Column<Line>, ...more: Column<Line>[]): Grid<Line> =>
    new Grid<Line>(label, {
      columns: [cost("Self", "self"), cost("Total", "total"), number, { title: label, width: "minmax(0, 3fr)", kind: "code", cell: ({ text }) => [make("span", { title: text }, text)] }, ...more],
      key: (line) => line.label + line.place || `${line.kind}${keys++}`,
      mark: (line) => (line.place && line.place === place ? `${line.kind} tied` : line.kind),
      select: (path) => tie(path[0]!.place, label === "Source" ? instructions : lines),
    });
  let keys = 0;
  const lines = table("Source", { title: "Line", width: "52px", kind: "number", cell: ({ label }) => label });
  const instructions = table(
    "Instructions",
    { title: "Address", width: "76px", kind: "number", cell: ({ label }) => label },
    { title: "From", width: "minmax(0, 1fr)", kind: "faint", cell: ({ remark }) => [make("span", { title: remark }, remark)] },
  );
  const shown = new Map<Grid<Line>, Line[]>();
  const chooseHeaviest = (grid: Grid<Line>, among: (line: Line) => boolean): Line | undefined => {
    const candidates = (shown.get(grid) ?? []).filter((line) => line.kind === "code" && among(line));
    const best = candidates.reduce((a, b) => (b.total > a!.total ? b : a), candidates[0]);
    grid.choose((line) => line === best);
    return best;
  };
  const tie = (chosen: string, other: Grid<Line>): void => {
    place = chosen;
    chooseHeaviest(other, (line) => place !== "" && line.place === place);
    for (const [grid, all] of shown) grid.show(all, grid === lines ? "It is not in the selection." : trouble);
  };
  let trouble = "";

  const heading = make("h2", "bar");
  const load = memo((profile: Profile, func: number) => listingOf(app, profile, func));
  let listed: Listing | undefined;
  const show = memo(async (weights: Weights, func: number | undefined) => {
    const info = func === undefined ? undefined : app.profile.functions[func];
    const say = (text: string): void => {
      shown.clear();
      lines.show([], text);
      instructions.show([], "");
    };
    if (func === undefined || !info?.isCode) {
      fill(heading, info?.short ?? "");
      return say(info ? "This frame is a remark, and has no code." : "The selection has no samples.");
    }
    const places = placesOf(weights, func);
    const [self, total] = [places.whole.self, places.whole.total].map((weight) => `${amount(weight, app.event.unit)} (${percent(weight, weights.whole)})`);
    const figures = make("small", { title: "The shares in both columns are of the total." }, `Self with inlined code ${self} · Total ${total}`);
    fill(heading, functionSwatch(app, func), make("span", { title: info.name }, info.short), figures);
    const slow = setTimeout(() => say("Loading…"), 150);
    const listing = await load(app.profile, func);
    clearTimeout(slow);
    if (weights !== app.weights || func !== app.subject) return;
    [whole, trouble] = [places.whole, listing.trouble ?? ""];
    shown.set(lines, sourceLines(places, listing)).set(instructions, instructionLines(places, listing));
    if (listing !== listed) for (const grid of shown.keys()) grid.reset();
    for (const [grid, all] of shown) grid.show(all, grid === lines ? "It is not in the selection." : trouble);
    if (listing === listed) return;
    listed = listing;
    place = chooseHeaviest(lines, () => true)?.place ?? "";
    chooseHeaviest(instructions, () => true);
  });
  return {
    element: make("div", "source column", heading, make("div", "halves", lines.element, instructions.element)),
    focus: () => lines.element.focus(),
    render: () => void show(app.weights, app.subject),
  };
}
