/** What the tooltip says of a point on the tracks. */

import type { CounterData } from "../data/page";
import type { Profile } from "../data/profile";
import { restsAt } from "../model/activity";
import type { Wait } from "../model/moments";
import { lowerBound } from "../model/selection";
import { functionsOn, isRunnable } from "../model/stacks";
import type { Track } from "../model/tracks";
import { amount, duration, moment, spanText } from "../ui/format";
import type { Point } from "../ui/pane";
import type { Tip } from "../ui/tooltip";
import type { Row, TrackLayout } from "./track-layout";
import { counterText } from "./track-painter";

const MAX_FUNCTIONS = 8;

/** Shows own code, what that calls, and the innermost function. The kernel's frames are nearly the same in every wait. */
function stackText(profile: Profile, stack: number): string {
  const all = functionsOn(profile, stack);
  const inUser = all.filter(({ category }) => profile.categories[category] !== "kernel");
  const hasOwn = inUser.some(({ isOwn, isCode }) => isOwn && isCode);
  const isTelling = (index: number): boolean => index === 0 || inUser[index]!.isOwn || inUser[index]!.isCut || !!inUser[index + 1]?.isOwn;
  const names = (inUser.length > 0 ? inUser : all).map(({ short }, index) => (!hasOwn || isTelling(index) ? short : "…"));
  const kept = names.filter((name, index) => name !== "…" || names[index - 1] !== "…");
  return (kept.length > MAX_FUNCTIONS ? [...kept.slice(0, MAX_FUNCTIONS), "…"] : kept).join(" ← ");
}

function waitNotes(profile: Profile, { sample, span, waker }: Wait): string[] {
  const length = `${isRunnable(profile, sample) ? "Waited for a CPU" : "Waited"} for ${duration(span[1] - span[0])} (${spanText(span)})`;
  const notes = [length, `In ${stackText(profile, profile.samples.stack[sample]!)}`];
  if (!waker) return notes;
  return [...notes, `Woken by ${profile.threadName(waker.thread)} in ${stackText(profile, waker.stack)}`, "A double click selects the thread that woke it."];
}

function labelTip(title: string, { name, command, life, children }: Track): Tip {
  return {
    title,
    figures: life ? [["Ran for", duration(life[1] - life[0])]] : [],
    notes: [
      command !== name && command,
      !!life && spanText(life),
      "Click to select it. With Ctrl or Shift, add it to the selection.",
      children.length > 0 && "Its arrow folds and unfolds it.",
      !!life && "A double click zooms to its time.",
    ],
  };
}

function counterFigures({ app }: TrackLayout, counter: CounterData, time: number): string[][] {
  const valueAt = (when: number): number | undefined => counter.values[lowerBound(counter.times, when + 1e-6) - 1];
  const [value, { range }] = [valueAt(time), app.state];
  const figures = [[counter.isMemory ? "Held" : "Value", value === undefined ? "none yet" : counterText(counter, value)]];
  if (!range || !counter.isMemory) return figures;
  // The readings are some way apart, so the table of growth is the more exact.
  const change = (valueAt(range[1]) ?? 0) - (valueAt(range[0]) ?? 0);
  return [...figures, [change < 0 ? "Shrank in the range" : "Grew in the range", `about ${counterText(counter, Math.abs(change))}`]];
}

function activityFigures(layout: TrackLayout, { track }: Row, column: number): string[][] {
  const [{ profile }, { activity }] = [layout.app, layout.graphOf(track)];
  const [event, kinds, { waiting, runnable, idle }] = [profile.data.events[layout.running], profile.categories.length, restsAt(activity, column)];
  const weight = activity.running.subarray(column * kinds, (column + 1) * kinds).reduce((a, b) => a + b, 0);
  const ofTime = (nanoseconds: number): string => `${Math.round(nanoseconds / layout.step / 10)}%`;
  // A wait's times are exact. CPU time is spread over the stretch that it was measured for, which may have waits and samples in it.
  const areThreadsKnown = track.threads.some((thread) => profile.data.threads[thread]!.tid !== 0);
  const room = areThreadsKnown || waiting + runnable > 0 ? Math.max(0, 1000 * layout.step * track.idCount - waiting - runnable) : Infinity;
  // A trace's slices and V8's samples go by the clock, whether or not the thread has a CPU.
  const figures = event ? [event.nanoseconds > 0 ? [event.isInterval ? "Busy" : "CPU", ofTime(Math.min(room, weight * event.nanoseconds))] : [event.name, amount(weight, event.unit)]] : [];
  if (waiting + runnable > 0) figures.push(["Waiting", ofTime((waiting + runnable) / track.idCount)]);
  if (idle > 0) figures.push(["Idle", ofTime(idle / track.idCount)]);
  return figures;
}

export function tipAt(layout: TrackLayout, at: Point, row: Row): Tip {
  const [{ track }, { profile }, marker, wait] = [row, layout.app, layout.markerAt(at), layout.waitAt(at)];
  const title = track.detail ? `${track.name} (${track.kind === "thread" ? "tid " : ""}${track.detail})` : track.name;
  if (at.x < layout.labels) return labelTip(title, track);
  if (marker) {
    const { name, start, length, task } = marker;
    return { title: profile.texts.markerNames[name]!, figures: [["Length", duration(length)]], notes: [task !== null && `Task ${task}`, spanText([start, start + length])] };
  }
  const time = layout.time(at.x);
  const figures = track.counter ? counterFigures(layout, track.counter, time) : activityFigures(layout, row, Math.floor(at.x - layout.labels));
  return { title, figures, notes: wait ? waitNotes(profile, wait) : [moment(time, layout.step)] };
}
