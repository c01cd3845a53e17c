/** What can be done with a function: by key, from the bar at the foot of the page, and from its menu. */

import type { App } from "../app";
import type { Step } from "../model/reshape";
import { button, clamp, fill, make, onKeys } from "../ui/dom";
import { hideTip } from "../ui/tooltip";

export interface Action {
  key: string;
  label: string;
  act: () => void;
}

export const menu = make("div", { id: "menu", role: "menu", popover: "manual" });

export function toggleStep(app: App, step: Step): void {
  const others = app.state.steps.filter(({ kind, target }) => kind !== step.kind || target !== step.target);
  const isGone = step.kind === "hide" || step.kind === "library";
  const func = isGone && others.length === app.state.steps.length ? undefined : app.state.func;
  app.set({ steps: others.length < app.state.steps.length ? others : [...others, step], zoom: [], func });
}

export function actionsFor(app: App, func: number): Action[] {
  const { profile, views } = app;
  const { isCode, module, name } = profile.functions[func]!;
  const [isRecorded, hasStacks] = [func < profile.firstModule, profile.data.hasStacks];
  const step = (kind: Step["kind"], target = func) => (): void => toggleStep(app, { kind, target });
  const actions: (Action | false)[] = [
    isCode && { key: "s", label: "Source", act: () => app.open(func) },
    views.includes("function") && { key: "c", label: "Callers", act: () => app.set({ func, view: "function" }) },
    func < profile.firstThread && { key: "f", label: "Focus", act: step("focus") },
    func < profile.firstThread && hasStacks && { key: "h", label: "Hide", act: step("hide") },
    isCode && hasStacks && { key: "r", label: "Collapse recursion", act: step("recursion") },
    isRecorded && isCode && { key: "l", label: "Collapse library", act: step("library", module) },
    // A page may be denied the clipboard.
    { key: "y", label: "Copy name", act: () => void navigator.clipboard?.writeText(name).catch(() => prompt("Copy the name:", name)) },
  ];
  return actions.filter((action) => action !== false);
}

export function openMenu(app: App, func: number, event: MouseEvent): void {
  if (func === app.profile.root) return;
  event.preventDefault();
  hideTip();
  app.select(func);
  const item = ({ key, label, act }: Action): HTMLElement => button({ role: "menuitem" }, act, label, make("kbd", "", key));
  fill(menu, ...actionsFor(app, func).map(item));
  menu.showPopover();
  menu.style.left = `${clamp(event.clientX, 0, innerWidth - menu.offsetWidth)}px`;
  menu.style.top = `${clamp(event.clientY, 0, innerHeight - menu.offsetHeight)}px`;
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
onKeys(menu, { Escape: closeMenu, ArrowDown: () => moveInMenu(1), ArrowUp: () => moveInMenu(-1) });
