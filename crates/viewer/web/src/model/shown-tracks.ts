/** Which tracks are in view: not folded away, alive in the time that is shown, and found by the search. */

import type { Span } from "../data/span";
import { matcher } from "./search";
import type { TreeTrack } from "./tracks";

export interface ShownTrack {
  track: TreeTrack;
  isOpen: boolean;
  isMatch: boolean;
}

/** The tracks whose name, id or command line a search means. */
export function matchingTracks(tracks: TreeTrack[], query: string): TreeTrack[] {
  const matches = matcher(query);
  return query ? tracks.filter(({ name, detail, command }) => matches(name) || matches(detail) || matches(command)) : [];
}

/** Those that are above any of `tracks`. */
function ancestorsOf(tracks: TreeTrack[]): Set<TreeTrack> {
  const found = new Set<TreeTrack>();
  for (const track of tracks) for (let above = track.parent; above && !found.has(above); above = above.parent) found.add(above);
  return found;
}

/** `folds` has the positions of the tracks that the user has opened or closed. */
export function shownTracks(tracks: TreeTrack[], folds: readonly number[], query: string, [start, end]: Span): ShownTrack[] {
  const [turned, matches] = [new Set(folds), new Set(matchingTracks(tracks, query))];
  // A thread is often called after its process, which is then match enough.
  const leadToMatch = ancestorsOf([...matches].filter(({ life, parent }) => life ?? !(parent && matches.has(parent))));
  const isAlive = ({ life }: TreeTrack): boolean => !!life && life[0] < end && life[1] >= start;
  const leadToLiving = ancestorsOf(tracks.filter(isAlive));
  const shown = new Map<TreeTrack | undefined, ShownTrack>();
  for (const track of tracks) {
    const { parent, position, startsOpen, life } = track;
    const [isMatch, isOnPath] = [matches.has(track), leadToMatch.has(track)];
    const isWanted = !query || isMatch || isOnPath || (parent !== undefined && !leadToMatch.has(parent));
    if (!isWanted || (parent && !shown.get(parent)?.isOpen) || (life && !isAlive(track) && !leadToLiving.has(track))) continue;
    shown.set(track, { track, isMatch, isOpen: isOnPath || startsOpen !== turned.has(position) });
  }
  return [...shown.values()];
}

/** The folds with which a track is open, or closed. */
export function withFold(folds: readonly number[], { position, startsOpen }: TreeTrack, isOpen: boolean): number[] {
  return [...folds.filter((other) => other !== position), ...(isOpen === startsOpen ? [] : [position])];
}
