/** The rows of the Source view: a function's listing, with the cost of each line and instruction. */

import type { App } from "../app";
import type { Instruction, Listing, SourceFile } from "../data/page";
import type { Profile } from "../data/profile";
import type { PlaceCost, Places } from "../model/places";
import { lowerBound } from "../model/selection";
import { tokenize, type Token } from "../ui/syntax";

const NO_COST: PlaceCost = { self: 0, total: 0 };
const NO_DEBUG_INFO = "No lines are known. Build it with -g, or give its debug file with --symbol-dir.";
const NOT_EMBEDDED = "The page holds the code of the heaviest functions only. `calor view` finds that of any function.";

export interface Line extends PlaceCost {
  kind: "code" | "heading" | "note";
  /** A line's number or an address. */
  label: string;
  text: string;
  tokens?: Token[];
  remark: string;
  /** File and line, which tie an instruction to its source. */
  place: string;
}

const plain = (kind: Line["kind"], text: string): Line => ({ ...NO_COST, kind, label: "", text, remark: "", place: "" });
const baseName = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

export async function listingOf(app: App, profile: Profile, func: number): Promise<Listing> {
  const missing = (trouble: string): Listing => ({ files: [], absence: "", bodies: [], trouble });
  if (!app.served) return (await profile.embeddedListing(func)) ?? missing(NOT_EMBEDDED);
  try {
    const response = await fetch(`listing/${app.profiles.indexOf(profile)}/${func}`);
    return ((await response.json()) as Listing | null) ?? missing("It has no weight.");
  } catch {
    return missing("`calor view` does not answer. It may have been stopped.");
  }
}

const rowsByFile = new WeakMap<SourceFile, Map<number, Line>>();

/** A file's lines by number, with no cost. Each run of them is coloured by itself. */
function rowsOf(file: SourceFile): Map<number, Line> {
  const known = rowsByFile.get(file);
  if (known) return known;
  const [rows, { path, lines }] = [new Map<number, Line>(), file];
  for (let from = 0, to = 1; from < lines.length; from = to++) {
    while (lines[to]?.number === lines[to - 1]!.number + 1) to++;
    const run = lines.slice(from, to);
    const tokens = tokenize(path, run.map(({ text }) => text));
    run.forEach(({ number, text }, index) => rows.set(number, { ...codeLine(path, number), text, tokens: tokens[index] }));
  }
  rowsByFile.set(file, rows);
  return rows;
}

function codeLine(path: string, number: number): Line {
  return { ...plain("code", ""), label: `${number}`, place: `${path}:${number}` };
}

export function sourceLines(places: Places, listing: Listing, isScript: boolean): Line[] {
  const weight = (costs: Map<number, PlaceCost>): number => [...costs.values()].reduce((sum, { total }) => sum + total, 0);
  return [...places.files].sort((a, b) => weight(b[1]) - weight(a[1])).flatMap(([path, costs]) => {
    if (!path) return [{ ...plain("note", listing.bodies.length > 0 ? NO_DEBUG_INFO : "No lines are known."), self: costs.get(0)!.self, total: costs.get(0)!.total }];
    const file = listing.files.find((each) => each.path === path);
    const rows = file ? rowsOf(file) : new Map<number, Line>();
    const lines = [plain("heading", path)];
    if (!file && listing.absence) lines.push(plain("note", listing.absence));
    if (file?.isNewer) lines.push(plain("note", "The file is newer than the binary, so its lines may have moved."));
    if (isScript && costs.size === 1) lines.push(plain("note", "The samples know only one line. In a .cpuprofile, that is the line on which the function begins."));
    let last = 0;
    for (const number of [...new Set([...rows.keys(), ...costs.keys()])].sort((a, b) => a - b)) {
      if (file && number > last + 1) lines.push(plain("note", "…"));
      const [row, cost] = [rows.get(number) ?? codeLine(path, number), costs.get(number)];
      lines.push(cost ? { ...row, self: cost.self, total: cost.total } : row);
      last = number;
    }
    return file?.hasMore ? [...lines, plain("note", "…")] : lines;
  });
}

export function instructionLines(places: Places, listing: Listing): Line[] {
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
