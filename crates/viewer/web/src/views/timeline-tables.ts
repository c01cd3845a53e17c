/** The tables under the timeline. Each is there only if the profile has what it sums up. */

import type { App } from "../app";
import type { Profile } from "../data/profile";
import { memo } from "../memo";
import { withRange } from "../model/crumbs";
import { matcher } from "../model/search";
import { growthOf, programTotals, spanTotals, type Growth, type ProgramTotal, type SpanTotal } from "../model/totals";
import { make } from "../ui/dom";
import { amount, duration, grouped } from "../ui/format";
import { Grid, type Column } from "../ui/grid";
import { nameColumn, weightColumn } from "./describe";
import { weightsByThread } from "./track-canvas";

export interface TimelineTable {
  element: HTMLElement;
  suits(profile: Profile): boolean;
  render(): void;
}

function numberColumn<T>(title: string, value: (item: T) => number, text: (value: number) => string): Column<T> {
  return { title, width: "96px", kind: "number", cell: (item) => text(value(item)), order: value };
}

function textColumn<T extends { name: string }>(title: string): Column<T> {
  return { title, width: "minmax(80px, 1fr)", kind: "name", cell: ({ name }) => [make("span", "", name)], order: ({ name }) => name };
}

function spanTable(app: App): TimelineTable {
  const grid = new Grid<SpanTotal>("Spans", {
    columns: [
      numberColumn("Total", ({ total }) => total, duration),
      numberColumn("Count", ({ count }) => count, grouped),
      numberColumn("Mean", ({ total, count }) => total / count, duration),
      numberColumn("Longest", ({ longest }) => longest[1] - longest[0], duration),
      textColumn("Span"),
    ],
    key: ({ name }) => name,
    open: ({ longest }) => app.set(withRange(app.state, longest)),
  }, 0);
  const show = memo((query: string, ...selection: Parameters<typeof spanTotals>) => {
    const matches = matcher(query);
    grid.show(spanTotals(...selection).filter(({ name }) => matches(name)), "The selection has no spans.");
  });
  return { element: grid.element, suits: ({ texts }) => texts.spans.length > 0, render: () => show(app.state.query, app.profile, app.state.threads, app.state.range) };
}

function programTable(app: App): TimelineTable {
  const grid = new Grid<ProgramTotal>("Programs", {
    columns: [
      weightColumn(app, "Self", ({ weight }) => weight),
      numberColumn("Runs", ({ runs }) => runs, (runs) => (runs > 0 ? grouped(runs) : "")),
      numberColumn("Longest run", ({ longest }) => longest, (longest) => (longest > 0 ? duration(longest) : "")),
      textColumn("Program"),
    ],
    key: ({ name }) => name,
    open: ({ threads }) => threads.length > 0 && app.set({ threads }),
  }, 0);
  const show = memo((...selection: Parameters<typeof programTotals>) => grid.show(programTotals(...selection), "No process ran in the selection."));
  return {
    element: grid.element,
    suits: ({ texts, series }) => series.length > 0 && texts.tracks.processes.some(({ pid }) => pid !== texts.tracks.processes[0]!.pid),
    render: () => show(app.profile, weightsByThread(app.profile, app.tree, app.event, app.state.range), app.state.threads, app.state.range),
  };
}

function growthTable(app: App): TimelineTable {
  const size = (bytes: number): string => (bytes === 0 ? "" : amount(bytes, "bytes"));
  const change = (bytes: number): string => (bytes === 0 ? "" : `${bytes < 0 ? "−" : "+"}${size(Math.abs(bytes))}`);
  const grid = new Grid<Growth>("Memory growth", {
    columns: [
      numberColumn("Grew by", ({ allocated, freed }) => allocated - freed, change),
      numberColumn("Allocated", ({ allocated }) => allocated, size),
      numberColumn("Freed", ({ freed }) => freed, size),
      { ...numberColumn<Growth>("New and resident at the peak", ({ resident }) => resident, size), width: "210px" },
      nameColumn(app, "Own function"),
    ],
    key: ({ func }) => func,
    select: (path) => app.select(path.at(-1)!.func),
    open: ({ func }) => app.open(func),
  }, 0);
  const show = memo((found: App["found"], ...selection: Parameters<typeof growthOf>) => {
    const rows = growthOf(...selection).filter(({ func }) => found?.functions[func] ?? true);
    // Where no hook saw the allocator, the rows differ only in what is resident.
    grid.show(rows.sort((a, b) => b.resident - a.resident), "No memory came or went in the selection.");
  });
  return {
    element: grid.element,
    suits: ({ texts }) => texts.counters.some(({ isMemory }) => isMemory),
    render() {
      show(app.found, app.profile, app.tree, app.state.threads, app.state.range);
      grid.choose(({ func }) => func === app.state.func);
    },
  };
}

export function timelineTables(app: App): TimelineTable[] {
  return [growthTable(app), programTable(app), spanTable(app)];
}
