/** A function's lines and instructions, with their cost in the selection. */

import type { App, View } from "../app";
import type { Listing } from "../data/page";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { placesOf, type PlaceCost } from "../model/places";
import type { Weights } from "../model/weights";
import { button, copy, fill, make } from "../ui/dom";
import { amount, percent, share } from "../ui/format";
import { Grid, type Column } from "../ui/grid";
import { splitter } from "../ui/splitter";
import { coloured } from "../ui/syntax";
import { functionSwatch } from "./describe";
import { instructionLines, listingOf, sourceLines, type Line } from "./source-lines";

const TAB_WIDTH = 4;

/** Makes the column of text as wide as the longest line, so that the table scrolls sideways. */
function fitText(grid: Grid<Line>, lines: Line[]): void {
  const length = ({ kind, text }: Line): number => (kind === "code" ? text.replaceAll("\t", " ".repeat(TAB_WIDTH)).length : 0);
  grid.element.style.setProperty("--letters", `${lines.reduce((most, line) => Math.max(most, length(line)), 0)}`);
}

export function sourceView(app: App): View {
  let whole: PlaceCost = { self: 0, total: 0 };
  let place = "";
  const cost = (title: string, part: keyof PlaceCost): Column<Line> => ({
    title,
    about: "As a share of this function's total",
    width: "76px",
    kind: "number",
    cell: (line) => (line[part] > 0 ? percent(line[part], whole.total) : ""),
    bar: (line) => share(line[part], whole.total),
  });
  const table = (label: string, number: Column<Line>, ...more: Column<Line>[]): Grid<Line> =>
    new Grid<Line>(label, {
      columns: [cost("Self", "self"), cost("Total", "total"), number, { title: label, width: "minmax(var(--text-width), 3fr)", kind: "code", cell: ({ text, tokens }) => (tokens ? [coloured(tokens)] : text) }, ...more],
      key: (line) => line.label + line.place || `${line.kind}${keys++}`,
      mark: (line) => (line.place && line.place === place ? `${line.kind} tied` : line.kind),
      select: (path) => tie(path[0]!.place, label === "Source" ? instructions : lines),
    });
  let keys = 0;
  const lines = table("Source", { title: "Line", width: "52px", kind: "number", cell: ({ label }) => label });
  const instructions = table(
    "Instructions",
    { title: "Address", width: "76px", kind: "number", cell: ({ label }) => label },
    { title: "From", width: "minmax(96px, 1fr)", kind: "faint", cell: ({ remark }) => [make("span", { title: remark }, remark)] },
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
  const text = (): string => (shown.get(lines) ?? []).filter(({ kind }) => kind === "code").map((line) => `${line.text}\n`).join("");
  const copier = button({ title: "Copy the source that is shown" }, () => copy(text()), "Copy");
  const hint = make("div", "bar faint", make("span", "", "Self and Total of a line are shares of this function's total. Total includes the calls that the line made."), copier);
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
    const places = placesOf(app.profile, app.merged, weights.selection, func);
    const [self, total] = [places.whole.self, places.whole.total].map((weight) => `${amount(weight, app.event.unit)} (${percent(weight, weights.whole)})`);
    const figures = make("small", "", `Self with inlined code ${self} · Total ${total}`);
    fill(heading, functionSwatch(app, func), make("span", { title: info.name }, info.short), figures);
    const slow = setTimeout(() => say("Loading…"), 150);
    const listing = await load(app.profile, info.base);
    clearTimeout(slow);
    if (weights !== app.weights || func !== app.selected) return;
    [whole, trouble] = [places.whole, listing.trouble ?? ""];
    shown.set(lines, sourceLines(places, listing, /\.([cm]?[jt]sx?|ets)$/.test(info.file))).set(instructions, instructionLines(places, listing));
    if (listing !== listed) for (const grid of shown.keys()) grid.reset();
    for (const [grid, all] of shown) grid.show(all, grid === lines ? "It is not in the selection." : trouble);
    if (listing === listed) return;
    listed = listing;
    for (const [grid, all] of shown) fitText(grid, all);
    place = chooseHeaviest(lines, () => true)?.place ?? "";
    chooseHeaviest(instructions, () => true);
  });
  return {
    element: make("div", "source column", heading, hint, make("div", "halves", lines.element, splitter("the instructions", instructions.element), instructions.element)),
    focus: () => lines.element.focus(),
    render: () => void show(app.weights, app.selected),
  };
}
