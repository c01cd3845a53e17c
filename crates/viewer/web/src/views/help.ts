/** The sheet of keys and gestures. */

import { button, make } from "../ui/dom";

const TOPICS: Record<string, [keys: string, what: string][]> = {
  Everywhere: [
    ["1 … 9", "Go to a view"],
    ["/", "Search by text, or by /regular expression/"],
    ["n N", "Next match, or the one before"],
    ["o", "Only own code"],
    ["p", "Compare these threads and range with others"],
    ["e", "Next event"],
    ["b", "The side before, or after"],
    ["t", "Threads merged, or apart"],
    ["T", "Tiers of a script merged, or apart"],
    ["v", "Colour by name, or by category"],
    ["R", "Collapse direct recursion"],
    ["i", "Invert the flame graph"],
    ["Esc", "Clear the search, zoom, range, threads"],
    ["u", "Undo the last change to the stacks"],
    ["d", "Light or dark"],
    ["?", "This sheet"],
  ],
  "The selected function": [
    ["s", "Source, as a double click in a table does"],
    ["c", "Callers and callees"],
    ["f", "Focus: keep the samples that have it"],
    ["x", "Ignore: drop those samples"],
    ["F", "Root: keep them, without its callers"],
    ["C", "Collapse all that it calls into it"],
    ["h", "Hide it; its caller gets its weight"],
    ["r", "Collapse its recursion, indirect too"],
    ["l", "Collapse its library"],
    ["y", "Copy its name"],
  ],
  "Flame graph and chart": [
    ["← ↑ → ↓", "Move between frames"],
    ["Enter", "Zoom to the frame, as a double click does"],
    ["+ - 0", "Zoom in, out, all the way out"],
    ["Wheel", "Zoom; in a flame graph, with Ctrl"],
    ["Drag", "Pan"],
    ["Shift+← Shift+→", "Pan the chart"],
  ],
  Timeline: [
    ["Drag", "Select a range, or move its edge"],
    ["← →", "Select a range, and move it"],
    ["Shift+← Shift+→", "Shorten or lengthen it"],
    ["z", "Zoom the tracks to it; Esc goes back"],
    ["Click", "Select the thread and its function"],
    ["↑ ↓", "Move between tracks"],
    ["*", "Fold or unfold the track"],
    ["Enter Space", "Select the track, or add it"],
  ],
  Tables: [
    ["↑ ↓", "Move between rows"],
    ["→ ←", "Unfold, fold"],
    ["*", "Unfold the heaviest path"],
    ["Enter", "Open the row"],
  ],
};

export function helpSheet(): HTMLDialogElement {
  const entry = ([keys, what]: [string, string]): HTMLElement[] => [
    make("dt", "", ...keys.split(" ").map((key) => (key === "…" ? key : make("kbd", "", key)))),
    make("dd", "", what),
  ];
  const topics = Object.entries(TOPICS).map(([title, entries]) => make("section", "", make("h3", "", title), make("dl", "", ...entries.flatMap(entry))));
  const close = button("", () => sheet.close(), "Close");
  const sheet: HTMLDialogElement = make("dialog", { id: "help", "aria-label": "Keys", closedby: "any" }, make("h2", "", "Keys", close), make("div", "", ...topics));
  return sheet;
}
