/** The sheet of keys and gestures. */

import { button, make } from "../ui/dom";

const TOPICS: Record<string, [keys: string, what: string][]> = {
  Everywhere: [
    ["1 … 9", "Go to a view"],
    ["/", "Search by text or regular expression"],
    ["e", "Next event"],
    ["b", "The side before, or after"],
    ["t", "Threads merged, or apart"],
    ["R", "Collapse direct recursion"],
    ["i", "Invert the flame graph"],
    ["Esc", "Clear the search, zoom, range, threads"],
    ["u", "Undo the last focus, hide or collapse"],
    ["d", "Light or dark"],
    ["?", "This sheet"],
  ],
  "The selected function": [
    ["s", "Source, as a double click does"],
    ["c", "Callers and callees"],
    ["f", "Focus on it and what it calls"],
    ["h", "Hide it; its caller gets its weight"],
    ["r", "Collapse its recursion, indirect too"],
    ["l", "Collapse its library"],
    ["y", "Copy its name"],
  ],
  "Flame graph and chart": [
    ["← ↑ → ↓", "Move between frames"],
    ["Enter", "Zoom to the frame"],
    ["+ - 0", "Zoom in, out, all the way out"],
    ["Wheel", "Zoom; in a flame graph, with Ctrl"],
    ["Drag", "Pan"],
    ["Shift+← Shift+→", "Pan the chart"],
  ],
  Timeline: [
    ["Drag", "Select a range, or move its edge"],
    ["← →", "Select a range, and move it"],
    ["Shift+← Shift+→", "Shorten or lengthen it"],
    ["↑ ↓", "Move between tracks"],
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
