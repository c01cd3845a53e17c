/** What can be done with the stacks and with a function: by key, by button, and from a function's menu. */

import type { App } from "../app";
import type { Step } from "../model/reshape";
import { button, clamp, copy, fill, make, onKeys } from "../ui/dom";
import { hideTip } from "../ui/tooltip";

export interface Action {
  key: string;
  label: string;
  about: string;
  act: () => void;
}

export const menu = make("div", { id: "menu", role: "menu", popover: "manual" });

export const REPEATS: Step = { kind: "repeats", target: 0 };

export function toggleStep(app: App, step: Step): void {
  const others = app.state.steps.filter(({ kind, target }) => kind !== step.kind || target !== step.target);
  const isGone = step.kind === "hide" || step.kind === "ignore" || step.kind === "library";
  const isAdded = others.length === app.state.steps.length;
  // The search that has found a function would find nothing once that is gone.
  app.set({ steps: isAdded ? [...others, step] : others, zoom: [], ...(isGone && isAdded && { func: undefined, query: "" }) });
}

function forAllTiers({ profile }: App, step: Step): Step {
  return step.kind === "library" || step.kind === "repeats" ? step : { ...step, target: profile.functions[step.target]!.base };
}

/** Keeps the selected threads and range as the baseline, for Diff to compare the next selection with. */
export function compareWithOthers(app: App): void {
  const { threads, range } = app.state;
  app.set({ baseline: { threads, range }, view: "diff", diffZoom: [] });
}

/** The switches that make sense for the profile. */
export function switches(app: App): (Action & { isOn: boolean })[] {
  const { state, profile } = app;
  const { threads, hasStacks } = profile.data;
  const selected = profile.functions[state.func ?? -1];
  const all = [
    profile.hasOwnCode && {
      key: "o",
      label: "Own code",
      about: "Hide the kernel, libraries and runtimes, as --own does",
      isOn: state.own,
      act: () => app.set({ own: !state.own, zoom: [], func: state.own || selected?.isOwn ? state.func : undefined }),
    },
    hasStacks && threads.length > 1 && { key: "t", label: "Threads apart", about: "Keep each thread's stacks apart", isOn: state.apart, act: () => app.set({ apart: !state.apart, zoom: [] }) },
    profile.hasTiers && {
      key: "T",
      label: "Tiers apart",
      about: "Give each function its tier, such as interpreted or compiled, and a row for each",
      isOn: state.tiers,
      act: () => app.set({ tiers: !state.tiers, zoom: [], func: state.tiers ? selected?.base : undefined, steps: state.steps.map((step) => forAllTiers(app, step)) }),
    },
    hasStacks && { key: "R", label: "No recursion", about: "Show a function that calls itself once", isOn: state.steps.some(({ kind }) => kind === REPEATS.kind), act: () => toggleStep(app, REPEATS) },
  ];
  return all.filter((each) => each !== false);
}

export function actionsFor(app: App, func: number): Action[] {
  const { profile, views } = app;
  const { isCode, module, name, base } = profile.functions[func]!;
  const [isFrame, hasStacks] = [base < profile.firstThread, profile.data.hasStacks];
  const step = (key: string, label: string, about: string, kind: Step["kind"], target = func): Action => ({ key, label, about, act: () => toggleStep(app, { kind, target }) });
  const actions: (Action | false)[] = [
    isCode && { key: "s", label: "Source", about: "Its lines and instructions", act: () => app.open(func) },
    views.includes("function") && { key: "c", label: "Callers", about: "Its callers and callees", act: () => app.set({ func, view: "function" }) },
    isFrame && step("f", "Focus", "Keep the samples that have it, as --focus does", "focus"),
    isFrame && step("x", "Ignore", "Drop the samples that have it, as --ignore does", "ignore"),
    isFrame && hasStacks && step("F", "Root", "Keep the samples that have it, and drop its callers, as --root does", "root"),
    isFrame && hasStacks && step("C", "Collapse", "Count all that it calls as its own, as --collapse does", "collapse"),
    isFrame && hasStacks && step("h", "Hide", "Take it out of the stacks, as --hide does", "hide"),
    isCode && hasStacks && step("r", "Collapse recursion", "Show only its outermost call", "recursion"),
    isCode && step("l", "Collapse library", "Show its module as one frame", "library", module),
    { key: "y", label: "Copy name", about: "Copy its full name", act: () => copy(name) },
  ];
  return actions.filter((action) => action !== false);
}

export function openMenu(app: App, func: number, event: MouseEvent): void {
  if (func === app.profile.root) return;
  event.preventDefault();
  hideTip();
  app.select(func);
  const item = ({ key, label, about, act }: Action): HTMLElement => button({ role: "menuitem", title: about }, act, label, make("kbd", "", key));
  fill(menu, ...actionsFor(app, func).map(item));
  menu.showPopover();
  // A click that was made with a key has no place.
  const { x, y } = event.clientX === 0 && event.clientY === 0 && event.target instanceof Element ? event.target.getBoundingClientRect() : event;
  menu.style.left = `${clamp(x, 0, innerWidth - menu.offsetWidth)}px`;
  menu.style.top = `${clamp(y, 0, innerHeight - menu.offsetHeight)}px`;
  menu.querySelector("button")?.focus();
}

export function closeMenu(): void {
  menu.togglePopover(false);
}

function moveInMenu(step: number): void {
  const items = [...menu.querySelectorAll("button")];
  items.at((items.findIndex((item) => item === document.activeElement) + step) % items.length)?.focus();
}

// The browser's own dismissal would close it as the button that opened it is let go.
addEventListener("pointerdown", ({ target }) => (target instanceof Node && menu.contains(target)) || closeMenu());
menu.addEventListener("click", closeMenu);
onKeys(menu, { Escape: closeMenu, Tab: closeMenu, ArrowDown: () => moveInMenu(1), ArrowUp: () => moveInMenu(-1) });
